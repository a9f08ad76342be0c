"""The step that checks each statement's sources with the model itself.

The values suggest which sets of chunks to try. Each is then really cut from the context, and the
statement is scored by an ordinary call, never by a draft or a fit.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import plain_sum
from chunkwise.errors import InputError
from chunkwise.explainers.answers.recording import margins_of, statements_of
from chunkwise.explainers.answers.statements import StatementAttributions
from chunkwise.explainers.text.counterfactuals import MOST_SETS_KEPT, find_flip, find_sufficient
from chunkwise.explainers.text.layout import Layout
from chunkwise.explainers.text.predictor import Prediction
from chunkwise.explanation.answer import KEPT, MOVED, Checks, Enough, Necessary, Statement
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, Z_95
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.result import PartialResult
from chunkwise.models.generative import AnswerScorer, Generation
from chunkwise.notes import Note

_MOST_STAND_INS = 3  # that are tried for one statement, at up to two calls each
_CALLS_A_STATEMENT = MOST_CHUNKS_CUT + 1 + MOST_SETS_KEPT + 2 * _MOST_STAND_INS
# Calls are set aside for so many statements. Most take a third of theirs, which leaves enough for
# many more.
_STATEMENTS_PLANNED = 4
_STILL_LIKELY = Prediction(0, None)
Rewritten = dict[tuple[int, ...], Generation | None]  # by the chunks cut out; None if refused


@dataclass(frozen=True)
class StatementChecks:
    layout: Layout
    scorer: AnswerScorer | None  # None while only planning
    statements: int | None  # None if the plan is made before the answer is
    rewritten: Rewritten  # which it adds to, so that a later explanation need not write them again

    def calls(self, is_enumerated: bool) -> StepCalls:
        planned = min(self.statements or _STATEMENTS_PLANNED, _STATEMENTS_PLANNED)
        if is_enumerated:  # every score is known, and only new answers take calls
            return StepCalls(reserve=self.statements or _STATEMENTS_PLANNED * _CALLS_A_STATEMENT)
        return StepCalls(reserve=planned * _CALLS_A_STATEMENT)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        assert self.scorer
        outcomes, scale = result.summarised()[0], result.query.scale
        found = cast(StatementAttributions, result.attributions[0])
        model, checks = _Model(self.layout, self.scorer, result, self.rewritten), {}
        noise = np.array([result.noise.size(at) if result.noise else 0.0 for at in outcomes])
        margins, notes = margins_of(self.layout, noise).tolist(), []
        every = statements_of(self.scorer.answer, [*outcomes.values()][1:], scale, margins[1:])
        for at in sorted(range(len(every)), key=lambda at: every[at].base - every[at].score):
            checks[at] = Checks(margin=every[at].margin)
            if every[at].origin != "context":
                continue
            # A check is one call, whose error is that between two calls over √2.
            if Z_95 * noise[1 + at] / np.sqrt(2) > MOVED[scale]:
                notes = [_TOO_NOISY]
                continue
            surrogate = found.fits[at].surrogate or partial(plain_sum, found.values)
            checks[at] = _Search(every[at], 1 + at, model, surrogate, found.exact).checks()
        notes += [_RAN_OUT] if model.has_run_out else []
        return replace(result, checks=checks, notes=(*result.notes, *notes))


_TOO_NOISY = Note(
    "too-noisy-to-check",
    "Some statements' sources were not checked, since the model's noise could undo what one call "
    "shows.",
)
_RAN_OUT = Note(
    "not-checked",
    "The budget ran out before every statement's sources had been checked. To check them all, "
    "raise `budget=`.",
)


class _Model:
    """Asks the model about a context with some chunks cut out, while calls are left."""

    def __init__(
        self, layout: Layout, scorer: AnswerScorer, result: PartialResult, rewritten: Rewritten
    ) -> None:
        self._layout, self._scorer, self._result = layout, scorer, result
        self.has_run_out = False
        self._rewritten = rewritten

    def scores_without(self, cut: Collection[int]) -> Floats | None:
        """A score that is only bounded, as when a new answer was cut off, is NaN."""
        [game] = self._layout.games
        masked = partial(game.masker.cut, [self._layout.cut(sorted(cut))])
        if not (game.evaluator.has(masked()) or self._may_call()):
            return None
        outputs = game.evaluator.of(masked())
        is_bounded = game.target.bounds(outputs)[0].any(axis=0)
        return np.where(is_bounded, np.nan, game.target.scores(outputs)[0])

    def answer_without(self, cut: tuple[int, ...]) -> Generation | None:
        """Without its sources a model may ramble, so it gets about twice the answer's length."""
        if cut in self._rewritten or not self._may_call():
            return self._rewritten.get(cut)
        model, counter = self._scorer.model, self._result.instance.evaluator.counter
        room = min(model.answer_tokens, len(self._scorer.answer.text.encode()) // 2 + 16)
        rest = self._layout.document.input(self._layout.cut(cut))
        try:
            written = model.generate(rest, counter, room)
        except InputError:  # the explained answer fits the window, and this longer one does not
            counter.count(1)
            written = Generation("", refusal="It ran past the window.")
        counter.add_tokens(written.tokens)
        self._rewritten[cut] = None if written.refusal else written
        return self._rewritten[cut]

    def _may_call(self) -> bool:
        self.has_run_out |= self._result.calls_left() < 1
        return not self.has_run_out


@dataclass(frozen=True)
class _Search:
    """The checks of one statement."""

    statement: Statement
    column: int
    model: _Model
    surrogate: Callable[[Masks], Floats]
    is_exact: bool

    def checks(self) -> Checks:
        necessary, enough = self._necessary(), self._enough()
        stand_ins = self._stand_ins(enough.chunks) if enough else ()
        return Checks(necessary, enough, stand_ins, self.statement.margin)

    def _necessary(self) -> Necessary | None:
        bar = self.statement.score - MOVED[self.statement.scale]
        margin, ask = partial(self._margin, bar), partial(self._holds, bar, self._without)
        flip = find_flip(self.statement.values, margin, ask, _STILL_LIKELY, ("",), may_cut_all=True)
        if flip is None:
            return None
        found = Necessary(flip.chunks, flip.changed, cast(float, self._without(flip.chunks)))
        if flip.changed and (written := self.model.answer_without(flip.chunks)):
            return replace(found, answer=written.text, is_cut=written.is_cut)
        return found

    def _enough(self) -> Enough | None:
        bar = self.statement.score - KEPT[self.statement.scale]
        if self.statement.base >= bar:  # its sources only make up for chunks that count against it
            return Enough((), self.statement.base)
        margin, ask = partial(self._margin, bar), partial(self._holds, bar, self._with_only)
        found = find_sufficient(self.statement.values, margin, ask, _STILL_LIKELY, self.is_exact)
        if found is None:
            return None
        score = self._with_only(found.chunks)  # which for all the chunks may be only bounded
        return Enough(found.chunks, self.statement.score if score is None else score)

    def _stand_ins(self, enough: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
        """Put another source in the place of one of those that are enough.

        It stands in for that one if the statement is likely with it, and far less so with neither.
        """
        statement, groups = self.statement, dict[int, list[int]]()
        moved = MOVED[statement.scale]
        bar = statement.score - moved
        others = [at for at in statement.sources if at not in enough] if enough else []
        for other in others[:_MOST_STAND_INS]:
            swaps = [{*enough, other} - {each} for each in enough]
            kept = np.array([np.isin(range(len(statement.chunks)), list(it)) for it in swaps])
            margins = self._margin(bar, kept)
            best = int(margins.round(9).argmax())
            if margins[best] < -moved:  # the fit is seldom so wrong
                continue
            then = self._with_only(swaps[best])
            if then is not None and then > bar:
                neither = self._with_only(swaps[best] - {other})
                if neither is not None and neither <= min(bar, then - moved):
                    groups.setdefault(enough[best], []).append(other)
        return tuple((own, *others) for own, others in groups.items())

    def _margin(self, bar: float, kept: Masks) -> Floats:
        """Guess how far above a bar the statement's score would be, with no model call."""
        whole, *guessed = self.surrogate(np.vstack([np.ones_like(kept[:1]), kept]))[:, self.column]
        return np.asarray(np.array(guessed) - whole + self.statement.score - bar)

    def _holds(
        self, bar: float, ask: Callable[[Collection[int]], float | None], chunks: Sequence[int]
    ) -> Prediction | None:
        score = ask(chunks)
        return None if score is None else Prediction(0 if score > bar else None, None)

    def _without(self, cut: Collection[int]) -> float | None:
        scores = self.model.scores_without(cut)
        if scores is None or np.isnan(scores[self.column]):
            return None
        return float(scores[self.column])

    def _with_only(self, kept: Collection[int]) -> float | None:
        return self._without(set(range(len(self.statement.chunks))).difference(kept))
