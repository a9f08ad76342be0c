"""Explaining a block of rows by the quickest route that gives each row its own values."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from chunkwise.attribution.estimators import ESTIMATORS, choose
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief
from chunkwise.explainers.rows.block import About, RowBlock
from chunkwise.explainers.rows.cell_notes import cell_notes
from chunkwise.explainers.rows.decisions import outcome_word
from chunkwise.explainers.rows.enumeration import enumerated
from chunkwise.explainers.rows.errors import MOST_CLIPPING, ROUNDED, clipping
from chunkwise.explainers.rows.explain_row import explained
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.instance import plan_row
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.instance import OWN_RULE, which_target
from chunkwise.explanation.parts import Z_95, Reason
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import NOT_DETERMINISTIC, USUAL_PRECISION, difference_between
from chunkwise.models.outputs import (
    HIT_FLOOR,
    Outputs,
    index_of_label,
    label_key,
    labels_that_apply,
    written_labels,
)
from chunkwise.models.sklearn import is_outlier_detector
from chunkwise.models.tabular.imputation import predict_rows

_Found = TypeVar("_Found")
_MOST_ROWS, _MOST_CELLS = 2500, 100_000  # in a block
_MOST_MIXTURES = 2_000_000  # in a block; a row that needs more is explained alone
_ROWS_ASKED_AGAIN = 4
NOISY = (
    f"{NOT_DETERMINISTIC}, or its answer depends on the rest of the batch. So each row is "
    "explained alone, and its standard errors allow for that."
)


class BlockExplainer:
    """Making one asks the model about the background, so what no row could get past fails here."""

    def __init__(
        self, explainer: RowExplainer, label: str | int | None, cache: Cache | None = None
    ) -> None:
        self.explainer, self.cache, self.model = explainer, cache, explainer.modelled.model
        self._usual = usual = predict_rows(self.model, explainer.rows)
        self.is_noisy = "noisy" in explainer.findings or self._differs_when_asked_again()
        if self.is_noisy:
            self.explainer = explainer = explainer.after("noisy")
        if self._needs_another_scale(float(clipping(usual).mean())):
            self.explainer = explainer = explainer.after("certain")
        self._closed, self._rule = closed, rule = explainer.closed, explainer.rule(usual)
        # Whether each reason's main column comes at little cost.
        self.opens_groups = closed is not None and closed.opens_rows_together
        self._label, choice = self._chosen(label)
        self._enumerates, self._calls_a_row = False, 0
        if not (closed or explainer.text_columns):
            plan = plan_row(explainer, explainer.rows.head(1))
            asked, [game] = explainer.settings, plan.games
            estimator, calls = choose(game, asked.estimator, plan.for_games[0], asked.tolerance)
            is_exact = estimator in ESTIMATORS["exact"] and not self.is_noisy
            self._enumerates, self._calls_a_row = is_exact, calls + 2

        mixtures = (self._calls_a_row or _MOST_MIXTURES) * len(explainer.rows)
        self._is_batched = self._enumerates and mixtures <= _MOST_MIXTURES and cache is None
        self.most_rows = most = max(min(_MOST_ROWS, _MOST_CELLS // len(self.model.columns)), 1)
        self.size = most if closed else max(min(most, _MOST_MIXTURES // mixtures), 1)
        groups = explainer.groups | {str(it): [it] for it in explainer.text_columns}
        self.about = About(
            model=self.model.info.name,
            label=usual.labels[self._label],
            scale=closed.scale if closed else usual.resolve_scale(explainer.settings.scale),
            groups={name: list(map(str, members)) for name, members in groups.items()},
            wording={name: words for name, words in explainer.wording.items() if name in groups},
            rule=rule,
            has_text=bool(explainer.text_columns),
            background=explainer.available if closed else len(explainer.rows),
            is_closed=closed is not None,
            is_exact=not self.is_noisy
            and (closed is not None or (self._enumerates and not explainer.is_sampled)),
            tolerance=explainer.settings.tolerance,
            notes=tuple(filter(None, [choice, *self._notes()])),
        )

    def explain(self, rows: pd.DataFrame, problems: dict[int, str] | None = None) -> RowBlock:
        """``rows`` has the model's columns, by position. Those in ``problems`` are passed over."""
        problems = dict(problems or {})
        read = self.explainer.reader.read(rows.drop(index=list(problems)))
        problems |= read.problems
        blocks: list[RowBlock] = []
        for frame in read.frames:
            problems |= {frame.index[at]: why for at, why in self.model.problems(frame).items()}
            frame = frame[~frame.index.isin(problems)]
            # Rows that the model refuses are found first, by the cheapest call.
            answers = list(self._by_halves(self._answer, frame, problems))
            if answers:
                outputs = replace(answers[0], values=np.concatenate([a.values for a in answers]))
                blocks += self._solved(frame[~frame.index.isin(problems)], outputs, problems)
        found = RowBlock.joined([*blocks, RowBlock.failed(problems, self.about.groups)])
        return found.noting(cell_notes(self.explainer, read, problems))

    def most_calls(self, rows: pd.DataFrame, columns: bool) -> int:
        """Return the most calls that some rows take, each of which scores the whole background."""
        if self._closed:
            return 2  # for their scores and their labels
        calls = self._calls_a_row * len(rows)
        for at in range(len(rows)) if columns or self.about.has_text else ():
            with suppress(InputError):  # the row will be recorded as a problem, at no cost
                calls += plan_row(self.explainer, rows.iloc[[at]]).calls
        return calls

    def one(self, row: pd.DataFrame, **options: Any) -> Explanation:
        """Explain a row in full, as ``explain_row`` would."""
        return explained(self.explainer, row, self.about.label, cache=self.cache, **options)

    def opened(self, row: pd.DataFrame) -> Explanation:
        """Do the same on the scale of the other rows, whatever its mixtures of columns give."""
        explainer = copy(self.explainer)
        explainer.settings = replace(explainer.settings, scale=self.about.scale)
        return explained(explainer, row, self.about.label, cache=self.cache)

    def _chosen(self, label: str | int | None) -> tuple[int, str | None]:
        """Return the one label that all values are about, and a note if that was left open."""
        labels, rule = self._usual.labels, self._rule
        stated = None if label is None else index_of_label(label, labels)
        if rule and stated not in (None, rule.index):
            raise InputError(
                f"The reasons are about {brief(rule.label)}, so the values cannot be about "
                f"{brief(label)}; leave label out."
            )
        if rule or stated is not None or len(labels) == 1:
            return rule.index if rule else stated or 0, None
        if self._usual.are_targets:
            raise which_target(labels)
        if is_outlier_detector(self.model.estimator):
            at, why = 0, ", which marks an outlier"
        elif (keys := list(map(label_key, labels))) in ([0, 1], [-1, 1]):
            at, why = keys.index(1), ""
        else:
            at, why = int(self._usual.values.mean(axis=0).argmin()), ", the least likely one"
        return at, (
            f"Values and reasons are about the label {brief(labels[at])}{why}; for another, give "
            "label or adverse."
        )

    def _notes(self) -> Iterator[str]:
        explainer, closed = self.explainer, self._closed
        yield from explainer.notes
        if self.is_noisy:
            yield NOISY
        if closed and closed.scale not in ("log-odds", "score"):
            yield f"Values are on the {closed.scale} scale, where this model has a closed form."
        if self.model.is_read_unasked and self._usual.was_one_number:
            yield (
                "The model's one number a row was read as the probability of the label 1. If it "
                "is an amount or a share, give the scale score."
            )
        if explainer.is_sampled and not closed:
            yield (
                f"The background is a random {len(explainer.rows):,} of its "
                f"{explainer.available:,} rows. Standard errors allow for that; raise sample to "
                "narrow them."
            )

    def _needs_another_scale(self, clipped: float) -> bool:
        """Log-odds that come from the floor are arbitrary, so they are never used by default."""
        is_default = self.explainer.settings.scale is None
        return (
            clipped > MOST_CLIPPING and is_default and self._usual.resolve_scale(None) == "log-odds"
        )

    def _differs_when_asked_again(self) -> bool:
        rows, usual = self.explainer.rows, self._usual
        for at in range(min(len(rows), _ROWS_ASKED_AGAIN)):
            before = replace(usual, values=usual.values[[at]])
            if difference_between(before, self._answer(rows.iloc[[at]])) > USUAL_PRECISION:
                return True
        return False

    def _answer(self, rows: pd.DataFrame) -> Outputs:
        return predict_rows(self.model, rows)

    def _by_halves(
        self, work: Callable[[pd.DataFrame], _Found], rows: pd.DataFrame, problems: dict[int, str]
    ) -> Iterator[_Found]:
        """Do some work on rows together, and narrow a failure down to the rows that cause it."""
        try:
            if len(rows):
                yield work(rows)
        except Fallback:
            raise
        except ChunkwiseError as error:
            if isinstance(error, ModelError):  # if it fails here too, no row is to blame
                self._answer(self.explainer.rows.head(1))
            if len(rows) == 1:
                problems[rows.index[0]] = str(error)
                return
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                yield from self._by_halves(work, half, problems)

    def _solved(
        self, rows: pd.DataFrame, outputs: Outputs, problems: dict[int, str]
    ) -> Iterator[RowBlock]:
        if self._closed and not self._closed.agrees(rows, outputs).all():
            raise Fallback("failed check")

        def together(some: pd.DataFrame) -> RowBlock:
            own = replace(outputs, values=outputs.values[rows.index.get_indexer(some.index)])
            return self._together(some, own)

        if self._closed or self._is_batched:
            yield from self._by_halves(together, rows, problems)
        else:
            for row in rows.index:
                yield from self._by_halves(self._alone, rows.loc[[row]], problems)

    def _together(self, rows: pd.DataFrame, outputs: Outputs) -> RowBlock:
        label, scale, notes = self._label, self.about.scale, []
        if closed := self._closed:
            by_label = closed.values(rows)
            values, variance = by_label[..., label] + 0.0, np.zeros(())
            base = np.full(len(rows), closed.base[label])
            score = base + values.sum(axis=1)
            rounding = closed.rounding(by_label)[:, label]
        else:
            score = outputs.on(scale)[:, label]
            found = enumerated(self.explainer, rows, outputs, scale, label)
            values, variance, base, rounding, clipped = found
            if self._needs_another_scale(clipped):
                raise Fallback("certain")
            if clipped and scale == "log-odds":
                notes.append(HIT_FLOOR)
        # Rounding is not random, so it adds to an interval's width in full.
        stderr = np.sqrt(variance) + rounding[:, None] / Z_95
        if rounding.any():
            notes.append(ROUNDED)
        highest = outputs.values.argmax(axis=1).tolist()
        decided = self.model.decide(rows.reset_index(drop=True)) or highest
        notes += [OWN_RULE] * (decided != highest)
        declined = self._rule.declined(outputs, decided) if self._rule else None
        predicted = [outputs.labels[at] for at in decided]
        if outputs.are_targets:
            predicted = [self.about.label] * len(rows)
        elif not outputs.exclusive:
            applying = (labels_that_apply(outputs.labels, it, scale) for it in outputs.on(scale))
            predicted = [
                likeliest if labels is None else written_labels(labels)
                for likeliest, labels in zip(predicted, applying, strict=True)
            ]
        block = RowBlock.of(
            rows.index,
            self.about.groups,
            values,
            np.broadcast_to(stderr, values.shape).copy(),
            predicted=predicted,
            decision=None if declined is None else list(map(outcome_word, declined)),
            probability=None if scale == "score" else outputs.on("probability")[:, label],
            score=score,
            base=base,
            is_closed=closed is not None,
        )
        return replace(block, notes=tuple(notes))

    def _alone(self, row: pd.DataFrame) -> RowBlock:
        e, names = self.one(row, values_only=True, is_alone=False), list(self.about.groups)
        # Sentences' errors may well go together, so they are added and not their squares.
        places = [names.index(e.column_of(chunk) or chunk.text) for chunk in e.chunks]
        values, stderr = (np.bincount(places, it, len(names))[None] for it in (e.values, e.stderr))
        declined, labels = e.decision.declined if e.decision else None, e.predicted_labels
        block = RowBlock.of(
            row.index,
            names,
            values,
            stderr,
            predicted=e.predicted if labels is None else written_labels(labels),
            decision=None if declined is None else outcome_word(declined),
            probability=e.probability,
            score=e.score,
            base=e.base,
            is_closed=False,
        )
        reasons = {row.index[0]: self._unopened_reasons(e)} if self.about.has_text else {}
        notes = tuple(note for note in (HIT_FLOOR, OWN_RULE, ROUNDED) if note in e.notes)
        return replace(block, notes=notes, reasons=reasons)

    def _unopened_reasons(self, e: Explanation) -> list[Reason]:
        """No group has been opened, but one of a single column is its own main column."""
        found, cells = [], dict(e.row)
        for reason in replace(e, settings=replace(e.settings, refine=0)).reasons(len(e.chunks)):
            column, *others = self.about.groups[reason.group]
            if reason.column is None and not others:
                reason = replace(
                    reason, column=column, cell=cells[column], column_value=reason.value
                )
            found.append(reason)
        return found
