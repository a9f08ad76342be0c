import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from answering import ANSWER, PASSAGES, Copier, brute_force, context, word_scores, words_of

import chunkwise as cw

BY_ITEM = {"by": "item", "hold": ["question"]}


def filler(count):
    return [f"Filler{at} says{at} little{at}." for at in range(count)]


def truth(passages, answer):
    """Return each word's values: (passages, words)."""
    score = cache(lambda kept: word_scores(context(passages[at] for at in kept), answer))
    return brute_force(lambda kept: score(tuple(kept)), len(passages))


@pytest.fixture(scope="module")
def e():
    return cw.explain_answer(Copier(), context(), **BY_ITEM)


def test_the_model_answers_once_and_each_statement_equals_brute_force(e):
    words = truth(PASSAGES, ANSWER)
    assert (e.answer, e.was_given, e.exact) == (ANSWER, False, True)
    assert [it.text for it in e.statements] == [it + "." for it in ANSWER[:-1].split(". ")]
    for at, statement in enumerate(e.statements):
        assert e.answer[statement.start : statement.end] == statement.text
        assert statement.values == pytest.approx(words[:, 4 * at : 4 * at + 4].sum(axis=1))
    assert e.values == pytest.approx(words.sum(axis=1))
    assert e.score == pytest.approx(sum(word_scores(context(), ANSWER)))
    assert e.scale == "log-probability"


def test_any_span_has_values_with_no_further_call(e):
    words, start = truth(PASSAGES, ANSWER), ANSWER.index("seven")
    seven = e.for_span(start + 1, start + 3)
    assert seven.text == "seven."
    assert seven.values == pytest.approx(words[:, 3])
    across = e.for_span(start, ANSWER.index(" takes"))
    assert across.values == pytest.approx(words[:, 3:5].sum(axis=1))
    assert e.for_span(0, len(ANSWER)).values == pytest.approx(e.values)
    assert e.for_span(e.statements[1].start, e.statements[1].end) == e.statements[1]
    for span in (3, 3), (-1, 4), (0, len(ANSWER) + 1), (6, 7):
        with pytest.raises(cw.InputError):
            e.for_span(*span)


def test_checks_find_a_single_source_and_say_what_is_answered_without_it(e):
    closes = e.statements[0]
    assert (closes.origin, closes.sources, closes.stand_ins) == ("context", (0,), ())
    assert (closes.necessary.chunks, closes.necessary.changed) == ((0,), True)
    assert closes.necessary.answer == "Membership takes two forms. Paris is in France."
    assert closes.necessary.score == pytest.approx(sum(word_scores(PASSAGES[1:], closes.text)))
    assert closes.enough.chunks == (0,)
    assert closes.enough.score == pytest.approx(sum(word_scores(PASSAGES[:1], closes.text)))


def test_checks_find_sources_that_stand_in_for_each_other(e):
    forms = e.statements[1]
    assert forms.necessary.chunks == (2, 4)
    assert forms.enough.chunks == (2,)
    assert forms.stand_ins == ((2, 4),)
    assert e.pairs(1)[0].chunks == (2, 4)


def test_a_new_answer_that_runs_past_the_window_loses_only_that():
    class Cramped(Copier):
        def generate(self, item, counter, most_tokens):
            raise cw.InputError("Shorten the input.")

    found = (
        cw.explain_answer(Cramped(), context(), answer=ANSWER, **BY_ITEM).statements[0].necessary
    )
    assert (found.chunks, found.changed, found.answer) == ((0,), True, None)


def test_a_statement_that_the_context_does_not_move_is_the_models_own(e):
    own = e.statements[2]
    assert (own.from_model, own.sources, own.necessary, own.enough) == (True, (), None, None)
    assert not e.statements[0].from_model
    alone = cw.explain_answer(Copier(), context(), answer=own.text, **BY_ITEM)
    assert alone.leaning == 0 < 0.8 < e.leaning
    # The context removes most of the little surprise that this one has, and is still no source.
    likely = replace(alone.statements[0], base=-0.5, score=-0.1)
    assert replace(alone, statements=(likely,)).leaning == 0


def test_a_statement_that_is_said_again_is_not_given_an_origin_of_its_own(monkeypatch):
    answer = "Harlow closes at seven. Paris is in France. So, Harlow closes at seven."

    def predict(self, inputs, counter):
        """The last statement follows from the first, and two passages only decide its turn."""
        found = np.array([word_scores(it, answer) for it in inputs])
        sway = [
            3 * (PASSAGES[1] in it["passages"]) - 3 * (PASSAGES[5] in it["passages"])
            for it in inputs
        ]
        found[:, 8:] = np.array(sway)[:, None] / 5 - 1
        return self.outputs(found)

    monkeypatch.setattr("answering._Scorer.predict", predict)
    e = cw.explain_answer(Copier(), context(), answer=answer, **BY_ITEM)
    assert [it.origin for it in e.statements] == ["context", "model", "repeated"]
    assert (e.statements[2].sources, e.statements[2].necessary) == ((), None)
    assert cw.Explanation.from_json(e.to_json()) == e
    assert "said before" in e.to_html()


def test_a_chat_that_ends_with_the_answer_is_refused():
    chat = [{"role": "user", "content": PASSAGES[0]}, {"role": "assistant", "content": "At seven."}]
    explainer = cw.AnswerExplainer(Copier())
    for answer in None, "At seven.\n":
        with pytest.raises(cw.InputError, match="give it as `answer=`"):
            explainer.prepare(chat, answer)
    assert len(explainer.prepare({"messages": chat}).chunks) == 3


def test_the_time_announced_leaves_out_the_first_score_after_the_answer(monkeypatch):
    model, said = Copier(), []
    monkeypatch.setattr("chunkwise.explanation.progress.say", said.append)
    monkeypatch.setattr("chunkwise.explanation.progress.monotonic", lambda: 60 * bool(model.asked))
    assert cw.explain_answer(model, context(), **BY_ITEM).calls > 60
    assert not said


def test_a_number_or_name_from_nowhere_is_marked_in_a_statement_that_has_sources():
    answer = "Harlow closes at 11:40, says Ottoline of Denton."
    [found] = cw.explain_answer(Copier(), context(), answer=answer, **BY_ITEM).statements
    assert found.origin == "context"
    assert [span.of(answer) for span in found.unsourced] == ["11:40", "Ottoline"]


def test_a_lists_numbers_citations_and_other_capitals_are_not_marked():
    answer = (
        "1. Note: Now Harlow closes at seven [2].\n2. Membership takes Denton's forms, I'm told."
    )
    e = cw.explain_answer(Copier(), context(), answer=answer, **BY_ITEM)
    assert [(it.origin, it.unsourced) for it in e.statements] == [("context", ())] * 2


def test_text_that_the_users_chunks_leave_out_is_said_to_be():
    def notes(spans):
        e = cw.explain_answer(Copier(), PASSAGES[0], answer=ANSWER, by=spans, budget=5)
        return [note for note in e.notes if note.code == "not-in-chunks"]

    assert "leave out 4 words" in notes([(24, 52)])[0]
    assert not notes([(0, 22), (24, 52)])


@pytest.mark.parametrize(
    ("base", "values", "stderr", "origin"),
    [
        (-32, [1.0, 0.7, 1.1, 0.2], 0, "model"),  # a shared topic lifts a long statement a little
        (-30, [-0.8, -1.4, -0.3, -0.4], 0, "model"),
        (-6, [1.0, 0.7, 1.1, 0.2], 0, "context"),
        (-100, [5.0, 0, 0, 0], 0, "context"),  # one fact in a long statement
        (-10, [4.0, -4.0, 0, 0], 0, "context"),
        (-10, [0, -4.0, 0, 0], 0, "opposed"),
        (-10, [1.5, 0, 0, 0], 1, "unclear"),
    ],
)
def test_origins(base, values, stderr, origin):
    chunks = tuple(cw.Chunk(0, 1, "x", value, stderr) for value in values)
    assert cw.Statement(0, 1, "x", base, base + sum(values), chunks).origin == origin


def test_a_given_answer_is_explained_and_an_unlikely_one_is_said_to_be():
    model = Copier()
    e = cw.explain_answer(model, context(), answer="Zebras juggle knives.", **BY_ITEM)
    assert (e.answer, e.was_given, model.written) == ("Zebras juggle knives.", True, [])
    assert "unlikely-answer" in [note.code for note in e.notes]


@pytest.mark.parametrize("seed", range(3))
def test_estimates_add_up_and_each_statement_with_sources_is_within_the_tolerance(seed):
    passages, model = [*PASSAGES, *filler(4)], Copier()
    e = cw.explain_answer(model, context(passages), seed=seed, **BY_ITEM)
    words = truth(passages, ANSWER)
    assert e.converged
    assert not e.exact
    assert e.calls == len(model.asked) + len(model.written) < 160
    assert sum(it.values for it in e.statements) == pytest.approx(e.values)
    assert e.values.sum() == pytest.approx(e.score - e.base)
    for at, statement in enumerate(e.statements[:2]):
        true = words[:, 4 * at : 4 * at + 4].sum(axis=1)
        assert statement.error <= 0.1
        assert np.linalg.norm(statement.values - true) <= 0.1 * np.linalg.norm(true)
    first, rest = e.for_span(0, 6), e.for_span(7, e.statements[0].end)
    assert first.values + rest.values == pytest.approx(e.statements[0].values)
    assert (abs(first.values - words[:, 0]) <= 3 * first.stderr).all()
    assert e.statements[1].stand_ins in [((2, 4),), ((4, 2),)]
    assert e.statements[2].from_model


def test_the_whole_answers_intervals_cover_when_its_statements_err_together(monkeypatch):
    passages, is_covered = list("abcdefgh"), []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        shared = cache(lambda kept, rng=rng: rng.normal(scale=0.3))

        def scores(item, words, shared=shared):
            kept = tuple(filter(None, item["passages"]))
            return [shared(kept) - 2 - 9 * (it not in kept) for it in words_of(words)]

        monkeypatch.setattr("answering.word_scores", scores)
        e = cw.explain_answer(
            Copier(), context(passages), answer="A! B! C! D! E!", seed=seed, **BY_ITEM
        )
        true = brute_force(
            lambda kept, e=e: sum(scores(context(passages[at] for at in kept), e.answer)), 8
        )
        assert (len(e.statements), e.exact) == (5, False)
        is_covered.append(abs(e.values - true) <= 1.96 * e.stderr)
    assert np.mean(is_covered) >= 0.9


def test_hundreds_of_sentences_go_by_passages_and_only_sources_are_opened():
    passages = [" ".join(filler(10)).replace("Filler", f"F{at}x") for at in range(30)]
    passages[7] += " Harlow closes at seven."
    e = cw.explain_answer(Copier(), context(passages), hold=["question"])
    assert (e.settings.by, len(e.chunks)) == ("item", 30)
    assert [at for at, chunk in enumerate(e.chunks) if chunk.children] == [7]
    chunk = e.statements[0].chunks[7]
    assert max(chunk.children, key=lambda it: it.value).text == "Harlow closes at seven."
    assert sum(it.value for it in chunk.children) == pytest.approx(chunk.value)
    assert e.calls < 400
    assert "by-passages" in [note.code for note in e.notes]
    assert cw.Explanation.from_json(e.to_json()) == e


@pytest.mark.parametrize("join", [list, " ".join, "\n\n".join])
def test_passages_are_made_where_the_context_has_none_of_a_useful_size(join):
    sentences = filler(240)
    sentences[100] = "Harlow closes at seven."
    given = {"passages": join(sentences), "question": "Harlow?"}
    e = cw.explain_answer(Copier(), given, answer=sentences[100], hold=["question"])
    assert 20 <= len(e.chunks) <= 60
    assert " ".join(chunk.text for chunk in e.chunks).split() == " ".join(sentences).split()
    [source] = e.statements[0].sources
    assert max(e.chunks[source].children, key=lambda it: it.value).text == sentences[100]


def test_a_budget_decides_how_many_passages_are_opened():
    given = context([" ".join([*filler(150), PASSAGES[0]])])
    for budget, opened in (50, 0), (150, 1):
        e = cw.explain_answer(Copier(), given, hold=["question"], budget=budget)
        assert sum(bool(it.children) for it in e.chunks) == opened
        assert ("too small to open" in " ".join(e.notes)) == (not opened)
        assert e.statements[0].sources == (len(e.chunks) - 1,)


def test_messages_of_one_sentence_are_not_called_passages():
    chat = [{"role": "user", "content": it} for it in filler(101)]
    explainer = cw.AnswerExplainer(Copier(), refine=1, refine_by="word")
    assert (
        explainer.prepare(chat, ANSWER).cost().calls
        > explainer.prepare(chat[:100], ANSWER).cost().calls
    )


def test_opened_passages_add_up_over_statements_and_to_their_parents():
    e = cw.explain_answer(Copier(), context([*PASSAGES, *filler(3)]), refine=3, **BY_ITEM)
    values = np.array([[it.value for it in each.chunks[0].children] for each in (e, *e.statements)])
    assert values[0] == pytest.approx(values[1:].sum(axis=0))
    assert values[0].sum() == pytest.approx(e.values[0])


def test_it_survives_json_and_pickle(e):
    for back in cw.Explanation.from_json(e.to_json()), pickle.loads(pickle.dumps(e)):
        assert back == e
        assert isinstance(back, cw.AnswerExplanation)
        assert back.for_span(0, 6).values == pytest.approx(e.for_span(0, 6).values, abs=1e-6)
    record = json.loads(e.to_json())
    record["statements"][0]["enough"]["chunks"] = [99]
    with pytest.raises(cw.InputError, match="not an explanation"):
        cw.Explanation.from_json(json.dumps(record))


def test_frames_have_a_row_for_each_statement_and_chunk(e):
    frame = e.statement_frame()
    assert frame.groupby("item").value.sum().to_numpy() == pytest.approx(e.to_frame().value)
    assert list(frame.groupby("statement").origin.first()) == ["context", "context", "model"]


@pytest.mark.parametrize("budget", [16, 25, 40, 70])
def test_no_budget_is_exceeded_and_the_plan_knows_it(budget):
    model, given = Copier(), context([*PASSAGES, *filler(4)])
    prepared = cw.AnswerExplainer(model, budget=budget, **BY_ITEM).prepare(given)
    assert (prepared.cost().calls, model.asked, model.written) == (budget, [], [])
    e = prepared.explain()
    assert e.calls == prepared.spent.calls == len(model.asked) + len(model.written) <= budget
    is_checked = all(it.enough and it.necessary and it.necessary.answer for it in e.statements[:2])
    assert is_checked or "not-checked" in [note.code for note in e.notes]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_keeps_one_answers_scores_from_anothers(on_disk, tmp_path):
    model, options = Copier(), BY_ITEM | {"cache": tmp_path / "c.sqlite" if on_disk else cw.Cache()}
    first, other, again = (
        cw.explain_answer(model, context(), answer=answer, **options)
        for answer in ("Rain fell all week.", "Late fees were dropped.", "Rain fell all week.")
    )
    assert (first.statements[0].sources, other.statements[0].sources) == ((5,), (3,))
    assert again.statements == first.statements
    assert again.calls < first.calls / 4


def test_a_listener_gets_answers_and_can_stop():
    def stop_at_first(progress):
        if progress.estimate:
            progress.stop()

    given = context([*PASSAGES, *filler(6)])
    e = cw.explain_answer(Copier(), given, progress=stop_at_first, **BY_ITEM)
    assert len(e.statements) == 3
    assert not e.converged
    assert e.notes[0].code == "unfinished"


def test_it_can_be_asked_again_after_a_stop_before_the_answer():
    prepared = cw.AnswerExplainer(Copier(), **BY_ITEM).prepare(context())
    with pytest.raises(cw.Stopped):
        prepared.explain(lambda progress: progress.stop())
    assert prepared.explain().answer == ANSWER


def test_an_answer_that_is_cut_off_warns():
    model = Copier()
    model.answer_tokens = 3
    with pytest.warns(cw.ChunkwiseWarning, match="had not finished"):
        assert cw.explain_answer(model, context(), **BY_ITEM).answer == "Harlow closes at"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"answer": " \n"}, "answer is empty"),
        ({"answer": ["a"]}, "must be the answer's text"),
        ({"answer": "No. " * 201}, "limit is 200"),
        ({"label": "Yes"}, "no labels"),
        ({"versus": "Yes"}, "no labels"),
        ({"method": "ig"}, "leave out `method=`"),
        ({"long": "windows"}, "never cut up"),
        ({"removal": "unk"}, "delete"),
        ({"budget": 4}, "too small"),
        ({"tolerence": 0.2}, "tolerance"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(options, message):
    model = Copier()
    with pytest.raises(cw.InputError, match=message):
        cw.explain_answer(model, context(), **BY_ITEM | options)
    assert model.asked == model.written == []


@pytest.mark.parametrize("passages", [[], [" "]])
def test_a_retrieval_that_found_nothing_is_named(passages):
    with pytest.raises(cw.InputError, match="no text in 'passages'"):
        cw.explain_answer(Copier(), context(passages), **BY_ITEM)


def test_a_model_that_is_loaded_already_can_be_named(monkeypatch):
    monkeypatch.setattr("answering.llm", Copier(), raising=False)
    assert cw.explain_answer("answering:llm", context(), **BY_ITEM).answer == ANSWER


def test_each_kind_of_model_is_sent_to_its_own_explainer():
    with pytest.raises(cw.InputError, match=r"cw\.explain_answer"):
        cw.explain(Copier(), context())
    with pytest.raises(cw.InputError, match="picks a label"):
        cw.explain_answer(cw.load_model(lambda texts: [0.5] * len(texts)), "A text.")
