"""CatBoost's counters, worked out here, against the library itself."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations

import catboost as cb
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import chunkwise as cw
from chunkwise.attribution.exact import all_coalitions
from chunkwise.attribution.trees.bits import packed
from chunkwise.models.tabular.catboost_splits import SplitReader
from chunkwise.models.tabular.cityhash import city_hash
from chunkwise.models.tabular.structure import SEVERAL, NoStructure, structure_of

JOBS = ["", "clerk", "Ärztin für Kinder", "教师" * 9, "self employed, " * 9]
CATEGORIES = ["job", "branch", "owner", "town"]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def _table(rows=600):
    rng = np.random.default_rng(0)
    job, town = rng.integers(5, size=rows), rng.integers(40, size=rows)
    table = pd.DataFrame(
        {
            "job": np.array(JOBS, object)[job],
            "debt": np.where(rng.random(rows) < 0.25, np.nan, rng.normal(size=rows).round(1)),
            "branch": rng.integers(-2, 2, rows),
            "owner": pd.Categorical(rng.choice(["yes", "no"], rows), ["yes", "no"]),
            "income": rng.normal(size=rows).round(1),
            "town": pd.Categorical(1000 * town),
        }
    )
    effects = rng.normal(size=(3, 5, 4))
    debt, owns = table.debt.fillna(1) > 0, table.owner == "yes"
    amount = effects[0, job, table.branch] + effects[1, job, debt * 1] * 2 + town % 2
    amount += effects[2, owns * 1, table.branch] * 2 + table.income / 2 + owns
    return table, amount.to_numpy() + rng.normal(size=rows) / 4


TABLE, AMOUNT = _table()
YES, GRADE = np.median(AMOUNT) < AMOUNT, np.digitize(AMOUNT, np.quantile(AMOUNT, [0.3, 0.7]))


def fit(target=YES, kind=cb.CatBoostClassifier, rows=slice(None), **options):
    # Under 200 trees, CatBoost combines no columns unless it is told to.
    options = {"iterations": 30, "depth": 5, "max_ctr_complexity": 4, **QUIET, **options}
    return kind(**options).fit(TABLE[rows], target[rows], cat_features=CATEGORIES)


def counting(*types, target=AMOUNT, **options):
    types = {"simple_ctr": list(types), "combinations_ctr": list(types)}
    return fit(target, cb.CatBoostRegressor, **types, **options)


def shrunk():
    model = fitted("defaults").copy()
    model.shrink(20, 5)
    model.set_scale_and_bias(0.5, [2.0])
    return model


def stopped_early():
    model = cb.CatBoostClassifier(40, learning_rate=0.9, max_ctr_complexity=4, **QUIET)
    model.fit(TABLE[:300], YES[:300], CATEGORIES, eval_set=(TABLE[300:], YES[300:]))
    assert model.tree_count_ < 40
    return model


def summed(policy):
    return cb.sum_models([fitted("defaults"), fit(rows=slice(300))], [0.3, 0.7], policy)


MODELS = {
    "defaults": fit,
    "gaps highest": lambda: fit(nan_mode="Max"),
    "classes": lambda: fit(GRADE),
    "amount": lambda: fit(AMOUNT, cb.CatBoostRegressor),
    "borders": lambda: counting("Borders:TargetBorderCount=3:Prior=0.3:Prior=-2:Prior=7"),
    "buckets": lambda: counting("Buckets:TargetBorderCount=2:CtrBorderCount=50"),
    "mean": lambda: counting("BinarizedTargetMeanValue:TargetBorderCount=7"),
    "counter": lambda: counting("Counter:Prior=0.5"),
    "some one-hot": lambda: fit(one_hot_max_size=4),
    "no one-hot": lambda: fit(one_hot_max_size=0),
    "pairs": lambda: fit(max_ctr_complexity=2),
    "few leaves": lambda: fit(ctr_leaf_count_limit=6),
    "depthwise": lambda: fit(GRADE, grow_policy="Depthwise", iterations=10),
    "lossguide": lambda: fit(grow_policy="Lossguide", iterations=10),
    "single columns": lambda: fit(max_ctr_complexity=1),
    "all one-hot": lambda: fit(one_hot_max_size=255),
    "shrunk": shrunk,
    "stopped early": stopped_early,
    "summed": lambda: summed("IntersectingCountersAverage"),
    "summed, largest tables": lambda: summed("LeaveMostDiversifiedTable"),
}
WITHOUT_JOINT = ["single columns", "all one-hot", "depthwise", "lossguide"]


@cache
def fitted(name):
    return MODELS[name]()


def strange_rows():
    """Return real rows, and mixtures with unseen categories, new gaps and cells beside borders."""
    rng = np.random.default_rng(1)
    mixed = TABLE.astype({"town": int, "owner": str})
    mixed = pd.DataFrame({name: rng.permutation(cells) for name, cells in mixed.items()})
    for name, cell in {"job": "new", "branch": 2**40, "owner": "?", "income": np.nan}.items():
        mixed.loc[rng.random(len(mixed)) < 0.1, name] = cell
    mixed["town"] += rng.random(len(mixed)) < 0.1
    mixed["debt"] += rng.choice([0, 0.05, 0.05 + 1e-9, 0.05 - 1e-7, np.inf, -np.inf], len(mixed))
    return pd.concat([mixed, TABLE[:200].astype({"town": int, "owner": str})], ignore_index=True)


ROWS = strange_rows()


def raw(model, rows):
    found = cb.CatBoost.predict(model, rows, prediction_type="RawFormulaVal", thread_count=1)
    return found.reshape(len(rows), -1)


def assert_read(model, rows=ROWS):
    structure = structure_of(model, rows.shape[1])
    outputs = structure.terms.outputs(structure.terms.bins(structure.features(rows)))
    np.testing.assert_allclose(outputs, raw(model, rows), rtol=0, atol=1e-12)
    return structure


def exported(model, folder):
    model.save_model(str(folder / "model.json"), format="json")
    return json.loads((folder / "model.json").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_the_trees_give_the_raw_predictions(name):
    structure = assert_read(fitted(name))
    assert (structure.joint is None) == (name in WITHOUT_JOINT)
    joint = {} if structure.joint is None else structure.joint.inputs
    assert sorted(joint) == np.flatnonzero(structure.sources == SEVERAL).tolist()


@pytest.mark.parametrize("name", ["defaults", "gaps highest", "classes", "some one-hot"])
def test_each_split_is_a_bit_of_the_leaf_that_catboost_reaches(name, tmp_path):
    model = fitted(name)
    saved, features = exported(model, tmp_path), structure_of(model, 6).features(ROWS)
    reader = SplitReader(saved["features_info"], saved["ctr_data"])
    for tree, leaves in zip(saved["oblivious_trees"], model.calc_leaf_indexes(ROWS).T, strict=True):
        for level, (feature, border, missing_left) in enumerate(map(reader.read, tree["splits"])):
            cells = features[:, feature]
            goes_right = np.where(np.isnan(cells), not missing_left, cells > border)
            np.testing.assert_array_equal(goes_right, leaves >> level & 1)
    # These models must put every kind of element in a combination, and a number that has gaps.
    elements = [it for counter in saved["features_info"]["ctrs"] for it in counter["elements"]]
    assert len({it["combination_element"] for it in elements}) == 3
    assert any(it.get("float_feature_index") == 0 for it in elements)


@pytest.mark.parametrize("name", ["defaults", "some one-hot", "lossguide"])
def test_a_feature_reads_only_the_inputs_that_it_names(name):
    structure = structure_of(fitted(name), 6)
    joint, before = structure.joint.inputs if structure.joint else {}, structure.features(ROWS)
    for place, column in enumerate(ROWS):
        after = structure.features(ROWS.assign(**{column: np.roll(ROWS[column], 1)}))
        changed = np.flatnonzero(~np.isclose(before, after, 0, 0, equal_nan=True).all(axis=0))
        assert len(changed)
        assert all(place in joint.get(it, [structure.sources[it]]) for it in changed)


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_a_saved_model_is_read(form, tmp_path):
    fitted("classes").save_model(path := str(tmp_path / "model"), format=form)
    assert_read(cb.CatBoost().load_model(path, format=form))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("counter", "Counter", "FeatureFreq"), ("mean", "BinarizedTarget", "FloatTarget")],
)
def test_a_model_with_its_counters_retyped_is_read(name, old, new, tmp_path):
    """Only a GPU fits these types, but any CatBoost applies them."""
    text = json.dumps(exported(fitted(name), tmp_path) | {"model_info": {}})
    (path := tmp_path / "other.json").write_text(text.replace(old, new))
    assert_read(cb.CatBoost().load_model(str(path), format="json"))


@pytest.mark.parametrize("rows", [1, 16, 17])
def test_every_form_of_table_gives_the_same_features(rows):
    structure, table = structure_of(fitted("defaults"), 6), ROWS[:rows]
    expected = structure.features(ROWS)[:rows]
    forms = [
        table,
        table.to_numpy(),
        table.astype(dict.fromkeys(CATEGORIES, "category")),
        table.astype(dict.fromkeys(CATEGORIES, str)),
        table.astype({"debt": "Float64", "income": "Float64", "branch": "Int64"}),
        table.assign(job=[each.encode() for each in table.job]),
    ]
    for given in forms:
        np.testing.assert_array_equal(structure.features(given), expected)
    with pytest.raises(cw.ModelError, match="text or whole numbers"):
        structure.features(table.assign(job=None))


def test_flags_are_categories_as_catboost_reads_them():
    table = TABLE.assign(owner=TABLE.owner == "yes")
    model = cb.CatBoostClassifier(10, **QUIET).fit(table, YES, cat_features=CATEGORIES)
    assert 3 in assert_read(model, table).sources
    assert_read(model, table[:8])


def test_text_of_every_length_has_catboosts_hash(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice([*"abc XYZ019"], size)) for size in [*range(200), 256, 257, 5000]]
    words += ["é" * size for size in range(1, 70)]
    pool = cb.Pool(pd.DataFrame({"word": words}), np.arange(len(words)), cat_features=[0])
    model = cb.CatBoostRegressor(1, **QUIET).fit(pool)
    model.save_model(str(path := tmp_path / "model.json"), format="json", pool=pool)
    listed = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
    expected = {it["value"]: it["hash"] for it in listed}
    assert {word: city_hash(word.encode()) % 2**32 for word in words} == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: summed("KeepAllTables"),
        lambda: counting("Borders:TargetBorderCount=1", "Borders:TargetBorderCount=4"),
    ],
)
def test_tables_that_the_export_confuses_are_declined(make):
    with pytest.raises(NoStructure, match="several tables for one counter"):
        structure_of(make(), 6)


def test_text_and_embeddings_are_declined():
    table = TABLE[["income"]].assign(vector=[*np.c_[AMOUNT, TABLE.income]])
    model = cb.CatBoostClassifier(2, **QUIET).fit(table, YES, embedding_features=["vector"])
    with pytest.raises(NoStructure, match="text or embedding"):
        structure_of(model, 2)
    table = TABLE[["income"]].assign(note=np.where(YES, "paid late", "paid early"))
    model = cb.CatBoostClassifier(2, **QUIET).fit(table, YES, text_features=["note"])
    with pytest.raises(NoStructure, match="text or embedding"):
        structure_of(model, 2)


def every_mixture(joint):
    return [
        (feature, kept)
        for feature, inputs in joint.inputs.items()
        for size in range(1, len(inputs))
        for kept in combinations(inputs, size)
    ]


@pytest.mark.parametrize(
    ("name", "rows"),
    [("defaults", 1), ("gaps highest", 64), ("buckets", 65), ("classes", 300), ("few leaves", 130)],
)
def test_the_rows_that_go_left_are_those_of_real_mixtures(name, rows):
    structure, background = structure_of(fitted(name), 6), ROWS[:rows]
    joint, rng = structure.joint, np.random.default_rng(0)
    mixtures = every_mixture(joint)
    mixtures = [mixtures[at] for at in rng.integers(len(mixtures), size=2 * len(mixtures))]
    going_left = joint.against(joint.cells(background), mixtures)
    for at in [(ROWS.job == "new").argmax(), ROWS.debt.isna().argmax(), 700]:
        features = {
            kept: structure.features(background.assign(**ROWS.iloc[at].iloc[list(kept)]))
            for kept in {kept for _, kept in mixtures}
        }
        expected = np.array([features[kept][:, feature] == 0 for feature, kept in mixtures])
        np.testing.assert_array_equal(going_left(joint.cells(ROWS)[at]), packed(expected))


def test_threads_get_the_serial_answers():
    joint = structure_of(fitted("defaults"), 6).joint
    cells = joint.cells(ROWS)
    going_left = joint.against(cells, every_mixture(joint))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal([*pool.map(going_left, cells)], [*map(going_left, cells)])
    assert joint.against(cells, [])(cells[0]).shape == (0, 13)


def shapley_values(model, row, background, groups):
    """Average each group's gain over all coalitions, scored by the library on real mixed rows."""
    masks = all_coalitions(len(groups))
    kept = [
        [it for on, group in zip(mask, groups, strict=True) if on for it in group] for mask in masks
    ]
    mixed = pd.concat([background.assign(**row[columns]) for columns in kept])
    game = raw(model, mixed).reshape(len(masks), -1).mean(axis=1)
    values = []
    for player, has in enumerate(masks.T):
        gains = pd.Series(game[has] - game[np.flatnonzero(has) - 2**player])
        values.append(gains.groupby(masks[has].sum(axis=1)).mean().mean())
    return values


@pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
@pytest.mark.parametrize("name", ["defaults", "gaps highest", "lossguide", "piped"])
@pytest.mark.parametrize(
    "groups", [[[it] for it in TABLE], [["job", "town"], ["debt", "income"], ["branch"], ["owner"]]]
)
def test_values_equal_brute_force(name, groups):
    model = whole = fitted("defaults" if name == "piped" else name)
    if name == "piped":
        whole = make_pipeline(FunctionTransformer().fit(ROWS), model)
    rows, background = ROWS[:4], ROWS[-70:]
    named = {f"group {at}": group for at, group in enumerate(groups)}
    found = cw.explain_rows(whole, rows, background, named, scale="log-odds", label="True")
    expected = [shapley_values(model, row, background, groups) for _, row in rows.iterrows()]
    np.testing.assert_allclose(found.values, expected, rtol=0, atol=1e-6)
