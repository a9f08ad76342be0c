"""A seed gives what it gave in the release."""

import json

import pytest
from release.cases import CASES, HERE, TORCH_CASES, assert_holds, game_values

THEN = json.loads((HERE / "results.json").read_text())


@pytest.mark.filterwarnings("ignore:The model did not read")
@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.torch) for name in TORCH_CASES)]
)
def test_explanations(name):
    assert_holds(json.loads((CASES | TORCH_CASES)[name]().to_json()), THEN[name])


def test_a_bare_game():
    assert_holds(game_values(), THEN["game"])
