"""The samples of stored formats, and the calls that go on with the half-done ones."""

import pytest
from corpora import RECORDS
from planted import report
from support import ROOT

import chunkwise as cw

FORMATS = ROOT / "tests" / "formats"
HALF_DONE = FORMATS / "half-done-1"  # with finished.json, which is how release f3ce884 ended them
NETWORK = FORMATS / "models-1" / "init-1"


def run_in(folder, **options):
    """Every fourth document is estimated, and so depends on the seed that its text gives it."""
    return cw.explain_corpus("support:saturating", RECORDS[:6], folder, progress=False, **options)


def audit_in(folder, **options):
    models = {"twin": "planted:twin", "untrained": "planted:untrained"}
    chosen = {"estimator": "kernel", "budget": 99, "runs": 2, "progress": False}
    reports = [report(number, 4) for number in range(4)]
    return cw.audit("planted:trained", reports, folder, **models | chosen | options)


def assert_holds(now, then, where="", rounding=1e-4):
    """Whatever a sample holds is still there. Another processor may round differently."""
    if isinstance(then, dict):
        for key in then.keys() - {"version"}:
            assert key in now, f"{where}.{key} is gone"
            assert_holds(now[key], then[key], f"{where}.{key}", rounding)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{at}]", rounding)
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=rounding, abs=rounding), where
    else:
        assert now == then, where
