"""The step that checks two statements with the model: a flip, and a sufficient set.

A flip is the fewest chunks whose removal changes the label. A sufficient set is the fewest that
keep the label on their own. The values suggest which sets to try. Each set is then really cut from
the text, whatever the removal rule, and the model is asked about what is left as if it were new.
That is what a reader takes "without" to mean, and can try for themselves.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from math import comb
from typing import TypeVar

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.explainers.text.layout import Layout
from chunkwise.explainers.text.predictor import Prediction, TextPredictor
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, Flip, Sufficient
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.result import PartialResult
from chunkwise.explanation.settings import Settings

_Check = TypeVar("_Check", Flip, Sufficient)

MOST_SETS_KEPT = 3  # that the model is asked about, in search of a sufficient set
_MOST_CANDIDATES = 12  # chunks, among which a flip is sought
_MOST_SETS = 256  # of one size, that are compared by an estimate
_MOST_SETS_IF_TRUE = comb(16, 8)
_LARGEST_SEARCHED = 8  # past this, an estimate only adds the next strongest chunk


@dataclass(frozen=True)
class Counterfactuals:
    """The step that finds the flip, and then the sufficient set with the calls that are left."""

    layout: Layout
    predictor: TextPredictor
    settings: Settings
    seeks_sufficient: bool

    def calls(self, is_enumerated: bool) -> StepCalls:
        reserve = MOST_CHUNKS_CUT * len(self.layout.games)  # a cut can move every window after it
        is_free = is_enumerated and self._cuts_are_coalitions
        # Under the user's own budget, the sufficient set makes do with what the flip leaves.
        if self.seeks_sufficient and not (is_free or self.settings.budget):
            reserve += MOST_SETS_KEPT
        return StepCalls(reserve=reserve)

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        checked, exclusive = self._label_to_check(result), result.instance.is_exclusive
        outcome = result.summarised()[0].get(checked)
        if outcome is None:  # Integrated Gradients explained only another label
            return result
        now = self.predictor.now(checked, exclusive)
        if now.label != checked:  # a plain score, or no label applies to begin with
            return result
        values = np.array([chunk.value for chunk in outcome.chunks])
        margin = partial(_margin, result, checked)

        def without(cut: Sequence[int]) -> Prediction | None:
            spans = self.layout.cut(cut)
            return self.predictor.without(spans, checked, exclusive, result.calls_left())

        def with_only(kept: Sequence[int]) -> Prediction | None:
            spans = self.layout.cut(sorted(set(range(len(values))).difference(kept)))
            return self.predictor.rest_alone(spans, checked, exclusive, result.calls_left())

        flip, sufficient = find_flip(values, margin, without, now, result.whole.labels), None
        if self.seeks_sufficient:
            is_exact = all(each.exact for each in result.attributions)
            is_true = is_exact and self._cuts_are_coalitions and len(self.layout.games) == 1
            sufficient = find_sufficient(values, margin, with_only, now, is_true)
        return replace(
            result,
            flip=_unless_noisy(result, checked, flip),
            sufficient=_unless_noisy(result, checked, sufficient),
            checked_label=None if checked == result.decision.predicted else outcome.label,
        )

    def _label_to_check(self, result: PartialResult) -> int:
        """Return the label asked about if it stands alone and applies, or else the predicted."""
        predicted, asked = result.decision.predicted, result.query.focus
        if result.instance.is_exclusive or asked == predicted or asked >= len(result.whole.labels):
            return predicted
        return asked if self.predictor.now(asked, exclusive=False).label == asked else predicted

    @property
    def _cuts_are_coalitions(self) -> bool:
        return self.settings.removal == "delete"


def _margin(result: PartialResult, label: int, kept: Masks) -> Floats:
    """Guess how far a label leads its rivals, or an even chance if it has none."""
    scores, own = result.guess(kept), result.query.explained.index(label)
    if result.instance.is_exclusive and scores.shape[1] > 1:
        return np.asarray(scores[:, own] - np.delete(scores, own, axis=1).max(axis=1))
    return scores[:, own] - (0.5 if result.query.scale == "probability" else 0.0)


def _unless_noisy(result: PartialResult, label: int, check: _Check | None) -> _Check | None:
    """Drop a finding that the model's noise could undo if the reader asked again."""
    if check and result.noise and result.noise.could_undo(check, label, result.query.scale):
        return None
    return check


def _strongest_first(values: Floats) -> Indices:
    """Equal values keep the text's order, however this machine happens to round them."""
    return np.argsort(-np.round(values / (abs(values).max() or 1), 9), kind="stable")


def find_flip(
    values: Floats,
    margin: Callable[[Masks], Floats],
    ask: Callable[[Sequence[int]], Prediction | None],
    now: Prediction,
    labels: tuple[str, ...],
    may_cut_all: bool = False,
) -> Flip | None:
    """Try the likeliest set of each size, the smallest first. None means that none was tried.

    ``margin`` guesses at no cost how far the label leads with only some chunks kept. ``ask`` cuts
    some and calls the model, or gives None once it may not.
    """
    order = _strongest_first(values)
    candidates, least = order[:_MOST_CANDIDATES], 1e-9 * abs(values).max()
    # A chunk that counts against the label on average may still hold it up in the whole text.
    whole, *without_each = margin(np.arange(len(values)) != np.r_[-1, candidates][:, None])
    supporters = int(((values[candidates] > least) | (whole - without_each > least)).sum())

    def likeliest(size: int) -> Iterator[tuple[int, ...]]:
        cuts = list(combinations(candidates.tolist(), size))
        kept = np.ones((len(cuts), len(values)), dtype=bool)
        np.put_along_axis(kept, np.array(cuts), False, axis=1)
        return (tuple(sorted(cuts[at])) for at in _strongest_first(-margin(kept)))

    def tried(cut: tuple[int, ...]) -> Flip | None:
        if (then := ask(cut)) is None:
            return None
        shown = now.label if then.label is None else then.label
        return Flip(
            chunks=cut,
            changed=then.label != now.label,
            label=None if then.label is None else labels[then.label],
            probability=None if then.probabilities is None else float(then.probabilities[shown]),
        )

    # Some text is left to ask about, except that both chunks of a text of two may go.
    most_cut = len(values) if may_cut_all or len(values) == 2 else len(values) - 1
    largest = min(MOST_CHUNKS_CUT, supporters, most_cut)
    flip, runners_up = None, []
    for size in range(1, largest + 1):
        runners_up.append(likeliest(size))
        if (found := tried(next(runners_up[-1]))) is None:
            break
        if (flip := found).changed:
            break
    # The guess can be wrong, so the calls that are left go to the next likeliest smaller sets.
    for _ in range(MOST_CHUNKS_CUT - len(runners_up)):
        if not (flip and flip.changed and len(flip.chunks) > 1):
            break
        if (cut := next(runners_up[len(flip.chunks) - 2], None)) and (found := tried(cut)):
            flip = found if found.changed else flip
    return flip


def find_sufficient(
    values: Floats,
    margin: Callable[[Masks], Floats],
    ask: Callable[[Sequence[int]], Prediction | None],
    now: Prediction,
    is_true: bool,
) -> Sufficient | None:
    """Try the likeliest chunk alone, and then sets of the size that ``margin`` expects to suffice.

    ``margin`` guesses at no cost how far the label leads with only some chunks kept, and is the
    game itself if ``is_true``. ``ask`` keeps only some and calls the model, or gives None once it
    may not. If every set that was tried loses the label, it takes all the chunks.
    """
    chunks = len(values)
    order = _strongest_first(values)

    @cache
    def likeliest(size: int) -> tuple[tuple[int, ...], bool]:
        most = _MOST_SETS if size <= _LARGEST_SEARCHED else 0
        if is_true:
            most = _MOST_SETS_IF_TRUE
        pool = size
        while pool < chunks and comb(pool + 1, size) <= most:
            pool += 1
        sets = np.array(list(combinations(order[:pool].tolist(), size)))
        kept = np.zeros((len(sets), chunks), dtype=bool)
        np.put_along_axis(kept, sets, True, axis=1)
        leads = margin(kept)
        best = np.round(leads / (abs(leads).max() or 1), 9).argmax()
        return tuple(sorted(sets[best].tolist())), bool(leads[best] > 1e-9 * abs(values).max())

    def expected(fails: int, holds: int) -> int:
        """Return the least size in between that is guessed to suffice, or else the middle one."""
        sizes = range(fails + 1, holds)
        sizes = sizes[:: 1 + len(sizes) // 64]
        otherwise = holds - 1 if is_true else (fails + holds) // 2
        return next((size for size in sizes if likeliest(size)[1]), otherwise)

    found, fails = _confirmed(tuple(range(chunks)), now, now), 0
    for _ in range(MOST_SETS_KEPT):
        if found is None or len(found.chunks) == fails + 1:
            break
        kept, _ = likeliest(expected(fails, len(found.chunks)) if fails else 1)
        if (then := ask(kept)) is None:
            return found if len(found.chunks) < chunks else None
        if smaller := _confirmed(kept, then, now):
            found = smaller
        else:
            fails = len(kept)
    return found


def _confirmed(kept: tuple[int, ...], then: Prediction, now: Prediction) -> Sufficient | None:
    """A label that only ties with another has not been kept."""
    if then.label is None or then.label != now.label or then.is_tied:
        return None
    sure = None if then.probabilities is None else float(then.probabilities[then.label])
    return Sufficient(kept, sure)
