"""InterpretML's explainable boosting machines, against brute force on the real ones."""

from copy import deepcopy
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from additive_models import AMOUNT, CODED, GRADE, GROUPS, TABLE, YES
from interpret.glassbox import ExplainableBoostingClassifier as Classifier
from interpret.glassbox import ExplainableBoostingRegressor as Regressor
from interpret.glassbox import merge_ebms
from mixtures import assert_exact
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import chunkwise as cw
from chunkwise.models.tabular.structure import structure_of

pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected", "ignore:.*global expl")

X = TABLE.astype({"job": "str"})
USUAL = X.head(25)
ROWS = X.iloc[30:33].assign(job=pd.array([None, "pilot", "a"], "str"), income=[0.5, np.nan, 9])
QUICK = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 5, "learning_rate": 0.2}
QUICK |= {"interaction_smoothing_rounds": 5, "max_interaction_bins": 8, "n_jobs": 1}
TERMS = [("income", "debt"), ("job", "debt"), ("late", "age"), ("income", "job", "late")]


@cache
def machine():
    return Classifier(interactions=TERMS, **QUICK).fit(X, YES)


def test_pairs_and_triples_equal_brute_force():
    assert_exact(machine(), machine().decision_function, ROWS, USUAL, GROUPS, label=True)


def test_a_regression_equals_brute_force():
    model = Regressor(interactions=4, **QUICK).fit(TABLE, AMOUNT)
    assert_exact(model, model.predict, TABLE[30:32], TABLE[:25], GROUPS)


def test_several_classes_equal_brute_force():
    model = Classifier(interactions=TERMS[:2], **QUICK).fit(X, GRADE)
    logits = cw.load_model(model, outputs="logits")

    def score(rows):
        return model.decision_function(rows)[:, 2]

    assert_exact(model, score, ROWS, USUAL, GROUPS, label=2)
    assert_exact(logits, score, ROWS[:1], USUAL, GROUPS, label=2, scale="logit")


def test_links_equal_brute_force():
    counts = Regressor(objective="poisson_deviance", interactions=TERMS[:2], **QUICK)
    counts.fit(X, np.exp(AMOUNT).round())
    assert_exact(counts, counts.predict, ROWS[:2], USUAL, GROUPS, route="terms")

    def probability(rows):
        return machine().predict_proba(rows)[:, 1]

    options = {"scale": "probability", "label": True}
    assert_exact(machine(), probability, ROWS[:2], USUAL, GROUPS, route="terms", **options)


def test_it_may_follow_a_step_and_may_have_been_edited_or_merged():
    model = make_pipeline(StandardScaler(), Classifier(interactions=3, **QUICK)).fit(CODED, YES)
    assert_exact(model, model.decision_function, CODED[30:31], CODED[:25], GROUPS, label=True)
    other = Classifier(interactions=TERMS[:2], **QUICK).fit(X[X.job != "b"], YES[X.job != "b"])
    merged = merge_ebms([machine(), other])
    merged.monotonize("income")
    merged.remove_terms(["late", "debt"])
    assert_exact(merged, merged.decision_function, ROWS, USUAL, GROUPS, label=True)


def test_an_array_of_text_and_numbers_goes_by_position():
    cells = X.to_numpy(object)
    model = Classifier(interactions=[(1, 2)], **QUICK).fit(cells, YES)
    named, ours = X.set_axis([f"x{at}" for at in range(5)], axis=1), {"both": ["x1", "x2"]}

    def score(rows):
        return model.decision_function(rows.to_numpy(object))

    assert_exact(model, score, named[30:32], named[:25], ours, label=True)
    e = cw.explain_row(model, cells[31], cells[:25], label=True)
    assert (e.settings.route, e.score) == ("closed form", pytest.approx(score(named)[31]))


def test_every_cell_of_every_term_is_the_machines_own():
    """Random terms, with runs of equal bins, and with values for bins that fitting leaves at 0."""
    model, rng = deepcopy(machine()), np.random.default_rng(0)
    for scores in model.term_scores_:
        picks = (np.sort(rng.integers(0, size, size)) for size in scores.shape)
        scores[:] = rng.integers(-2, 3, scores.shape)[np.ix_(*picks)]
    rows = pd.DataFrame({"job": rng.choice(np.array([*"abcdez", None]), 3000)}).reindex(
        columns=[*X]
    )
    for at in (0, 2, 3, 4):
        edges = np.concatenate(model.bins_[at])
        rows.isetitem(at, rng.choice([*edges, *np.nextafter(edges, -9), np.nan, np.inf], 3000))
    read = structure_of(model, 5)
    for some in (rows, rows.head(30)):
        found = read.terms.outputs(read.terms.bins(read.features(some)))
        np.testing.assert_allclose(found[:, 0], model.decision_function(some), atol=1e-12)
    assert len(read.terms.leaves) < 0.6 * sum(map(np.size, model.term_scores_))


def with_flags():
    """Categories that look like numbers, are numbers, or are booleans."""
    table = X.assign(job=X.job.replace({"a": "01", "b": "1", "c": "NA"}), late=X.late > 0)
    table = table.assign(age=np.where(X.age > 0, 0.5, 2), debt=np.sign(X.debt).clip(0))
    types = ["continuous", *["nominal"] * 4]
    return table, Classifier(feature_types=types, interactions=TERMS[:3], **QUICK).fit(table, YES)


@pytest.mark.parametrize("name", ["m.joblib", "m.skops"])
def test_a_saved_machine_reads_a_csv(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, model = with_flags()
    (joblib.dump if name == "m.joblib" else skops.io.dump)(model, name)
    table[table.columns[::-1]].head(60).to_csv("rows.csv", index=False)
    given = ["rows.csv", "--model", name, "--background", "rows.csv", "--adverse", "True"]
    trust = ["--allow-pickle"] if name == "m.joblib" else []
    status, out, err = command("reasons", "--details", *given, *trust, "--out", "out.csv")
    assert (status, "not fitted on" in out + err) == (0, False), err
    assert "closed form" in out
    found = pd.read_csv("out.csv")
    np.testing.assert_allclose(found.score, model.decision_function(table[:60]), atol=1e-4)


def test_a_number_that_it_has_no_bin_for_is_noted():
    table, model = with_flags()
    row = table[:1].assign(age=3.0)
    e = cw.explain_row(model, row, table[:25], label=True)
    assert e.score == pytest.approx(model.decision_function(row)[0])
    assert "In 'age', the model was not fitted on '3'" in " ".join(e.notes)


def test_a_file_whose_edges_compiled_code_would_overrun_is_refused(tmp_path):
    model = deepcopy(machine())
    model.bins_[0][0] = np.zeros((1000, 0))
    skops.io.dump(model, tmp_path / "m.skops")
    with pytest.raises(cw.ModelError, match="is damaged"):
        cw.load_model(tmp_path / "m.skops")


def test_a_saved_explainer_knows_its_machine_from_a_file(tmp_path):
    explainer, row = cw.RowExplainer(machine(), USUAL, GROUPS, adverse=True), ROWS.iloc[1].to_dict()
    explainer.save(saved := tmp_path / "explainer")
    skops.io.dump(machine(), file := tmp_path / "m.skops")
    loaded = cw.RowExplainer.load(saved, file)
    assert loaded.reasons(row).values == pytest.approx(explainer.reasons(row).values)
    edited = deepcopy(machine())
    edited.term_scores_[1][-1] = 1  # of a job that it has not seen, which no saved row has
    with pytest.raises(cw.ChunkwiseError, match="weights differ"):
        cw.RowExplainer.load(saved, edited)
