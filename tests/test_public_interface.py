"""What programs and scripts rely on besides results: types, errors, options and exit statuses."""

import pytest
import tabular
from samples import audit_in, run_in
from support import REVIEW, dividend_game, keywords

import chunkwise as cw

MODEL = ["--model", "support:keywords"]


def test_the_type_of_every_result_is_exported(tmp_path):
    rows = tabular.DATA[["x1", "x2", "x3", "x4", "x5", "cat"]]
    e = cw.explain(keywords, REVIEW, hold=["quoted"])
    row = cw.explain_row(tabular.logistic, rows.iloc[3], rows, tabular.GROUPS, adverse=1)
    audit = audit_in(tmp_path / "audit", limit=2, by="sentence", methods="shap")
    findings, run = audit.explainers["sentence SHAP"], run_in(tmp_path / "run", limit=1)
    results = [
        *(e, e.chunks[0], e.outcomes[0], e.flip, e.parts[0], e.settings, e.model, e.notes[0]),
        *(e.explainability, row.settings, row.reasons()[0], row.decision),
        *(audit, findings, next(iter(findings.figures.values())), run, next(iter(run))),
        cw.shapley(dividend_game(4, 0)[0], 4),
        cw.interaction_strength(tabular.logistic, rows[:20], tabular.GROUPS),
    ]
    assert [it for it in results if getattr(cw, type(it).__name__, None) is not type(it)] == []
    assert isinstance(cw.load_model(len), cw.TextModel)


def test_errors_can_be_caught_by_kind():
    with pytest.raises(cw.InputError) as refusal:
        cw.explain(keywords, "")
    assert isinstance(refusal.value, ValueError)
    with pytest.raises(cw.ModelError):
        cw.explain(lambda texts: 1 / 0, REVIEW)
    with pytest.warns(cw.ChunkwiseWarning, match="did not read"):
        cw.explain(cw.load_model(keywords, window=8), REVIEW)
    assert all(issubclass(each, cw.ChunkwiseError) for each in (cw.InputError, cw.ModelError))
    assert issubclass(cw.ChunkwiseWarning, UserWarning)


def test_options_passed_on_by_name(tmp_path):
    """These reach a run and an audit through ``**options``, where no signature shows them."""
    of_both = {"language": "de", "estimator": "exact", "removal": "delete", "scale": "probability"}
    of_both |= {"tolerance": 0.2, "budget": 99, "steps": None, "long": "windows", "seed": 1}
    of_a_run = {"by": "phrase", "method": "shap", "fixed": None, "refine": 1, "refine_by": "word"}
    of_models = {"labels": ["no", "yes"], "batch_size": 7, "progress": False}
    run = cw.explain_corpus(
        keywords, ["So good."], tmp_path / "r", **of_both | of_a_run | of_models
    )
    e = next(iter(run)).explanation
    assert (e.label, e.scale, e.settings.by) == ("yes", "probability", "phrase")
    audit = cw.audit(keywords, ["Good. Dull."], tmp_path / "a", **of_both | of_models)
    assert audit.settings.items() >= of_both.items()


def interrupted(texts):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--version"], 0),
        (["explain", REVIEW, *MODEL], 0),
        (["explain", " ", *MODEL], 1),
        (["explain", REVIEW, "--model", "support:nothing"], 1),
        (["explain", "--colour"], 2),
        (["run", "corpus.csv", "--out", "out"], 2),
        (["run", "corpus.csv", "--out", "out", *MODEL, "--limit", "1"], 0),
        (["run", "corpus.csv", "--out", "out", *MODEL, "--max-calls", "0", "--limit", "1"], 0),
        (["run", "corpus.csv", "--out", "out", *MODEL], 3),
        (["audit", "corpus.csv", "--out", "out", *MODEL], 3),
        (["export", "nowhere"], 1),
        (["explain", REVIEW, "--model", "test_public_interface:interrupted"], 130),
    ],
)
def test_exit_statuses(arguments, status, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.csv").write_text("id,text\n1,Good. Dull.\n2,\n")
    assert command(*arguments)[0] == status
