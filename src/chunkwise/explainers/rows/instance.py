"""One row's Explanation: the values of a batch of one, and the steps that follow them."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import compress
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.cell_notes import CHANGED_ANSWER, cell_notes
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.flip import RuleOnMeans, find_row_flip
from chunkwise.explainers.rows.game import ClosedGame, RowGame
from chunkwise.explainers.rows.layout import Passage, RowLayout
from chunkwise.explainers.rows.marks import why_no_reason
from chunkwise.explainers.rows.opening import (
    OpeningOnDemand,
    groups_to_open_later,
    without_unused_rows,
)
from chunkwise.explainers.rows.rounding import ROUNDED
from chunkwise.explainers.rows.wording import directions, trials_of
from chunkwise.explanation.cache import Cache, kept_in
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import OWN_RULE, CallTraits, Instance, ModelDecision
from chunkwise.explanation.local_score import LocalScore
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, Decision, Outcome
from chunkwise.explanation.phrases import CellPhrase, RowPhrases, is_missing
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.plan import Plan, Step, StepCalls
from chunkwise.explanation.progress import CallCounter, Listener
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.refinement import Refinement
from chunkwise.explanation.result import PartialResult
from chunkwise.explanation.settings import RowSettings
from chunkwise.models.outputs import HIT_FLOOR, USUAL_PRECISION
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.reader import ReadRows
from chunkwise.notes import Note
from chunkwise.options import gathered
from chunkwise.text.spans import Span

_USUAL_ORDERS = 32  # in which a group's columns join, where they are too many to enumerate
_MOST_REPEATS = 2


def explain_alone(
    context: RowContext,
    row: object,
    label: str | int | None,
    cache: Cache | None,
    progress: bool | Listener | None = False,
    warn: bool = False,
) -> Explanation:
    """Explain one row in full. What it reveals about the model holds for this row only."""
    spent = 0
    while True:
        plan = plan_row(context, row, cache, spent)
        # A closed form's time is not in its few calls, so they would foretell a wrong wait.
        shown = False if context.closed and progress is None else progress
        try:
            return _with_note_on_reasons(run(plan, label, shown, warn=warn))
        except Fallback as fallback:
            context, spent = context.after(fallback.finding), plan.instance.evaluator.counter.calls


def _with_note_on_reasons(e: Explanation) -> Explanation:
    if not (e.decision and e.decision.declined):
        return e
    outcome = e.outcomes[e.labels.index(e.decision.label)]
    if len(outcome.reasons(e.decision.sign)) > e.trifles:
        return e
    return replace(e, notes=(why_no_reason(e.trifles), *e.notes))


def plan_row(context: RowContext, row: object, cache: Cache | None = None, spent: int = 0) -> Plan:
    """Plan a row's explanation, with no model call. ``spent`` are the calls of failed attempts."""
    read = context.reader.one(row, context.given_columns)
    if later := groups_to_open_later(context):
        context = without_unused_rows(context)
    [frame], language = read.frames, context.options.language
    passages = [Passage(name, frame[name].iloc[0], language) for name in context.text_columns]
    layout, batch = RowLayout(frame, context.groups, passages), RowBatch(context, frame, passages)

    background, entries = context.background, None
    if cache is not None:
        pieces = tuple(batch.columns), tuple(layout.sentences)
        table = blake2b(pickle.dumps(batch.table)).digest()
        key = table, background.parts, context.model.info, pieces
        entries = kept_in(cache, context.given_model, key)
    evaluator = Evaluator(CallCounter(), entries)
    evaluator.counter.calls = spent
    game = (ClosedGame if context.closed else RowGame)(batch, layout.chunks, evaluator)

    def with_sampling_error(values: Floats, variance: Floats) -> tuple[Floats, Floats]:
        values, of_sample = background.with_variance(values, game.reach)
        return values, variance[:, : values.shape[1]] + of_sample

    predictor = _RowPredictor(game, read, spent)
    instance = Instance(
        input=layout.input,
        chunks=layout.chunks,
        noun=layout.noun,
        games=[game],
        evaluator=evaluator,
        settings=context.settings,
        traits=CallTraits(USUAL_PRECISION, _MOST_REPEATS),
        predictor=predictor,
        recorder=_RowRecorder(context, layout, game, predictor),
        sampling=with_sampling_error if background.is_sampled else None,
    )
    rng, refine = background.generator(), context.options.refine  # the steps draw from it in turn
    watched = context.groups_around_protected()
    refinement = Refinement(instance, _Columns(layout, predictor, refine, rng), refine, watched)
    steps: list[Step] = [
        LocalScore(instance, len(layout.input.fields), rng),
        OpeningOnDemand(refinement, game, later, rng) if later else refinement,
        _RowFlipStep(game, predictor),
    ]
    return Plan.of(instance, steps)


class _RowPredictor:
    """The model's decision on the row itself, with the user's rule applied to it."""

    def __init__(self, game: RowGame, read: ReadRows, spent: int) -> None:
        self._context, self._game, self._read = game.batch.context, game, read
        row = game.batch.rows
        worded = (it for it in row if str(it) in self._context.when)
        met = {it: self._context.when[str(it)].met_by(row[it].array[0]) for it in worded}
        self._met = {column: phrase for column, (phrase, _) in met.items() if phrase}
        self._trials = trials_of(self._context.when, row)
        self.cell_phrases: tuple[CellPhrase, ...] = ()
        self.extra_calls = int(read.differs) + bool(self._trials) + spent
        self.has_own_rule = False
        self.rule: Rule | None = None
        self.decision: Decision | None = None
        self.notes: list[Note] = []
        self.cautions: list[Note] = []

    def decide(self, scores: Floats) -> ModelDecision:
        highest = int(scores.argmax())
        [predicted] = self._context.model.decide(self._game.batch.rows) or [highest]
        self.has_own_rule = predicted != highest
        if self.has_own_rule:
            self.notes.append(OWN_RULE)
        if self._read.differs:  # so the model is asked about the row as it was given too
            self._game.counter.count(1)
        for note in cell_notes(self._context, self._read).values():
            (self.cautions if note.code == CHANGED_ANSWER else self.notes).append(note)
        whole = self._game.whole()
        self.cell_phrases = self._cell_phrases(whole.labels)
        self.rule = rule = self._context.rule(whole)
        if rule is None:
            return ModelDecision(predicted)
        declined = rule.declined(whole, [predicted])
        found = {
            "level": float(rule.levels(whole)[0]),
            "declined": None if declined is None else bool(declined[0]),
        }
        self.decision = gathered(Decision, vars(rule) | found)
        return ModelDecision(predicted, default_label=rule.index)

    def _cell_phrases(self, labels: Sequence[str]) -> tuple[CellPhrase, ...]:
        """Check high and low now, since reasons may be asked for when the model is gone."""
        phrases = {column: CellPhrase(str(column), it) for column, it in self._met.items()}
        if self._trials:
            found = directions(self._context.model, self._game.batch.rows, self._trials)
            self._game.counter.count(1)
            for (_, column, _), signs in zip(self._trials, found, strict=True):
                raises, lowers = (tuple(compress(labels, signs == sign)) for sign in (1, -1))
                phrases[column] = replace(phrases[column], raises=raises, lowers=lowers)
        return tuple(phrases.values())


@dataclass(frozen=True)
class _Columns:
    """The subdivision of groups into their columns."""

    layout: RowLayout
    predictor: _RowPredictor
    top: int | None
    rng: np.random.Generator

    def children(self, chunk: int) -> list[Span]:
        return self.layout.columns[chunk] if chunk < len(self.layout.columns) else []

    def choose(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        """Open the strongest reasons, and any group of one column, which costs nothing."""
        columns, rule = self.layout.columns, self.predictor.rule
        if self.top is None:
            return list(range(len(columns)))
        reasons = outcomes[rule.index].reasons(rule.sign) if rule else outcomes[focus].reasons()
        strongest = list(reasons)[: self.top]
        return [at for at, own in enumerate(columns) if at in strongest or len(own) == 1]

    def request(self, game: ModelGame, pieces: int) -> CallRequest:
        every = 2 ** (game.players - 1 + pieces)
        least, usual = (
            min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _USUAL_ORDERS)
        )
        return CallRequest(least, every if every <= game.affordable else usual)

    def generator(self, game: int, chunk: int) -> np.random.Generator:
        return self.rng


@dataclass(frozen=True)
class _RowFlipStep:
    """The step that finds the fewest groups that would change the decision."""

    game: RowGame
    predictor: _RowPredictor

    def calls(self, is_enumerated: bool) -> StepCalls:
        return StepCalls(reserve=MOST_CHUNKS_CUT)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        rule, decision = self.predictor.rule, self.predictor.decision
        if result.noise or rule is None or decision is None or decision.declined is None:
            return result
        if rule.cutoff is None and self.predictor.has_own_rule:
            return result  # the model's own rule cannot be applied to a mean score
        scale, exclusive = result.query.scale, result.instance.is_exclusive
        on_means = RuleOnMeans(rule, scale, exclusive, decision.level, decision.declined)
        flip = find_row_flip(self.game, result.guess, on_means, result.calls_left())
        return replace(result, flip=flip)


@dataclass(frozen=True)
class _RowRecorder:
    """The parts of an Explanation that only a row has."""

    context: RowContext
    layout: RowLayout
    game: RowGame
    predictor: _RowPredictor

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        return {}

    def cautions(self) -> list[Note]:
        return self.predictor.cautions

    def notes(self, scale: str) -> list[Note]:
        context, game = self.context, self.game
        notes = list(dict.fromkeys([*context.notes, *self.predictor.notes]))
        notes += context.notes_on_method(game.whole())
        if scale == "log-odds" and game.hit_floor:
            notes.append(HIT_FLOOR)
        if game.bounds:
            notes.append(ROUNDED)
        return notes

    def fields(self, scale: str) -> dict[str, Any]:
        context, layout, decision = self.context, self.layout, self.predictor.decision
        in_effect = {
            "by": layout.noun,
            "scale": scale,
            "background": len(context.background.rows),
            "route": context.route,
            "language": context.options.language if layout.passages else None,
            "cutoff": decision.cutoff if decision else None,
            "adverse": decision.adverse if decision else None,
            "protected": tuple(context.protected) or None,
        }
        gaps = {column for column, cell in layout.input.fields.items() if is_missing(cell)}
        phrases = RowPhrases(
            codes=tuple(context.codes.items()),
            cells=self.predictor.cell_phrases,
            incomplete=tuple(name for name, it in context.groups.items() if gaps & {*map(str, it)}),
            protected=tuple(context.protected.items()),
        )
        return {
            "model": context.model.info,
            "settings": gathered(RowSettings, vars(context.options) | in_effect),
            "parts": (layout.listing,),
            "unread": (),
            "windows": (),
            "row": tuple(layout.input.fields.items()),
            "passages": tuple(layout.passages),
            "wording": tuple(context.wording.items()),
            "phrases": phrases,
            "decision": decision,
            "shortcuts": context.shortcuts,
        }
