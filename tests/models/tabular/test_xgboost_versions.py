"""A model that a newer XGBoost saved is refused, in whatever file it comes."""

import json
import pickle
import re

import joblib
import numpy as np
import pytest
import skops.io
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import chunkwise as cw

X = np.random.default_rng(0).normal(size=(40, 2))
MODEL = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(X, X[:, 0] > 0)
PIPELINE = make_pipeline(StandardScaler().fit(X), MODEL)
SAVERS = {
    "m.json": MODEL.save_model,
    "m.ubj": MODEL.save_model,
    "m.skops": lambda path: skops.io.dump(PIPELINE, path),
    "m.pkl": lambda path: path.write_bytes(pickle.dumps(PIPELINE)),
    "old.pkl": lambda path: path.write_bytes(pickle.dumps(MODEL, protocol=2)),
    "m.joblib": lambda path: joblib.dump(PIPELINE, path, compress=3),
    "xz.joblib": lambda path: joblib.dump(MODEL, path, compress=("xz", 1)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_is_refused_by_an_older_xgboost_and_no_other(name, tmp_path, monkeypatch):
    SAVERS[name](path := tmp_path / name)
    saved_by = xgboost.__version__
    major, minor = saved_by.split(".")[:2]
    for installed in (saved_by, f"{major}.{minor}.0", f"{major}.10.0"):
        monkeypatch.setattr(xgboost, "__version__", installed)
        assert cw.explain_row(cw.load_model(path, allow_pickle=True), X[0], X).exact
    monkeypatch.setattr(xgboost, "__version__", "2.1.4")
    with pytest.raises(cw.ModelError, match=rf"{re.escape(saved_by)}, and XGBoost 2\.1\.4 is"):
        cw.load_model(path, allow_pickle=True)


def test_the_next_minor_version_is_refused_however_its_json_is_laid_out(tmp_path):
    saved = json.loads(MODEL.get_booster().save_raw("json"))
    saved["version"][1] += 1
    (path := tmp_path / "m.json").write_text(json.dumps(saved, indent=2))
    with pytest.raises(cw.ModelError, match="saved by XGBoost {}.{}.{}".format(*saved["version"])):
        cw.load_model(path)
