"""``cw.explain_row``, and a table's row as a subject."""

import pickle
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.attribution.game import Floats
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.errors import ModelError, check_whole, listed
from chunkwise.explanation.cache import Cache, Scores, kept_in
from chunkwise.explanation.game import ModelGame, Need
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import Listener, Meter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.run import run
from chunkwise.explanation.selfcheck import difference_between
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.explanation.subject import OWN_RULE, Subject
from chunkwise.models.outputs import HIT_FLOOR, Outputs
from chunkwise.options import documenting, gathered
from chunkwise.subjects.row_game import PARTS_OF_SAMPLE, RowGame
from chunkwise.tables.cells import shown, with_row, written_out
from chunkwise.tables.groups import GivenGroups
from chunkwise.tables.imputation import Modelled, as_frame, in_pandas_or_numpy, predict_rows
from chunkwise.text.spans import Span

_ORDERS = 32  # in which a group's columns join
_STUDENT = (2.093 / 1.96) ** 2  # since the sample's variance is itself estimated from 20 parts
_READ_AS_A_PROBABILITY = (
    "The model's one number a row was read as the probability of the label 1, and the label 0 has "
    'the opposite signs. If it is an amount or a share, such as a loss, give scale="score".'
)


@documenting(Settings)
def explain_row(
    model: object,
    row: object,
    background: object,
    groups: GivenGroups = None,
    *,
    scale: str | None = None,
    label: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int = 1000,
    seed: int = 0,
    progress: bool | Listener | None = None,
    cache: Cache | None = None,
) -> Explanation:
    """Share a model's score for one row among groups of its columns.

    Args:
        model: A fitted scikit-learn model, a function of a DataFrame, or what ``cw.load_model``
            makes of either.
        row: A Series, a dict, a DataFrame of one row, or an array.
        background: The rows to compare with. A hidden group takes each one's values in turn,
            and the scores are averaged.
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name. A
            group is one player, and any other column is a player of its own.
        scale: log-odds (the default), probability or logit; or score, which takes the model's
            output as it comes.
        label: The label to explain, by name or index; by default the predicted one.
        estimator: auto, exact or kernel. auto enumerates up to 8 groups, and up to 14 where that
            takes at most 500,000 predictions.
        budget: The most calls in all, each of which scores the whole background.
        sample: The most background rows to use. Sampling widens the standard errors.
        progress: As for ``cw.explain``.
        cache: As for ``cw.explain``.
    """
    settings = gathered(Settings, locals())
    subject = RowSubject(model, row, background, groups, settings, sample, cache)
    return run(Plan.of(subject), label, progress, warn=True)


class RowSubject(Subject):
    """A row has one game, whose players are its groups. Each opens into its columns."""

    kind = "row"
    if_too_many_chunks = "group the columns"
    opens_every_chunk = True
    games: list[RowGame]

    def __init__(
        self,
        model: object,
        row: object,
        background: object,
        groups: GivenGroups,
        settings: Settings,
        sample: int,
        cache: Cache | None,
    ) -> None:
        self.settings, self.meter = settings, Meter()
        self._rng = np.random.default_rng(settings.seed)
        self._modelled = modelled = Modelled.of(model, background, groups, "background")
        self._remarks = list(modelled.notes)
        if settings.scale == "score":
            modelled.model.take_as_scores()
        rows, available = modelled.table, len(modelled.table)
        sample = check_whole("sample", sample, min(available, 2 * PARTS_OF_SAMPLE))
        self.is_sampled = available > sample
        if self.is_sampled:
            rows = rows.take(self._rng.choice(available, sample, replace=False))
        self._used, self._available, self.model = len(rows), available, modelled.model.info
        row = in_pandas_or_numpy(row, "The row")
        table = with_row(rows, row, as_frame(background, "background").columns)
        self._cautions: list[str] = []
        self._retyped: list[object] = []  # columns whose dtype the row gave up for the table's
        if isinstance(row, pd.DataFrame) and row.columns.is_unique and set(table) <= set(row):
            self._as_given = row[table.columns]
            self._retyped = [name for name in table if row[name].dtype != table[name].dtype]
        self.calls_for_decision = int(bool(self._retyped))

        self._cells = {str(name): shown(column.iloc[-1]) for name, column in table.items()}
        self.text, self.chunks, self._columns = written_out(modelled.chunks, self._cells)
        are_columns = all(list(map(str, it)) == [name] for name, it in modelled.chunks.items())
        self.noun = "column" if are_columns else "group"
        players = list(zip(self.chunks, modelled.chunks.values(), strict=True))
        parts, kept = PARTS_OF_SAMPLE if self.is_sampled else 1, None
        if cache is not None:
            given = blake2b(pickle.dumps(table)).digest(), parts, self.model
            kept = kept_in(cache, model, given)
        self.of_whole, self.inputs = Scores(self.meter, kept), len(self._cells)
        self.games = [RowGame(modelled.model, table, players, settings.scale, parts, self.of_whole)]

    def again(self) -> Outputs:
        return self.games[0].again()

    @property
    def is_exclusive(self) -> bool:
        return self.of_whole.are_exclusive and self.games[0].are_exclusive

    def decision(self, scores: Floats) -> int:
        [decided] = self.games[0].decision() or [int(scores.argmax())]
        if decided != scores.argmax():
            self._remarks.append(OWN_RULE)
        if self._retyped:
            self._check_as_given()
        return decided

    def _check_as_given(self) -> None:
        self.meter.tally(1)
        with suppress(ModelError):  # a row that the model refuses has no answer to differ from
            own = predict_rows(self._modelled.model, self._as_given)
            if difference_between(own, self.games[0].whole()) > self.precision:
                self._cautions.append(
                    "The model answers otherwise for the row as you gave it than with the "
                    "background's dtypes, which is what is explained. Give both the dtypes that "
                    f"the model gets in use, in {listed(self._retyped, 4)}."
                )

    def cautions(self) -> list[str]:
        return self._cautions

    def children(self, chunk: int) -> list[Span]:
        return self._columns[chunk]

    def need_to_open(self, game: ModelGame, pieces: int) -> Need:
        every = 2 ** (game.players - 1 + pieces)
        least, usual = (min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _ORDERS))
        return Need(least, every if every <= game.affordable else usual)

    def generator(self, *step: int) -> np.random.Generator:
        """The sample and every later step draw from one stream, in turn."""
        return self._rng

    def by_label(self, values: Floats, variance: Floats) -> tuple[Floats, Floats]:
        if not self.is_sampled:
            return values, variance
        by_part = values.reshape(len(values), 1 + PARTS_OF_SAMPLE, -1)
        spread = by_part[:, 1:].var(axis=1, ddof=1)
        of_sample = _STUDENT * spread / PARTS_OF_SAMPLE * (1 - self._used / self._available)
        return by_part[:, 0], variance[:, : by_part.shape[2]] + of_sample

    def notes(self, scale: str, shortfall: str | None, crowding: str | None) -> list[str | None]:
        found, [game] = [*self._remarks, crowding, shortfall], self.games
        if self._modelled.model.is_read_unasked and game.whole().was_one_number:
            found.append(_READ_AS_A_PROBABILITY)
        if self.is_sampled:
            found.append(
                f"The background is {self._used:,} of the {self._available:,} rows given, drawn at "
                "random. The intervals allow for that; raise sample to narrow them."
            )
        if scale == "log-odds" and (game.hit_floor or game.of_row.hit_floor):
            found.append(HIT_FLOOR)
        return found

    def recorded(self, scale: str) -> dict[str, Any]:
        own = {"by": self.noun, "scale": scale, "background": self._used}
        return {
            "settings": gathered(RowSettings, vars(self.settings) | own),
            "parts": (Span(0, len(self.text)),),
            "unread": (),
            "windows": (),
            "row": tuple(self._cells.items()),
        }
