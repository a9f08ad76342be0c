"""One row's walk down the trees, together with the whole background as a set of bits.

The walk needs no table, so it suits deep trees, and features that are made from several players.
On the way down, each player on the path is in one of three states:

    open     The row has met all its conditions so far, so it may be kept or hidden.
    hidden   The row failed one, so only background rows that meet them all can go on.
    kept     The walk chose to keep it, at a feature whose version depends on that.

At a leaf, take one background row. The leaf is reached when none of q hidden players is kept, and
all of p others are: the kept ones, and the open ones whose conditions that background row fails.
The Shapley values of that game are

    (p − 1)! q! / (p + q)!  for each of the p,    −p! (q − 1)! / (p + q)!  for each of the q.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.cubes import BACKGROUND, OWN
from chunkwise.attribution.trees.bits import Bits
from chunkwise.attribution.trees.blocks import (
    WORDS,
    both,
    either,
    filled_words,
    load,
    lowest_bit,
    size,
    store,
    where,
)
from chunkwise.attribution.trees.ensemble import Bins, Int32s, LeafValues
from chunkwise.compiled import compiled

OPEN, HIDDEN, KEPT = range(3)
# What is added up: the players' values; or the output by the players' states, either in total over
# the background or for each of its rows.
VALUES, TOTALS, EACH = range(3)
_NOBODY = -1


class Forest(NamedTuple):
    """The paths to some of the leaves."""

    roots: Indices
    # By node: the right and left child, or -1; then a fork's feature, or -1 for a leaf; and its
    # test's view, cut, place among the background's sets, and rank among its feature's tests.
    nodes: Int32s
    depth: int  # of the deepest leaf
    values: LeafValues
    members: np.ndarray


class Versions(NamedTuple):
    """``Cubes``' arrays, in which a mixed version is the place of the set for its first test."""

    player_starts: Indices
    players: Indices
    entry_starts: Indices
    versions: Indices
    free: int


@compiled
def walk(
    forest: Forest,
    cubes: Versions,
    bins: Bins,
    going_left: Bits,
    mixed_sets: int,
    task: int,
    first: int,
    chances: Floats,
    found: Floats,
) -> None:
    """Walk for each row of ``bins`` and each cube, of which one or the other must be single.

    ``going_left`` has the ``mixed_sets``, the background's, and last the whole background.

    For ``VALUES``, ``found`` is (rows,
    players from ``first`` on, outputs, 1). Otherwise it is (rows or cubes, states, outputs, 1 or
    background rows), where the states of the players are the digits of a number in base 3.
    """
    roots, nodes, depth, values, members = forest
    player_starts, players, entry_starts, versions, free = cubes
    words, anyone = going_left.shape[1], len(going_left) - 1
    levels = depth + free + 2  # a step goes down a branch, or decides a player
    # Each level has one set: the rows still going, or those that meet an open player's conditions.
    sets = np.empty((levels, words), np.uint64)
    for word in range(words):
        sets[0, word] = going_left[anyone, word]
    going, path_length = np.zeros(levels, np.intp), np.zeros(levels, np.intp)
    state, meeting, path = np.zeros(free, np.intp), np.zeros(free, np.intp), np.zeros(free, np.intp)
    undo, steps = np.empty((levels, 3), np.intp), np.empty((levels + 1, 6), np.intp)
    on_path = min(free, len(chances))
    most_classes = (on_path // 2 + 2) ** 2 if task == VALUES else 1 << free
    classes = np.empty((most_classes, words), np.uint64)
    scratch = np.empty(max(len(classes), free), np.intp)

    for job in range(len(found)):
        row, cube = min(job, bins.shape[1] - 1), min(job, len(versions) - 1)
        for root in roots:
            waiting, reached = _push(steps, 0, root, 1, _NOBODY, OPEN, -1, 0), 0
            while True:
                waiting -= 1
                level = steps[waiting, 1] if waiting >= 0 else 1
                while reached >= level:
                    changed = undo[reached, 0]
                    if changed != _NOBODY:
                        state[changed], meeting[changed] = undo[reached, 1], undo[reached, 2]
                    reached -= 1
                if waiting < 0:
                    break
                node, player, becomes = steps[waiting, 0], steps[waiting, 2], steps[waiting, 3]
                split, is_left = steps[waiting, 4], steps[waiting, 5] == 1

                # Take the step.
                rows, length, met = going[level - 1], path_length[level - 1], 0
                reached, undo[level, 0] = level, player
                if player != _NOBODY:
                    met = meeting[player]
                    undo[level, 1], undo[level, 2], state[player] = state[player], met, becomes
                    if met == 0:
                        path[length], length = player, length + 1
                if player != _NOBODY and becomes == OPEN:
                    for word in range(0, words, WORDS):
                        left = load(going_left, split, word)
                        store(sets, level, word, where(load(sets, met, word), left, is_left))
                    meeting[player] = level
                elif split >= 0:
                    remaining = 0
                    for word in range(0, words, WORDS):
                        block = both(load(sets, rows, word), load(sets, met, word))
                        block = where(block, load(going_left, split, word), is_left)
                        store(sets, level, word, block)
                        remaining |= filled_words(block)
                    if remaining == 0:
                        continue
                    rows = level
                going[level], path_length[level] = rows, length

                # Follow the row until the way depends on the background or on an open player.
                while node >= 0 and nodes[node, 2] >= 0:
                    feature, cell, cut = nodes[node, 2], bins[nodes[node, 3], row], nodes[node, 4]
                    side = 1 * (cell <= cut if cut >= 0 else members[~cut + cell])
                    begin, end = player_starts[feature], player_starts[feature + 1]
                    entry, player = entry_starts[feature], _NOBODY
                    for at in range(begin, end):
                        if state[players[at]] == OPEN:
                            player = players[at]
                        elif state[players[at]] == KEPT:
                            entry += 1 << (at - begin)
                    version, split, below = (
                        versions[cube, entry],
                        mixed_sets + nodes[node, 5],
                        level + 1,
                    )
                    if player == _NOBODY and version == OWN:
                        node = nodes[node, side]
                        continue
                    same, other = nodes[node, side], nodes[node, 1 - side]
                    if player == _NOBODY:
                        split = split if version == BACKGROUND else version + nodes[node, 6]
                        waiting = _push(steps, waiting, other, below, player, OPEN, split, 1 - side)
                        waiting = _push(steps, waiting, same, below, player, OPEN, split, side)
                    elif (
                        end - begin == 1
                        and version == BACKGROUND
                        and versions[cube, entry + 1] == OWN
                    ):
                        waiting = _push(
                            steps, waiting, other, below, player, HIDDEN, split, 1 - side
                        )
                        waiting = _push(steps, waiting, same, below, player, OPEN, split, side)
                    else:
                        waiting = _push(steps, waiting, node, below, player, HIDDEN, anyone, 1)
                        waiting = _push(steps, waiting, node, below, player, KEPT, -1, 0)
                    node = -1
                if node < 0:
                    continue
                at_leaf = sets, rows, path, length, state, meeting, classes, scratch
                if task == VALUES:
                    _add_values(*at_leaf, values, node, first, chances, found, job)
                else:
                    _add_outputs(*at_leaf, values, node, task, found, job)


@compiled
def _push(
    steps: Indices,
    waiting: int,
    node: int,
    level: int,
    player: int,
    becomes: int,
    split: int,
    side: int,
) -> int:
    if node < 0:
        return waiting
    steps[waiting, 0], steps[waiting, 1], steps[waiting, 2] = node, level, player
    steps[waiting, 3], steps[waiting, 4], steps[waiting, 5] = becomes, split, side
    return waiting + 1


@compiled
def _add_values(
    sets: Bits,
    rows: int,
    path: Indices,
    length: int,
    state: Indices,
    meeting: Indices,
    classes: Bits,
    scratch: Indices,
    values: LeafValues,
    leaf: int,
    first: int,
    chances: Floats,
    found: Floats,
    job: int,
) -> None:
    """Class the background's rows by how many open players they fail: pieces, and others.

    For Owen values, the weight is that among the pieces times the chance of the others' order.
    """
    words = sets.shape[1]
    kept = hidden = others_kept = others_hidden = 0
    for word in range(0, words, WORDS):
        store(classes, 0, word, load(sets, rows, word))
    width = count = 1  # class number = others failed × width + pieces failed
    for is_piece in (True, False):
        for at in range(length):
            player = path[at]
            if (player >= first) != is_piece:
                continue
            if state[player] != OPEN:
                is_kept = state[player] == KEPT
                kept, hidden = kept + (is_piece and is_kept), hidden + (is_piece and not is_kept)
                others_kept += not is_piece and is_kept
                others_hidden += not is_piece and not is_kept
                continue
            met, step = meeting[player], 1 if is_piece else width
            for word in range(0, words, WORDS):
                meets = load(sets, met, word)
                for old in range(count - 1, -1, -1):
                    block = load(classes, old, word)
                    store(classes, old, word, both(block, meets))
                    failing = where(block, meets, False)
                    if old + step < count:
                        failing = either(failing, load(classes, old + step, word))
                    store(classes, old + step, word, failing)
            count += step
            width += is_piece

    value_starts, outputs, worth = values
    needed, others = kept - 1, others_kept
    for number in range(count):
        needed += 1
        if needed == kept + width:
            needed, others = kept, others + 1
        total = 0
        for word in range(0, words, WORDS):
            total += size(load(classes, number, word))
        if total == 0:
            continue
        around = chances[others, others_hidden]
        gain, loss = around * chances[needed - 1, hidden], around * chances[needed, hidden - 1]
        for at in range(length):
            player = path[at]
            if player < first:
                continue
            if state[player] != OPEN:
                share = total * (gain if state[player] == KEPT else -loss)
            elif needed > kept:
                met, failures = meeting[player], 0
                for word in range(0, words, WORDS):
                    block = load(classes, number, word)
                    failures += size(where(block, load(sets, met, word), False))
                share = failures * gain
            else:
                continue
            for entry in range(value_starts[leaf], value_starts[leaf + 1]):
                found[job, player - first, outputs[entry], 0] += share * worth[entry]


@compiled
def _add_outputs(
    sets: Bits,
    rows: int,
    path: Indices,
    length: int,
    state: Indices,
    meeting: Indices,
    classes: Bits,
    states: Indices,
    values: LeafValues,
    leaf: int,
    task: int,
    found: Floats,
    job: int,
) -> None:
    """Class the background's rows by which open players they fail, since those must be kept."""
    words, count = sets.shape[1], 1
    states[0] = 0
    for word in range(0, words, WORDS):
        store(classes, 0, word, load(sets, rows, word))
    for at in range(length):
        player = path[at]
        met, digit = meeting[player], _POWERS[player]
        for old in range(count):
            if state[player] != OPEN:
                states[old] += state[player] * digit
                continue
            any_meet = any_fail = 0
            for word in range(0, words, WORDS):
                block, meets = load(classes, old, word), load(sets, met, word)
                meeting_rows, failing = both(block, meets), where(block, meets, False)
                store(classes, old, word, meeting_rows)
                store(classes, count, word, failing)
                any_meet |= filled_words(meeting_rows)
                any_fail |= filled_words(failing)
            if any_meet:
                states[count] = states[old] + KEPT * digit
                count += any_fail != 0
            else:
                states[old] += KEPT * digit
                for word in range(0, words, WORDS):
                    store(classes, old, word, load(classes, count, word))

    value_starts, outputs, worth = values
    for entry in range(value_starts[leaf], value_starts[leaf + 1]):
        output, value = outputs[entry], worth[entry]
        for number in range(count):
            at = states[number]
            for first in range(0, words, WORDS):
                block = load(classes, number, first)
                if task == TOTALS:
                    found[job, at, output, 0] += size(block) * value
                    continue
                filled = filled_words(block)
                while filled:
                    word, filled = first + lowest_bit(filled), filled & (filled - 1)
                    bits, begin = classes[number, word], np.uint64(64 * word)
                    for bit in range(64):
                        added = value if bits >> np.uint64(bit) & np.uint64(1) else 0.0
                        found[job, at, output, begin + np.uint64(bit)] += added


_POWERS = 3 ** np.arange(16)
