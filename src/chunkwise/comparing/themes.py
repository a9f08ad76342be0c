"""The themes that gained or lost between two runs of texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkwise.attribution.game import Floats, Indices
from chunkwise.comparing.margins import ranked, trend_of
from chunkwise.comparing.pair import Pair
from chunkwise.comparing.record import Trend
from chunkwise.corpus.grouping import fit_grouping, sampled
from chunkwise.corpus.recurring import key_of

_EXAMPLES = 4
_FOR_OVER_AGAINST = 1.5  # what counts for one label counts against others, and is told for the one
_Member = tuple[Pair, Indices]  # a document, and its chunks that are in a theme


def changed_themes(pairs: Sequence[Pair]) -> tuple[Trend, ...]:
    """``pairs`` has each text once.

    Chunks are grouped by how their values moved, and not by the values, so that what both models
    rely on alike does not crowd out what changed. That could pick out errors of estimation, which
    is why a trend must exceed their mean size however many documents it has.
    """
    pairs = [pair for pair in pairs if pair.labels and pair.spans]
    labels = list(dict.fromkeys(label for pair in pairs for label in pair.labels))
    columns = {label: at for at, label in enumerate(labels)}

    def moves(pair: Pair) -> tuple[list[str], Floats]:
        found = np.full((len(pair.spans), len(labels)), np.nan)
        found[:, [columns[label] for label in pair.labels]] = (pair.values[1] - pair.values[0]).T
        return pair.texts, found

    grouping = fit_grouping(map(moves, sampled(pairs, len(pairs))))
    members = defaultdict[int, list[_Member]](list)
    for pair in pairs if grouping.groups else ():
        numbers = np.array(grouping.assign(pair.texts))
        for number in set(numbers.tolist()) - {-1}:
            members[number].append((pair, np.flatnonzero(numbers == number)))
    comparisons = len(members) * (1 if all(it.is_mirrored for it in pairs) else len(labels))
    return ranked(
        _trend(grouping.groups[number].name, members[number], comparisons)
        for number in sorted(members)
    )


def _trend(name: str, members: list[_Member], comparisons: int) -> Trend:
    """A document's chunks are summed, and so are their errors, which may well go together."""
    label, sign = _telling(members)
    values, stderr, moves = [], [], []
    for pair, where in members:
        if label in pair.labels:
            own = pair.values[:, at := pair.labels.index(label)][:, where]
            values.append(own.sum(axis=1))
            stderr.append(pair.stderr[:, at][:, where].sum(axis=1))
            moved = sign * (own[1] - own[0])
            moves.append((moved.max(), pair.texts[where[moved.argmax()]]))
    examples: dict[int, str] = {}  # by wording
    for _, text in sorted(moves, reverse=True):
        examples.setdefault(key_of(text), text)
        if len(examples) == _EXAMPLES:
            break
    trend = trend_of(name, label, np.transpose(values), np.transpose(stderr), comparisons)
    return replace(trend, examples=tuple(examples.values()))


def _telling(members: list[_Member]) -> tuple[str, float]:
    """Return the label for which a theme moved most, and which way."""
    totals = defaultdict[str, Floats](lambda: np.zeros(2))
    for pair, where in members:
        for label, own in zip(pair.labels, pair.values[..., where].sum(axis=2).T, strict=True):
            totals[label] += own

    def interest(label: str) -> float:
        before, after = totals[label].tolist()
        return float(abs(after - before) * (_FOR_OVER_AGAINST if before + after > 0 else 1))

    best = max(totals, key=interest)
    return best, float(np.sign(totals[best][1] - totals[best][0]))
