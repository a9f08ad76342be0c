"""Creating a study, and taking it from a real server on loopback."""

import io
import json
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

import httpx
import pandas as pd
import pytest
from studies import DOCUMENTS, MODEL, SECRET, STEPS, Simulated, field, in_process, rows, serving
from support import ROOT

import chunkwise as cw
from chunkwise.cli import main
from chunkwise.study.design import highlights
from chunkwise.study.store import opened
from chunkwise.study.wording import read_wording


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    pd.DataFrame(DOCUMENTS).to_csv(folder / "films.csv", index=False)
    arguments = ["study", "create", folder / "films.csv", *MODEL, "--questions", "6"]
    with redirect_stderr(io.StringIO()) as said, pytest.raises(SystemExit) as ended:
        main(list(map(str, [*arguments, "--top", "0.2", "--out", folder / "study"])))
    assert ended.value.code == 0, said.getvalue()
    assert "wrong on 2 of the 6" in said.getvalue()
    assert "In 6 texts, 20% of the words is less than a whole sentence" in said.getvalue()
    return folder / "study"


@pytest.fixture
def folder(created, tmp_path):
    return shutil.copytree(created, tmp_path / "study")


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, timeout=30, limits=httpx.Limits(max_connections=None)) as it:
        yield it


def test_highlights_by_hand():
    text = "Unbelievable plot here. A very good cast, truly. So it ends."

    def explained(spans, values):
        def model(texts):
            return [
                sum(v for (s, e), v in zip(spans, values, strict=True) if text[s:e] in it)
                for it in texts
            ]

        return cw.explain(cw.load_model(model, outputs="logits"), text, by=spans, label="1")

    # By their sum the pieces of the first word would lead; by their mean they come third.
    tokens = explained([(0, 2), (2, 8), (8, 12), (13, 17), (31, 35)], [3, 1, -1, 1.5, 2])
    sentences = explained([(0, 23), (24, 48), (49, 60)], [1, 2, 3])

    def shown(share):
        return [
            [span.of(text) for span in spans]
            for spans in highlights(tokens, sentences, share).values()
        ]

    assert shown(0.2) == [[], ["plot", "good"], ["So it"]]
    assert shown(0.46)[2] == ["A very", "So it ends."]


def test_finished_runs_give_the_same_study(created, tmp_path, command):
    runs = ["--run", created / "by-sentence", "--run", created / "by-token"]
    status, out, _ = command(
        "study", "create", *runs, "--questions", 6, "--top", 0.2, "--out", tmp_path
    )
    assert (status, "Recruit" in out) == (0, True)
    assert rows(tmp_path, "SELECT * FROM questions") == rows(created, "SELECT * FROM questions")
    assert "already holds" in command("study", "create", *runs, "--out", tmp_path)[2]
    assert "one --run made" in command("study", "create", *runs[:2], "--out", tmp_path / "x")[2]
    assert "only 6 different" in command("study", "create", *runs, "--out", tmp_path / "x")[2]


@pytest.mark.parametrize(("alpha", "chance"), [(0.01, "99%"), (0.2, "80%")])
def test_the_verdict_uses_the_alpha_of_the_plan(created, tmp_path, command, alpha, chance):
    runs = ["--run", created / "by-sentence", "--run", created / "by-token"]
    command("study", "create", *runs, "--questions", 6, "--alpha", alpha, "--out", tmp_path)
    with in_process(tmp_path) as client:
        for number in range(9):
            (person := Simulated("/", f"simulated-{number}", client)).start()
            person.finish()
        rows(tmp_path, "UPDATE questions SET truth = 'hated'")  # so all pass the checks
        assert f"a chance of {chance}" in client.get("results", auth=("", SECRET)).text

    def printed(*flags):
        return json.loads(command("study", "analyze", tmp_path, "--json", *flags)[1])["verdict"]

    assert cw.analyze_study(tmp_path).verdict.alpha == printed()["alpha"] == alpha
    assert printed() == printed("--alpha", alpha)
    assert printed()["effects"] != printed("--alpha", 0.05)["effects"]


def test_options_that_finished_runs_would_ignore_are_refused(created, tmp_path, command):
    given = ["study", "create", "--run", created / "by-sentence", "--run", created / "by-token"]
    given += ["--questions", 4, "--seed", 3, "--out", tmp_path]
    for flags in (["--method", "ig"], ["--labels", "no,yes"], ["--limit", 5]):
        status, _, message = command(*given, *flags)
        assert (status, f"{flags[0]} would have no effect" in message) == (1, True)
    assert command(*given)[0] == 0


def test_each_condition_in_a_browser_with_a_reload_and_a_restart(folder, browser, command):
    marks, codes, asked = {}, {}, []
    with serving(folder) as server:
        for number in range(3):
            context = browser.new_context(viewport={"width": 360, "height": 700})
            page, name = context.new_page(), f"simulated-{number}"
            page.clock.install()
            page.on("request", lambda request: asked.append(request.url))
            page.goto(f"{server.url}?PROLIFIC_PID={name}")
            page.get_by_label("I have read this").check()
            page.get_by_role("button", name="Start").click()
            marks[name] = set()
            for step in range(1, STEPS + 1):
                page.get_by_text(f"Text {step} of {STEPS}").wait_for()
                page.wait_for_load_state()
                text = page.inner_text(".cw-reading")
                if step == STEPS // 2:
                    page.reload()
                    assert page.inner_text(".cw-reading") == text
                assert "<b>long</b>" in text or "To show that" in text
                assert "hidden-" not in page.content()
                assert page.evaluate("document.documentElement.scrollWidth") <= 360
                marks[name] |= set(page.locator("mark").all_inner_texts())
                if is_down := (number, step) == (0, 6):
                    server.kill()
                page.clock.fast_forward(500)  # past the guard against double taps
                page.keyboard.press(
                    "2" if any(w in text for w in ("liked", "superb", "good")) else "1"
                )
                if is_down:
                    page.get_by_text("not saved yet").wait_for()
                    server.start()
            codes[name] = page.inner_text(".cw-code")
            context.close()
    assert all(url.startswith(server.url) for url in asked)
    assert dict(rows(folder, "SELECT platform_id, code FROM participants")) == codes
    shown = {
        it: marks[who]
        for who, it in rows(folder, "SELECT platform_id, condition FROM participants")
    }
    assert (shown["control"], shown["sentence"]) == (set(), {"It is"})
    assert {"superb", "awful"} < shown["token"]
    found = json.loads(command("study", "analyze", folder, "--json", "--csv", folder / "a.csv")[1])
    assert found["simulated"]
    for each in found["conditions"].values():
        assert (each["correct"], each["answers"], each["figures"]["followed_wrong"]["value"]) == (
            4,
            6,
            1,
        )
    again = json.loads(command("study", "analyze", folder / "a.csv", "--json")[1])
    assert again["conditions"] == found["conditions"]


def test_nobody_answers_twice_or_for_another_or_reads_the_results(folder, client):
    secret = (folder / "owner.secret").read_text().strip()
    with serving(folder, "--require-id") as server:
        ann, other, thief = (Simulated(server.url, it, client) for it in ("ann", "-other", "ann"))
        thief.arrive()  # before the id is taken
        assert [ann.start().status_code, other.start().status_code] == [303, 303]
        assert [thief.agree().status_code, ann.start().status_code] == [409, 303]
        assert thief.answer(0, 0).status_code == 403
        assert ann.answer(0, 0, proof=other.proof).status_code == 403
        assert [ann.answer(*it).status_code for it in [(1, 0), (0, 2), (0, "²"), (-1, 0)]] == [
            400
        ] * 4
        assert [ann.answer(0, choice, time=10**9).status_code for choice in (1, 0)] == [303, 303]
        assert ann.answer(1, 0, more="x" * 5000).status_code == 413
        assert ann.send("GET", params={"pid": "someone"}).status_code == 409
        assert field("position", ann.send("GET").text) == "1"
        client.cookies.clear()
        assert client.get(server.url).status_code == 400
        assert client.get(server.url, headers={"Host": "other.example"}).status_code == 421
        assert client.get(f"{server.url}docs").status_code == 404
        for path in ("results", "answers.csv"):
            assert client.get(server.url + path).status_code == 401
            assert (reply := client.get(server.url + path, auth=("", secret))).status_code == 200
        assert "'-other" in reply.text
        guesses = [
            client.get(f"{server.url}results", auth=("", "x")).status_code for _ in range(15)
        ]
        assert (guesses[0], guesses[-1]) == (401, 429)
        assert secret not in server.kill()
        server.start()
    [(answer, seconds)] = rows(folder, "SELECT answer, seconds FROM answers")
    assert answer == "liked"
    assert seconds < 10**5
    assert len(rows(folder, "SELECT * FROM participants")) == 2


@pytest.mark.slow
def test_200_simulated_participants_and_a_kill_lose_no_answer(folder, client):
    acknowledged, halfway = {}, threading.Event()

    def take_part(number):
        who, rng = Simulated(server.url, f"simulated-{number}", client), random.Random(number)
        assert who.start().status_code == 303
        for position in range(STEPS):
            choice = rng.randrange(2)
            assert who.answer(position, choice).status_code == 303
            acknowledged[who.name, position] = ("hated", "liked")[choice]
            if len(acknowledged) > 100 * STEPS:
                halfway.set()
        return who.retries

    with serving(folder) as server, ThreadPoolExecutor(200) as pool:
        retries = pool.map(take_part, range(200))
        assert halfway.wait(120)
        server.kill()
        server.start()
        assert sum(retries) > 0
    query = "SELECT platform_id, position, answer FROM answers, participants"
    query += " WHERE number = participant"
    kept = rows(folder, query)
    assert len(kept) == 200 * STEPS
    assert {(name, position): answer for name, position, answer in kept} == acknowledged
    conditions, orders = zip(
        *rows(folder, "SELECT condition, questions FROM participants"), strict=True
    )
    assert sorted(Counter(conditions).values()) == [66, 67, 67]
    assert len(set(orders)) > 150


def test_wording_can_be_edited_but_checks_not_once_someone_has_started(folder):
    path, labels = folder / "study.toml", ["hated", "liked"]
    with opened(folder) as study:
        study.open_with(read_wording(folder, labels))
        study.enrol("key", None)
        path.write_text(path.read_text("utf-8").replace("short texts", "films"), "utf-16")
        study.open_with(wording := read_wording(folder, labels))
        assert wording.title == "Label films"
        wording.attention_checks.pop()
        with pytest.raises(cw.ChunkwiseError, match="checks have changed"):
            study.open_with(wording)
    path.write_text('titel = "x"')
    with pytest.raises(cw.ChunkwiseError, match="Did you mean 'title'"):
        read_wording(folder, labels)


def test_format_version_1_opens(tmp_path, command):
    shutil.copytree(ROOT / "tests" / "formats" / "study-1", folder := tmp_path / "old")
    found = json.loads(command("study", "analyze", folder, "--json")[1])
    sample = json.loads((folder / "analysis.json").read_text())
    assert found["conditions"].keys() == sample["conditions"].keys()
    assert all(
        found["conditions"][it]["each"] == sample["conditions"][it]["each"]
        for it in found["conditions"]
    )
    with opened(folder) as study:
        study.open_with(read_wording(folder, study.facts["labels"]))
        assert study.participant("key 0").finished
