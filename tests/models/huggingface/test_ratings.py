"""A local judge's expected rating, against the plain network's probabilities."""

import numpy as np
import pytest
from support import brute_force
from tiny_prompted import SENTENCES, TEXT, chances, language_model, prompted

import chunkwise as cw


def test_values_are_those_of_the_expected_rating_with_1_beside_10():
    pair = language_model(says=["1", "5", "0"])

    def rating(kept):
        text = " ".join(SENTENCES[at] for at in sorted(kept))
        spelt = ({tuple(pair[1].encode(it)): it for it in (n, f" {n}")} for n in ("1", "5", "10"))
        one, five, ten = (chances(pair, text, each.values()).sum() for each in spelt)
        return np.average([1, 5, 10], weights=[one - ten, five, ten])

    assert len(pair[1].encode("10")) > len(pair[1].encode("1"))
    e = cw.explain(prompted(pair, labels={"1": 1, "5": 5, "10": 10}), TEXT)
    truth = brute_force(rating, len(SENTENCES))
    assert (e.label, e.scale, e.exact) == ("rating", "score", True)
    assert abs(truth).max() > 0.01
    assert e.values == pytest.approx(truth, abs=1e-3)
    with pytest.raises(cw.InputError, match="`parse=` does not apply"):
        prompted(pair, parse="label")
