"""A generated answer as a reader meets it: on a page, in a terminal and in a picture."""

import re
from dataclasses import replace
from functools import cache
from html import unescape
from io import StringIO
from math import exp, log

import pytest
from answering import ANSWER, PASSAGES, QUESTION, Copier, context, word_scores
from rich.console import Console
from support import SCROLLING

import chunkwise as cw
from chunkwise.explanation.answer import Enough, Necessary
from chunkwise.notes import Note
from chunkwise.views import render
from chunkwise.views.answer_wording import times
from chunkwise.views.numbers import NumberFormat

NASTY = "BP <90 <!-- <b>x</style><script>alert(1)</script> [bold] $4 {{7*7}} \x1b[2J"
BY_ITEM = {"by": "item", "hold": ["question"]}
SIGNED = NumberFormat(2, signed=True)
OF_CLASSIFIERS = r"(?i)\blabel|odds|predict|halluc|\btrue\b|\bfalse\b|support"


@cache
def explained():
    answer = f"{ANSWER} Denton opens on Sundays at 11:40."
    options = {**BY_ITEM, "refine": 4, "refine_by": "sentence"}
    return cw.explain_answer(Copier(), context(), answer=answer, **options)


@cache
def regenerated():
    def first_sentences(inputs):
        return [" ".join(it["passages"][:1]) + " Paris is in France." for it in inputs]

    given, answer = context(PASSAGES[1:3]), f"{PASSAGES[1]} Paris is in France. Cats are liquid."
    with pytest.warns(cw.ChunkwiseWarning):
        return cw.explain_answer(first_sentences, given, answer=answer, **BY_ITEM)


def printed(e):
    console = Console(file=StringIO(), width=400)
    render.show(e, console=console, details=True)
    return " ".join(console.file.getvalue().split())


def text_of(html):
    without = re.sub(r"(?s)<style>.*?</style>|</?(?:bdi|u|span|strong)\b[^>]*>", "", html)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", without)).split())


def unfolded(e):
    return text_of(e.to_html().partition('<details class="cw-fold')[0])


def with_first(e, **changes):
    return replace(e, statements=(replace(e.statements[0], **changes), *e.statements[1:]))


def lit(page):
    return page.locator(".cw-lit:visible").evaluate_all(
        "all => all.filter(it => getComputedStyle(it).backgroundColor != 'rgba(0, 0, 0, 0)')"
        ".map(it => it.textContent)"
    )


def test_the_checks_say_what_the_model_did():
    e, without = explained(), context(PASSAGES[1:])
    fall = sum(word_scores(context(), "Harlow closes at seven.")) - sum(
        word_scores(without, "Harlow closes at seven.")
    )
    factor = f"{float(f'{exp(fall):.2g}'):,.0f}"
    for view in (unfolded(e), printed(e)):
        assert QUESTION in view
        assert f"Without passage 1, it becomes about {factor} times less likely, and the" in view
        assert "Membership takes two forms. Paris is in France." in view  # what it then wrote
        assert "Its strongest source is passage 1." in view
        assert "Its strongest source is a tie between passages 3 and 5." in view
        assert "Without passages 3 and 5, it becomes" in view
        assert "It also stays likely with passage 5 in place of passage 3." in view
        assert "hardly moves it, so it comes from the model itself" in view
        assert "but not “11:40”" in view
        assert view.count("not that the statement is right") == 1
        assert not re.search(OF_CLASSIFIERS, view)
    assert not re.search("(?i)shapley|log-prob|baseline", unfolded(e))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"necessary": None, "enough": None}, "Not checked: which passages are needed, and which"),
        ({"necessary": Necessary((0,), False, -1.0)}, "Even without passage 1, it stays likely."),
        ({"score": -1.0, "necessary": Necessary((0,), False, -2.5)}, "only about 4.5 times less"),
        ({"necessary": Necessary((0,), True, -9, "It", True)}, "only its beginning"),
        ({"necessary": Necessary((0,), True, -9, " ")}, "the model then writes nothing."),
        ({"enough": Enough((), -1.0)}, "With no passage at all, it stays about as likely."),
        ({"enough": Enough(tuple(range(6)), -1.0)}, "Nothing less than the whole context was"),
    ],
)
def test_each_outcome_of_a_check_has_its_words(changes, said):
    assert said in printed(with_first(explained(), **changes))


def test_a_statement_with_no_clear_source_names_none():
    e = explained()
    chunks = e.statements[0].chunks
    wide = [replace(it, value=it.value / 10, stderr=2.0, children=()) for it in chunks]
    view = printed(with_first(e, chunks=tuple(wide), base=e.statements[0].score - 1))
    assert "seven.” (unclear) The margin of error is too wide to tell" in view
    assert "Without passage 1" not in view
    against = [replace(it, value=-it.value, children=()) for it in chunks]
    view = printed(with_first(e, chunks=tuple(against), base=-1.0, score=-14.0))
    assert "(against the context) The context only counts against it." in view
    assert f"{SIGNED(against[0].value)} exact passage 1" in view


def test_a_long_answer_counts_its_origins_since_some_are_out_of_sight():
    e = replace(explained(), statements=explained().statements * 2)
    tally = "8 statements: 6 from the context, 2 from the model itself; 2 with a number or a name"
    assert tally in unfolded(e)


def test_a_factor_is_rounded_and_never_overflows():
    changes = [log(12.3), -log(4567), log(999_999), log(2e6), 5000]
    assert [times(it).removesuffix(" times") for it in changes] == [
        "about 12",
        "about 4,600",
        "a million",
        "over a million",
        "over a trillion",
    ]


def test_no_warning_is_under_the_fold():
    codes = ["answer-cut", "unlikely-answer", "not-checked", "a-later-one"]
    notes = [Note(code, f"Beware of {code}.") for code in codes]
    view = unfolded(replace(explained(), notes=tuple(notes), converged=False))
    assert all(note in view for note in [*notes, "rougher than was asked for"])


def test_regeneration_is_worded_as_another_measure():
    for view in (unfolded(regenerated()), printed(regenerated())):
        assert "another measure" in view
        assert "Without passage 1, it is no longer made" in view
        assert "not made again" in view
        assert not re.search("likel|given the answer before it", view)


def test_an_answer_that_is_never_made_again_has_every_view():
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain_answer(lambda texts: ["No."] * len(texts), "We shut.", answer="Cats purr.")
    assert "what it rests on is not known" in unfolded(e)
    assert not e.plot().axes[0].patches


def test_a_list_that_is_one_chunk_does_not_show_the_whole_answer_s_figure():
    e = cw.explain_answer(Copier(), context(), answer=ANSWER, by="field", hold=["question"])
    assert "passages taken as a whole" in unfolded(e)
    assert SIGNED(e.values[0]) not in unfolded(e)


def test_a_chat_s_question_is_its_last_user_turn():
    chat = [("system", "Be brief."), ("user", "Hi."), ("assistant", "Hello."), ("user", "When?")]
    messages = [{"role": role, "content": text} for role, text in chat]
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain_answer(lambda chats: ["At six."] * len(chats), messages, hold=["user"])
    assert unfolded(e).count("The question When? Note.") == 1
    assert "or from what is held in place" in unfolded(e)


def test_a_chosen_statement_lights_its_sources_with_no_script(open_page):
    e = explained()
    page = open_page(e.to_html())
    assert page.locator("script").count() == 0
    assert lit(page) == PASSAGES[:1]
    page.get_by_role("radio").first.focus()
    page.keyboard.press("ArrowDown")
    assert lit(page) == [PASSAGES[2], PASSAGES[4]]
    figures = page.locator(".cw-context b:visible").all_inner_texts()
    assert figures == [f"{SIGNED(it)} exact" for it in e.statements[1].values[[2, 4]]]
    assert "passages 3 and 5" in page.locator(".cw-statement:visible").inner_text()
    page.keyboard.press("ArrowDown")
    assert lit(page) == []
    assert page.locator(".cw-statements u").all_inner_texts() == ["11:40"]

    page.get_by_role("radio").first.check()
    page.locator(".cw-children summary").press("Enter")
    assert lit(page)[:2] == [PASSAGES[0], "Harlow closes at seven."]
    assert page.locator(".cw-children .cw-lit:visible").count() == 2

    page.set_viewport_size({"width": 320, "height": 568})
    assert page.locator("html, .cw-statements, .cw-texts").evaluate_all(SCROLLING) == 0
    page.emulate_media(media="print")
    on_paper = page.locator(".cw-statement:visible").all_inner_texts()
    assert [re.findall(r"passage \d(?= [A-Z])", it) for it in on_paper] == [
        ["passage 1"],
        ["passage 3", "passage 5"],
        [],
        ["passage 2"],
    ]


def test_answers_in_one_notebook_keep_apart_and_their_text_stays_text(open_page):
    given = context([f"{NASTY} Harlow closes.", "Rain fell."], NASTY)
    nasty = cw.explain_answer(Copier(), given, answer=f"{NASTY} Harlow closes.", **BY_ITEM)
    page = open_page(f"<meta charset=utf-8>{explained()._repr_html_() * 2}{nasty._repr_html_()}")
    first, second, third = page.locator(".chunkwise").all()
    second.get_by_role("radio").nth(1).check()
    assert (lit(first), lit(second)) == (PASSAGES[:1], [PASSAGES[2], PASSAGES[4]])
    assert page.locator("script, [id]").count() == 0
    for view in (third.inner_text(), printed(nasty)):
        assert view.count(NASTY.replace("\x1b", "␛")) >= 3
        assert "\x1b" not in view


def many(statements, passages, as_one_text=False):
    """Each statement has three sources. The values are planted, since only the page is tested."""
    texts = [f"Rule {at} says{' that it applies' * 20}." for at in range(passages)]
    given = {"passages": " ".join(texts) if as_one_text else texts, "question": QUESTION}
    prepared = cw.AnswerExplainer(Copier(), hold=["question"]).prepare(given, "It applies.")
    e = prepared.explain(lambda it: it.estimate and it.stop(), first_look=True)

    def planted(own):
        values = [9.0 * (0 <= at - 2 * own < 3) for at in range(passages)]
        chunks = [replace(it, value=v, stderr=0.1) for it, v in zip(e.chunks, values, strict=True)]
        return replace(e.statements[0], base=-28.0, score=-1.0, chunks=tuple(chunks))

    return replace(e, statements=tuple(map(planted, range(statements))))


@pytest.mark.parametrize(("passages", "as_one_text"), [(100, False), (12, True)])
def test_a_long_context_is_held_once_and_narrowed_to_the_sources(open_page, passages, as_one_text):
    html = (e := many(passages * 2 // 5, passages, as_one_text)).to_html()
    assert len(html) < 6 * len(e.text) + 40_000
    page = open_page(html)
    page.get_by_role("radio").nth(3).check()
    shown = page.locator(".cw-context .cw-lit:visible")
    assert [it.split()[1] for it in shown.all_inner_texts()] == ["6", "7", "8"]
    assert page.locator(".cw-context b:visible").first.inner_text() == "+9.00 +8.80 to +9.20"
    page.get_by_role("checkbox").check()
    assert (shown.count(), len(lit(page))) == (passages, 3)


def test_the_plot_has_each_statement_over_its_sources():
    e = explained()
    [axes] = (figure := e.plot(3)).axes
    assert [it.get_width() for it in axes.patches] == [
        e.statements[at].values.max() for at in (0, 1, 3)
    ]
    headings = [it.get_text() for it in axes.texts if it.get_text()[0].isdigit()]
    assert headings[2:] == [
        "3. “Paris is in France.” (from the model itself)",
        "4. “Denton opens on Sundays at 11:40.” (from the context, but not “11:40”)",
    ]
    assert figure.get_supxlabel().startswith("Not shown: 1 more bar.")
    assert "another measure" in " ".join(regenerated().plot().get_supxlabel().split())


def test_shap_gets_the_whole_answer():
    found, e = explained().to_shap(), explained()
    assert found.base_values + found.values.sum() == pytest.approx(
        sum(sum(word_scores(context(), word)) for word in e.answer.split())
    )
    assert found.display_data[0] == "passages, item 1"
