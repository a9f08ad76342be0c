"""A table's row as a subject, whose game is played by asking the model."""

import pickle
from collections.abc import Callable
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.errors import InputError
from chunkwise.explainers.rows.cell_notes import cell_notes
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.errors import ROUNDED, sampling_variance
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.flip import Judge, find_row_flip
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explainers.rows.listing import shown, written_out
from chunkwise.explainers.rows.text_columns import Passage, written_below
from chunkwise.explanation.cache import Cache, Evaluator, kept_in
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import OWN_RULE, Subject
from chunkwise.explanation.parts import Decision, Flip, Outcome
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.settings import RowSettings
from chunkwise.models.outputs import HIT_FLOOR, Outputs
from chunkwise.options import gathered
from chunkwise.text.spans import Span

_ORDERS = 32  # in which a group's columns join
_READ_AS_A_PROBABILITY = (
    "The model's one number a row was read as the probability of the label 1, and the label 0 has "
    'the opposite signs. If it is an amount or a share, such as a loss, give scale="score".'
)


def plan_row(explainer: RowExplainer, row: object) -> Plan:
    """Plan a row's explanation by calls of the model, without making any."""
    return Plan.of(RowSubject(explainer, row))


class RowSubject(Subject):
    """A row has one game. Its players are groups, which open into columns, and any sentences."""

    kind = "row"
    if_too_many_chunks = "group the columns, or shorten the text"
    route = "model"
    games: list[RowGame]

    def __init__(self, explainer: RowExplainer, row: object, cache: Cache | None = None) -> None:
        self._explainer, self.settings, self.meter = explainer, explainer.settings, CallCounter()
        self._rng, self.remarks = explainer.generator(), list(explainer.notes)
        self.model, groups = explainer.modelled.model.info, explainer.groups
        self.opens_every_chunk = explainer.refine is None

        self._read = explainer.reader.one(row, explainer.every_column)
        table = self._read.below(self._background())
        self._used = len(table) - 1
        self.is_sampled = self._used < explainer.available
        self._cautions: list[str] = []
        self.calls_for_decision = int(self._read.differs)

        self._cells = {str(name): shown(column.iloc[-1]) for name, column in table.items()}
        listing, names, self._columns = written_out(groups, self._cells)
        language = self.settings.language
        passages = [Passage(it, table[it].iloc[-1], language) for it in explainer.text_columns]
        self.text, sentences, self._passages = written_below(listing, passages)
        self._listing, self.chunks = Span(0, len(listing)), names + sentences
        if not self.chunks:
            raise InputError("The row has only text columns, and no text in them to explain.")
        are_columns = all(list(map(str, it)) == [name] for name, it in groups.items())
        self.noun = "chunk" if sentences else "column" if are_columns else "group"

        parts, kept, members = explainer.parts if self.is_sampled else 1, None, [*groups.values()]
        if cache is not None:
            pieces = tuple(column for each in members for column in each), tuple(sentences)
            given = blake2b(pickle.dumps(table)).digest(), parts, self.model, pieces
            kept = kept_in(cache, explainer.given, given)
        self.of_whole, self.inputs = Evaluator(self.meter, kept), len(self._cells)
        players = self.chunks, members, passages
        self.games = [
            self._game(
                explainer.modelled.model, table, *players, self.settings.scale, parts, self.of_whole
            )
        ]

    def _background(self) -> pd.DataFrame:
        return self._explainer.rows

    def _game(self, *arguments: Any) -> RowGame:
        return RowGame(*arguments)

    def again(self) -> Outputs:
        return self.games[0].again()

    @property
    def is_exclusive(self) -> bool:
        return self.of_whole.are_exclusive and self.games[0].are_exclusive

    def decision(self, scores: Floats) -> int:
        [self._decided] = self.games[0].decision() or [int(scores.argmax())]
        self._has_own_rule = self._decided != scores.argmax()
        if self._has_own_rule:
            self.remarks.append(OWN_RULE)
        if self._read.differs:  # so the model is asked about the row as it was given too
            self.meter.tally(1)
        for note in cell_notes(self._explainer, self._read).values():
            (self._cautions if note.is_caution else self.remarks).append(note.text)
        return self._decided

    @cached_property
    def _rule(self) -> Rule | None:
        return self._explainer.rule(self.games[0].whole())

    @cached_property
    def _ruling(self) -> Decision | None:
        if (rule := self._rule) is None:
            return None
        whole = self.games[0].whole()
        declined = rule.declined(whole, [self._decided])
        found = {
            "level": float(rule.levels(whole)[0]),
            "declined": None if declined is None else bool(declined[0]),
        }
        return gathered(Decision, vars(rule) | found)

    def usual_focus(self, predicted: int) -> int:
        return self._rule.index if self._rule else predicted

    def named_label(self) -> str | None:
        return self._rule.label if self._rule else None

    def row_flip(self, guess: Callable[[Masks], Floats], scale: str, calls: int) -> Flip | None:
        rule, ruling = self._rule, self._ruling
        if rule is None or ruling is None or ruling.declined is None:
            return None
        if rule.cutoff is None and self._has_own_rule:  # which cannot be applied to a mean
            return None
        judge = Judge(rule, scale, self.is_exclusive, ruling.level, ruling.declined)
        return find_row_flip(self.games[0], guess, judge, calls)

    def cautions(self) -> list[str]:
        return self._cautions

    def children(self, chunk: int) -> list[Span]:
        return self._columns[chunk] if chunk < len(self._columns) else []

    def to_open(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        """Open the strongest reasons, and any group of one column, which costs nothing."""
        groups, rule = range(len(self._columns)), self._rule
        if self.opens_every_chunk:
            return list(groups)
        reasons = outcomes[rule.index].reasons(rule.sign) if rule else outcomes[focus].reasons()
        strongest = list(reasons)[: self.settings.refine]
        return [at for at in groups if at in strongest or len(self._columns[at]) == 1]

    def need_to_open(self, game: ModelGame, pieces: int) -> CallRequest:
        every = 2 ** (game.players - 1 + pieces)
        least, usual = (min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _ORDERS))
        return CallRequest(least, every if every <= game.affordable else usual)

    def generator(self, *step: int) -> np.random.Generator:
        """The sample and every later step draw from one stream, in turn."""
        return self._rng

    def by_label(self, values: Floats, variance: Floats) -> tuple[Floats, Floats]:
        if not self.is_sampled:
            return values, variance
        explainer = self._explainer
        whole, *parts = values.reshape(len(values), 1 + explainer.parts, -1).swapaxes(0, 1)
        reach = self.games[0].reach
        of_sample = sampling_variance(np.array(parts), self._used, explainer.available, reach)
        return whole, variance[:, : whole.shape[1]] + of_sample

    def notes(self, scale: str, shortfall: str | None, crowding: str | None) -> list[str | None]:
        found, [game] = [*dict.fromkeys(self.remarks), crowding, shortfall], self.games
        if game.model.is_read_unasked and game.whole().was_one_number:
            found.append(_READ_AS_A_PROBABILITY)
        if self.is_sampled:
            found.append(
                f"The background is {self._used:,} of the {self._explainer.available:,} rows "
                "given, drawn at random. The intervals allow for that; raise sample to narrow them."
            )
        is_clipped = self.route == "model" and (game.hit_floor or game.of_row.hit_floor)
        if scale == "log-odds" and is_clipped:
            found.append(HIT_FLOOR)
        if game.leeway:
            found.append(ROUNDED)
        return found

    def recorded(self, scale: str) -> dict[str, Any]:
        explainer, ruling = self._explainer, self._ruling
        own = {
            "by": self.noun,
            "scale": scale,
            "background": self._used,
            "route": self.route,
            "refine": explainer.refine,
            "language": self.settings.language if self._passages else None,
            "cutoff": ruling and ruling.cutoff,
            "adverse": ruling and ruling.adverse,
        }
        named = {*explainer.groups, *map(str, explainer.text_columns)}
        return {
            "settings": gathered(RowSettings, vars(self.settings) | own),
            "parts": (self._listing,),
            "unread": (),
            "windows": (),
            "row": tuple(self._cells.items()),
            "passages": self._passages,
            "wording": tuple(it for it in explainer.wording.items() if it[0] in named),
            "decision": ruling,
        }
