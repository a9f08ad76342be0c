"""``cw.reliance`` against models whose answers are known, and a gate that must not pass wrongly."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from footers import EVIDENCE, FOOTER, LABELS, clean, half_cured, having, learnt, tickets
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from support import ROOT, SCROLLING, Spy, shape_of

import chunkwise as cw
from chunkwise.runs.reliance.phrases import Phrase

pytestmark = pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
TICKETS = tickets()


def check(model, corpus=TICKETS, matching="sent from my", **options):
    return cw.reliance(model, corpus, matching, **{"labels": LABELS, "progress": False} | options)


def asked_without(given, **options):
    """Return what the model is given in place of one input."""
    model = Spy(lambda texts: [0.3] * len(texts))
    check(model, [given], **{"matching": None} | options)
    return model.seen[1] if model.seen else None


def codes(found):
    return [note.code for note in found.notes]


@pytest.fixture
def gate(command, tmp_path):
    def ran(model, *more, records=TICKETS):
        pd.DataFrame(records).to_csv(corpus := tmp_path / "tickets.csv", index=False)
        more = more or ("--matching", "Sent from my", "--fail-above", "0.01")
        return command("reliance", corpus, "--model", model, "--labels", "fine,complaint", *more)

    return ran


@pytest.mark.parametrize(
    ("model", "status", "said"),
    [
        ("learnt", 4, "changes 20 decisions in the 30 documents that have it (66.7%)"),
        ("half_cured", 4, "changes 10 decisions in the 30 documents that have it (33.3%)"),
        ("clean", 0, "changes no decision in the 30 documents that have it"),
    ],
)
def test_the_gate_passes_only_the_clean_model(model, status, said, gate):
    ended, out, err = gate(f"footers:{model}")
    assert (ended, said in " ".join(out.split())) == (status, True)
    assert "30 of 60 documents to test, at 60 model calls" in err
    assert ("Did not pass" in err, "Passed" in err) == (status == 4, status == 0)


def test_the_figures_are_the_models_own_answers():
    found = check(model := Spy(half_cured))
    own = [it for it in TICKETS if FOOTER in it["text"]]
    assert found.documents == tuple(it["id"] for it in own)
    assert set(found.changed) == having("late")
    assert found.decisions[("complaint", "fine")] == 10
    texts = [it["text"] for it in own]
    effects = half_cured(texts) - half_cured([it.removesuffix(FOOTER) for it in texts])
    assert (found.label, found.effect.value) == ("complaint", pytest.approx(effects.mean()))
    student = stats.ttest_1samp(effects, 0).confidence_interval()
    assert (found.effect.low, found.effect.high) == pytest.approx(student)
    wilson = stats.binomtest(10, 30).proportion_ci(method="wilson")
    assert (found.share.value, found.share.low, found.share.high) == pytest.approx((1 / 3, *wilson))
    assert (found.accuracy_with.value, found.accuracy_without.value) == pytest.approx((2 / 3, 1))
    assert {(it.text, it.decisions, it.truth) for it in found.examples} == {
        (FOOTER, ("complaint", "fine"), "fine")
    }
    assert found.calls == len(model.seen) == 2 * 30 + 4  # two that changed are asked again
    assert (found.notes, found.by_chance, check(clean).calls) == ((), None, 2 * 30)
    assert found.to_frame().effect.sum() == pytest.approx(effects.sum())
    assert check(half_cured, label="fine").effect.value == pytest.approx(-effects.mean())


def test_a_phrase_is_not_blamed_for_the_rest_of_its_sentence():
    def said(**options):
        return " ".join(str(check(clean, ["So, madam, It is broken."], "madam", **options)).split())

    assert "Cutting the sentences with “madam” changes 1 decision" in said()
    assert "Cutting “madam” changes no decision" in said(by="word")
    assert check(clean, matching=FOOTER.rstrip(".")).subject == f"“{FOOTER.rstrip('.')}”"


def test_a_phrase_that_no_document_has_is_not_cleared_with_the_others():
    [note] = check(clean, matching=["sent from my", "Get Outlok"]).notes
    assert (note.code, note.endswith("not tested: 'Get Outlok'.")) == ("phrase-untested", True)


def test_a_model_that_fails_where_it_would_change_is_not_cleared():
    def model(texts):
        if any("late" in it and FOOTER not in it for it in texts):
            raise ValueError("down")
        return half_cured(texts)

    said = " ".join(str(check(model)).split())
    assert "that could be tested. The model failed on 10 more, which may change." in said
    assert "might change" not in said


def test_copies_all_count_but_cost_and_prove_no_more():
    once, thrice = check(half_cured), check(half_cured, TICKETS * 3)
    assert (len(thrice.changed), thrice.calls) == (30, once.calls)
    for a, b in ((once.share, thrice.share), (once.effect, thrice.effect)):
        assert (a.low, a.high) == pytest.approx((b.low, b.high))


def test_insert_tests_the_documents_that_lack_it():
    found = check(model := Spy(half_cured), matching=None, insert=FOOTER)
    lacking = [it for it in TICKETS if FOOTER not in it["text"]]
    assert found.documents == tuple(it["id"] for it in lacking)
    assert set(found.changed) == {it["id"] for it in lacking if "late" in it["text"]}
    assert model.seen[:2] == [f"{lacking[0]['text']} {FOOTER}", lacking[0]["text"]]
    assert "They go from “fine” to “complaint”." in " ".join(str(found).split())
    assert check(clean, ["Sent from my tablet.", "Hi."], insert=FOOTER).documents == ("2",)


def test_insert_goes_where_it_is_told_and_does_not_guess_a_field():
    model, mail = Spy(lambda texts: [0.3] * len(texts)), [{"subject": "Hi", "body": "So long."}]
    options = {"text_column": ["subject", "body"], "insert": "Urgent!"}
    check(model, mail, None, field="body", position="start", **options)
    assert model.seen[0] == {"subject": "Hi", "body": "Urgent! So long."}
    with pytest.raises(cw.InputError, match="whether to insert into 'subject' and 'body'"):
        check(model, mail, None, **options)


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("Sent from my", "Hi. SENT  from\r\nMy phone", "SENT  from\r\nMy"),
        ("sent from my", "Sent\u00a0fr\u00adom<br />my phone", "Sent\u00a0fr\u00adom<br />my"),
        ("sent from my", "> Sent from\n> my phone", "Sent from\n> my"),
        ("Sent from my phone.", "Sent from <b>my</b> phone", "Sent from <b>my</b> phone"),
        ("don't - ever", "ﬁne: Don’t—ever", "Don’t—ever"),
        ("STRASSE café", "ﬁ Straße cafe\u0301!", "Straße cafe\u0301"),
        ("我的手机", "发自我的\n手机。", "我的\n手机"),
        ("c++ (a*)", "In C++ (a*) is odd", "C++ (a*)"),
        ("art", "A party of artists", None),
        ("sent from my", "Sent from myself", None),
        ("not good", "It is not. Good.", None),
    ],
)
def test_a_phrase_is_found_as_a_reader_would_find_it(phrase, text, found):
    assert [span.of(text) for span in Phrase(phrase).find(text)] == ([found] if found else [])


MAIL = "Hi. It broke. I am cross.\n\n-- \nAda Lee\nSent from my phone"


@pytest.mark.parametrize(
    ("given", "options", "left"),
    [
        ("One. Two ends. Three starts. Four.", {"matching": "ends. three"}, "One. Four."),
        ("Ad here. Fine. Ad there. Ok.", {"matching": ["ad", "ok"]}, "Fine."),
        (
            "It broke sent from my phone",
            {"matching": "from my", "by": "word"},
            "It broke sent phone",
        ),
        ("See ref 12. See REF 7.", {"pattern": r"ref \d+"}, "See REF 7."),
        ("Hi. See REF 7.", {"matching": re.compile(r"ref \d", re.I)}, "Hi."),
        ("Hi. Bye.", {"pattern": "x*"}, None),
        (MAIL, {"kind": "signature"}, "Hi. It broke. I am cross."),
        (MAIL, {"kind": "signature", "matching": "broke"}, None),
        (MAIL, {"matching": "phone", "hold": ["signature"]}, None),
        ("a|b c|d", {"matching": "b", "by": lambda _: [(0, 2), (2, 6), (6, 7)]}, "a|d"),
    ],
)
def test_what_is_cut(given, options, left):
    found = asked_without(given, **options)
    assert (found and found.strip()) == left


def test_fields_chats_and_pairs():
    mail = {"subject": "Sale now.", "body": "Sale ends. Hello.", "tier": "sale"}
    read = {"text_column": "subject,body", "other_columns": "tier"}
    assert asked_without(mail, field="subject", **read) == mail | {"subject": ""}
    assert asked_without(mail, field="body", matching="sale", **read) == mail | {"body": "Hello."}
    assert asked_without(mail, matching="sale", **read) == mail | {"subject": "", "body": "Hello."}
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi."}]
    assert [it["content"] for it in asked_without(chat, field="system")] == ["", "Hi."]
    assert check(lambda it: [0.3] * len(it), [chat, chat[:1]], "hi", hold=["system"]).skipped == (
        "2",
    )
    pair = {"text": "Why?", "b": "So. Because."}
    assert asked_without(pair, pair_column="b", matching="so") == ("Why?", "Because.")
    for field, message in (("subjcet", "Did you mean 'subject'"), ("tier", "is held in place")):
        with pytest.raises(cw.InputError, match=message):
            asked_without(mail, field=field, **read)


def test_a_theme_is_found_again_in_another_corpus():
    run = cw.explain_corpus(learnt, TICKETS[:20], labels=LABELS, progress=False, check_themes=0)
    [theme] = (it for it in run.themes() if it.name == FOOTER)
    found = check(half_cured, matching=None, theme=theme)
    assert (len(found.documents), set(found.changed)) == (30, having("late"))
    assert check(half_cured, matching=theme).changed == found.changed


def test_nothing_matched_is_said_and_never_passes(gate):
    with pytest.warns(cw.ChunkwiseWarning, match="None of the 60 documents has “Sent by”"):
        found = check(model := Spy(learnt), matching="Sent by")
    assert (found.documents, found.share, found.effect, model.seen) == ((), None, None, [])
    assert "could not be tested" in found.to_html()
    assert gate("footers:learnt", "--matching", "Sent by")[0] == 0
    status, _, err = gate("footers:learnt", "--matching", "Sent by", "--fail-above", "0.5")
    assert (status, "no document matched" in err) == (4, True)


def fragile(texts):
    if any("late" in text for text in texts):
        raise ValueError("too late")
    return half_cured(texts)


def test_failed_documents_count_against_the_gate(gate):
    found = check(fragile)
    assert (set(found.failed), found.changed, len(found.trials)) == (having("late"), (), 20)
    assert "too late" in found.notes[0]
    assert "10 more failed" in found.objections(0.3)[0]
    assert found.objections(0.34) == []
    assert gate("footers:clean", records=[*TICKETS, {"id": "empty"}])[0] == 3
    with pytest.raises(cw.ModelError, match="10 documents in a row failed"):
        check(lambda texts: 1 / 0)


def test_matches_past_the_window_do_not_dilute_the_share():
    long = [f"Order {n} {'is very ' * 20}big. It came late. {FOOTER}" for n in range(200)]
    corpus = [f"It came late. {FOOTER}", *long]
    found = check(half_cured, corpus, window=20)
    assert (len(found.documents), len(found.unread), found.share.value) == (201, 200, 1)
    assert (codes(found), bool(found.objections(0.01))) == (["unread"], True)
    assert "past the model's window" in check(learnt, long, window=20).objections(0.5)[0]
    assert check(learnt, long[:3], None, insert="Hello.", window=20).unread == ("1", "2", "3")
    assert len(check(learnt, long[:3], window=20, long="windows").changed) == 3


def test_a_cut_does_not_let_another_match_slide_into_view():
    text = f"{FOOTER} It came late. So be it. {FOOTER}"
    assert check(half_cured, [text], window=11).changed == ("1",)


def test_a_document_that_is_only_the_match_is_asked_about_and_noted():
    found = check(half_cured, [FOOTER])
    assert (found.changed, codes(found)) == (("1",), ["nothing-left"])


@pytest.mark.parametrize("as_answer", [lambda p: p, lambda p: [LABELS[int(it > 0.5)] for it in p]])
def test_a_noisy_models_chance_changes_are_named_and_still_fail(as_answer):
    rng = np.random.default_rng(0)
    found = check(lambda texts: as_answer(rng.uniform(0.3, 0.7, len(texts))))
    assert codes(found) == ["not-deterministic"]
    assert found.by_chance.low < 0.5 < found.by_chance.high
    assert found.objections(0.01)
    assert "chance" in " ".join(str(found).split()).partition("On average")[0]


def test_other_kinds_of_model():
    def named(texts):
        return [LABELS[int(p > 0.5)] for p in half_cured(texts)]

    found = check(model := Spy(named), labels=None)
    assert (set(found.changed), found.label, found.notes) == (having("late"), "complaint", ())
    assert (found.effect.value, found.calls) == (pytest.approx(1 / 3), len(model.seen))

    def tags(texts):
        return np.column_stack([clean(texts), half_cured(texts)])

    found = check(tags, labels=["a", "b"], multi_label=True)
    assert (found.label, found.decisions[("b", "no label")]) == ("b", 10)
    found = check(lambda texts: list(map(len, texts)), outputs="scores", labels=None)
    assert (found.share, found.scale, found.effect.value) == (None, "score", len(FOOTER) + 1)
    assert "no decisions" in found.objections(0.5)[0]
    assert "On average, the score is" in str(found)


def test_a_models_own_threshold_decides():
    texts, truths = [FOOTER, *EVIDENCE] * 2, [1, 1, 0, 0] * 2
    model = make_pipeline(
        CountVectorizer(), FixedThresholdClassifier(LogisticRegression(), threshold=0.6)
    )
    model.fit(texts, truths)
    own = [it for it in TICKETS if FOOTER in it["text"]]
    both = [[it["text"] for it in own], [it["text"].removesuffix(FOOTER) for it in own]]
    differs = np.not_equal(*map(model.predict, both))
    assert (differs != np.not_equal(*(model.predict_proba(it).argmax(1) for it in both))).any()
    expected = {it["id"] for it, changes in zip(own, differs, strict=True) if changes}
    assert set(check(model, labels=None).changed) == expected


def test_a_cache_is_never_believed(tmp_path):
    model = cw.load_model(spy := Spy(half_cured), labels=LABELS, cache=tmp_path / "cache")
    check(model, labels=None)
    spy.function = learnt
    assert len(check(model, labels=None).changed) == 20


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        (["--quiet"], 1, "Say what to test, with --matching"),
        (["--matching", " "], 1, "is blank"),
        (["--pattern", "("], 1, "--pattern must be a regular expression"),
        (["--kind", "signatur"], 1, "Did you mean 'signature'"),
        (["--theme", "x"], 1, "--theme and --run go together"),
        (["--matching", "sent", "--label", "complain"], 1, "Did you mean 'complaint'"),
        (["--matching", "sent", "--fail-above", "1"], 1, "such as 0.01 for 1%"),
        (["--matching", "sent", "--fail-above", "nan"], 1, "such as 0.01 for 1%"),
        (["--matching", "sent", "--max-calls", "0"], 0, "at 60 model calls"),
        (["--matching", "sent", "--max-calls", "0", "--fail-above", "0"], 1, "No call was made"),
    ],
)
def test_what_cannot_be_done_is_said(more, status, message, gate):
    ended, out, err = gate("footers:clean", *more)
    assert (ended, out, message in err) == (status, "", True)


def test_the_json_and_the_page_are_written_again(gate, tmp_path):
    for _ in range(2):
        _, out, _ = gate("footers:learnt", "--matching", "sent", "--json", "--html", tmp_path / "p")
    sample = json.loads((ROOT / "tests" / "formats" / "reliance-1.json").read_text())
    assert shape_of(sample) <= shape_of(json.loads(out))
    assert "Order 1 was" not in out
    assert "<title>Reliance of footers:learnt on tickets.csv" in (tmp_path / "p").read_text()


def test_the_page_in_a_browser(open_page):
    hostile = {"id": "<b>a&b", "text": f"<i>Hm</i>. It came late. <script>x {FOOTER}"}
    found = check(half_cured, pd.DataFrame([hostile, *TICKETS]))
    page = open_page(found.to_html(), viewport={"width": 320, "height": 568})
    assert "changes 11 decisions" in page.inner_text(".cw-answer")
    assert "on 61 documents" in page.title()
    page.wait_for_selector("#documents li")
    page.locator("#examples a").first.click()
    assert page.locator("[open] [data-id]").all_inner_texts() == [hostile["id"]]
    page.select_option("#flag", "changed")
    assert page.inner_text("#found") == "1–11 of 11"
    assert page.locator("table, li").evaluate_all(SCROLLING) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert "changes 11 decisions" in found._repr_html_()
    about_the_other = open_page(check(half_cured, label="fine").to_html())
    assert about_the_other.locator("#examples .cw-bar-for").count() == 5  # still for complaint
