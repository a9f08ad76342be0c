"""A black box's groups are opened into their columns when those are first needed."""

import copy
import dataclasses
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import chunkwise as cw

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 18))).add_prefix("c")
NAMES = list(TABLE)
# The columns of the two large groups are sampled, and those of the small ones enumerated.
GROUPS = {"a": NAMES[:6], "b": NAMES[6:13], "c": NAMES[13:15], "d": NAMES[15:17]}
ROW = abs(TABLE.iloc[0])
RULE = {"adverse": 1, "cutoff": 0.5}


class Model:
    """A function that counts the calls that it is worth, and whose slope is not seen as weights."""

    def __init__(self):
        self.slope, self.batches = 1.0, []

    def __call__(self, rows):
        self.batches.append(len(rows))
        x = rows.to_numpy()
        z = x.mean(axis=1) + np.tanh(x[:, 0] * x[:, 1] * x[:, 7]) + np.tanh(x[:, 6] * x[:, 8])
        return 1 / (1 + np.exp(-self.slope * z))

    @property
    def calls(self):
        return sum(-(-size // len(TABLE)) for size in self.batches)


def explained(model=None, **options):
    return cw.explain_row(model or Model(), ROW, TABLE, GROUPS, **RULE | options)


def test_only_what_is_read_is_opened_and_every_call_is_counted():
    e = explained(model := Model())
    other, at_first = e.for_label("0"), e.calls
    assert at_first == model.calls == explained(refine=0).calls + 1
    e.top(), e.to_frame(), e.pairs(), e.versus("0"), repr(e), repr(e.chunks), set(e.chunks)
    assert e.chunks.index(e.chunks[3]) == 3
    assert e.chunks[4].children[0].text == "c17"  # a group of one column is free
    assert model.calls == at_first

    assert [it.text for it in e.chunks[2].children] == ["c13", "c14"]
    assert e.calls == other.calls == model.calls == at_first + 1 + 2 * 2**4
    assert other.chunks[2].children[0].value == pytest.approx(-e.chunks[2].children[0].value)
    assert model.calls == e.calls == at_first + 1 + 2 * 2**4

    one, alone = explained(), explained()
    [reason] = one.reasons(1)
    [group] = [it for it in alone.chunks if it.text == reason.group]
    assert reason.column == max(group.children, key=lambda it: it.value).text
    assert at_first < one.calls == alone.calls < one.opened().calls


@pytest.mark.parametrize("options", [{}, {"estimator": "kernel"}, {"versus": 0}, {"budget": 4000}])
def test_any_order_and_any_thread_give_what_opening_at_once_does(options, monkeypatch):
    backwards, threaded = explained(**options), explained(model := Model(), **options)
    for chunk in reversed(backwards.chunks):
        assert sum(it.value for it in chunk.children) == pytest.approx(chunk.value)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: threaded.chunks[at % 4].children, range(16)))
    assert backwards == threaded
    assert threaded.calls == model.calls <= options.get("budget", np.inf)

    monkeypatch.setattr("chunkwise.explainers.rows.instance.groups_to_open_later", lambda _: [])
    at_once = explained(**options)
    assert dataclasses.replace(backwards.opened(), calls=at_once.calls) == at_once


def test_a_sample_gives_the_same_errors_in_any_order():
    def idle_in_part(rows):
        return rows.c0 * rows.c7 + 50 * rows.c13 * (rows.c14 - ROW.c14) * (rows.c13 == ROW.c13)

    first, second = (
        cw.explain_row(idle_in_part, ROW, TABLE, GROUPS, sample=40, scale="score") for _ in "ab"
    )
    assert second.chunks[2].children
    assert first.outcomes == second.outcomes


@pytest.mark.parametrize("budget", [130, 290, 300, 700])
def test_a_budget_holds_for_calls_that_are_made_later(budget):
    small = {"a": NAMES[:6], "b": NAMES[6:8], "c": NAMES[8:10]}
    table, model = TABLE[NAMES[:10]], Model()
    e = cw.explain_row(model, ROW, table, small, budget=budget, **RULE)
    assert all(chunk.children for chunk in e.chunks)
    assert e.calls == model.calls <= budget


@pytest.mark.parametrize(
    "kept",
    [
        lambda e: cw.Explanation.from_json(e.to_json()),
        lambda e: pickle.loads(pickle.dumps(e)),
        copy.deepcopy,
        lambda e: e.opened(),
    ],
)
def test_what_is_kept_is_whole_and_holds_no_model(kept):
    e = explained(model := Model())
    found, alive = kept(e), weakref.ref(model)
    assert type(found) is cw.Explanation
    assert (found == e, e == found, found.calls) == (True, True, model.calls)
    assert all(type(it) is cw.Chunk and it.children for it in found.chunks)
    del e, model
    gc.collect()
    assert alive() is None


def test_a_page_has_the_columns_and_says_what_they_took():
    e = explained()
    page = e.to_html()
    assert "7 columns" in page
    assert f"{e.calls:,} model calls" in page


def not_opened(e, why):
    with pytest.warns(cw.ChunkwiseWarning, match=why) as warned:
        stored = cw.Explanation.from_json(e.to_json())
    assert len(warned) == 1
    assert [note.code for note in stored.notes if why in note] == ["columns-not-opened"]
    assert stored.reasons() == e.reasons()
    return [len(chunk.children) for chunk in stored.chunks]


def test_a_function_that_has_changed_opens_no_more_groups():
    e = explained(model := Model())
    assert e.chunks[2].children
    model.slope = 1.01
    assert not_opened(e, "the model has changed") == [0, 0, 2, 0, 1]


def test_a_refit_that_shows_in_no_answer_opens_no_group():
    def fitted(far_off):
        return model.fit(pd.concat([TABLE, TABLE.head(1) + 1000]), [*TABLE.c0, far_off])

    model = KNeighborsRegressor()
    e = cw.explain_row(fitted(0.0), ROW, TABLE, GROUPS)
    fitted(1.0)
    assert not_opened(e, "the model has changed") == [0, 0, 0, 0, 1]


def test_a_noisy_model_is_told_from_another():
    rng, model = np.random.default_rng(0), Model()

    def noisy(rows):
        return model(rows) * rng.uniform(0.99, 1, len(rows))

    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        e = explained(noisy)
    assert e.chunks[2].children
    model.slope = 1.5
    assert not_opened(e, "the model has changed") == [0, 0, 2, 0, 1]


@pytest.mark.parametrize(("answer", "why"), [(np.nan, "could not be asked"), (0.0, "0 or 1")])
def test_columns_whose_mixtures_have_no_score_leave_the_rest_standing(answer, why):
    def picky(rows):
        return np.where((rows.c13 == ROW.c13) & (rows.c14 != ROW.c14), answer, Model()(rows))

    e = cw.explain_row(picky, ROW, TABLE[1:], GROUPS, **RULE)
    assert not_opened(e, why) == [6, 7, 0, 2, 1]


def test_a_cache_that_another_model_has_used_meanwhile_is_not_believed():
    cache, model = cw.Cache(), Model()
    explained(model, cache=cache)
    e = explained(model, cache=cache)
    model.slope = 2.0
    explained(model, cache=cache).opened()
    model.slope = 1.0
    assert e.chunks == explained().chunks


def test_a_closed_form_opens_each_group_as_soon_as_its_own_columns_allow():
    def with_features(rows):
        wide = rows.c0 + rows.c1 + rows.c2 + rows.c3 + rows.c4 + rows.c5 + rows.c6 + rows.c7
        return rows.assign(wide=wide, ratio=rows.c8 * rows.c9)

    table, groups = TABLE[NAMES[:13]][:30], {"wide": NAMES[:8], "ratio": ["c9", "c8"]}
    groups["plain"] = ["c12", "c10", "c11"]  # not in the model's order
    made = with_features(table)
    model = make_pipeline(FunctionTransformer(with_features), DecisionTreeRegressor(random_state=0))
    model.fit(table, made.wide / 2 + 3 * made.ratio + made.c10 + made.c12)
    rows, closed = table[:6], cw.RowExplainer(model, table, groups)
    called = cw.RowExplainer(lambda rows: model.predict(rows), table, groups, scale="score")

    e, truth = closed.explain(rows[:1]), called.explain(rows[:1])
    assert e.settings.route == "closed form"
    assert ["children=..." in repr(chunk) for chunk in e.chunks] == [True, False, False]
    for ours, theirs in zip(e.chunks, truth.chunks, strict=True):
        values = [it.value for it in theirs.children]
        assert [it.value for it in ours.children] == pytest.approx(values, abs=1e-9)

    found, truth = closed.explain_rows(rows), called.explain_rows(rows).reasons(columns=True)
    assert set(truth.group) == set(groups)
    pd.testing.assert_frame_equal(found.reasons(columns=True), truth, atol=1e-9)
    quick = found.reasons()
    assert list(quick.column.notna()) == list(quick.group == "plain")
    pd.testing.assert_frame_equal(quick.dropna(subset="column"), truth[truth.group == "plain"])
