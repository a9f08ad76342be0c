"""A run's themes, found in a sample of its documents and then measured over all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from chunkwise.attribution.game import Floats
from chunkwise.corpus.grouping import Group, Grouping, fit_grouping, sampled, strength
from chunkwise.corpus.recurring import key_of
from chunkwise.corpus.tally import Mean
from chunkwise.corpus.themes import Theme, Themes
from chunkwise.corpus.truths import Truths
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.jobs.store import Store, Stored
from chunkwise.metrics.intervals import Interval

_POSITIONS = ("first", "early", "middle", "late", "last")
_EXAMPLES = 5
# Set by how far themes' effects fell in documents that they were not found in.
_LUCK = 6.0


def themes_in(store: Store) -> Themes:
    measurer = Measurer(store)
    for stored in store.entries(["explained"]):
        if stored.json is not None:
            measurer.add(stored, Explanation.from_json(stored.json))
    return measurer.themes()[0]


def interval_of(mean: Mean) -> tuple[float, float]:
    """A theme was found because it looked strong, so its interval reaches further toward zero.

    That luck is about ``_LUCK / √documents`` standard errors. It does not explain the direction,
    which holds in new documents, so the interval stops at zero.
    """
    (low, high), luck = mean.interval, _LUCK * mean.stderr / max(mean.count, 1) ** 0.5
    return (max(low - luck, 0.0), high) if mean.value > 0 else (low, min(high + luck, 0.0))


class Presence(NamedTuple):
    """This is what one group does in one document."""

    group: int
    strongest: Chunk
    push: float  # the sum of its chunks' values, in its own direction
    is_behind_mistake: bool


@dataclass
class _Members:
    """What has been seen of one group."""

    group: Group
    label: str
    mean: Mean = field(default_factory=Mean)
    examples: dict[int, tuple[float, str]] = field(default_factory=dict)  # by wording
    ids: list[str] = field(default_factory=list)
    effects: list[float] = field(default_factory=list)  # in each of those
    mistakes: list[str] = field(default_factory=list)
    is_wrong: Counter[bool] = field(default_factory=Counter)  # of its labelled documents

    def offer(self, chunk: Chunk) -> None:
        size, kept = self.group.sign * chunk.value, self.examples
        if len(kept) < _EXAMPLES or size > min(kept.values())[0]:
            key = key_of(chunk.text)
            kept[key] = max(kept.get(key, (size, chunk.text)), (size, chunk.text))
            if len(kept) > _EXAMPLES:
                del kept[min(kept, key=kept.__getitem__)]

    def theme(self) -> Theme:
        order = np.argsort(-self.group.sign * np.array(self.effects), kind="stable")
        return Theme(
            self.group.name,
            self.group.words,
            self.label,
            self.mean.value,
            interval_of(self.mean),
            self.mean.size,
            tuple(text for _, text in sorted(self.examples.values(), reverse=True)),
            tuple(self.ids[at] for at in order),
            tuple(self.mistakes),
            _error_rate(self.is_wrong),
        )


class Measurer:
    """Copies of a text are all listed and all judged, but are one observation of an effect."""

    def __init__(self, store: Store) -> None:
        self.truths = Truths(store)
        self._grouping, labels = _fitted(store)
        self._members = [_Members(each, labels[each.column]) for each in self._grouping.groups]
        self._seen: set[int | None] = set()
        self._is_wrong: Counter[bool] = Counter()
        self._positions = {name: Mean() for name in _POSITIONS}
        self._kinds: dict[str, Mean] = defaultdict(Mean)

    def add(self, stored: Stored, e: Explanation) -> list[Presence]:
        is_new, truth = stored.number not in self._seen, self.truths.of(stored.truth, e)
        self._seen.add(stored.number)
        chunks = {outcome.label: outcome.chunks for outcome in e.outcomes}
        if truth is not None:
            self._is_wrong[truth != e.predicted] += 1
        if is_new and e.predicted in chunks:
            self._add_places(chunks[e.predicted], e.settings.by)
        places = defaultdict(list)
        for at, number in enumerate(self._grouping.assign(chunk.text for chunk in e.chunks)):
            if number >= 0 and self._members[number].label in chunks:
                places[number].append(at)

        def total(label: str | None, where: list[int]) -> float:
            return sum(chunks[label][at].value for at in where) if label in chunks else 0.0

        found = []
        for number, where in places.items():
            members = self._members[number]
            label, sign = members.label, members.group.sign
            best = max((chunks[label][at] for at in where), key=lambda it: sign * it.value)
            members.ids.append(stored.id)
            members.effects.append(effect := total(label, where))
            if is_new:
                members.mean.add(effect, len(where))
                members.offer(best)
            if truth is not None:
                members.is_wrong[truth != e.predicted] += 1
            is_wrong_way = truth not in (None, e.predicted) and label == (
                e.predicted if sign > 0 else truth
            )
            if is_behind := is_wrong_way and total(e.predicted, where) > total(truth, where):
                members.mistakes.append(stored.id)
            found.append(Presence(number, best, sign * effect, is_behind))
        return found

    def themes(self) -> tuple[Themes, list[int]]:
        """Return the themes whose effect is clear, and the group that each is."""
        means = {
            number: each.mean
            for number, each in enumerate(self._members)
            if min(each.group.sign * end for end in each.mean.interval) > 0
        }
        order = sorted(means, key=lambda at: -strength(means[at].value, means[at].size))
        themes = Themes(
            tuple(self._members[at].theme() for at in order),
            {name: mean.summary() for name, mean in self._positions.items() if mean.count},
            {name: mean.summary() for name, mean in sorted(self._kinds.items())},
            _error_rate(self._is_wrong),
            tuple(self._notes()),
        )
        return themes, order

    def _notes(self) -> list[str]:
        found = self.truths.notes()
        if self._grouping.documents < len(self._seen):
            found.append(
                f"Themes were found in a random {self._grouping.documents:,} of the "
                f"{len(self._seen):,} texts, and then measured over them all."
            )
        return found

    def _add_places(self, chunks: Sequence[Chunk], granularity: str | None) -> None:
        by_kind = defaultdict(list)
        for chunk in chunks:
            by_kind[chunk.kind or str(granularity)].append(chunk.value)
        for kind, values in by_kind.items():
            self._kinds[kind].add(sum(values), len(values))
        if len(chunks) >= 3:
            # Every text counts once in each place, or short ones, whose chunks are worth more,
            # would make the ends seem to matter.
            first, *inner, last = (chunk.value for chunk in chunks)
            thirds = np.repeat(inner, 3).reshape(3, -1).mean(axis=1)
            for mean, value in zip(self._positions.values(), [first, *thirds, last], strict=True):
                mean.add(value)


def _error_rate(is_wrong: Counter[bool]) -> Interval | None:
    if not (count := is_wrong.total()):
        return None
    low, high = binomtest(is_wrong[True], count).proportion_ci(method="wilson")
    return Interval(is_wrong[True] / count, float(low), float(high), count)


def _fitted(store: Store) -> tuple[Grouping, list[str]]:
    """Return the groups, and the label of each column."""
    columns: dict[str, int] = {}

    def valued(stored: Stored) -> tuple[list[str], Floats]:
        e = Explanation.from_json(stored.json or "")
        places = [columns.setdefault(label, len(columns)) for label in e.labels]
        values = np.full((len(e.chunks), len(columns)), np.nan)
        values[:, places] = np.transpose([[c.value for c in it.chunks] for it in e.outcomes])
        return [chunk.text for chunk in e.chunks], values

    def distinct() -> Iterator[Stored]:
        seen = set()
        for stored in store.entries(["explained"]):
            if stored.json is not None and stored.number not in seen:
                seen.add(stored.number)
                yield stored

    count = sum(1 for _ in distinct())
    grouping = fit_grouping(map(valued, sampled(distinct(), count)))
    return grouping, list(columns)
