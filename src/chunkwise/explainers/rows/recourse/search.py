"""One row's recourse: by the model's terms where they can be read, and else by asking it."""

import json
import pickle
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, check_whole, listed
from chunkwise.explainers.rows.block import FACTS, RowBlock
from chunkwise.explainers.rows.cell_notes import cell_notes
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.decisions import outcome_word
from chunkwise.explainers.rows.recourse.allowed import read_vary
from chunkwise.explainers.rows.recourse.by_model import Trials, search_by_model
from chunkwise.explainers.rows.recourse.by_terms import Terms, TermsMisread
from chunkwise.explainers.rows.recourse.space import KEPT, ChangedRows
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.recourse import Recourse
from chunkwise.models.tabular.reader import shown
from chunkwise.models.watch import ModelWatch
from chunkwise.notes import Note, code_of

USUAL_BUDGET = 50_000  # changed rows that the model may be asked about, for one row
_LEAST_BUDGET = 100
_NO_RULE = (
    "To say what would change a decision, there must be one: give `adverse=`, and for a model of "
    "scores also `cutoff=`."
)


class RecourseSearch:
    """A model with what may vary, checked once for any number of rows."""

    def __init__(self, context: RowContext, vary: object = None) -> None:
        """Without ``vary``, the groups say what may."""
        self._context, model = context, context.model
        self._key, self._watch = _key_of(vary), ModelWatch(context.given_model)
        vary = context.vary if vary is None and context.vary else vary
        self._allowed = read_vary(vary, context.reader, context.protected)
        if context.options.adverse is None:
            raise InputError(_NO_RULE)
        read = context.closed or context.terms
        usual = read.parts.answers if read else model.predict(context.background.drawn.head(1))
        rule = context.rule(usual)
        if rule is None or rule.declined(usual) is None:
            raise InputError(_NO_RULE)
        self._rule, self._terms = rule, None
        # A step that could not be followed may look at other rows, or at any column.
        if read and not any(each.may_look_across_rows for each in read.parts.sums):
            places = [model.columns.index(each.column) for each in self._allowed]
            is_cut = rule.cutoff is not None or not model.may_have_own_rule
            self._terms = Terms(read.parts, rule, places, is_cut)

    def serves(self, vary: object) -> bool:
        """Say whether it was made for this ``vary``, and for the model as it is now."""
        return self._key is not None and self._key == _key_of(vary) and self._watch.is_unchanged()

    def of_given(self, row: object, budget: int) -> Recourse:
        """Read a row in any form, and add any note on how its cells were read."""
        context = self._context
        read = context.reader.one(row, context.given_columns)
        found = self.of(read.frames[0], budget)
        return replace(found, notes=(*cell_notes(context, read).values(), *found.notes))

    def of(self, row: pd.DataFrame, budget: int = USUAL_BUDGET) -> Recourse:
        """``row`` is one row as the reader gives it to the model."""
        model, rule = self._context.model, self._rule
        budget = check_whole("budget", budget, _LEAST_BUDGET)
        allowed = {each.column: each.words for each in self._allowed}
        own = model.predict(row)
        decision = rule.decision(own, model.decide(row, own) if rule.cutoff is None else None)
        if not decision.declined:
            return Recourse(True, {}, decision, True, 0.0, {}, allowed)

        rows = ChangedRows(row, self._allowed)
        trials = Trials(model, rule, rows, own, decision)
        trials.left, axes, is_proved = budget, rows.axes, False
        if self._terms:
            with suppress(TermsMisread):
                axes, is_proved = self._terms.search(trials, rows, own)
        is_proved = is_proved or search_by_model(trials, axes, self._context.options.seed)

        values = np.full(len(allowed), KEPT) if trials.best is None else trials.best
        pairs = zip(self._allowed, values.tolist(), strict=True)
        changes = {each.column: each.value(at) for each, at in pairs if at != KEPT}
        return Recourse(
            found=bool(changes),
            changes=changes,
            decision=trials.decision,
            is_certain=is_proved and not trials.doubts,
            size=trials.size if changes else 0.0,
            before={column: shown(rows.own[column]) for column in changes},
            allowed=allowed,
            notes=(*self._notes_on_gaps(rows.own), *trials.doubts.values()),
        )

    def _notes_on_gaps(self, cells: dict[Any, Any]) -> list[Note]:
        held = [it.column for it in self._allowed if not it.fills and pd.isna(cells[it.column])]
        text = f"Missing in this row, and so not among the changes that were tried: {listed(held)}."
        return [Note("missing-not-varied", text)] if held else []


def with_recourse(e: Explanation, context: RowContext, row: object) -> Explanation:
    """Add a declined row's recourse to its explanation, if the groups say what may vary."""
    if not (context.vary and e.decision and e.decision.declined):
        return e
    [frame] = context.reader.one(row, context.given_columns).frames
    return replace(e, recourse=RecourseSearch(context).of(frame))


def block_with_recourse(
    block: RowBlock, context: RowContext, frames: list[pd.DataFrame]
) -> RowBlock:
    """Do the same for a block's rows, which ``frames`` hold as the model takes them."""
    facts = block.facts
    declined = facts.index[facts["decision"] == outcome_word(True)]
    if not context.vary or declined.empty:
        return block
    search, found = RecourseSearch(context), dict[int, Recourse]()
    for frame in frames:
        for row in frame.index.intersection(declined):
            found[row] = search.of(frame.loc[[row]].reset_index(drop=True))
    helped = {row: it for row, it in found.items() if it.found}
    added: dict[str, dict[int, Any]] = {
        "recourse": {row: str(it) for row, it in found.items()},
        "recourse_changes": {row: json.dumps(it.changes) for row, it in helped.items()},
        "recourse_level": {row: it.decision.level for row, it in helped.items()},
        "recourse_certain": {row: it.is_certain for row, it in found.items()},
    }
    columns = {
        name: pd.Series(list(map(own.get, facts.index)), facts.index, FACTS[name])
        for name, own in added.items()
    }
    notes = {
        row: Note(code_of(it.notes[0]), " ".join(it.notes)) for row, it in found.items() if it.notes
    }
    return replace(block, facts=facts.assign(**columns)).with_notes(notes)


def _key_of(vary: object) -> bytes | None:
    """Return bytes that change with any edit to the rules. They are never loaded."""
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return pickle.dumps(vary)
    return None
