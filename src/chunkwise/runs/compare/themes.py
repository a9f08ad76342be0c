"""The themes that grew, faded or reversed between two runs of texts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.runs.compare.differences import ranked, trend_of, verdict_on
from chunkwise.runs.compare.pair import DocumentPair
from chunkwise.runs.compare.record import Trend
from chunkwise.runs.themes.by_field import Placed, fit_by_field
from chunkwise.runs.themes.features import FOR_OVER_AGAINST
from chunkwise.runs.themes.grouping import Members, sampled
from chunkwise.runs.themes.means import can_measure
from chunkwise.runs.themes.places import Where
from chunkwise.runs.themes.recurring import key_of

_EXAMPLES = 4
# A theme is not gone if it decides more than this share of its documents, the same way as before or
# the other way. Any words tip a few borderline documents, which should not be called a reversal.
_MOST_DECIDED = {"weaker": 0.02, "reversed": 0.1}
_CHECKED = 0.8  # of its documents, which a run must have checked for its count to be given
_Member = tuple[DocumentPair, Members]  # a document, and its chunks that are in a theme


def changed_themes(pairs: Sequence[DocumentPair], language: str) -> tuple[Trend, ...]:
    """Find the themes of the changes, given each text once.

    Chunks are grouped by how their values moved, and not by the values, so that what both models
    rely on alike does not crowd out what changed. That could pick out errors of estimation, which
    is why a trend must exceed their mean size however many documents it has.
    """
    pairs = [pair for pair in pairs if pair.labels and pair.spans]
    labels = list(dict.fromkeys(label for pair in pairs for label in pair.labels))
    columns = {label: at for at, label in enumerate(labels)}

    def moves(pair: DocumentPair) -> Placed:
        found = np.full((len(pair.spans), len(labels)), np.nan)
        found[:, [columns[label] for label in pair.labels]] = (pair.values[1] - pair.values[0]).T
        return pair.texts, found, pair.places

    grouping = fit_by_field(map(moves, sampled(pairs, len(pairs))), language)
    members = defaultdict[int, list[_Member]](list)
    for pair in pairs if grouping.groups else ():
        for number, own in grouping.members(pair.texts, pair.places).items():
            members[number].append((pair, own))
    comparisons = len(members) * (1 if all(it.is_mirrored for it in pairs) else len(labels))
    found = {
        _trend(grouping.groups[number].name, grouping.places[number], own, comparisons): own
        for number, own in sorted(members.items())
    }
    measured = [
        _with_decisions(_held_out(trend, found[trend], comparisons), found[trend])
        for trend in ranked(found)
    ]
    return tuple(sorted(measured, key=lambda trend: trend.verdict == "unclear"))


def _trend(name: str, place: Where, members: list[_Member], comparisons: int) -> Trend:
    """Return a theme's trend in all its documents, which luck may have inflated."""
    label, sign = _label_to_show(members)
    holding = [(pair, own.chunks) for pair, own in members if label in pair.labels]
    moves = []
    for pair, where in holding:
        before, after = pair.values[:, pair.labels.index(label)][:, where]
        moved = sign * (after - before)
        moves.append((moved.max(), pair.texts[where[moved.argmax()]]))
    examples: dict[int, str] = {}  # by wording
    for _, text in sorted(moves, reverse=True):
        examples.setdefault(key_of(text), text)
        if len(examples) == _EXAMPLES:
            break
    trend = trend_of(name, label, *_sums(holding, label), comparisons)
    return replace(trend, examples=tuple(examples.values()), **place._asdict())


def _held_out(whole: Trend, members: list[_Member], comparisons: int) -> Trend:
    """Measure a trend again, on the chunks whose values had no part in finding the theme.

    It stays clear only if it goes the same way there. One that is too rare for this keeps its
    direction, but has no interval.
    """
    label = whole.label
    holding = [(it, own.held_out) for it, own in members if own.held_out and label in it.labels]
    chunks = sum(len(own.chunks) for pair, own in members if label in pair.labels)
    if not can_measure(len(holding), sum(len(where) for _, where in holding), chunks):
        return replace(whole, low=None, high=None)
    own = trend_of(whole.name, label, *_sums(holding, label), comparisons)
    if whole.verdict != "unclear" and own.value * whole.value > 0:
        own = replace(own, verdict=verdict_on(own.before, own.after))
    return replace(
        own, count=whole.count, examples=whole.examples, field=whole.field, role=whole.role
    )


def _with_decisions(trend: Trend, members: list[_Member]) -> Trend:
    """Add what the runs' checks found. A tenth of a huge effect may still decide many documents."""
    holding = [(it, own.chunks) for it, own in members if it.decisions and trend.label in it.labels]
    if not holding:
        return trend
    deciding = sum(pair.may_decide(chunks) for pair, chunks in holding)
    otherwise = "weaker" if trend.before * trend.after > 0 else "reversed"
    if trend.verdict == "gone" and deciding > _MOST_DECIDED[otherwise] * len(holding):
        trend = replace(trend, verdict=otherwise)
    before, after = zip(*(pair.checked(chunks) for pair, chunks in holding), strict=True)
    return replace(trend, decided_before=_counts(before), decided_after=_counts(after))


def _counts(checks: Sequence[bool | None]) -> tuple[int, int] | None:
    """A run's own theme may differ a little from this one, so most documents are enough."""
    known = [changes for changes in checks if changes is not None]
    return (sum(known), len(known)) if len(known) >= _CHECKED * len(checks) else None


def _sums(holding: list[tuple[DocumentPair, list[int]]], label: str) -> tuple[Floats, Floats]:
    """Sum each document's values and errors: (runs, documents). Errors may be correlated."""
    values, stderr = [], []
    for pair, where in holding:
        at = pair.labels.index(label)
        values.append(pair.values[:, at][:, where].sum(axis=1))
        stderr.append(pair.stderr[:, at][:, where].sum(axis=1))
    return np.transpose(values), np.transpose(stderr)


def _label_to_show(members: list[_Member]) -> tuple[str, float]:
    """Return the label for which a theme moved most, and which way."""
    totals = defaultdict[str, Floats](lambda: np.zeros(2))
    for pair, (where, _) in members:
        for label, own in zip(pair.labels, pair.values[..., where].sum(axis=2).T, strict=True):
            totals[label] += own

    def interest(label: str) -> float:
        before, after = totals[label].tolist()
        return float(abs(after - before) * (FOR_OVER_AGAINST if before + after > 0 else 1))

    best = max(totals, key=interest)
    return best, float(np.sign(totals[best][1] - totals[best][0]))
