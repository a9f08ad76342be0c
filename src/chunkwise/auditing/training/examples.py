"""Labelled documents, split 72/8/20 into training, validation and test."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Indices
from chunkwise.errors import InputError, counted, folded, listed
from chunkwise.notes import Note
from chunkwise.runs.corpus.documents import Item

_FEWEST_TEXTS = 20
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Examples:
    """The usable documents, their classes, and the positions of those in each split."""

    items: list[Item]
    labels: list[str]
    targets: Indices
    train: Indices
    validation: Indices
    test: Indices
    notes: list[str]


def split_examples(given: Iterable[Item], seed: int) -> Examples:
    items, unusable, notes = list[Item](), list[Item](), list[str]()
    for item in given:
        if item.truth and not item.problem:
            items.append(item)
        else:
            unusable.append(item)
    if unusable:
        why = unusable[0].problem or "It has no label."
        text = f"Left out: {counted(len(unusable), 'document')}. Of {unusable[0].id}: {why}"
        notes.append(Note("documents-left-out", text))
    # "Positive" and "positive." are one class, under its commonest spelling.
    spellings = Counter(str(item.truth) for item in items)
    spelt = {_class_of(label): label for label, _ in reversed(spellings.most_common())}
    if others := [label for label in spellings if label not in spelt.values()]:
        text = f"Taken as other spellings of a label: {listed(others)}."
        notes.append(Note("labels-merged", text))
    keys = sorted(spelt)
    place = {key: at for at, key in enumerate(keys)}
    targets = np.array([place[_class_of(str(item.truth))] for item in items], np.intp)

    copies: dict[str, list[int]] = {}
    for at, item in enumerate(items):
        copies.setdefault(folded(str(item.text)), []).append(at)
    labels = [spelt[key] for key in keys]
    _check_enough(len(copies), labels)
    if repeats := len(items) - len(copies):
        text = f"Texts repeat {counted(repeats, 'time')}; a text's copies stay together."
        notes.append(Note("texts-repeat", text))

    # Dealing from a list that is shuffled within each class keeps the classes' shares.
    rng = np.random.default_rng(seed)
    groups = [copies[key] for key in sorted(copies)]
    shuffled = [groups[at] for at in rng.permutation(len(groups))]
    dealt = sorted(shuffled, key=lambda group: targets[group[0]])
    # Every fifth goes to the test split, and every tenth of the rest to validation.
    rest = [group for at, group in enumerate(dealt) if at % 5 != 4]
    parts = [group for at, group in enumerate(rest) if at % 10 != 9], rest[9::10], dealt[4::5]
    train, validation, test = (rng.permutation(np.concatenate(part)) for part in parts)
    return Examples(items, labels, targets, train, validation, test, notes)


def _class_of(label: str) -> str:
    return folded(label).rstrip(".") or label


def _check_enough(texts: int, labels: list[str]) -> None:
    if texts < _FEWEST_TEXTS:
        raise InputError(
            f"There are {texts} different labelled texts, and training needs at least "
            f"{_FEWEST_TEXTS}; give more."
        )
    if not 2 <= len(labels) <= min(_MOST_CLASSES, texts // 2):
        raise InputError(
            f"The documents have {counted(len(labels), 'label')} ({listed(labels, 4)}). Training "
            f"needs from 2 to {_MOST_CLASSES:,} classes, with several texts to each; check "
            "`label_column=`, and shuffle a sorted file before using `limit=`."
        )
