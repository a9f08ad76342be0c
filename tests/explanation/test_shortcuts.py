"""The record of shortcuts says what was really used, whatever a cache held."""

import pytest
from support import REVIEW

import chunkwise as cw

pytestmark = [pytest.mark.torch, pytest.mark.network]


def encoder(**options):
    from tiny import tiny

    return cw.load_model(tiny(), **options)


def language_model(**options):
    from tiny_prompted import language_model, prompted

    return prompted(language_model(), **options)


@pytest.mark.parametrize(
    ("load", "used"), [(encoder, "last layer"), (language_model, "shared prefix")]
)
def test_a_cache_does_not_change_the_record(load, used, tmp_path):
    plain = cw.explain(load(), REVIEW, budget=24)
    assert [use.name for use in plain.shortcuts if use.used] == [used]
    for model, cache in (load(), cw.Cache()), (load(cache=tmp_path / "cache"), None):
        first, second = (cw.explain(model, REVIEW, budget=24, cache=cache) for _ in range(2))
        assert second.calls < first.calls
        assert first.shortcuts == second.shortcuts == plain.shortcuts
