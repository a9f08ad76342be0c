"""Kinds of chunk in results and pages, held parts, and users' own splitters."""

import json
import re

import numpy as np
import pytest
from support import ROOT, brute_force, keywords, logit, saturating

import chunkwise as cw

MAIL = "Hi,\nThe lamp is awful. It is dull.\n\nThanks,\nA. Good\n\n"
MAIL += "On 3 May, Al wrote:\n> It is superb."
TURNS = [("Customer:", ["It is awful.", "So dull."]), ("Agent:", ["It is superb."])]
TURNS += [("Customer:", ["good"])]
CHAT = "\n".join(" ".join([name, *said]) for name, said in TURNS)


def halves(text):
    return [(0, len(text) // 2), (len(text) // 2, len(text))]


def test_chunks_carry_their_kind_and_speaker_and_are_stored_so():
    e = cw.explain(keywords, CHAT)
    assert [(it.kind, it.speaker, it.turn) for it in e.chunks] == [
        *[("turn", "Customer", 1)] * 2,
        ("turn", "Agent", 1),
        ("turn", "Customer", 2),
    ]
    e = cw.explain(keywords, MAIL, hold="signature")
    assert [it.kind for it in e.chunks] == [*["sentence"] * 3, "quoted"]
    assert cw.Explanation.from_json(e.to_json()) == e


def test_values_are_those_of_well_formed_chats():
    def of_the_customer(texts):
        own = [re.findall(r"(?m)^Customer:.*", text) for text in texts]
        return saturating([" ".join(lines) + " good" * len(lines) for lines in own])

    def value(kept):
        numbers = iter(range(4))
        left = [(name, [it for it in said if next(numbers) in kept]) for name, said in TURNS]
        return logit(of_the_customer(["\n".join(" ".join([n, *s]) for n, s in left if s)])[0])

    e = cw.explain(of_the_customer, CHAT, label=1, estimator="exact", refine=4)
    assert e.values == pytest.approx(brute_force(value, 4))
    assert [child.text for child in e.chunks[0].children] == ["Customer: It", "is", "awful", "."]


@pytest.mark.parametrize("by", ["sentence", "line", "paragraph", "word", halves])
def test_held_parts_stay_in_every_call_and_out_of_the_game(by):
    seen = []

    def watched(texts):
        seen.extend(texts)
        return keywords(texts)

    e = cw.explain(watched, MAIL, by=by, hold=["signature", "quoted"], label=1)
    assert all(
        "Thanks,\nA. Good" in text and text.endswith("wrote:\n> It is superb.") for text in seen
    )
    assert e.chunks[-1].end == MAIL.index("\n\nThanks")
    assert (e.base, e.score) == pytest.approx((3, 0.5))
    assert "not explained: 1 quoted reply, 1 signature" in " ".join(e.notes)


def test_holding_nothing_or_everything_is_said():
    assert "no signature was found" in cw.explain(keywords, CHAT, hold=["signature"]).notes[0]
    assert "No turns were found" in cw.explain(keywords, MAIL, by="turn").notes[0]
    with pytest.raises(cw.InputError, match="Every part of the text is held"):
        cw.explain(keywords, CHAT, hold=["turn"])
    with pytest.raises(cw.InputError, match="Did you mean 'quoted'"):
        cw.explain(keywords, MAIL, hold=["quote"])


@pytest.mark.parametrize(
    ("text", "options", "statement"),
    [
        (MAIL, {}, "Without the quoted reply the label becomes"),
        (CHAT, {}, "Without the agent&#39;s first turn the"),
        ("Ann: dull\nBo: no\nAnn: So. It is good", {}, "Without part of Ann&#39;s second turn the"),
        ("Ann: dull\nBo: no\nAnn: So. It is good", {"by": "turn"}, "Without Ann&#39;s second turn"),
        ("## A good lamp\nIt is dull.", {}, "Without this heading the"),
    ],
)
def test_statements_name_the_part(text, options, statement):
    assert statement in cw.explain(keywords, text, **options).to_html()


def test_markup_is_no_litter_and_other_text_stays_as_it_is():
    def shown(text):
        page = cw.explain(keywords, text).to_html()
        return re.sub(r"<[^>]*>", "", page.split('class="cw-text"')[1].split("</div>")[0])

    assert shown("<p>So <b>good</b> &amp; new.<br /><br />Dull.</p>").endswith(
        ">So good &amp; new.\n\nDull."
    )
    assert shown("## Hi\nA **good** f**k.\n> > No").endswith(">Hi\nA good f**k.\nNo")
    assert shown("BP <90 <b>note. good").endswith(">BP &lt;90 &lt;b&gt;note. good")
    assert "&lt;script&gt;go()" in shown("<p>good</p><script>go()</script>")


def test_a_long_quoted_reply_is_read_in_windows_and_stays_one_chunk():
    text = "It is awful.\n\n" + "> It is a very good lamp.\n" * 8
    e = cw.explain(cw.load_model(keywords, window=16), text, long="windows")
    assert len(e.windows) > 3
    assert [chunk.kind for chunk in e.chunks] == ["sentence", "quoted"]
    assert not e.unread


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    name = f"splitter_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(
        "CUT = 3\n"
        "def cut(text): return [(0, CUT), (CUT, len(text))]\n"
        "def broken(text): return text.splt()\n"
    )
    monkeypatch.chdir(tmp_path)
    return name


def test_a_splitter_on_the_command_line(command, own_module):
    arguments = "explain", MAIL, "--model", "support:keywords", "--json"
    held = "--hold", "quoted", "--hold", "signature"
    chunks = json.loads(command(*arguments, "--by", f"{own_module}:cut", *held)[1])["chunks"]
    assert [chunk["text"] for chunk in chunks] == ["Hi,", "The lamp is awful. It is dull."]
    for name, cause in {
        "broken": "failed (AttributeError",
        "CUT": "is not a function",
        "x": "import",
    }.items():
        status, _, error = command(*arguments, "--by", f"{own_module}:{name}")
        assert status == 1
        assert cause in error


@pytest.mark.parametrize("job", [cw.explain_corpus, cw.audit])
def test_a_job_takes_a_splitter_and_never_mixes_two(job, own_module, tmp_path):
    def carried_out(by, **options):
        by = [by] if job is cw.audit else by
        return job(
            keywords, ["So good.", "So dull."], tmp_path / "out", by=by, progress=False, **options
        )

    done = carried_out(f"{own_module}:cut", limit=1)
    if job is cw.audit:
        assert done.documents == 1
        assert f"means a chunk from {own_module}:cut" in " ".join(done.notes)
    else:
        assert [it.text for it in next(iter(done)).explanation.chunks] == ["So ", "good."]
    for other in (halves, "sentence"):
        with pytest.raises(cw.InputError, match="other settings"):
            carried_out(other)
    module = __import__(own_module)
    module.CUT = 2
    with pytest.raises(cw.InputError, match="now gives other chunks"):
        carried_out(module.cut)
    module.CUT = 3
    assert carried_out(module.cut).counts["failed"] == 0


def test_a_stored_explanation_without_a_version_was_split_by_the_first():
    e = cw.Explanation.from_json((ROOT / "tests/formats/explanation-1.json").read_bytes())
    assert (e.settings.split_version, e.chunks[0].kind) == (1, None)
    text = "BP was <90 today. She is good. Pulse stayed >120."
    assert cw.explain(keywords, text).settings.split_version == 3
    assert np.count_nonzero(cw.explain(keywords, text).values == 0) == 2
