"""The reasons of many rows, kept in arrays, since an object for each costs more than finding it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, compress, islice, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Indices
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explainers.rows.wording import Trial, directions, gaps_in
from chunkwise.explanation.parts import Reason, ranked_reasons
from chunkwise.explanation.phrases import Phrase, chosen_phrase
from chunkwise.models.tabular.reader import shown

_FIELDS = [each.name for each in fields(Reason)]


@dataclass(frozen=True, eq=False)
class ReasonLines:
    """A line for each reason, by row and then by rank. Iterating gives each row's ``Reason``s."""

    counts: Indices  # of each row's reasons
    lines: NDArray[np.object_]  # (reasons, the fields of a Reason)

    @classmethod
    def of_lists(cls, rows: Sequence[Sequence[Sequence[Any]]]) -> "ReasonLines":
        """Build from each row's reasons, each a list of its fields."""
        counts = np.fromiter(map(len, rows), np.intp, len(rows))
        cells = chain.from_iterable(chain.from_iterable(rows))
        return cls(counts, np.fromiter(cells, object).reshape(-1, len(_FIELDS)))

    @classmethod
    def of(cls, rows: Sequence[Sequence[Reason]]) -> "ReasonLines":
        return cls.of_lists([[list(vars(reason).values()) for reason in own] for own in rows])

    @classmethod
    def placed(cls, parts: Sequence[tuple[Indices, "ReasonLines"]], rows: int) -> "ReasonLines":
        """Join parts, each given with its rows' places. A row in none of them has no reasons."""
        parts = [(np.zeros(0, np.intp), cls.of([])), *parts]
        row_of = np.concatenate([np.repeat(places, part.counts) for places, part in parts])
        lines = np.concatenate([part.lines for _, part in parts])
        return cls(np.bincount(row_of, minlength=rows), lines[np.argsort(row_of, kind="stable")])

    @property
    def rows(self) -> Indices:
        """The place of each line's row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def ranks(self) -> Indices:
        """Each line's rank in its row, from 0."""
        starts = np.cumsum(self.counts) - self.counts
        return np.arange(len(self.lines)) - np.repeat(starts, self.counts)

    def field(self, name: str) -> NDArray[np.object_]:
        return self.lines[:, _FIELDS.index(name)]

    def strongest(self, count: int) -> "ReasonLines":
        if count >= self.counts.max(initial=0):
            return self
        return ReasonLines(np.minimum(self.counts, count), self.lines[self.ranks < count])

    def as_lists(self) -> list[list[list[Any]]]:
        lines = iter(self.lines.tolist())
        return [list(islice(lines, count)) for count in self.counts.tolist()]

    def __iter__(self) -> Iterator[list[Reason]]:
        return (list(starmap(Reason, own)) for own in self.as_lists())


def reasons_of_batch(
    info: PortfolioInfo,
    batch: RowBatch,
    results: RowBlock,
    count: int,
    solved: Collection[int],
    label: int,
) -> ReasonLines:
    """Return each row's strongest reasons, with the main columns of the ``solved`` groups.

    Another group that has a closed form is opened for the rows whose wording depends on it.
    """
    values, stderr = results.values.to_numpy(), results.stderr.to_numpy()
    base, scores = results.facts["base"].to_numpy(), results.facts["score"].to_numpy()
    order, is_uncertain = ranked_reasons(values, stderr, base, scores, info.sign, info.min_value)
    rows, ranks = np.nonzero(order[:, :count] >= 0)
    groups, context = order[rows, ranks], batch.context

    value, columns = values[rows, groups], [batch.rows[column] for column in batch.columns]
    main, column_value = np.full(len(rows), -1), value.copy()  # -1 is for a column not known
    gaps = np.array([gaps_in(column) for column in columns]).reshape(len(columns), len(values))
    has_gap = np.zeros(len(rows), bool)  # the main cell, or any cell of a group that stays whole
    for group, name in enumerate(context.groups):  # not a text's, whose reasons are its sentences
        own, pieces = np.flatnonzero(groups == group), np.flatnonzero(batch.player_of == group)
        has_gap[own] = gaps[np.ix_(pieces, rows[own])].any(axis=0)
        if group not in solved:
            own = own[np.broadcast_to(context.wording_needs_column(name, has_gap[own]), len(own))]
            if not (len(own) and context.closed and context.closed.opens(group)):
                continue
        main[own] = pieces[0]
        if len(pieces) > 1 and len(own):
            by_column = batch.values_within(group, label, rows[own])
            strongest = (info.sign * by_column).argmax(axis=1)  # of equals, the first
            main[own] = pieces[strongest]
            column_value[own] = by_column[np.arange(len(own)), strongest]
        has_gap[own] = gaps[main[own], rows[own]]

    cells, fitting, trials = np.full(len(rows), None, object), dict[int, Phrase](), {}
    for at in np.unique(main[main >= 0]):
        own, column = np.flatnonzero(main == at), columns[at]
        held = column.array.take(rows[own]).tolist()
        cells[own] = list(map(shown, held))
        if wording := context.when.get(str(column.name)):
            for line, (phrase, usual) in zip(own.tolist(), map(wording.met_by, held), strict=True):
                if phrase:
                    fitting[line] = phrase
                if usual is not None:
                    trials[line] = Trial(int(rows[line]), column.name, usual)
    if trials:
        signs = directions(context.model, batch.rows, list(trials.values()))[:, label]
        for line in compress(trials, signs != info.sign):
            del fitting[line]

    names = np.array([*(str(column.name) for column in columns), None], object)[main]
    general = [Phrase(info.wording.get(name), info.codes.get(name)) for name in info.groups]
    words = np.array([(it.wording, it.code, None) for it in general], object)[groups]
    for line in {*np.flatnonzero(has_gap).tolist(), *fitting}:
        cause = names[line], cells[line], fitting.get(line), has_gap[line]
        said = chosen_phrase(general[groups[line]], *cause)
        words[line] = said.wording, said.code, said.condition
    is_marked = np.zeros(values.shape, bool)
    for column, name in context.protected.items():
        is_marked[:, list(info.groups).index(name)] |= info.sign * results.protected[column] > 0

    found = {
        "group": np.array(list(info.groups), object)[groups],
        "value": value,
        "column": names,
        "cell": cells,
        "column_value": np.where(main >= 0, column_value.astype(object), np.array(None)),
        "stderr": stderr[rows, groups],
        "uncertain": is_uncertain[rows, ranks],
        **dict(zip(("wording", "code", "condition"), words.T, strict=True)),
        "protected": is_marked[rows, groups],
    }
    lines = np.empty((len(rows), len(_FIELDS)), object)
    for at, name in enumerate(_FIELDS):
        lines[:, at] = found[name]
    return ReasonLines(np.bincount(rows, minlength=len(values)), lines)
