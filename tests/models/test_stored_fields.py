"""Answers about fields and chats that are kept: in caches, and while labels are discovered."""

import datetime
import zlib

import numpy as np
import pandas as pd
import pytest
from support import Spy

import chunkwise as cw

BODY = "It broke. I am angry. Refund me. Do it now."
SINGLE_VALUES = [1, "1", 1.0, True, np.int64(1), None, float("nan"), pd.NA, datetime.date(1, 1, 1)]
LOOKALIKES = [
    *({"body": BODY, "tier": each} for each in SINGLE_VALUES),
    {"tier": 1, "body": BODY},
    {"body": [BODY], "tier": 1},
    (BODY, "Why?"),
    {"first": BODY, "second": "Why?"},
    {"texts": [BODY, "Why?"]},
    BODY,
    {"text": BODY},
    [{"role": "user", "content": BODY}],
    [{"role": "system", "content": BODY}],
    [{"role": "user", "content": BODY, "name": "ann"}],
]


def arbitrary(inputs):
    """Any difference between two inputs changes the score."""
    return [0.1 + 0.8 * zlib.crc32(repr(each).encode()) / 2**32 for each in inputs]


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_inputs_that_look_alike_never_share_an_answer(is_on_disk, tmp_path):
    spy, cache = Spy(arbitrary), tmp_path if is_on_disk else cw.Cache()
    for given in LOOKALIKES:
        plain = cw.explain(spy, given)
        first, again = (cw.explain(spy, given, cache=cache) for _ in range(2))
        assert first.values.tolist() == again.values.tolist() == plain.values.tolist()
        assert again.calls < first.calls == plain.calls


def verdict(text):
    return "refund" if "Refund" in text else "complaint" if "angry" in text else "other"


class Triage:
    feature_names_in_ = ("tier", "body")

    def fit(self):
        pass

    def label(self, rows):
        return list(map(verdict, rows.body))


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda tickets: [verdict(it.pop("body")) for it in tickets], {"body": BODY, "n": pd.NA}),
        (Triage().label, {"body": BODY, "tier": float("nan")}),
        (lambda chats: [verdict(it.pop()["content"]) for it in chats], LOOKALIKES[-1]),
    ],
    ids=["dicts that it edits", "a DataFrame", "chats that it edits"],
)
def test_labels_are_discovered_at_no_extra_call(function, given, tmp_path):
    known = cw.explain(cw.load_model(function, labels=["complaint", "other", "refund"]), given)
    found, again = (cw.explain(function, given, cache=tmp_path) for _ in range(2))
    assert (found.labels, found.calls) == (known.labels, known.calls)
    assert found.values.tolist() == again.values.tolist() == pytest.approx([0, 0, 1, 0])
    assert again.calls < found.calls
