"""Each row's note on its own cells, with both answers where reading them changed the model's."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, brief, listed
from chunkwise.explainers.rows.decisions import Rule, outcome_word
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explanation.selfcheck import USUAL_PRECISION, difference_between
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.reader import ReadRows


class RowNote(NamedTuple):
    text: str
    is_caution: bool  # the model answers otherwise for the row as it was given


def cell_notes(
    explainer: RowExplainer, read: ReadRows, failed: Collection[int] = ()
) -> dict[int, RowNote]:
    """Return the note of each row that has one. Only rows that reading changed go to the model."""
    failed, changed = set(failed), set[int]().union(*read.changed.values())
    compared: dict[int, RowNote] = {}
    for frame in read.frames:
        chosen = [row for row in frame.index if row not in failed]
        chosen = chosen if read.retyped(frame) else [row for row in chosen if row in changed]
        with suppress(ChunkwiseError):  # rows that it refuses have no answer to differ from
            compared |= _compared(explainer, read, frame.loc[chosen]) if chosen else {}
    found = {}
    for row in sorted({*read.remarks, *read.respelt, *compared} - failed):
        last = compared.get(row, RowNote("", False))
        sentences = [*read.remarks.get(row, ()), _on_spelling(read, row), last.text]
        found[row] = last._replace(text=" ".join(filter(None, sentences)))
    return found


def _on_spelling(read: ReadRows, row: int) -> str:
    if row not in read.respelt:
        return ""
    (name, typed, category), *others = read.respelt[row]
    more = f", and cells are respelt in {listed([it[0] for it in others], 4)} too" if others else ""
    return f"In {brief(name)}, {typed} is read as {category}{more}."


def _compared(explainer: RowExplainer, read: ReadRows, rows: pd.DataFrame) -> dict[int, RowNote]:
    model, found = explainer.modelled.model, dict[int, RowNote]()
    try:
        given = predict_rows(model, _as_given(read, rows))
    except ChunkwiseError:
        refused = set(_refused(model, read, rows))
        note = RowNote("The model refuses the row as you gave it.", False)
        found = dict.fromkeys(refused & read.respelt.keys(), note)
        if not refused or (rows := rows.drop(index=list(refused))).empty:
            return found
        given = predict_rows(model, _as_given(read, rows))
    own = predict_rows(model, rows)
    same = RowNote("The model's answer is the same either way.", False)
    found |= dict.fromkeys(read.respelt.keys() & set(rows.index), same)
    if places := _differing(given, own):
        places -= _differing(predict_rows(model, rows), own)  # where the model is merely noisy
    if places:
        found |= _with_both_answers(explainer, read, rows, given, own, places)
    return found


def _with_both_answers(
    explainer: RowExplainer,
    read: ReadRows,
    rows: pd.DataFrame,
    given: Outputs,
    own: Outputs,
    places: set[int],
) -> dict[int, RowNote]:
    """Word the notes of the rows at ``places``, whose answers as given and as read differ."""
    model, rule, found = explainer.modelled.model, explainer.rule(own), dict[int, RowNote]()
    decided_as_given = _decisions(model, rule, _as_given(read, rows), given)
    decided_as_read = _decisions(model, rule, rows, own)
    scale, retyped = "score" if own.kind == "scores" else "probability", read.retyped(rows)
    levels = np.array([each.on(scale) for each in (given, own)])  # (2, rows, labels)
    for at in places:
        # With no rule, it is the label that moves most, or the second of two.
        moved = abs(levels[0, at] - levels[1, at]).round(9)
        label = rule.index if rule else len(moved) - 1 - int(moved[::-1].argmax())
        of_label = f" of {brief(own.labels[label])}" if len(moved) > 1 or scale != "score" else ""
        before, after = _told_apart(levels[0, at, label], levels[1, at, label], scale)
        text = (
            f"The model answers otherwise for the row as you gave it: its {scale}{of_label} is "
            f"then {before}{decided_as_given[at]}. The row is explained as it was read, at "
            f"{after}{decided_as_read[at]}."
        )
        if (row := rows.index[at]) not in read.respelt:
            columns = [name for name, changed in read.changed.items() if row in changed] or retyped
            text += (
                f" It was given the background's dtypes in {listed(columns, 4)}; give both the "
                "dtypes that the model gets in use."
            )
        found[row] = RowNote(text, True)
    return found


def _decisions(
    model: TableModel, rule: Rule | None, rows: pd.DataFrame, outputs: Outputs
) -> list[str]:
    """Return the words to put after each row's answer, which are none if nothing is decided."""
    declined = rule.declined(outputs, model.decide(rows.reset_index(drop=True))) if rule else None
    return [""] * len(rows) if declined is None else [f" ({outcome_word(it)})" for it in declined]


def _as_given(read: ReadRows, rows: pd.DataFrame) -> pd.DataFrame:
    changed = [name for name, own in read.changed.items() if not own.isdisjoint(rows.index)]
    return _with_given(read, rows, [*changed, *read.retyped(rows)])


def _with_given(read: ReadRows, rows: pd.DataFrame, names: list[Hashable]) -> pd.DataFrame:
    given = rows.copy()
    for name in names:
        cells = read.given[name].loc[rows.index]
        # Inferring a dtype would turn None into NaN, which is the very change to try.
        has_none = cells.dtype == object and any(cell is None for cell in cells)
        given[name] = cells if has_none else cells.infer_objects()
    return given


def _refused(model: TableModel, read: ReadRows, rows: pd.DataFrame) -> Iterator[int]:
    """Yield rows that the model refuses for a cell as it was given, trying each such cell once."""
    for name, changed in read.changed.items():
        cells = read.given[name].loc[rows.index.intersection(list(changed))].astype(object)
        kinds = cells.map(lambda cell: "a number" if isinstance(cell, float) else repr(cell))
        for alike in kinds.groupby(kinds).groups.values():
            try:
                predict_rows(model, _with_given(read, rows.loc[alike[:1]], [name]))
            except ChunkwiseError:
                yield from alike


def _differing(first: Outputs, second: Outputs) -> set[int]:
    def differs(at: int) -> bool:
        pair = (replace(each, values=each.values[[at]]) for each in (first, second))
        return difference_between(*pair) > USUAL_PRECISION

    return set(
        filter(differs, np.flatnonzero((first.values != second.values).any(axis=1)).tolist())
    )


def _told_apart(first: float, second: float, scale: str) -> tuple[str, str]:
    """Return two answers with as many digits as it takes to show that they differ."""
    forms = [f".{n}%" if scale == "probability" else f",.{n + 5}g" for n in range(1, 8)]
    form = next((it for it in forms if format(first, it) != format(second, it)), forms[0])
    return format(first, form), format(second, form)
