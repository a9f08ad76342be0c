"""Putting one row before a model: its instance, its steps, and what its result records."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.errors import InputError
from chunkwise.explainers.rows.cell_notes import cell_notes
from chunkwise.explainers.rows.closed import ClosedGame
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.errors import ROUNDED, sampling_variance
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.flip import Judge, find_row_flip
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explainers.rows.listing import shown, written_out
from chunkwise.explainers.rows.text_columns import Passage, written_below
from chunkwise.explanation.cache import Cache, kept_in
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import OWN_RULE, CallTraits, Instance, ModelDecision
from chunkwise.explanation.local_score import LocalScore
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, Decision, Outcome
from chunkwise.explanation.plan import Plan, Step, StepCalls
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.refinement import Refinement
from chunkwise.explanation.result import PartialResult
from chunkwise.explanation.settings import RowSettings
from chunkwise.models.outputs import HIT_FLOOR, USUAL_PRECISION
from chunkwise.notes import Note
from chunkwise.options import gathered
from chunkwise.text.spans import Span

_ORDERS = 32  # in which a group's columns join
_MOST_REPEATS = 2
_READ_AS_A_PROBABILITY = Note(
    "read-as-probability",
    "The model returns one number per row, which was read as the probability of the label 1, so "
    "the label 0 has the opposite signs. If the number is an amount or a share, such as a loss, "
    'give `scale="score"`.',
)


def plan_row(
    explainer: RowExplainer, row: object, cache: Cache | None = None, spent: int = 0
) -> Plan:
    """Plan a row's explanation, with no model call. ``spent`` are the calls of failed attempts.

    A row has one game. Its players are groups, which open into columns, and any sentences.
    """
    read = explainer.reader.one(row, explainer.every_column)
    table = read.below(explainer.modelled.table if explainer.closed else explainer.rows)
    layout = _lay_out(explainer, table)
    game = _game(explainer, table, layout, cache)
    game.of_row.counter.calls = spent
    predictor = _RowPredictor(explainer, game, read, spent)
    used = len(table) - 1
    instance = Instance(
        input=layout.input,
        chunks=layout.chunks,
        noun=layout.noun,
        games=[game],
        evaluator=game.of_row,
        settings=explainer.settings,
        traits=CallTraits(USUAL_PRECISION, _MOST_REPEATS),
        predictor=predictor,
        recorder=_RowRecorder(explainer, layout, game, predictor),
        sampling=partial(_with_sampling_error, explainer, game)
        if used < explainer.available
        else None,
    )
    rng = explainer.generator()  # the sample and every later step draw from one stream, in turn
    steps: list[Step] = [
        LocalScore(instance, len(layout.input.fields), rng),
        Refinement(instance, _Columns(layout, predictor, explainer.refine, rng), explainer.refine),
        _RowFlipStep(game, predictor),
    ]
    return Plan.of(instance, steps)


@dataclass(frozen=True)
class RowInput:
    """A row as an input, whose fields are its columns."""

    kind: ClassVar[str] = "row"
    fields: dict[str, str]
    text: str  # its groups, columns and cells written out, and then any text columns


@dataclass(frozen=True)
class _Layout:
    input: RowInput
    noun: str
    listing: Span  # of the groups, within the input's text
    groups: list[Span]  # where each group's name is
    columns: list[list[Span]]  # and the names of each group's columns
    passages: list[Passage]
    places_of_passages: tuple[tuple[str, Span], ...]
    sentences: list[Span]

    @property
    def chunks(self) -> list[Span]:
        return self.groups + self.sentences


def _lay_out(explainer: RowExplainer, table: pd.DataFrame) -> _Layout:
    """``table`` is the background with the row beneath it."""
    cells = {str(name): shown(column.iloc[-1]) for name, column in table.items()}
    listing, names, columns = written_out(explainer.groups, cells)
    language = explainer.settings.language
    passages = [Passage(it, table[it].iloc[-1], language) for it in explainer.text_columns]
    text, sentences, places = written_below(listing, passages)
    if not (names or sentences):
        raise InputError("The row has only text columns, and no text in them to explain.")
    if sentences:
        noun = "chunk"
    elif all(list(map(str, members)) == [name] for name, members in explainer.groups.items()):
        noun = "column"
    else:
        noun = "group"
    row = RowInput(cells, text)
    return _Layout(row, noun, Span(0, len(listing)), names, columns, passages, places, sentences)


def _game(
    explainer: RowExplainer, table: pd.DataFrame, layout: _Layout, cache: Cache | None
) -> RowGame:
    model, members = explainer.modelled.model, list(explainer.groups.values())
    parts = explainer.parts if len(table) - 1 < explainer.available else 1
    entries = None
    if cache is not None:
        pieces = tuple(column for each in members for column in each), tuple(layout.sentences)
        key = blake2b(pickle.dumps(table)).digest(), parts, model.info, pieces
        entries = kept_in(cache, explainer.given, key)
    evaluator, scale = Evaluator(CallCounter(), entries), explainer.settings.scale
    arguments = model, table, layout.chunks, members, layout.passages, scale, parts, evaluator
    return ClosedGame(explainer.closed, *arguments) if explainer.closed else RowGame(*arguments)


def _with_sampling_error(
    explainer: RowExplainer, game: RowGame, values: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    whole, *parts = values.reshape(len(values), 1 + explainer.parts, -1).swapaxes(0, 1)
    used = len(game.table) - 1
    of_sample = sampling_variance(np.array(parts), used, explainer.available, game.reach)
    return whole, variance[:, : whole.shape[1]] + of_sample


class _RowPredictor:
    """Asks the model about the row itself, and applies the lender's rule to its answer."""

    def __init__(self, explainer: RowExplainer, game: RowGame, read: Any, spent: int) -> None:
        self._explainer, self._game, self._read = explainer, game, read
        self.extra_calls = int(read.differs) + spent
        self.has_own_rule = False
        self.rule: Rule | None = None
        self.decision: Decision | None = None
        self.notes: list[Note] = []
        self.cautions: list[Note] = []

    def decide(self, scores: Floats) -> ModelDecision:
        highest = int(scores.argmax())
        [predicted] = self._game.decision() or [highest]
        self.has_own_rule = predicted != highest
        if self.has_own_rule:
            self.notes.append(OWN_RULE)
        if self._read.differs:  # so the model is asked about the row as it was given too
            self._game.of_row.counter.count(1)
        for note in cell_notes(self._explainer, self._read).values():
            (self.cautions if note.is_caution else self.notes).append(note.text)
        whole = self._game.whole()
        self.rule = rule = self._explainer.rule(whole)
        if rule is None:
            return ModelDecision(predicted)
        declined = rule.declined(whole, [predicted])
        found = {
            "level": float(rule.levels(whole)[0]),
            "declined": None if declined is None else bool(declined[0]),
        }
        self.decision = gathered(Decision, vars(rule) | found)
        return ModelDecision(predicted, default_label=rule.index)


@dataclass(frozen=True)
class _Columns:
    """Opens groups into their columns."""

    layout: _Layout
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
        least, usual = (min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _ORDERS))
        return CallRequest(least, every if every <= game.affordable else usual)

    def generator(self, game: int, chunk: int) -> np.random.Generator:
        return self.rng


@dataclass(frozen=True)
class _RowFlipStep:
    game: RowGame
    predictor: _RowPredictor

    def calls(self, is_enumerated: bool) -> StepCalls:
        return StepCalls(reserve=MOST_CHUNKS_CUT)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        rule, decision = self.predictor.rule, self.predictor.decision
        if result.noise or rule is None or decision is None or decision.declined is None:
            return result
        if rule.cutoff is None and self.predictor.has_own_rule:  # which a mean cannot be put to
            return result
        scale, exclusive = result.query.scale, result.instance.is_exclusive
        judge = Judge(rule, scale, exclusive, decision.level, decision.declined)
        flip = find_row_flip(self.game, result.guess, judge, result.calls_left())
        return replace(result, flip=flip)


@dataclass(frozen=True)
class _RowRecorder:
    explainer: RowExplainer
    layout: _Layout
    game: RowGame
    predictor: _RowPredictor

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        return {}

    def cautions(self) -> list[Note]:
        return self.predictor.cautions

    def notes(self, scale: str) -> list[Note]:
        game, available = self.game, self.explainer.available
        found = list(dict.fromkeys([*self.explainer.notes, *self.predictor.notes]))
        if game.model.is_read_unasked and game.whole().was_one_number:
            found.append(_READ_AS_A_PROBABILITY)
        if (used := len(game.table) - 1) < available:
            text = (
                f"The background is {used:,} of the {available:,} rows given, drawn at random. "
                "The intervals allow for that; raise `sample=` to narrow them."
            )
            found.append(Note("sampled-background", text))
        is_clipped = not game.closed_form and (game.hit_floor or game.of_row.hit_floor)
        if scale == "log-odds" and is_clipped:
            found.append(HIT_FLOOR)
        if game.bounds:
            found.append(ROUNDED)
        return found

    def fields(self, scale: str) -> dict[str, Any]:
        """A ``shortcuts`` entry here would go before those that the game has tried."""
        explainer, layout, decision = self.explainer, self.layout, self.predictor.decision
        own = {
            "by": layout.noun,
            "scale": scale,
            "background": len(self.game.table) - 1,
            "route": "closed form" if self.game.closed_form else "model",
            "refine": explainer.refine,
            "language": explainer.settings.language if layout.places_of_passages else None,
            "cutoff": decision.cutoff if decision else None,
            "adverse": decision.adverse if decision else None,
        }
        named = {*explainer.groups, *map(str, explainer.text_columns)}
        return {
            "model": self.game.model.info,
            "settings": gathered(RowSettings, vars(explainer.settings) | own),
            "parts": (layout.listing,),
            "unread": (),
            "windows": (),
            "row": tuple(layout.input.fields.items()),
            "passages": layout.places_of_passages,
            "wording": tuple(it for it in explainer.wording.items() if it[0] in named),
            "decision": decision,
        }
