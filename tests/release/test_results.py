"""A seed gives what it gave in the release."""

import json

import numpy as np
import pytest
from release.cases import CASES, HERE, TORCH_CASES, assert_holds, assert_same_quantity, game_values

THEN = json.loads((HERE / "results.json").read_text())
# The release's errors were too small for games that move in steps and for a sampled background,
# it checked a flip in windows on another text, and it made no calls to test its own assumptions.
BETTER = {"additive", "adaptive", "tight budget", "kernel", "indirect", "over 100 chunks"}
BETTER |= {"row against a sample", "windows", "unread", "wide row"}
# It also claimed an error of almost nothing from a sample of coalitions.
BETTER |= {"row by kernel"}


@pytest.mark.filterwarnings("ignore:The model did not read")
@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.torch) for name in TORCH_CASES)]
)
def test_explanations(name):
    check = assert_same_quantity if name in BETTER else assert_holds
    now, then = json.loads((CASES | TORCH_CASES)[name]().to_json()), THEN[name]
    if name in TORCH_CASES:  # whose cuts are no coalitions, so that ``sufficient`` takes calls
        assert 0 <= now["calls"] - then["calls"] <= 3
        now["calls"] = then["calls"]
    elif name not in BETTER:  # a few coalitions are asked twice, to see that the model is steady
        now["calls"] -= 2 if now["row"] else 3
    check(now, then)


def test_a_bare_game():
    now, then = game_values(), THEN["game"]
    assert_holds(now, {key: then[key] for key in ("base", "score", "calls", "exact")})
    moved = abs(np.subtract(now["values"], then["values"]))
    assert (moved <= 4 * np.hypot(now["stderr"], then["stderr"])).all()
