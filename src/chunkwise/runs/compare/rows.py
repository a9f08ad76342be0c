"""Two runs of rows, compared all at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import brief, counted, listed
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explainers.rows.hashes import cell_hashes, column_key
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explanation.parts import Z_95
from chunkwise.notes import Note
from chunkwise.runs.compare.differences import (
    Differences,
    by_importance,
    check_alike,
    ranked,
    refusal,
    trend_of,
    use_drift,
    within_noise_note,
)
from chunkwise.runs.compare.record import Change, Comparison


class _Side:
    """What a comparison needs of one portfolio, from one pass over it. Frames go by position."""

    def __init__(self, portfolio: Portfolio) -> None:
        source = portfolio.source
        self.info, self.background = source.info, source.background_hashes()
        self.ids: list[str] = []
        results, hashes = [], []
        for block in source.blocks():
            self.ids += map(str, block.ids)
            results.append(block.results)
            hashes.append(cell_hashes(block.typed_cells()))
        self.results = RowBlock.joined(results)
        self.cells = pd.concat(hashes, ignore_index=True)


_Runs = tuple[_Side, _Side]


def compare_rows(before: Portfolio, after: Portfolio) -> Comparison:
    first, second = runs = _Side(before), _Side(after)
    info = first.info
    check_alike(*(_question(run.info) for run in runs))
    columns = _shared_columns(runs)
    places, notes = _paired(runs, columns)
    groups = list(info.groups | second.info.groups)

    def both(name: str) -> Any:
        """A model that does not read a group gives it exactly 0."""
        frames = (
            getattr(run.results, name).reindex(columns=groups, fill_value=0.0) for run in runs
        )
        return np.array([it.to_numpy()[at] for it, at in zip(frames, places, strict=True)])

    def fact(name: str) -> Any:
        pairs = zip(runs, places, strict=True)
        return np.array([run.results.facts[name].to_numpy()[at] for run, at in pairs])

    values, stderr = both("values"), both("stderr")
    # A noisy model's standard errors are all that is kept of its noise.
    noise = Z_95 * stderr[[run.info.is_noisy for run in runs]].sum(axis=(0, 2))
    scores, bases, probabilities = fact("score"), fact("base"), fact("probability")
    differences = Differences(values, stderr, scores, bases, probabilities, noise, len(groups))

    decisions = _decisions(fact("decision"), fact("predicted"), info)
    flipped = np.zeros(len(noise), bool) if decisions is None else decisions[0] != decisions[1]
    by_chance = flipped & differences.is_within_noise & (info.rule == second.info.rule)
    if by_chance.any():
        notes.append(within_noise_note(int(by_chance.sum()), "row"))
    flipped &= ~by_chance
    order = by_importance(flipped, differences.clear.sum(axis=1), differences.moved)
    order = order[(flipped | differences.has_changed)[order]]
    ids = [first.ids[at] for at in places[0]]
    return Comparison(
        unit="row",
        by="group",
        scale=info.scale,
        models=(info.model, second.info.model),
        compared=len(ids),
        decisions={} if decisions is None else _counts(decisions[:, ~by_chance]),
        changes=_Changes(order, ids, groups, info.label, decisions, flipped, differences),
        themes=(),
        groups=ranked(
            trend_of(name, info.label, abs(values[..., at]), stderr[..., at], len(groups))
            for at, name in enumerate(groups)
        ),
        corrected=None,
        broken=None,
        notes=(*notes, *_notes_on_differences(runs)),
        missing=int(first.results.facts["problem"].isna().sum()) - len(ids),
        within_noise=int(by_chance.sum()),
    )


@dataclass(frozen=True, repr=False, eq=False)
class _Changes(Sequence[Change]):
    """The changed rows, each made when asked for: a million fit in arrays, but not as objects."""

    order: Indices
    ids: list[str]
    groups: list[str]
    label: str
    decisions: Any  # (runs, rows), or None
    flipped: Masks
    differences: Differences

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
        return self.differences.change(
            row,
            zip(self.groups),
            id=self.ids[row],
            label=self.label,
            decisions=None if self.decisions is None else tuple(self.decisions[:, row]),
            flipped=bool(self.flipped[row]),
        )


def _question(info: PortfolioInfo) -> dict[str, object]:
    adverse = info.rule and info.rule.adverse
    return {
        "label": info.label,
        "scale": info.scale,
        "adverse": adverse,
        "reference": info.reference,
    }


def _shared_columns(runs: _Runs) -> list[str]:
    """Return the columns that both models read, which must be grouped and replaced alike."""
    old, new = (
        {column_key(it): (it, group) for group, own in run.info.groups.items() for it in own}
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


def _paired(runs: _Runs, columns: list[str]) -> tuple[Indices, list[Note]]:
    """Return each shared row's place in each run, (runs, rows), and notes on the others."""
    tables = []
    for run in runs:
        cells = pd.util.hash_pandas_object(run.cells[columns], index=False)
        table = pd.DataFrame({"id": run.ids, "cells": cells, "place": range(len(cells))})
        table["copy"] = table.groupby(["id", "cells"]).cumcount()
        tables.append(table[run.results.facts["problem"].isna().to_numpy()])
    pairs = tables[0].merge(tables[1], on=["id", "cells", "copy"])
    places = pairs[["place_x", "place_y"]].to_numpy().T
    old, new = (it["id"][~it["place"].isin(at)] for it, at in zip(tables, places, strict=True))
    altered = old[old.isin(new)]
    if len(altered) > len(pairs):
        raise refusal(
            f"{counted(len(altered), 'row')} of the same id, such as {brief(altered.iloc[0])}, "
            "hold other cells in the second. Explain the same rows in both, with the same ids "
            f"(the column of ids, or the index). {use_drift('rows')}"
        )
    if pairs.empty:
        raise refusal(
            "no row of the same id is explained in both. Explain the same rows in both, with the "
            f"same ids (the column of ids, or the index). {use_drift('rows')}"
        )
    notes = []
    for name, run in zip(("first", "second"), runs, strict=True):
        if (left := len(run.ids) - len(pairs) - len(altered)) > 0:
            text = f"Left out of the {name} run, as failed or not explained in the other"
            notes.append(Note("unpaired", f"{text}: {counted(left, 'row')}."))
    if len(altered):
        text = (
            f"Left out, since their cells differ between the runs: {counted(len(altered), 'row')}"
        )
        notes.append(Note("cells-differ", f"{text}, such as {brief(altered.iloc[0])}."))
    return places, notes


def _decisions(by_rule: Any, predicted: Any, info: PortfolioInfo) -> Any:
    """Return each run's decisions by its rule, or else its labels; a bare score has neither."""
    has_rule = pd.notna(by_rule).all(axis=1)
    if has_rule[0] != has_rule[1]:
        raise refusal("only one has a cut-off that decides its rows. Give both one, or neither.")
    if has_rule.all():
        return by_rule
    return None if info.scale == "score" and (predicted == info.label).all() else predicted


def _counts(decisions: Any) -> dict[tuple[str, str], int]:
    return dict(Counter(zip(*decisions, strict=True)).most_common())


def _notes_on_differences(runs: _Runs) -> Iterator[Note]:
    old, new = (run.info for run in runs)
    for name, own, other in (("first", old, runs[1]), ("second", new, runs[0])):
        read = (column for columns in own.groups.values() for column in columns)
        if only := [column for column in read if column_key(column) not in other.cells]:
            yield Note("columns-differ", f"Only the {name} model reads {listed(only)}.")
    if old.reference:
        yield Note(
            "reference-differs",
            f"Each model's own decisions chose its {old.reference} rows of the background, so a "
            "group's value may change only because it is measured against other rows.",
        )
    if old.rule and new.rule and old.rule.cutoff != new.rule.cutoff:
        was, now = (
            "the model's own" if it.cutoff is None else written_cutoff(it.cutoff, it.is_probability)
            for it in (old.rule, new.rule)
        )
        text = f"The cut-off went from {was} to {now}, which changes decisions by itself."
        yield Note("cutoff-differs", text)
