"""Answers of a user's own function, which are scored by asking it again."""

import re

import numpy as np
import pytest
from answering import brute_force

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
GIVEN = {
    "passages": ["Harlow shuts at 7.", "It rained.", "Fees are 3 euros.", "Fees are 3 euros."],
    "question": "Well?",
}


def pipeline(inputs):
    """Repeat the passages that have a number. With none on Harlow, guess."""
    found = [
        dict.fromkeys(it for it in each["passages"] if re.search(r"\d", it)) for each in inputs
    ]
    guesses = [[] if "Harlow shuts at 7." in each else ["Harlow shuts at 9."] for each in found]
    return [" ".join([*a, *b, "Paris is in France."]) for a, b in zip(found, guesses, strict=True)]


def explain(model=pipeline, given=GIVEN, **options):
    return cw.explain_answer(model, given, by="item", hold=["question"], **options)


def load(function=pipeline, **options):
    return cw.load_model(function, outputs="answers", **options)


def is_in(statement, answer):
    return statement in answer


def test_each_statement_goes_to_its_sources_and_the_result_names_the_measure():
    with pytest.warns(cw.ChunkwiseWarning, match="another measure.*numbers, names and negations"):
        e = explain()
    assert (e.scale, e.base, e.score) == ("statements made", 1, 3)
    expected = [[1, 0, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]
    assert np.array([it.values for it in e.statements]) == pytest.approx(np.array(expected))
    assert [it.origin for it in e.statements] == ["context", "context", "model"]
    assert not e.stderr.any()


def test_a_statement_that_the_model_does_not_repeat_is_marked():
    e = explain(answer="Harlow shuts at 7. Fees are 4 euros.")
    assert [it.origin for it in e.statements] == ["context", "not made"]


def test_the_same_answer_makes_all_its_statements_however_they_were_cut():
    answer = "It does not " + "go on and " * 60 + "end."
    e = explain(lambda inputs: [answer] * len(inputs))
    assert len(e.statements) > 1
    assert e.score == len(e.statements)


def test_the_users_rule_may_be_graded_async_or_named():
    async def halfway(statement, answer):
        return 1 if statement in answer else 0.25 * (statement[:6] in answer)

    assert explain(load(still_made=halfway)).statements[0].values[0] == pytest.approx(0.75)
    e = explain(load(still_made=f"{__name__}:is_in"))
    assert e.values == pytest.approx([1, 0, 0.5, 0.5])
    assert any("your function is_in" in note for note in e.notes)


def test_a_cache_serves_only_the_same_rule(tmp_path):
    given = GIVEN | {"passages": [*GIVEN["passages"], "So.", "Be it."]}
    first, again, other = (
        explain(load(still_made=rule, cache=tmp_path / "cache.sqlite"), given)
        for rule in (is_in, is_in, lambda said, new: said[:6] in new)
    )
    assert again.values == pytest.approx(first.values)
    assert again.calls < first.calls / 2
    assert other.statements[0].values[0] == pytest.approx(0)
    assert load(still_made=is_in).info != load().info


def test_intervals_cover_the_mean_of_a_pipeline_that_samples():
    def chance(kept):
        return np.array([0.1 + 0.8 * (0 in kept), 0.9 * (2 in kept or 3 in kept), 1, 1])

    said = ["Harlow shuts at 7.", "Fees are 3 euros.", "Paris is in France.", "Water is wet."]
    given = {"passages": list("ABCD"), "question": "Well?"}
    truth, is_covered, errors = brute_force(chance, 4).T, [], []
    for rng in map(np.random.default_rng, range(12)):

        def sampling(inputs, rng=rng):
            kept = [["ABCD".index(it) for it in each["passages"] if it] for each in inputs]
            return [" ".join(np.compress(rng.random(4) < chance(it), said)) for it in kept]

        e = explain(sampling, given, answer=" ".join(said))
        values, stderr = np.swapaxes([(it.values, it.stderr) for it in e.statements], 0, 1)
        is_covered.append(abs(values - truth)[:2] <= 1.96 * stderr[:2])
        errors.append(stderr)
    assert np.mean(is_covered) >= 0.9
    # A steady statement's intervals do not grow with the number of the others.
    assert np.median(errors, axis=0)[2:].max() < 0.2


def test_a_statement_made_by_chance_is_not_put_down_to_the_context():
    origins = set()
    for rng in map(np.random.default_rng, range(12)):

        def tossing(inputs, rng=rng):
            return [it + " Water is wet." * int(rng.random() < 0.5) for it in pipeline(inputs)]

        e = explain(tossing, answer="Harlow shuts at 7. Water is wet.")
        steady, tossed = e.statements
        assert (steady.sources, steady.necessary.chunks, tossed.necessary) == ((0,), (0,), None)
        origins.add((tossed.score - tossed.base, tossed.origin))
    assert {origin for gain, origin in origins if gain == 1} == {"unclear"}


def test_no_check_is_reported_that_chance_could_undo():
    rng, asked = np.random.default_rng(0), []

    def fickle(inputs):
        """It is steady until its values have been found."""
        asked.extend(inputs)
        makes = ["A" in it["passages"] if len(asked) <= 65 else rng.random() < 0.5 for it in inputs]
        return ["It is so." if it else "No." for it in makes]

    e = explain(fickle, GIVEN | {"passages": list("ABCDEF")}, answer="It is so.")
    [it] = e.statements
    assert (it.origin, it.necessary, it.enough) == ("context", None, None)
    assert "too-noisy-to-check" in [note.code for note in e.notes]


def test_noise_is_held_to_the_tolerance_in_each_statement_and_not_in_their_sum():
    count = iter(range(10**6))

    def rewording(inputs):
        return [" ".join([*it["passages"], f"Call {next(count)}."]) for it in inputs]

    passages = [" ".join(f"Gate {at}{own} is shut." for at in range(1, 9)) for own in "12"]
    given = GIVEN | {"passages": passages}
    e = explain(load(rewording, still_made=is_in), given, answer=" ".join(passages))
    assert e.error < 0.1 < min(it.error for it in e.statements)
    assert not e.converged
    assert "irreducible-error" in [note.code for note in e.notes]


def test_rewording_shows_that_a_pipeline_samples_even_from_a_cache(tmp_path):
    count = iter(range(10**6))

    def rewording(inputs):
        return [f"{it} Call {next(count)}." for it in pipeline(inputs)]

    model = load(rewording, cache=tmp_path / "cache.sqlite")
    first, again = (explain(model, answer="Harlow shuts at 7.") for _ in range(2))
    assert first.stderr.all()
    assert again.stderr == pytest.approx(first.stderr)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda inputs: "One answer.", {}, "a list with a string for each"),
        (lambda inputs: [{"answer": "So."}] * len(inputs), {}, "a list with a string for each"),
        (lambda inputs: ["So."], {}, "a list with a string for each"),
        (lambda inputs: 1 / 0, {}, "The model failed .*ZeroDivisionError"),
        (pipeline, {"still_made": lambda said, new: 2}, "returned 2; it must"),
        (pipeline, {"still_made": lambda said, new: None}, "returned None; it must"),
        (pipeline, {"still_made": lambda said: True}, "function failed .*TypeError"),
        (pipeline, {"still_made": "exactly"}, "must be a function"),
        (pipeline, {"measure": "log-probability"}, "no log-probabilities"),
        (pipeline, {"labels": ["No", "Yes"]}, "`labels=` does not apply"),
        (pipeline, {"window": 8}, "has 15 words, and `window=` is 8"),
    ],
)
def test_what_cannot_work_is_a_clear_error(function, options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        explain(load(function, **options))
