"""Two runs of rows, compared all at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.errors import brief, counted, listed
from chunkwise.explainers.rows.batch import NOISY
from chunkwise.explainers.rows.block import About
from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explainers.rows.solved import Solved, column_key
from chunkwise.explanation.parts import Z_95
from chunkwise.runs.compare.margins import (
    beyond,
    least_change,
    margins,
    ranked,
    shifts_of,
    trend_of,
)
from chunkwise.runs.compare.record import Change, Comparison
from chunkwise.runs.compare.refusals import check_alike, refusal

_Runs = tuple[Solved, Solved]


def compare_rows(first: Solved, second: Solved) -> Comparison:
    runs, about = (first, second), first.about
    check_alike(*(_question(run.about) for run in runs))
    columns = _shared_columns(runs)
    places, notes = _paired(runs, columns)
    groups = list(about.groups | second.about.groups)

    def both(name: str) -> Any:
        """A model that does not read a group gives it exactly 0."""
        frames = (getattr(run.found, name).reindex(columns=groups, fill_value=0.0) for run in runs)
        return np.array([it.to_numpy()[at] for it, at in zip(frames, places, strict=True)])

    def fact(name: str) -> Any:
        pairs = zip(runs, places, strict=True)
        return np.array([run.found.facts[name].to_numpy()[at] for run, at in pairs])

    values, stderr, scores, bases = both("values"), both("stderr"), fact("score"), fact("base")
    floor = least_change(values, np.r_[scores, bases])
    margin = margins(stderr, len(groups))
    # A noisy model's errors are all that is kept of its noise.
    noise = Z_95 * stderr[[NOISY in run.about.notes for run in runs]].sum(axis=(0, 2))
    moved = abs(scores[1] - scores[0])
    decisions = _decisions(fact("decision"), fact("predicted"), about)
    flipped = np.zeros(len(moved), bool) if decisions is None else decisions[0] != decisions[1]
    if (by_chance := flipped & (moved < noise) & (about.rule == second.about.rule)).any():
        notes.append(
            "Decided otherwise, but within the noise of a model that is not deterministic, and so "
            f"not counted: {counted(by_chance.sum(), 'row')}."
        )
    flipped &= ~by_chance
    clear = beyond(values, margin, floor)
    order = np.lexsort((-moved, -clear.sum(axis=1), ~flipped))
    order = order[(flipped | clear.any(axis=1) | (moved > np.maximum(noise, floor)))[order]]
    ids = [first.ids[at] for at in places[0]]
    found = (scores, bases, fact("probability"), values, margin, clear)
    return Comparison(
        unit="row",
        by="group",
        scale=about.scale,
        models=(about.model, second.about.model),
        compared=len(ids),
        decisions={} if decisions is None else _counts(decisions[:, ~by_chance]),
        changes=_Changes(order, ids, groups, about.label, decisions, flipped, *found),
        themes=(),
        groups=ranked(
            trend_of(name, about.label, abs(values[..., at]), stderr[..., at], len(groups))
            for at, name in enumerate(groups)
        ),
        corrected=None,
        broken=None,
        notes=(*notes, *_unlike(runs)),
    )


@dataclass(frozen=True, repr=False, eq=False)
class _Changes(Sequence[Change]):
    """Each is made when asked for, since a million rows fit in arrays and not in objects."""

    order: Indices
    ids: list[str]
    groups: list[str]
    label: str
    decisions: Any  # (runs, rows), as the next three numbers are; or None
    flipped: Masks
    scores: Floats
    bases: Floats
    probabilities: Floats
    values: Floats  # (runs, rows, groups)
    margin: Floats  # (rows, groups)
    clear: Floats

    def __len__(self) -> int:
        return len(self.order)

    @overload
    def __getitem__(self, place: int) -> Change: ...
    @overload
    def __getitem__(self, place: slice) -> tuple[Change, ...]: ...
    def __getitem__(self, place: int | slice) -> Change | tuple[Change, ...]:
        if isinstance(place, slice):
            return tuple(map(self._change, self.order[place].tolist()))
        return self._change(int(self.order[place]))

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'changed row')}>"

    def _change(self, row: int) -> Change:
        scores, bases, chances = (
            tuple(it[:, row].tolist()) for it in (self.scores, self.bases, self.probabilities)
        )
        way = scores[1] - scores[0] if self.flipped[row] else 0
        found = self.values[:, row], self.margin[row], self.clear[row]
        return Change(
            id=self.ids[row],
            decisions=None if self.decisions is None else tuple(self.decisions[:, row]),
            flipped=bool(self.flipped[row]),
            truth=None,
            label=self.label,
            scores=scores,
            bases=bases,
            probabilities=None if np.isnan(chances).any() else chances,
            shifts=shifts_of(zip(self.groups), *found, way),
        )


def _question(about: About) -> dict[str, object]:
    adverse = about.rule and about.rule.adverse
    return {"label": about.label, "scale": about.scale, "adverse": adverse}


def _shared_columns(runs: _Runs) -> list[str]:
    """Return the columns that both models read, which must be grouped and replaced alike."""
    old, new = (
        {column_key(it): (it, group) for group, own in run.about.groups.items() for it in own}
        for run in runs
    )
    if not (columns := [key for key in old if key in new]):
        raise refusal(
            "their models read no column of the same name, so nothing shows that the rows are the "
            "same. Give both the same table, with any encoding inside the model."
        )
    for key in columns:
        if (group := old[key][1]) != new[key][1]:
            raise refusal(
                f"the column {brief(old[key][0])} is in the group {brief(group)} in the first and "
                f"{brief(new[key][1])} in the second. Make both with the same groups."
            )
    if unlike := [old[k][0] for k in columns if runs[0].background[k] != runs[1].background[k]]:
        raise refusal(
            f"their backgrounds differ (in {listed(unlike, 4)}), which moves the values even of "
            "one model. Make both with the same background."
        )
    return columns


def _paired(runs: _Runs, columns: list[str]) -> tuple[Indices, list[str]]:
    """Return each shared row's place in each run, (runs, rows), and notes on the others."""
    tables = []
    for run in runs:
        cells = pd.util.hash_pandas_object(run.cells[columns], index=False)
        table = pd.DataFrame({"id": run.ids, "cells": cells, "place": range(len(cells))})
        table["copy"] = table.groupby(["id", "cells"]).cumcount()
        tables.append(table[run.found.facts["problem"].isna().to_numpy()])
    pairs = tables[0].merge(tables[1], on=["id", "cells", "copy"])
    places = pairs[["place_x", "place_y"]].to_numpy().T
    old, new = (it["id"][~it["place"].isin(at)] for it, at in zip(tables, places, strict=True))
    altered = old[old.isin(new)]
    if len(altered) > len(pairs):
        raise refusal(
            f"{counted(len(altered), 'row')} of the same id, such as {brief(altered.iloc[0])}, "
            "hold other cells in the second. Explain the same rows in both, with the same ids "
            "(--id-column, or the index)."
        )
    if pairs.empty:
        raise refusal(
            "no row of the same id is explained in both. Explain the same rows in both, with the "
            "same ids (--id-column, or the index)."
        )
    notes = [
        f"Left out of the {name} run, as failed or not explained in the other: "
        f"{counted(left, 'row')}."
        for name, run in zip(("first", "second"), runs, strict=True)
        if (left := len(run.ids) - len(pairs) - len(altered)) > 0
    ]
    if len(altered):
        notes.append(
            f"Left out, since their cells differ between the runs: {counted(len(altered), 'row')}"
            f", such as {brief(altered.iloc[0])}."
        )
    return places, notes


def _decisions(by_rule: Any, predicted: Any, about: About) -> Any:
    """Return each run's decisions by its rule, or else its labels; a bare score has neither."""
    has_rule = pd.notna(by_rule).all(axis=1)
    if has_rule[0] != has_rule[1]:
        raise refusal("only one has a cutoff that decides its rows. Give both one, or neither.")
    if has_rule.all():
        return by_rule
    return None if about.scale == "score" and (predicted == about.label).all() else predicted


def _counts(decisions: Any) -> dict[tuple[str, str], int]:
    return dict(Counter(zip(*decisions, strict=True)).most_common())


def _unlike(runs: _Runs) -> Iterator[str]:
    old, new = (run.about for run in runs)
    for name, own, other in (("first", old, runs[1]), ("second", new, runs[0])):
        read = (column for columns in own.groups.values() for column in columns)
        if only := [column for column in read if column_key(column) not in other.cells]:
            yield f"Only the {name} model reads {listed(only)}."
    if old.rule and new.rule and old.rule.cutoff != new.rule.cutoff:
        was, now = (
            "the model's own" if it.cutoff is None else written_cutoff(it.cutoff, it.is_probability)
            for it in (old.rule, new.rule)
        )
        yield f"The cut-off went from {was} to {now}, which changes decisions by itself."
