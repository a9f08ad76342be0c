"""Themes are sought in each field apart, since a model may weigh the same words otherwise there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.runs.themes.grouping import (
    MOST_GROUPS,
    Group,
    Grouping,
    Members,
    Valued,
    bounded_sample,
    fit_grouping,
)
from chunkwise.runs.themes.places import Where
from chunkwise.text.form import Place

Placed = tuple[Sequence[str], Floats, Sequence[Where]]  # as ``Valued``, with each chunk's place


@dataclass(frozen=True)
class ThemeRule:
    """How one theme's chunks are known by their text, in any corpus."""

    by: str  # what its run's chunks were
    _place: Where
    _grouping: Grouping
    _group: int

    @property
    def language(self) -> str:
        return self._grouping.language

    def claims(self, text: str, place: Place | None) -> bool:
        """A field counts only if both the theme's run and this chunk's input have fields."""
        if place and self._place.field and Where(place.field, place.role) != self._place:
            return False
        return self._grouping.assign([text]) == [self._group]


@dataclass(frozen=True)
class FieldGroupings:
    """The strongest groups of all fields, numbered together."""

    groups: tuple[Group, ...]
    places: tuple[Where, ...]  # of each group
    documents: int  # that they were fitted on
    _groupings: dict[Where, Grouping]
    _numbers: dict[tuple[Where, int], int]  # by a group's number within its field

    def members(self, texts: Sequence[str], places: Sequence[Where]) -> dict[int, Members]:
        """Sort all the chunks of one document, by group."""
        found = {}
        for place, rows in _rows_by_place(places).items():
            if (grouping := self._groupings.get(place)) is None:
                continue
            for own, members in grouping.members([texts[at] for at in rows]).items():
                if (number := self._numbers.get((place, own))) is not None:
                    found[number] = Members(*([rows[at] for at in each] for each in members))
        return found

    def rule(self, number: int, by: str) -> ThemeRule:
        place, own = next(key for key, known_as in self._numbers.items() if known_as == number)
        # Without the texts that it was fitted on, which a theme should not keep in memory.
        grouping = replace(self._groupings[place], halves={}, rule_of_text={})
        return ThemeRule(by, place, grouping, own)


def fit_by_field(documents: Iterable[Placed], language: str) -> FieldGroupings:
    sample = bounded_sample(documents)
    by_place: dict[Where, list[Valued]] = defaultdict(list)
    for texts, values, places in sample:
        for place, rows in _rows_by_place(places).items():
            by_place[place].append(([texts[at] for at in rows], values[rows]))
    # Against its own values, a field that the model ignores would have themes made of noise.
    sizes = [np.abs(np.nan_to_num(values)).max(axis=1) for _, values, _ in sample]
    usual = float(np.concatenate(sizes).mean()) if len(by_place) > 1 else None
    groupings = {place: fit_grouping(own, language, usual) for place, own in by_place.items()}
    found = {
        (place, number): group
        for place, grouping in groupings.items()
        for number, group in enumerate(grouping.groups)
    }
    kept = sorted(found, key=lambda key: -found[key].strength)[:MOST_GROUPS]
    return FieldGroupings(
        tuple(found[key] for key in kept),
        tuple(place for place, _ in kept),
        len(sample),
        {place: groupings[place] for place, _ in kept},
        {key: number for number, key in enumerate(kept)},
    )


def _rows_by_place(places: Sequence[Where]) -> dict[Where, list[int]]:
    rows = defaultdict(list)
    for at, place in enumerate(places):
        rows[place].append(at)
    return rows
