"""Each row's note on how its cells were read, with both answers where that changed the model's."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, brief, listed
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.decisions import Rule, outcome_word
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.reader import ReadRows
from chunkwise.notes import Note

# The codes of a row's note. The second deserves a warning.
ON_CELLS, CHANGED_ANSWER = "cells", "reading-changed-answer"
_REFUSED_AS_GIVEN = Note(ON_CELLS, "The model refuses the row as you gave it.")
_SAME_ANSWER = Note(ON_CELLS, "The model's answer is the same either way.")


def cell_notes(
    context: RowContext, read: ReadRows, failed: Collection[int] = ()
) -> dict[int, Note]:
    """Return the note of each row that has one. Only rows that reading changed go to the model."""
    failed, changed = set(failed), set[int]().union(*read.changed.values())
    comparisons: dict[int, Note] = {}
    for frame in read.frames:
        chosen = [row for row in frame.index if row not in failed]
        if not read.retyped(frame):
            chosen = [row for row in chosen if row in changed]
        if chosen:
            with suppress(ChunkwiseError):  # rows that it refuses have no answer to differ from
                comparisons |= _compare_answers(context, read, frame.loc[chosen])
    notes = {}
    for row in sorted({*read.remarks, *read.respelt, *comparisons} - failed):
        sentences = list(read.remarks.get(row, ()))
        if row in read.respelt:
            sentences.append(_on_spelling(read, row))
        if comparison := comparisons.get(row):
            sentences.append(comparison)
        notes[row] = Note(comparison.code if comparison else ON_CELLS, " ".join(sentences))
    return notes


def _on_spelling(read: ReadRows, row: int) -> str:
    (name, typed, category), *others = read.respelt[row]
    other_columns = [column for column, _, _ in others]
    more = f", and cells are respelt in {listed(other_columns, 4)} too" if others else ""
    return f"In {brief(name)}, {typed} is read as {category}{more}."


def _compare_answers(context: RowContext, read: ReadRows, rows: pd.DataFrame) -> dict[int, Note]:
    """Ask the model about rows both as they were given and as they were read."""
    model, notes = context.model, dict[int, Note]()
    try:
        as_given = predict_rows(model, _as_given(read, rows))
    except ChunkwiseError:
        refused = set(_refused(model, read, rows))
        notes = dict.fromkeys(refused & read.respelt.keys(), _REFUSED_AS_GIVEN)
        rows = rows.drop(index=list(refused))
        if not refused or rows.empty:
            return notes
        as_given = predict_rows(model, _as_given(read, rows))
    as_read = predict_rows(model, rows)
    notes |= dict.fromkeys(read.respelt.keys() & set(rows.index), _SAME_ANSWER)
    if places := _differing(as_given, as_read):
        places -= _differing(predict_rows(model, rows), as_read)  # where the model is merely noisy
    if places:
        notes |= _with_both_answers(context, read, rows, as_given, as_read, places)
    return notes


def _with_both_answers(
    context: RowContext,
    read: ReadRows,
    rows: pd.DataFrame,
    as_given: Outputs,
    as_read: Outputs,
    places: set[int],
) -> dict[int, Note]:
    """Word the notes of the rows at ``places``, whose answers as given and as read differ."""
    model, rule, notes = context.model, context.rule(as_read), dict[int, Note]()
    decided_as_given = _decisions(model, rule, _as_given(read, rows), as_given)
    decided_as_read = _decisions(model, rule, rows, as_read)
    scale, retyped = "score" if as_read.kind == "scores" else "probability", read.retyped(rows)
    levels = np.array([as_given.on(scale), as_read.on(scale)])  # (2, rows, labels)
    for at in places:
        # With no rule, the label that moves most is quoted, and the last of any that tie.
        moved = abs(levels[0, at] - levels[1, at]).round(9)
        label = rule.index if rule else len(moved) - 1 - int(moved[::-1].argmax())
        is_bare_score = scale == "score" and len(moved) == 1
        of_label = "" if is_bare_score else f" of {brief(as_read.labels[label])}"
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
        notes[row] = Note(CHANGED_ANSWER, text)
    return notes


def _decisions(
    model: TableModel, rule: Rule | None, rows: pd.DataFrame, outputs: Outputs
) -> list[str]:
    """Return the words to put after each row's answer, which are empty if nothing is decided."""
    declined = rule.declined(outputs, model.decide(rows.reset_index(drop=True))) if rule else None
    if declined is None:
        return [""] * len(rows)
    return [f" ({outcome_word(each)})" for each in declined]


def _as_given(read: ReadRows, rows: pd.DataFrame) -> pd.DataFrame:
    changed = [name for name, own in read.changed.items() if not own.isdisjoint(rows.index)]
    return _with_given_columns(read, rows, [*changed, *read.retyped(rows)])


def _with_given_columns(read: ReadRows, rows: pd.DataFrame, names: list[Hashable]) -> pd.DataFrame:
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
                predict_rows(model, _with_given_columns(read, rows.loc[alike[:1]], [name]))
            except ChunkwiseError:
                yield from alike


def _differing(first: Outputs, second: Outputs) -> set[int]:
    """Return the places where two batches of answers differ by more than rounding."""
    unequal = np.flatnonzero((first.values != second.values).any(axis=1)).tolist()
    return {at for at in unequal if not first.row(at).close_to(second.row(at))}


def _told_apart(first: float, second: float, scale: str) -> tuple[str, str]:
    """Return two answers with as many digits as it takes to show that they differ."""
    forms = [f".{n}%" if scale == "probability" else f",.{n + 5}g" for n in range(1, 8)]
    telling = (form for form in forms if format(first, form) != format(second, form))
    form = next(telling, forms[0])
    return format(first, form), format(second, form)
