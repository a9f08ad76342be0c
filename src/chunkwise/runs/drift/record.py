"""``cw.Drift``: what moved between two periods, as a frozen record that views only read."""

import json
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Any

import pandas as pd

from chunkwise.errors import InputError, brief, counted
from chunkwise.formats import dump
from chunkwise.version import __version__
from chunkwise.views import render

FORMAT_VERSION = 1
# With these two lines beside the themes, a document's values add up to its score.
OTHER_TEXT, BASELINE = "(all other text)", "(the baseline)"
LEFT_OUT = "left-out"  # the code of a note on rows or documents that were not explained
SCORE = "(the score)"  # what a gate calls the whole score, beside the names of groups


@dataclass(frozen=True)
class MeanChange:
    """A mean in each of two periods, with the 95% interval of its change."""

    before: float
    after: float
    low: float
    high: float
    clear: bool  # the change is beyond chance
    psi: float | None = None  # only the score has one
    psi_clear: bool = False

    @property
    def change(self) -> float:
        return self.after - self.before


@dataclass(frozen=True, repr=False, eq=False)
class Drift(render.Drawn):
    """The result of ``cw.drift``. Each pair is (before, after).

    Attributes:
        groups: A line for each group or theme, with clear changes first, the largest first. Their
            ``change`` adds up to ``score.change``.
        score: The mean score for ``label``, on ``scale``.
        probability: The mean probability of ``label``, if the model gives one.
        decided: The share that is declined or, without ``declines``, that is given ``label``.
    """

    groups: pd.DataFrame
    score: MeanChange
    probability: MeanChange | None
    decided: MeanChange | None
    unit: str  # "row" or "document"
    names: tuple[str | None, str | None]  # of their files
    counts: tuple[int, int]  # of those that are explained
    model: str
    label: str
    scale: str
    declines: bool  # a rule declines or approves each row
    top: int | None  # how many of a row's strongest reasons count toward the rates
    descriptions: dict[str, str]  # a group's wording, or an example of a theme
    made_with: dict[str, str]  # the model's digests, the background and the settings, in words
    notes: tuple[str, ...]
    version: str = field(default=__version__)

    def above(
        self, change: float | None = None, *, psi: float | None = None, clear_only: bool = True
    ) -> list[str]:
        """Name the score and the groups that moved by more than a limit, and beyond chance.

        Args:
            change: The most that a mean may move either way, on ``scale``.
            psi: The highest population stability index.
            clear_only: Turn it off to name those too that could be chance.
        """
        of_score = {**vars(self.score), "change": self.score.change}
        lines = [(SCORE, of_score), *self.groups.to_dict("index").items()]
        most, highest = check_limit("change", change), check_limit("psi", psi)
        return [
            name
            for name, it in lines
            if (abs(it["change"]) > most and (it["clear"] or not clear_only))
            or (it["psi"] > highest and (it["psi_clear"] or not clear_only))
        ]

    def to_json(self, indent: int | None = None) -> str:
        table = self.groups.reset_index()
        record: dict[str, Any] = {"format_version": FORMAT_VERSION}
        for name, value in vars(self).items():
            if isinstance(value, MeanChange):
                record[name] = {**dump(value), "change": value.change}
            elif value is self.groups:
                record[name] = table.astype(object).where(table.notna(), None).to_dict("records")
            else:
                record[name] = dump(value)
        return json.dumps(record, indent=indent, allow_nan=False)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network and no scripts."""
        return render.to_html(self)

    def __str__(self) -> str:
        return render.to_text(self)

    def __repr__(self) -> str:
        moved = counted(int(self.groups["clear"].sum()), "clear change")
        return (
            f"<Drift from {self.counts[0]:,} to {counted(self.counts[1], self.unit)}: "
            f"{self.score.change:+.3g} in the mean {self.scale}, {moved}>"
        )


def check_limit(name: str, limit: object) -> float:
    """Return a gate's limit. None is one that nothing exceeds."""
    if limit is None:
        return float("inf")
    if isinstance(limit, bool) or not isinstance(limit, Real) or not isfinite(limit) or limit < 0:
        raise InputError(f"`{name}=` must be a number from 0 up, such as 0.1, not {brief(limit)}.")
    return float(limit)


def refusal(reason: str) -> InputError:
    return InputError(f"Drift cannot be measured between these: {reason}")
