"""Each route through a sum of trees or of linear terms, against scoring every mixed row."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from chunkwise.attribution.cubes import Rows
from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.attribution.linear import LinearGame
from chunkwise.attribution.owen import owen_values
from chunkwise.attribution.trees import game
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.attribution.trees.game import TreeGame

GROUPINGS = [[0, 1, 0, 2, 1, 0, 3, 4, 0], [0, 1, 2, 3, 4, 5, 6, 7, 7], [0] * 9]
# The columns of each feature: its own; or also some that span columns and groups, and a constant.
PLAIN = [[column] for column in range(9)]
SPANNING = [*PLAIN, [0, 8], [1, 3], [0, 2, 6, 7], [], [7, 8]]


def chain(features, rng):
    """Each fork has a leaf on its left, so the last leaf has a condition on every feature."""
    nodes = np.arange(2 * len(features) + 1)
    left = np.where((nodes % 2 == 0) & (nodes < nodes[-1]), nodes + 1, -1)
    feature, threshold = np.append(features, 0)[nodes // 2], rng.random(len(nodes)) / 4
    value = rng.normal(size=(len(nodes), 2))
    return Tree(left, left + 1, feature, threshold, nodes % 3 == 0, value)


def bush(features, rng):
    """A full tree of depth 5, in which some leaves are worth nothing."""
    nodes = np.arange(63)
    left = np.where(nodes < 31, 2 * nodes + 1, -1)
    value = rng.normal(size=(63, 2)) * (rng.random((63, 2)) < 0.6)
    return Tree(left, left + 1, rng.integers(features, size=63), rng.random(63), nodes % 2, value)


def symmetric(features, rng):
    """A tree of depth 5 with one test for each level, of which two are the same."""
    tree, levels = bush(features, rng), np.array([0, 1, 2, 1, 3, 0]).repeat(2 ** np.arange(6))
    same = {name: getattr(tree, name)[levels] for name in ("feature", "threshold", "missing_left")}
    return replace(tree, **same)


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


class Case:
    def __init__(self, columns, others, of_features):
        self.columns, self.others, self.of_features = columns, others, of_features
        self.sources = np.array([np.isin(range(others.shape[1]), each) for each in columns])

    def features(self, table):
        return np.column_stack([table[:, each].sum(axis=1) % 1 for each in self.columns])

    def rows(self, table):
        def mixed(kept):
            return (self.features(np.where(it, row, self.others)) for row in table for it in kept)

        return Rows(self.features(table), mixed)

    def trees(self, trees, group_of):
        ensemble = Ensemble(trees, np.zeros(2))
        assert len(ensemble.used) == len(self.columns)
        return TreeGame(ensemble, self.features(self.others), self.sources, np.array(group_of))

    def each(self, row, masks):
        mixed = np.where(masks[:, None], row, self.others).reshape(-1, len(row))
        return self.of_features(self.features(mixed)).reshape(len(masks), len(self.others), -1)

    def check(self, played, table, group_of):
        group_of, rng = np.array(group_of), np.random.default_rng(1)
        rows, groups, row = self.rows(table), group_of.max() + 1, table[-1]
        every = all_coalitions(groups)[:, group_of]
        for masks in every, rng.random((9, 9)) < 0.5, all_coalitions(9)[40:200]:
            truth = self.each(row, masks)
            *_, each = played.scores(rows, masks, each=True)
            *_, means = played.scores(rows, masks)
            np.testing.assert_allclose(each, truth, atol=1e-12)
            np.testing.assert_allclose(means[:, 0], truth.mean(axis=1), atol=1e-12)
        truth = self.each(row, every).mean(axis=1)
        expected = enumerate_values(lambda _: truth, groups).values
        np.testing.assert_allclose(played.base, truth[0], atol=1e-12)
        for given in rows, self.rows(table[-1:]):
            np.testing.assert_allclose(played.values(given)[-1], expected, atol=1e-12)

        opened = int(group_of[-1])
        inside = group_of == opened
        player = np.where(inside, groups - 2 + np.cumsum(inside), group_of - (group_of > opened))

        def score(masks):
            return self.each(row, masks[:, player]).mean(axis=1)

        parent = expected[opened], np.zeros(2)
        pieces, _ = owen_values(score, groups - 1, inside.sum(), parent, 2**9, rng)
        np.testing.assert_allclose(played.values(rows, opened)[-1], pieces, atol=1e-12)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("most_slots", [0, 3, 14])
@pytest.mark.parametrize("columns", [PLAIN, SPANNING])
@pytest.mark.parametrize("group_of", GROUPINGS)
def test_every_route_equals_enumeration(monkeypatch, group_of, columns, most_slots, has_room):
    monkeypatch.setattr(game, "_SLOTS_FOR_ROWS", {0: most_slots})
    if not has_room:  # so there are several runs of leaves
        monkeypatch.setattr(game, "_KEPT_BYTES", 0)
        monkeypatch.setattr(game, "_RUN_BYTES", 300)
    rng, width = np.random.default_rng(0), len(columns)
    trees = [chain([*rng.permutation(width), *rng.integers(width, size=4)], rng) for _ in range(2)]
    trees += [grow(width, rng) for grow in (bush, symmetric) * 3]
    table = np.where(rng.random((73, 9)) < 0.1, np.nan, rng.random((73, 9)))
    case = Case(columns, table[3:], lambda features: walked(trees, features))
    case.check(case.trees(trees, group_of), table[:3], group_of)


@pytest.mark.parametrize("columns", [PLAIN, SPANNING])
@pytest.mark.parametrize("group_of", GROUPINGS)
def test_linear_terms_equal_enumeration(group_of, columns):
    rng = np.random.default_rng(0)
    table, weights, intercept = rng.random((23, 9)), rng.normal(size=(len(columns), 2)), np.ones(2)
    case = Case(columns, table[3:], lambda features: features @ weights + intercept)
    background = case.features(case.others)
    played = LinearGame(weights, intercept, background, case.sources, np.array(group_of))
    case.check(played, table[:3], group_of)


def test_many_rows_against_a_large_background_get_what_each_gets_by_the_walk(monkeypatch):
    rng = np.random.default_rng(0)
    trees, table = [bush(9, rng) for _ in range(4)], rng.random((5000, 9))
    case = Case(PLAIN, table[300:], None)
    by_tables = case.trees(trees, GROUPINGS[0]).values(case.rows(table[:300]))
    monkeypatch.setattr(game, "_SLOTS_FOR_ROWS", {0: 0})
    by_walk = case.trees(trees, GROUPINGS[0]).values(case.rows(table[:300]))
    np.testing.assert_allclose(by_tables, by_walk, atol=1e-12)


def test_threads_may_share_a_game_while_it_changes_its_route(monkeypatch):
    monkeypatch.setattr(game, "_SLOTS_FOR_ROWS", {3 * slots: slots for slots in range(9)})
    monkeypatch.setattr(game, "_KEPT_BYTES", 2**15)  # room for only some of the tables
    rng = np.random.default_rng(0)
    trees, table = [chain(rng.permutation(8), rng) for _ in range(3)], rng.random((70, 8))
    case = Case(PLAIN[:8], table[40:], lambda features: walked(trees, features))
    played = case.trees(trees, range(8))
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda row: played.values(case.rows(row[None]))[0], table[:40]))
    truths = (case.each(row, all_coalitions(8)).mean(axis=1) for row in table[:40])
    expected = [enumerate_values(lambda _, truth=truth: truth, 8).values for truth in truths]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_path_may_have_more_players_than_a_word_has_bits():
    rng = np.random.default_rng(0)
    trees, table = [chain(np.arange(70), rng)], np.full((2, 70), 0.9)
    varied = [3, 40, 64, 66, 69]  # all others are the same in both rows, and so get nothing
    table[0, varied[2::2]] = table[1, varied[:2]] = table[1, 66] = 0
    case = Case([[at] for at in range(70)], table[1:], lambda features: walked(trees, features))
    played, masks = case.trees(trees, range(70)), np.zeros((32, 70), bool)
    masks[:, varied] = all_coalitions(5)
    truth, expected = case.each(table[0], masks), np.zeros((70, 2))
    expected[varied] = enumerate_values(lambda _: truth[:, 0], 5).values
    np.testing.assert_allclose(next(played.scores(case.rows(table[:1]), masks)), truth, atol=1e-12)
    np.testing.assert_allclose(played.values(case.rows(table[:1]))[0], expected, atol=1e-12)


def test_a_background_may_fill_several_blocks():
    rng = np.random.default_rng(0)
    trees, table = [bush(len(SPANNING), rng) for _ in range(3)], rng.random((2101, 9))
    case = Case(SPANNING, table[1:], lambda features: walked(trees, features))
    case.check(case.trees(trees, GROUPINGS[0]), table[:1], GROUPINGS[0])
