"""The result of a pair says which side was explained."""

import pytest

import chunkwise as cw


def overlap(pairs):
    words = (set(query.lower().split()) & set(passage.lower().split()) for query, passage in pairs)
    return [len(each) - 1.0 for each in words]


@pytest.mark.parametrize(
    "pair",
    [
        ("are pets allowed", "No pets are kept here. Rent is due Monday."),
        ("The shop is open. It sells bread.", "You can buy bread now."),
    ],
)
def test_it_says_which_side_is_explained_and_how_to_hold_the_query(pair):
    model = cw.load_model(overlap, outputs="logits")
    [note] = cw.explain(model, pair).notes
    assert "Both texts of the pair are explained" in note
    assert 'fixed="first"' in note
    held = cw.explain(model, pair, fixed="first")
    assert not held.notes
    assert "The second text is explained, and the first is held" in held.to_html()
