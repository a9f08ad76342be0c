"""``chunkwise reasons``: what one block shows of the model holds for every block of the run."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)).round(3), columns=list("abc"))
Y = X.a + X.b * X.c
ROWS = X.head(6).assign(a=77.0, b=[0, 0, 0, 0, 0, 2.0])


@pytest.fixture
def reasons(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 2)
    X.to_csv("usual.csv", index=False)
    ROWS.to_csv("rows.csv", index=False)

    def ran(model, *more):
        if model is not None:
            joblib.dump(model, "model.pkl")
        fixed = ["--model", "model.pkl", "--allow-pickle", "--background", "usual.csv"]
        return command("reasons", "rows.csv", *fixed, "--out", "out.csv", *more)

    return ran


def written(prefix):
    return pd.read_csv("out.csv").filter(regex=f"^{prefix}_")


@pytest.mark.parametrize("caps", [[], [4, 40]])
def test_a_failed_check_in_the_last_block_redoes_the_others(reasons, monkeypatch, caps):
    model, plain = LinearRegression().fit(X, Y), LinearRegression.predict

    def quirky(self, rows):
        return plain(self, rows) + 5 * ((rows.a == 77) & (rows.b > 1))

    monkeypatch.setattr(LinearRegression, "predict", quirky)
    joblib.dump(model, "model.pkl")
    for cap in caps:  # it stops once before the failed check, and once after it
        assert reasons(None, "--max-calls", cap)[0] != 0
    status, out, err = reasons(None)
    assert (status, "Resuming after" in err) == (0, bool(caps))
    assert "did not give its own answers" in " ".join((out + err).split())
    truth = cw.explain_rows(lambda rows: model.predict(rows), ROWS, X, scale="score")
    np.testing.assert_allclose(written("value"), truth.values, atol=1e-9)


def test_rounding_is_in_the_file(reasons):
    assert reasons(XGBRegressor(n_estimators=9, n_jobs=1).fit(X, 1.2e7 + 3 * Y))[0] == 0
    assert written("stderr").shape == (6, 3)
    assert (written("stderr") > 0.3).all(axis=None)


def test_columns_that_a_step_combines_are_told_apart_when_asked(reasons, tmp_path):
    step = make_column_transformer((PCA(), ["a", "b"]), remainder="passthrough")
    model = make_pipeline(step, LinearRegression()).fit(X, Y)
    (tmp_path / "groups.toml").write_text('ab = ["a", "b"]')
    _, out, err = reasons(model, "--groups", "groups.toml")
    assert "--columns" in out + err
    assert reasons(None, "--groups", "groups.toml", "--columns")[0] == 0
    assert set(pd.read_csv("out.csv").reason_1_column) == {"a"}
