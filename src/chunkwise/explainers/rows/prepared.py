"""Explaining many rows a block at a time: their values and reasons, for one label and scale."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from chunkwise.attribution.estimators import ESTIMATORS, choose
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, listed
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explainers.rows.cell_notes import cell_notes
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.decisions import outcome_word
from chunkwise.explainers.rows.instance import explain_alone, plan_row
from chunkwise.explainers.rows.marks import (
    against,
    reasons_and_trifles,
    why_no_reason,
    written_marks,
)
from chunkwise.explainers.rows.reason_lines import ReasonLines, reasons_of_batch
from chunkwise.explainers.rows.recipe import Recipe
from chunkwise.explainers.rows.recourse.search import (
    USUAL_BUDGET,
    block_with_recourse,
    with_recourse,
)
from chunkwise.explainers.rows.rounding import ROUNDED, clipping
from chunkwise.explainers.rows.wording import gaps_in
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.instance import OWN_RULE
from chunkwise.explanation.parts import NOT_OPENED, Z_95, Chunk, Reason, rounding_floor
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.target import which_target
from chunkwise.models.outputs import (
    HIT_FLOOR,
    Outputs,
    index_of_label,
    label_key,
    labels_that_apply,
    written_labels,
)
from chunkwise.models.sklearn import is_outlier_detector
from chunkwise.models.tabular.findings import Fallback, Finding
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.notes import Note, code_of

_Result = TypeVar("_Result")
_Batches = list[tuple[pd.Index, RowBatch]]  # each with the positions of its rows
# In a block. Each costs some 50 ms whatever its size, which only the quickest routes notice.
_MOST_ROWS, _MOST_CELLS = 10_000, 400_000
_USUAL_ROWS, _USUAL_CELLS = 2500, 100_000
_MOST_MIXTURES = 2_000_000  # in a block; a row that needs more is explained alone
_ROWS_CHECKED, _ROWS_ASKED_AGAIN = 64, 4  # of the background: against a closed form, and for noise
_CALLS_FOR_CHECKS = 2  # for each row, besides its coalitions
NOISY = Note(
    "not-deterministic",
    "The model is not deterministic, or its answer depends on the rest of the batch. So each row "
    "is explained alone, and its standard errors allow for that.",
)


class PreparedRows:
    """The label, the scale and the size of a block, settled before any row is seen.

    Making one asks the model about the background, so a fault that every row would meet is raised
    here. Methods take rows that have the model's columns and are indexed by position. Any of them
    may raise ``Fallback``; all rows must then be done again, by the ``after`` of its finding.
    """

    def __init__(self, context: RowContext, label: str | int | None, cache: Cache | None) -> None:
        if context.options.versus is not None:
            raise InputError("`versus=` is for one row at a time; leave it out for many rows.")
        self._asked_label, self._cache = label, cache
        usual = predict_rows(context.model, context.background.drawn)
        self.context = context = _after_checks(context, usual)
        self._rule = context.rule(usual)
        self.label_index, label_note = self._choose_label(usual)
        self._is_noisy = "noisy" in context.findings

        self._calls_a_row, is_enumerated = 0, False
        if not (context.closed or context.text_columns):
            self._calls_a_row, is_enumerated = _calls_for_values(context)
        is_enumerated = is_enumerated and not self._is_noisy
        mixtures = (self._calls_a_row or _MOST_MIXTURES) * len(context.background.drawn)
        self.shares_calls = is_enumerated and mixtures <= _MOST_MIXTURES and cache is None
        width = len(context.model.columns)
        largest = max(min(_MOST_ROWS, _MOST_CELLS // width), 1)
        self.usual_block_size = max(min(largest, _USUAL_ROWS, _USUAL_CELLS // width), 1)
        most = context.closed.rows_at_once if context.closed else _MOST_MIXTURES // mixtures
        self.usual_block_size = max(int(min(self.usual_block_size, most)), 1)
        self.block_size = largest if most == np.inf else self.usual_block_size
        self.info = self._describe(usual, is_enumerated, label_note)

    def after(self, *findings: Finding) -> "PreparedRows":
        return PreparedRows(self.context.after(*findings), self._asked_label, self._cache)

    @property
    def finds_columns_cheaply(self) -> bool:
        """Whether every reason's main column comes with no model call, for many rows at once."""
        return len(self.solved_groups(columns=False)) == len(self.info.groups)

    @property
    def protected_takes_calls(self) -> bool:
        """Whether some protected column's own effect is found only by explaining each row alone."""
        around = self.context.groups_around_protected()
        return not set(around) <= set(self.solved_groups(columns=True))

    def solved_groups(self, columns: bool) -> list[int]:
        """Return the groups whose main column is found with no model call.

        Those whose closed form is dear are among them only if ``columns`` are asked for.
        """
        closed, groups = self.context.closed, enumerate(self.info.groups.values())
        opens = closed and (closed.opens if columns else closed.opens_quickly)
        return [at for at, members in groups if len(members) == 1 or (opens and opens(at))]

    def most_calls(self, rows: pd.DataFrame, columns: bool) -> int:
        """Return the most calls that some rows take. A call scores the whole background."""
        context, solved = self.context, self.solved_groups(columns=True)
        # A closed form's two are for the rows' scores and labels, and one more tries high and low.
        calls = (2 if context.closed else self._calls_a_row * len(rows)) + bool(context.when)
        if context.vary and not context.closed:
            calls += len(rows) * -(-USUAL_BUDGET // self.info.background)
        is_opened = np.full(len(rows), columns and len(solved) < len(self.info.groups))
        for at, (name, members) in enumerate(context.groups.items()):
            if at not in solved:
                has_gap = np.any([gaps_in(rows[column]) for column in members], axis=0)
                is_opened |= context.wording_needs_column(name, has_gap)
        times_alone = (is_opened | self.info.has_text).astype(int) + self.protected_takes_calls
        for at in np.flatnonzero(times_alone).tolist():
            with suppress(InputError):  # the row will be recorded as a problem, at no cost
                calls += int(times_alone[at]) * plan_row(context, rows.iloc[[at]]).calls
        return calls

    def probe(self, rows: pd.DataFrame, of_background: int) -> list[list[float]]:
        """Return the model's answers for the background's first rows, and then for these."""
        context = self.context
        frames = [context.background.full.head(of_background), *context.reader.read(rows).frames]
        return [answer for frame in frames for answer in self._predict(frame).values.tolist()]

    def explain_block(self, rows: pd.DataFrame, problems: dict[int, str] | None = None) -> RowBlock:
        """Return the rows' values. Those already in ``problems`` are recorded as failed."""
        block, frames, _ = self._read_and_explain(rows, problems)
        return block_with_recourse(block, self.context, frames)

    def explain_with_reasons(
        self,
        rows: pd.DataFrame,
        count: int,
        columns: bool,
        problems: dict[int, str] | None = None,
        recourse: bool = True,
    ) -> tuple[RowBlock, ReasonLines]:
        """Return both ``explain_block`` and ``reasons``, from one reading of the rows."""
        block, frames, solved = self._read_and_explain(rows, problems)
        block = block_with_recourse(block, self.context, frames) if recourse else block
        return block, self._reasons(rows, solved or self._batches(frames), block, count, columns)

    def explain_row(self, row: pd.DataFrame) -> Explanation:
        """Explain one row in full, as ``cw.explain_row`` would for this label."""
        found = explain_alone(self.context, row, self.info.label, self._cache)
        return with_recourse(found, self.context, row)

    def reasons(
        self, rows: pd.DataFrame, results: RowBlock, count: int, columns: bool
    ) -> ReasonLines:
        """Return each row's strongest reasons. A row that failed has none.

        Where main columns take model calls, they are found only if ``columns`` is set, or for a
        row whose wording depends on them.
        """
        results = replace(results.at(rows.index), reasons=results.reasons)
        frames = self.context.reader.read(_without(rows, results.failed_rows)).frames
        return self._reasons(rows, self._batches(frames), results, count, columns)

    def _read_and_explain(
        self, rows: pd.DataFrame, problems: dict[int, str] | None
    ) -> tuple[RowBlock, list[pd.DataFrame], _Batches]:
        """Return the values, the frames that the model was given, and any solved batches."""
        problems, solved = dict(problems or {}), _Batches()
        read = self.context.reader.read(_without(rows, problems))
        problems |= read.problems
        blocks = [
            it for frame in read.frames for it in self._explain_frame(frame, problems, solved)
        ]
        if problems or not blocks:
            blocks.append(RowBlock.failed(problems, self.info.groups))
        block = RowBlock.joined(blocks).with_notes(cell_notes(self.context, read, problems))
        return block, [_without(frame, problems) for frame in read.frames], solved

    def _batches(self, frames: list[pd.DataFrame]) -> _Batches:
        return [(frame.index, RowBatch(self.context, frame)) for frame in frames if len(frame)]

    def _reasons(
        self, rows: pd.DataFrame, batches: _Batches, results: RowBlock, count: int, columns: bool
    ) -> ReasonLines:
        """``results`` are those of just these rows, and ``batches`` hold the explained ones."""
        info, solved = self.info, self.solved_groups(columns)
        parts = [
            (
                rows.index.get_indexer(index),
                reasons_of_batch(info, batch, results.at(index), count, solved, self.label_index),
            )
            for index, batch in batches
        ]
        lines = ReasonLines.placed(parts, len(rows))
        is_all_solved = len(self.solved_groups(columns=True)) == len(info.groups)
        if not info.has_text and (is_all_solved or not (columns or info.wording or info.when)):
            return lines

        found = dict(zip(rows.index, lines, strict=True))
        found |= {row: results.reasons[row][:count] for row in found if row in results.reasons}
        for row, reasons in found.items():
            if any(it.column is None and (columns or self.awaits_column(it)) for it in reasons):
                with suppress(ModelError):  # on some mixture of columns; the groups' reasons stand
                    found[row] = self._whole(self.context, rows.loc[[row]]).reasons(count)
        return ReasonLines.of(list(found.values()))

    def awaits_column(self, reason: Reason) -> bool:
        """Say whether a reason that has no main column would be worded otherwise with one."""
        has_gap = reason.wording is None  # which is why any general wording was withheld
        needs = self.context.wording_needs_column(reason.group, has_gap)
        return bool(needs) and self.context.options.refine != 0

    def _whole(self, context: RowContext, row: pd.DataFrame) -> Explanation:
        """Mixtures of columns must not move a row to another scale than the rest."""
        return explain_alone(context.on_scale(self.info.scale), row, self.info.label, self._cache)

    def _with_marks(self, block: RowBlock, batch: RowBatch) -> RowBlock:
        """Add the protected columns' own effects, whatever their groups' sums and ranks."""
        info, values, facts = self.info, block.values.to_numpy(), block.facts
        if not info.protected:
            return block
        effects = pd.DataFrame(np.nan, facts.index, list(info.protected))
        solved, names = self.solved_groups(columns=True), list(info.groups)
        for name in dict.fromkeys(self.context.protected.values()):
            if (group := names.index(name)) in solved:
                members, within = info.groups[name], values[:, [group]]
                if len(members) > 1:
                    within = batch.values_within(group, self.label_index)
                effects.update(pd.DataFrame(within, facts.index, members))
        if len(dear := effects.columns[effects.isna().any()]):
            rows = (batch.rows.iloc[[at]] for at in range(len(effects)))
            effects[dear] = [self._own_effects(row, dear.tolist()) for row in rows]
        floor = rounding_floor(values, facts["base"].to_numpy(), facts["score"].to_numpy())
        effects = effects.where(abs(effects.to_numpy()) > floor, 0.0)
        marks = [against(own, info.sign) for own in effects.to_dict("records")]
        facts = facts.assign(
            protected=pd.Series(list(map(written_marks, marks)), facts.index, object),
            protected_value=[sum(own.values()) if own else np.nan for own in marks],
        )
        return replace(block, facts=facts, protected=effects)

    def _own_effects(self, row: pd.DataFrame, columns: list[str]) -> list[float]:
        """Open just the groups of these columns. A row must not pass as unmarked if that fails."""
        whole = self._whole(self.context.opening(None), row)
        effects = whole.protected_effects()
        if unknown := [column for column in columns if np.isnan(effects[column])]:
            why = " ".join(note for note in whole.notes if code_of(note) == NOT_OPENED)
            raise ModelError(f"The effect of the protected {listed(unknown)} is not known. {why}")
        return [effects[column] for column in columns]

    def _choose_label(self, usual: Outputs) -> tuple[int, Note | None]:
        """Return the one label that all values are about, and a note if the user left it open."""
        labels, asked, rule = usual.labels, self._asked_label, self._rule
        stated = None if asked is None else index_of_label(asked, labels)
        if rule:
            if stated not in (None, rule.index):
                raise InputError(
                    f"The reasons are about {brief(rule.label)}, so the values cannot be about "
                    f"{brief(asked)}; leave `label=` out."
                )
            return rule.index, None
        if stated is not None:
            return stated, None
        if len(labels) == 1:
            return 0, None
        if usual.are_targets:
            raise which_target(labels)
        keys = list(map(label_key, labels))
        if is_outlier_detector(self.context.model.estimator):
            at, why = 0, ", which marks an outlier"
        elif keys in ([0, 1], [-1, 1]):
            at, why = keys.index(1), ""
        else:
            at, why = int(usual.values.mean(axis=0).argmin()), ", the least likely one"
        text = (
            f"Values and reasons are about the label {brief(labels[at])}{why}; for another, give "
            "`label=` or `adverse=`."
        )
        return at, Note("label-chosen", text)

    def _describe(
        self, usual: Outputs, is_enumerated: bool, label_note: Note | None
    ) -> PortfolioInfo:
        context, closed = self.context, self.context.closed
        notes = [label_note, *context.notes] if label_note else list(context.notes)
        if self._is_noisy:
            notes.append(NOISY)
        if closed and closed.scale not in ("log-odds", "score"):
            text = f"Values are on the {closed.scale} scale, where this model has a closed form."
            notes.append(Note("closed-form-scale", text))
        groups = context.groups | {str(column): [column] for column in context.text_columns}
        return PortfolioInfo(
            model=context.model.info.name,
            label=usual.labels[self.label_index],
            scale=closed.scale if closed else usual.resolve_scale(context.settings.scale),
            groups={name: list(map(str, members)) for name, members in groups.items()},
            wording=context.wording,
            rule=self._rule,
            has_text=bool(context.text_columns),
            background=len(context.background.rows),
            is_closed=closed is not None,
            is_exact=closed is not None or (is_enumerated and not context.background.is_sampled),
            tolerance=context.options.tolerance,
            notes=(*notes, *context.notes_on_method(usual)),
            is_by_terms=context.terms is not None,
            recipe=Recipe.of(
                context.provenance,
                vars(context.options),
                usual,
                self.label_index,
                context.levels_of_all,
            ),
            codes=context.codes,
            when=context.when,
            vary={column: repr(rule) for column, rule in context.vary.items()},
            reference=context.options.reference,
            min_value=context.options.min_value,
            protected=tuple(context.protected),
        )

    def _predict(self, rows: pd.DataFrame) -> Outputs:
        return predict_rows(self.context.model, rows)

    def _explain_frame(
        self, rows: pd.DataFrame, problems: dict[int, str], solved: _Batches
    ) -> Iterator[RowBlock]:
        """Explain rows that share their dtypes.

        Those that fail are added to ``problems``, and batches in closed form to ``solved``.
        """
        problems |= {rows.index[at]: why for at, why in self.context.model.problems(rows).items()}
        # Rows that the model refuses are found first, by the cheapest call.
        parts = list(self._by_halves(self._predict, _without(rows, problems), problems))
        if not parts:
            return
        rows = _without(rows, problems)
        answers = replace(parts[0], values=np.concatenate([part.values for part in parts]))
        if not self.context.closed:  # whose values are checked as they are found
            self.context.check_closed_form(rows, answers)

        def together(some: pd.DataFrame) -> RowBlock:
            own = answers.values[rows.index.get_indexer(some.index)]
            batch = RowBatch(self.context, some)
            block = self._explain_together(some.index, batch, replace(answers, values=own))
            block = self._with_marks(block, batch)
            if self.context.closed:
                solved.append((some.index, batch))
            return block

        if self.context.closed or self.shares_calls:
            yield from self._by_halves(together, rows, problems)
        else:
            for row in rows.index:
                yield from self._by_halves(self._explain_alone, rows.loc[[row]], problems)

    def _by_halves(
        self, work: Callable[[pd.DataFrame], _Result], rows: pd.DataFrame, problems: dict[int, str]
    ) -> Iterator[_Result]:
        """Do some work on rows together, and narrow a failure down to the rows that cause it."""
        try:
            if len(rows):
                yield work(rows)
        except Fallback:
            raise
        except ChunkwiseError as error:
            if isinstance(error, ModelError):  # if it fails here too, no row is to blame
                self._predict(self.context.background.drawn.head(1))
            if len(rows) == 1:
                problems[rows.index[0]] = str(error)
                return
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                yield from self._by_halves(work, half, problems)

    def _explain_together(self, rows: pd.Index, batch: RowBatch, answers: Outputs) -> RowBlock:
        label, scale = self.label_index, self.info.scale
        if self.context.closed:
            found, at = batch.solved(answers), label
            score = found.base[:, at] + found.values[..., at].sum(axis=1)
        else:
            found, at = batch.enumerated(answers, scale, label), 0
            score = answers.on(scale)[:, label]
        rounding = found.rounding[:, [at]]
        highest = answers.values.argmax(axis=1).tolist()
        decided = self.context.model.decide(batch.rows, answers) or highest
        declined = self._rule.declined(answers, decided) if self._rule else None
        reasons, trifles = reasons_and_trifles(
            found.values[..., at], found.base[:, at], score, self.info.sign, self.info.min_value
        )
        block = RowBlock.of(
            rows,
            self.info.groups,
            found.values[..., at] + 0.0,  # adding zero turns −0 into 0
            # Rounding is not random, so it adds to an interval's width in full.
            np.sqrt(found.variance[..., at]) + rounding / Z_95,
            predicted=self.predicted_labels(answers, decided),
            decision=None if declined is None else list(map(outcome_word, declined.tolist())),
            probability=None if scale == "score" else answers.on("probability")[:, label],
            score=score,
            base=found.base[:, at],
            is_closed=self.info.is_closed,
            trifles=trifles.tolist(),
        )
        if declined is not None:
            bare = np.flatnonzero(declined & (reasons == 0))
            block = block.with_notes({rows[at]: why_no_reason(trifles[at]) for at in bare})
        notes = {HIT_FLOOR: found.hit_floor, ROUNDED: rounding.any(), OWN_RULE: decided != highest}
        return replace(block, notes=tuple(note for note, applies in notes.items() if applies))

    def predicted_labels(self, answers: Outputs, decided: list[int]) -> list[str]:
        if answers.are_targets:
            return [self.info.label] * len(decided)
        predicted = [answers.labels[at] for at in decided]
        if not answers.exclusive:
            scale = self.info.scale
            for row, scores in enumerate(answers.on(scale)):
                if (labels := labels_that_apply(answers.labels, scores, scale)) is not None:
                    predicted[row] = written_labels(labels)
        return predicted

    def _explain_alone(self, row: pd.DataFrame) -> RowBlock:
        """Estimate one row's values, where the coalitions that it needs depend on its answers."""
        found = run(plan_row(self.context, row, self._cache), self.info.label, values_only=True)
        names, labels = list(self.info.groups), found.predicted_labels
        places = [names.index(found.column_of(chunk) or chunk.text) for chunk in found.chunks]
        by_group = partial(np.bincount, places, minlength=len(names))
        declined = found.decision.declined if found.decision else None
        block = RowBlock.of(
            row.index,
            names,
            [by_group(found.values)],
            # Sentences' errors may well go together, so they are added and not their squares.
            [by_group(found.stderr)],
            predicted=found.predicted if labels is None else written_labels(labels),
            decision=None if declined is None else outcome_word(declined),
            probability=found.probability,
            score=found.score,
            base=found.base,
            is_closed=False,
            trifles=found.trifles,
        )
        block = self._with_marks(block, RowBatch(self.context, row))
        reasons = _reasons_of_unopened(self.info, found, block.protected)
        if declined and not reasons:
            block = block.with_notes({row.index[0]: why_no_reason(found.trifles)})
        if self.info.has_text:
            block = replace(block, reasons={row.index[0]: reasons})
        notes = (note for note in (HIT_FLOOR, OWN_RULE, ROUNDED) if note in found.notes)
        return replace(block, notes=tuple(notes))


def _calls_for_values(context: RowContext) -> tuple[int, bool]:
    """Return the calls that any row's values take, and whether they score every coalition."""
    plan, options = plan_row(context, context.background.drawn.head(1)), context.options
    estimator, calls = choose(
        plan.games[0], options.estimator, plan.for_games[0], options.tolerance
    )
    return calls + _CALLS_FOR_CHECKS, estimator in ESTIMATORS["exact"]


def _after_checks(context: RowContext, usual: Outputs) -> RowContext:
    """Apply what the background's answers show: noise, a refit, or probabilities of 0 or 1."""
    rows = context.background.drawn.head(_ROWS_CHECKED)
    if "noisy" not in context.findings:
        for at in range(min(len(rows), _ROWS_ASKED_AGAIN)):
            if not predict_rows(context.model, rows.iloc[[at]]).close_to(usual.row(at)):
                context = context.after("noisy")
                break
    while True:
        try:
            context.check_closed_form(rows, replace(usual, values=usual.values[: len(rows)]))
            context.check_scale(usual.resolve_scale(None), clipping(usual).mean())
            return context
        except Fallback as fallback:
            context = context.after(fallback.finding)


def _without(rows: pd.DataFrame, left_out: Collection[int]) -> pd.DataFrame:
    return rows[~rows.index.isin(list(left_out))] if left_out else rows


def _reasons_of_unopened(
    info: PortfolioInfo, e: Explanation, effects: pd.DataFrame
) -> list[Reason]:
    """Return all the reasons of a row of which only the values and these effects were found."""

    def with_only_column(chunk: Chunk) -> Chunk:
        if e.column_of(chunk) is not None or len(members := info.groups[chunk.text]) > 1:
            return chunk
        return replace(chunk, children=(replace(chunk, text=members[0]),))

    outcomes = (replace(it, chunks=tuple(map(with_only_column, it.chunks))) for it in e.outcomes)
    e = replace(e, outcomes=tuple(outcomes), settings=replace(e.settings, refine=0))
    marked = {name for it, name in e.phrases.protected if info.sign * effects[it].item() > 0}
    return [replace(it, protected=it.group in marked) for it in e.reasons(len(e.chunks))]
