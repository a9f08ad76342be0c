"""Each route through a sum of trees, against sending every mixed row down them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.attribution.owen import owen_values
from chunkwise.attribution.trees import game, leaf
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.attribution.trees.game import TreeGame


def chain(features, rng):
    """Each fork has a leaf on its left, so the last leaf has a condition on every feature."""
    nodes = np.arange(2 * len(features) + 1)
    left = np.where((nodes % 2 == 0) & (nodes < nodes[-1]), nodes + 1, -1)
    feature, threshold = np.append(features, 0)[nodes // 2], rng.random(len(nodes)) / 4
    value = rng.normal(size=(len(nodes), 2))
    return Tree(left, left + 1, feature, threshold, nodes % 3 == 0, value)


def walked(trees, rows):
    total = 0
    for tree in trees:
        at = np.zeros(len(rows), int)
        while (going := tree.left[at] >= 0).any():
            cells = rows[np.arange(len(rows)), tree.feature[at]]
            left = np.where(np.isnan(cells), tree.missing_left[at], cells <= tree.threshold[at])
            at = np.where(going, np.where(left, tree.left[at], tree.right[at]), at)
        total = total + tree.value[at]
    return total


def mean_of_mixtures(trees, row, others):
    def score(masks):
        mixed = np.where(masks[:, None], row, others).reshape(-1, len(row))
        return walked(trees, mixed).reshape(len(masks), len(others), -1).mean(axis=1)

    return score


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("by_table", [True, False])
@pytest.mark.parametrize("group_of", [[0, 1, 0, 2, 1, 0, 3, 4, 0], [0, 1, 2, 3, 4, 5, 6, 7, 7]])
def test_every_route_equals_enumeration(monkeypatch, group_of, by_table, has_room):
    for name in ("pays_to_tabulate", "pays_to_tabulate_shares"):
        monkeypatch.setattr(leaf, name, lambda *_: by_table)
    if not has_room:  # and several blocks of leaves, and batches of rows
        monkeypatch.setattr(game, "_CACHE_BYTES", 0)
        monkeypatch.setattr(game, "_BLOCK_CELLS", 11 * 70)  # leaves × background rows
        monkeypatch.setattr(game, "_ROWS_AT_ONCE", 2)
    rng, group_of = np.random.default_rng(0), np.array(group_of)
    trees = [chain([*rng.permutation(9), *rng.integers(9, size=4)], rng) for _ in range(2)]
    table = np.where(rng.random((73, 9)) < 0.1, np.nan, rng.random((73, 9)))
    rows, others, groups = table[:3], table[3:], group_of.max() + 1
    played = TreeGame(Ensemble(trees, np.zeros(2)), others, np.arange(9), group_of)
    values, by_column = played.values(rows), played.column_values(rows)
    scores = played.coalitions(rows, all_coalitions(groups))

    score, opened = mean_of_mixtures(trees, rows[2], others), group_of[-1]
    truth = score(all_coalitions(groups)[:, group_of])
    expected = enumerate_values(lambda _: truth, groups).values
    np.testing.assert_allclose(scores[2], truth, atol=1e-12)
    np.testing.assert_allclose(values[2], expected, atol=1e-12)
    inside = group_of == opened
    player = np.where(inside, groups - 2 + np.cumsum(inside), group_of - (group_of > opened))
    parent = expected[opened], np.zeros(2)
    pieces, _ = owen_values(
        lambda masks: score(masks[:, player]), groups - 1, inside.sum(), parent, 2**9, rng
    )
    np.testing.assert_allclose(by_column[2, inside], pieces, atol=1e-12)


def test_threads_may_share_a_game_while_it_changes_its_route(monkeypatch):
    monkeypatch.setattr(leaf, "pays_to_tabulate", lambda slots, _, __, rows, ___: rows > 3 * slots)
    monkeypatch.setattr(game, "_CACHE_BYTES", 2**15)  # room for only some of the tables
    rng = np.random.default_rng(0)
    trees, table = [chain(rng.permutation(8), rng) for _ in range(3)], rng.random((70, 8))
    rows, others = table[:40], table[40:]
    played = TreeGame(Ensemble(trees, np.zeros(2)), others, np.arange(8), np.arange(8))
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda row: played.values(row[None])[0], rows))
    expected = [enumerate_values(mean_of_mixtures(trees, row, others), 8).values for row in rows]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_path_may_have_more_players_than_a_word_has_bits():
    rng = np.random.default_rng(0)
    trees, table = [chain(np.arange(70), rng)], np.ones((2, 70))
    varied = [3, 40, 64, 66, 69]  # all others are the same in both rows, and so get nothing
    table[0, varied[2::2]] = table[1, varied[:2]] = table[1, 66] = -1
    played = TreeGame(Ensemble(trees, np.zeros(2)), table[1:], np.arange(70), np.arange(70))
    masks = np.zeros((32, 70), bool)
    masks[:, varied] = all_coalitions(5)
    truth, expected = mean_of_mixtures(trees, table[0], table[1:])(masks), np.zeros((70, 2))
    expected[varied] = enumerate_values(lambda _: truth, 5).values
    np.testing.assert_allclose(played.coalitions(table[:1], masks)[0], truth, atol=1e-12)
    np.testing.assert_allclose(played.values(table[:1])[0], expected, atol=1e-12)
