"""What a portfolio reads its rows from, whether they are in memory or in a store."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from chunkwise.arrays import Masks
from chunkwise.explainers.rows.block import (
    PortfolioInfo,
    RowBlock,
)
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explainers.rows.tally import Cases
from chunkwise.explanation.parts import ranked_reasons
from chunkwise.explanation.record import Explanation

if TYPE_CHECKING:
    from chunkwise.explainers.rows.prepared import PreparedRows

USUAL_REASONS = 4


@dataclass(frozen=True)
class Origin:
    """Where a portfolio's rows came from, as a report names it."""

    name: str
    columns: list[str]  # that the model reads
    unit: str = "position"  # what a row's number counts, such as a file's lines
    id_column: str | None = None
    by: str | None = None  # the column of segments
    top: int = USUAL_REASONS  # the most reasons that a report gives for a row
    notes: tuple[str, ...] = ()
    background: str | None = None  # the name of its file

    @property
    def file(self) -> str | None:
        """The name of the rows' file, or None if they were given in Python."""
        return None if self.unit == "position" else self.name


@dataclass(frozen=True)
class PortfolioBlock:
    """Consecutive rows with their results. Whatever is costly is worked out only when asked for."""

    results: RowBlock
    ids: Iterable[Hashable]
    numbers: Sequence[int]
    segments: Sequence[str] | None
    cells: Iterable[Sequence[Any]]  # for each of the model's columns, as they were given
    typed_cells: Callable[[], pd.DataFrame]
    # Given the most reasons, and whether main columns are worth model calls: the rows' reasons.
    reasons: Callable[[int, bool], ReasonLines]

    def cases(self, info: PortfolioInfo, top: int) -> Cases:
        """Return the explained rows as a tally takes them, with ``top`` reasons for each."""
        facts, values = self.results.facts, self.results.values.to_numpy()
        score, decision = facts["score"].to_numpy(), facts["decision"].to_numpy()
        if info.has_text:  # a column is a reason if one of its sentences is
            lines = self.reasons(top, False)
            rows, ranks = lines.rows, lines.ranks
            groups = pd.Index(list(info.groups)).get_indexer(lines.field("group"))
        else:  # from the values, since finding the reasons' columns would cost far more
            stderr, base = self.results.stderr.to_numpy(), facts["base"].to_numpy()
            order, _ = ranked_reasons(values, stderr, base, score, info.sign, info.min_value)
            rows, ranks = np.nonzero(order[:, :top] >= 0)
            groups = order[rows, ranks]
        is_reason, is_first = np.zeros((2, *values.shape), bool)
        is_reason[rows, groups] = is_first[rows[ranks == 0], groups[ranks == 0]] = True

        is_undecided, flag = pd.isna(decision), np.full(len(score), np.nan)
        if info.scale != "score":  # a multi-label model's labels share one cell
            labels = ";" + facts["predicted"].fillna("").astype(str) + ";"
            flag = labels.str.contains(f";{info.label};", regex=False).to_numpy(float)
        is_declined = decision == "Declined"
        flag, probability = (
            np.where(is_undecided, flag, is_declined),
            facts["probability"].to_numpy(),
        )
        every = Cases(
            values, score, probability, flag, is_declined | is_undecided, is_reason, is_first
        )
        return every.at(self.is_explained)

    @property
    def is_explained(self) -> Masks:
        return np.asarray(self.results.facts["problem"].isna())


class PortfolioSource(Protocol):
    """The place where a portfolio's rows are kept: memory, or a run's folder."""

    info: PortfolioInfo
    origin: Origin
    prepared: "PreparedRows | None"  # if the model is at hand

    def blocks(self) -> Iterator[PortfolioBlock]:
        """Yield every row once, in order."""

    def table(self) -> pd.DataFrame:
        """Return the rows as they were given, indexed by their ids."""

    def explanation(self, position: int) -> Explanation:
        """Explain one row in full."""

    def background_hashes(self) -> dict[str, int]:
        """Return the background's ``column_hashes``."""
