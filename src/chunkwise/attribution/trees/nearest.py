"""The smallest move that lifts a sum of trees to a target, by branch and bound.

A move is a *point*: one option on each of several axes, whose sizes add up. A *box* is a set of
options for each axis, held as bits. In a box, no point is smaller than the *corner* that takes each
axis's first option, and none gains more than each tree's best leaf that is still within reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.bits import Bits, count_of, packed, words_for
from chunkwise.attribution.trees.ensemble import Ensemble
from chunkwise.compiled import compiled

_MOST_WORK = 100_000_000  # words of leaves' boxes that are looked at: about half a second
_MOST_WORDS = 2**24  # in all leaves' boxes, and in all tests' sets
_MOST_DOUBTFUL = 20_000
_GROWTH = 1.4  # of the largest size that a pass looks at
_WHOLE = 2**60  # sizes are scaled to whole numbers whose sum is below this, so that sums are exact


@dataclass(frozen=True)
class Nearest:
    point: Indices | None  # the smallest found whose sum surely suffices
    doubtful: Indices  # (points, axes): smaller ones whose sums are too near the target to tell
    is_proved: bool  # that no other smaller point could suffice


def nearest_point(
    trees: Ensemble,
    weights: Floats,
    bins: Sequence[NDArray[Any]],
    sizes: Sequence[Floats],
    axis_of: Indices,
    least: float,
    enough: float,
) -> Nearest:
    """Find the smallest point where ``outputs @ weights`` is ``enough``; under ``least`` is not.

    Each axis has its options' ``bins`` (views, options), and their ``sizes``, which rise from 0.
    ``axis_of`` names the one axis that each feature may depend on.
    """
    starts = np.cumsum([0, *(words_for(len(own)) for own in sizes)])  # in words
    words, nothing = int(starts[-1]), np.zeros((0, len(sizes)), np.intp)
    if len(trees.cut) * words > _MOST_WORDS:
        return Nearest(None, nothing, False)
    every_bin = np.zeros((len(bins[0]), 64 * words), np.int32)
    whole, is_option = np.zeros(64 * words, np.int64), np.zeros(64 * words, bool)
    unit = _WHOLE / (1 + sum(own[-1] for own in sizes))
    for start, own_bins, own in zip(64 * starts, bins, sizes, strict=False):
        run, ranks = slice(start, start + len(own)), np.arange(len(own))
        every_bin[:, run], is_option[run] = own_bins, True
        # No two options of an axis tie, so a leaf holds the corner just if it is as near.
        whole[run] = np.maximum.accumulate((own * unit).astype(np.int64) - ranks) + ranks
    box, left = packed(is_option), trees.going_left(np.arange(len(trees.cut)), every_bin)
    boxes = np.empty((min(len(trees.test) + 2, _MOST_WORDS // words), words), np.uint64)
    nodes, needs = np.empty(len(boxes), np.intp), np.empty(len(boxes), np.int64)
    forks = trees.roots, trees.children, trees.test, axis_of[trees.feature]
    count = _reachable(*forks, left, box, starts, whole, boxes, nodes, needs)
    if count < 0:
        return Nearest(None, nothing, False)
    nodes, base = nodes[:count], float(trees.intercept @ weights)
    leaves = boxes, trees.tree_of[nodes], (trees.value @ weights)[nodes], needs[:count]

    best, work = None, np.array([_MOST_WORK])
    found = np.empty((_MOST_DOUBTFUL + 1, len(sizes)), np.intp)  # the first is the sure point

    def look(below: int, stops_at_first: bool) -> tuple[int, int]:
        """Return the size that was found, or else ``below``, and how many points are doubtful."""
        nonlocal best
        targets = least - base, enough - base
        size, doubts = _search(
            *leaves, box, starts, whole, *targets, below, stops_at_first, work, found
        )
        if size < below:
            best = found[0] - 64 * starts[:-1]
        return size, doubts

    # Any point will do at first, to have an answer if the work runs out. After that the passes
    # start small, since the nearer the limit is to the answer, the more leaves it rules out.
    size, doubts = look(2 * _WHOLE, stops_at_first=True)
    if best is not None:
        below = min((own[1] for own in sizes if len(own) > 1), default=1) * unit
        while work[0] > 0:
            below = min(int(below * _GROWTH) + 1, size)
            nearer, doubts = look(below, stops_at_first=False)
            if nearer < below or below == size:
                size = nearer
                break
    doubtful = found[1 : 1 + min(doubts, _MOST_DOUBTFUL)]
    doubtful = doubtful[whole[doubtful].sum(axis=1) < size] - 64 * starts[:-1]
    return Nearest(best, doubtful, bool(work[0] > 0 and doubts <= _MOST_DOUBTFUL))


@compiled
def _first(one: Bits, other: Bits, start: int, end: int) -> int:
    """Return the first option that both sets hold within these words, or −1."""
    for word in range(start, end):
        both = one[word] & other[word]
        if both:
            return 64 * word + count_of(~both & (both - np.uint64(1)))
    return -1


@compiled
def _reachable(
    roots: Indices,
    children: Indices,
    test: Indices,
    axis: Indices,
    left: Bits,
    box: Bits,
    starts: Indices,
    sizes: NDArray[np.int64],
    boxes: Bits,
    nodes: Indices,
    needs: NDArray[np.int64],
) -> int:
    """Fill in each leaf that some point reaches, with its box and the size of its corner.

    Return their number, or −1 if there is no room. The nodes that wait are kept at the far end.
    """
    count, end = 0, len(boxes)
    for root in roots:
        top = end - 1
        nodes[top] = root
        for word in range(len(box)):
            boxes[top, word] = box[word]
        while top < end:
            if top <= count:
                return -1
            node = nodes[top]
            if children[node, 0] < 0:
                nodes[count], needs[count] = node, 0
                for word in range(len(box)):
                    boxes[count, word] = boxes[top, word]
                for each in range(len(starts) - 1):
                    needs[count] += sizes[_first(boxes[top], box, starts[each], starts[each + 1])]
                count, top = count + 1, top + 1
                continue
            goes_left = goes_right = False
            start, stop = starts[axis[node]], starts[axis[node] + 1]
            for word in range(start, stop):
                goes_left |= boxes[top, word] & left[test[node], word] != 0
                goes_right |= boxes[top, word] & ~left[test[node], word] != 0
            nodes[top] = children[node, 1 if goes_left else 0]
            if goes_left and goes_right:
                top -= 1
                nodes[top] = children[node, 0]
                for word in range(len(box)):
                    boxes[top, word] = boxes[top + 1, word]
                for word in range(start, stop):
                    boxes[top + 1, word] &= left[test[node], word]
                    boxes[top, word] &= ~left[test[node], word]
    return count


@compiled
def _search(
    boxes: Bits,
    tree: Indices,
    worth: Floats,
    first_needs: NDArray[np.int64],
    first_box: Bits,
    starts: Indices,
    sizes: NDArray[np.int64],
    least: float,
    enough: float,
    below: int,
    stops_at_first: bool,
    work: Indices,
    found: Indices,
) -> tuple[int, int]:
    """Search depth first. A leaf's *need* is the size of the smallest point of the box in it.

    A box whose corner falls short is split on one axis, by the leaf that would gain most: into the
    options that the leaf has, and the rest. Each waits with its parent's box, leaves and needs.
    """
    axes, doubts = len(starts) - 1, 0
    corner = np.empty(axes, np.intp)
    waiting = [(first_box, 0, first_box, np.arange(len(tree)), first_needs, 0.0, True)]
    while len(waiting) and work[0] > 0:
        box, axis, parent, earlier, earlier_needs, settled, is_new = waiting.pop()
        size = 0
        for each in range(axes):
            corner[each] = _first(box, box, starts[each], starts[each + 1])
            size += sizes[corner[each]]
        if size >= below:
            continue
        start, stop = starts[axis], starts[axis + 1]
        work[0] -= 100 + len(earlier) * (1 + (stop - start) // 4)
        leaves, needs = np.empty(len(earlier), np.intp), np.empty(len(earlier), np.int64)
        count, at, chosen = 0, 0, -1
        at_corner, most, largest_gain = 0.0, 0.0, -np.inf
        while at < len(earlier):  # a tree at a time
            own_tree, first, own, rival, other = tree[earlier[at]], count, 0.0, -np.inf, -1
            while at < len(earlier) and tree[earlier[at]] == own_tree:
                leaf, need = earlier[at], earlier_needs[at]
                at += 1
                option = _first(boxes[leaf], box, start, stop)
                if option < 0:
                    continue
                need += sizes[option] - sizes[_first(boxes[leaf], parent, start, stop)]
                if need >= below:
                    continue
                leaves[count], needs[count] = leaf, need
                count += 1
                if need == size:
                    own = worth[leaf]
                elif worth[leaf] > rival:
                    rival, other = worth[leaf], leaf
            if other < 0:  # the tree has one leaf left, here and in every part of this box
                settled, count = settled + own, first
                continue
            at_corner, most = at_corner + own, most + max(own, rival)
            if rival - own > largest_gain:
                largest_gain, chosen = rival - own, other
        if settled + most < least:
            continue
        if settled + at_corner >= enough:
            below = size
            for each in range(axes):
                found[0, each] = corner[each]
            if stops_at_first:
                break
            continue
        if settled + at_corner >= least and is_new:
            doubts += 1
            for each in range(axes if doubts < len(found) else 0):
                found[doubts, each] = corner[each]
        if chosen < 0:
            continue
        furthest = 0
        for each in range(axes):
            option = _first(boxes[chosen], box, starts[each], starts[each + 1])
            if sizes[option] - sizes[corner[each]] > furthest:
                furthest, axis = sizes[option] - sizes[corner[each]], each
        inside, outside = box.copy(), box.copy()
        for word in range(starts[axis], starts[axis + 1]):
            inside[word] &= boxes[chosen, word]
            outside[word] &= ~boxes[chosen, word]
        waiting.append((outside, axis, box, leaves[:count], needs[:count], settled, False))
        waiting.append((inside, axis, box, leaves[:count], needs[:count], settled, True))
    return below, doubts
