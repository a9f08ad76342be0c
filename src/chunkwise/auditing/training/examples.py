"""Labelled documents, split 72/8/20 into training, validation and test."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Indices
from chunkwise.errors import InputError, counted, folded, listed
from chunkwise.runs.corpus.documents import Item

_FEWEST_TEXTS = 20
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Examples:
    items: list[Item]
    labels: list[str]
    targets: Indices
    train: Indices
    validation: Indices
    test: Indices
    notes: list[str]


def split_examples(given: Iterable[Item], seed: int) -> Examples:
    items, unusable = list[Item](), list[Item]()
    for item in given:
        (items if item.truth and not item.problem else unusable).append(item)
    notes = []
    if unusable:
        why = unusable[0].problem or "It has no label."
        notes.append(f"Left out: {counted(len(unusable), 'document')}. Of {unusable[0].id}: {why}")
    # "Positive" and "positive." are one class, under its commonest spelling.
    spellings = Counter(str(item.truth) for item in items)
    spelt = {_class_of(label): label for label, _ in reversed(spellings.most_common())}
    if others := [label for label in spellings if label not in spelt.values()]:
        notes.append(f"Taken as other spellings of a label: {listed(others)}.")
    keys = sorted(spelt)
    place = {key: at for at, key in enumerate(keys)}
    targets = np.array([place[_class_of(str(item.truth))] for item in items], np.intp)

    copies: dict[str, list[int]] = {}
    for at, item in enumerate(items):
        copies.setdefault(folded(str(item.text)), []).append(at)
    labels = [spelt[key] for key in keys]
    _check_enough(len(copies), labels)
    if repeats := len(items) - len(copies):
        notes.append(f"Texts repeat {counted(repeats, 'time')}; a text's copies stay together.")

    # Dealing from a list that is shuffled within each class keeps the classes' shares.
    rng = np.random.default_rng(seed)
    groups = [copies[key] for key in sorted(copies)]
    dealt = sorted((groups[at] for at in rng.permutation(len(groups))), key=lambda g: targets[g[0]])
    rest = [group for at, group in enumerate(dealt) if at % 5 != 4]
    parts = [g for at, g in enumerate(rest) if at % 10 != 9], rest[9::10], dealt[4::5]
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
            "--label-column, and shuffle a sorted file before using --limit."
        )
