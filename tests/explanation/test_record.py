import json
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from samples import assert_holds
from support import REVIEW, REVIEW_VALUES, ROOT, keywords, saturating

import chunkwise as cw

SAMPLE = (ROOT / "tests" / "formats" / "explanation-1.json").read_text()


@pytest.fixture(scope="module")
def e():
    return cw.explain(keywords, REVIEW)


def test_json_round_trips_whole():
    text = REVIEW + " Half \ud83d, of </script> a pair. " + REVIEW
    model = cw.load_model(saturating, window=30)
    e = cw.explain(model, text, long="windows", refine=2, seed=np.int64(3), label=0)
    assert cw.Explanation.from_json(e.to_json()) == e
    assert cw.Explanation.from_json(e.to_json().encode("utf-16")) == e


def test_json_holds_what_is_needed_to_repeat_it():
    record = json.loads(cw.explain("support:saturating", REVIEW * 2, seed=5, budget=40).to_json())
    assert record["settings"].pop("split_version") == 3  # a recorded fact, and not an option
    again = cw.explain(record["model"], record["text"], **record["settings"])
    assert [chunk["value"] for chunk in record["chunks"]] == again.values.tolist()
    assert (record["format_version"], record["version"]) == (1, cw.__version__)


def test_format_version_1_still_opens():
    e = cw.Explanation.from_json(SAMPLE)
    assert_holds(json.loads(e.to_json()), json.loads(SAMPLE), rounding=0)
    assert e.values == pytest.approx(REVIEW_VALUES[:4])
    assert e.chunks[0].children
    assert e.unread
    assert "The cast is superb." in e.to_html()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SAMPLE.replace('"format_version": 1', '"format_version": 2'), "upgrade chunkwise"),
        (SAMPLE.replace('"start": 0', '"start": 1'), "not in its text"),
        (SAMPLE[:-40], "not an explanation"),
        ("[]", "not an explanation"),
        ("[" * 100_000, "not an explanation"),
    ],
    ids=["newer", "edited", "cut short", "a list", "nested"],
)
def test_other_json_is_refused(source, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.Explanation.from_json(source)


def test_it_cannot_be_changed(e):
    with pytest.raises(FrozenInstanceError):
        e.label = "0"
    e.values[0] = 99
    assert e.values == pytest.approx(REVIEW_VALUES)


def test_frame(e):
    frame = e.to_frame()
    assert list(frame.columns) == ["start", "end", "text", "value", "stderr", "low", "high"]
    assert frame.value.tolist() == pytest.approx(REVIEW_VALUES)


def test_shap_can_draw_it(e):
    import shap

    converted = e.to_shap()
    assert converted.values == pytest.approx(REVIEW_VALUES)
    assert "".join(converted.data) == REVIEW
    assert "The cast is superb." in shap.plots.text(converted, display=False)


def test_a_rows_format_version_1_opens_whole():
    sample = (ROOT / "tests" / "formats" / "row-1.json").read_text()
    row = cw.Explanation.from_json(sample)
    assert_holds(json.loads(row.to_json()), json.loads(sample), rounding=0)
    assert (row.reasons(1)[0].group, row.reasons(1)[0].column) == ("A", "x1")


@pytest.mark.parametrize("name", ["explanation-1.json", "row-1.json"])
def test_a_later_releases_options_and_choices_open_and_are_kept(name):
    record = json.loads((ROOT / "tests" / "formats" / name).read_text())
    record["settings"] |= {"hold": ["<b>signature"], "by": "turn", "method": "later"}
    more = {"later": 1, "flip": record["flip"] and record["flip"] | {"later": 1}}
    e = cw.Explanation.from_json(json.dumps(record | more))
    assert_holds(json.loads(e.to_json()), record, rounding=0)
    assert "&lt;b&gt;signature" in e.to_html()


def test_an_option_that_a_record_predates_had_its_default():
    record = json.loads(SAMPLE)
    del record["settings"]["long"]
    assert cw.Explanation.from_json(json.dumps(record)).settings.long == "truncate"
