"""POST /reasons, its bounds and its guards, on a real server on loopback."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx
import numpy as np
import pandas as pd
import pytest
import skops.io
from applicants import JOBS, MODEL, ROW, TABLE, Held, explainer_of, risk, serving_rows
from fastapi.testclient import TestClient
from support import ROOT
from workbenches import Clock, until

import chunkwise as cw

TOKEN = "sixteen letters!"
AS_JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client():
    with serving_rows(id_column="case", max_rows=20, max_characters=500) as client:
        yield client


def post(client, body):
    content = body if isinstance(body, str) else json.dumps(body)
    return client.post("reasons", content=content, headers=AS_JSON)


def with_cell(column, written):
    """Return ROW as JSON, with one cell exactly as it is written here."""
    return json.dumps(ROW | {column: "?"}).replace('"?"', written)


def log_odds(rows):
    return -MODEL.decision_function(rows)  # of "bad", which is the first class


def test_the_answer_is_the_models_own_and_has_pythons_names(client):
    answer, found = post(client, ROW).json(), explainer_of().reasons(ROW)
    [chance] = MODEL.predict_proba(pd.DataFrame([ROW]))[:, 0]
    assert (answer["decision"]["level"], answer["decision"]["declined"]) == (chance, True)
    # For a linear model, a group's value is what the background's mean gains from its cells.
    groups = {"capacity": ["income", "debt"], "late": ["late"], "job": ["job"]}
    given = {name: TABLE.assign(**{it: ROW[it] for it in own}) for name, own in groups.items()}
    gains = {name: (log_odds(rows) - log_odds(TABLE)).mean() for name, rows in given.items()}
    assert answer["values"] == pytest.approx(gains, abs=1e-9)
    assert answer.pop("reasons") == list(map(asdict, found))
    assert answer.pop("decision") == asdict(found.decision)
    assert (answer.pop("id"), answer.pop("notes"), answer.pop("note_codes")) == (None, [], [])
    assert answer == {name: getattr(found, name) for name in answer}


def test_a_row_may_be_bare_wrapped_or_in_a_list(client):
    alone = post(client, ROW).json()
    assert post(client, {"row": ROW}).json() == alone
    assert post(client, [ROW]).json() == post(client, {"rows": [ROW]}).json() == [alone]
    assert post(client, {"row": ROW, "k": 1}).json()["reasons"] == alone["reasons"][:1]
    assert post(client, []).json() == []
    assert post(client, {name.upper(): cell for name, cell in ROW.items()}).json() == alone
    assert post(client, ROW | {"income": "31.5", "late": 3.0}).json()["values"] == alone["values"]


@pytest.mark.parametrize("names", [["row"], ["rows", "k"], ["row", "rows", "model"]])
def test_a_column_may_have_the_name_of_a_field(names):
    table, row = pd.DataFrame(dict.fromkeys(names, (1.0, 3.0))), dict.fromkeys(names, 5)
    explainer = explainer_of(lambda it: it.sum(axis=1), table, None, adverse="high", cutoff=9)
    with serving_rows(explainer) as client:
        answers = [post(client, it).json() for it in (row, {"row": row, "k": 9})]
        answers += post(client, {"rows": [row]}).json()
        nested = post(client, row | {names[0]: [5] if names[0] == "row" else {}}).json()
    assert [it["values"] for it in answers] == [pytest.approx(dict.fromkeys(names, 3))] * 3
    assert nested["column"] == names[0]


BAD_ROWS = [
    (with_cell("income", '"lots"'), "income", "'lots', which is not a number"),
    (with_cell("income", "null"), "income", "missing"),
    (with_cell("income", "NaN"), "income", "missing"),
    (with_cell("income", "-Infinity"), "income", "infinite"),
    (with_cell("income", "1e999"), "income", "too large"),
    (with_cell("late", "9" * 5000), "late", "too large"),
    (with_cell("income", "true"), "income", "give a number"),
    (with_cell("income", "[31.5]"), "income", "a list or an object"),
    (with_cell("job", '{"title": "clerk"}'), "job", "a list or an object"),
    (with_cell("job", '"pilot"'), "job", "pilot"),
    (with_cell("job", '"\\ud83d"'), "job", "half of a character"),
    (with_cell("debt", '0.1, "debt": 0.9'), "debt", "twice"),
    (json.dumps(ROW).replace("income", "incme"), "income", "incme"),
    (json.dumps({name: ROW[name] for name in ("income", "late", "job")}), "debt", "debt"),
]


@pytest.mark.parametrize(("body", "column", "said"), BAD_ROWS, ids=lambda it: it[:20])
def test_a_bad_cell_gets_a_422_that_names_its_column(client, body, column, said):
    reply = post(client, body)
    assert (reply.status_code, reply.json()["column"]) == (422, column)
    assert column in reply.json()["detail"]
    assert said in reply.json()["detail"]


def test_in_a_list_a_bad_row_fails_alone_and_the_rest_keep_their_order(client):
    rows = [json.dumps(ROW | {"late": 0, "case": "a"}), *(body for body, _, _ in BAD_ROWS)]
    rows += ['"a text"', with_cell("job", f'"{"x" * 501}"'), json.dumps(ROW | {"case": 7})]
    reply = post(client, f"[{','.join(rows)}]")
    first, *bad, text, long, last = reply.json()
    assert (reply.status_code, text["status"], long["status"]) == (200, 422, 413)
    assert [first, *bad, last] == [post(client, it).json() for it in [*rows[:-3], rows[-1]]]
    assert [(it["id"], it["decision"]["declined"]) for it in (first, last)] == [
        ("a", False),
        (7, True),
    ]


def test_null_and_nan_are_missing_and_odd_cells_get_notes(client):
    null, nan = (post(client, with_cell("debt", it)).json() for it in ("null", "NaN"))
    [score] = log_odds(pd.DataFrame([ROW | {"debt": np.nan}]))
    assert [null["score"], nan["score"]] == pytest.approx([score, score])
    assert "far outside" in post(client, ROW | {"income": 1e6}).json()["notes"][0]
    assert "'cutoff'" in post(client, ROW | {"cutoff": {"at": 0.2}}).json()["notes"][0]
    assert post(client, ROW | {"Case": "L1"}).json() == post(client, ROW).json() | {"id": "L1"}
    for huge in ("1e300", "1e308", "9" * 30):  # the answer must still be JSON
        json.loads(post(client, with_cell("late", huge)).text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"row": ROW, "top": 2}, 422, "Unknown field 'top'; choose from row, k"),
        ({"row": ROW, "model": "os:system"}, 422, "cannot name a model"),
        ({"row": ROW, "rows": [ROW]}, 422, "Unknown field 'rows'"),
        ({"row": ROW, "k": "2"}, 422, "whole number"),
        ({"row": [ROW]}, 422, "with one object of cells"),
        ({"rows": ROW}, 422, "with a list of them"),
        (7, 422, "A row is a JSON object"),
        ([ROW] * 21, 413, "21 rows and this server takes 20"),
        ([ROW] * 2000, 413, "too large"),
        ('{"income": 1,\n}', 400, "line 2 column 1"),
        ("[" * 50_000, 400, "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused(client, body, status, said):
    reply = post(client, body)
    assert (reply.status_code, said in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize("path", ["reasons", "workbench/row"])
def test_the_guards_are_those_of_texts(path, monkeypatch):
    monkeypatch.setattr("chunkwise.web.guard.monotonic", lambda: 0.0)
    with serving_rows(token=TOKEN, max_rate=1) as client:
        assert [client.get(it).status_code for it in ("health", "openapi.json")] == [200, 401]
        assert client.post(path, json=ROW).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        others = [{"Origin": "null"}, {"Host": "other.example"}, {"Content-Type": "text/plain"}, {}]
        replies = [client.post(path, json=ROW, headers=it) for it in others]
        assert [it.status_code for it in replies] == [403, 421, 415, 200]
        assert [client.get("nothing").status_code for _ in range(7)] == [404] * 6 + [429]


def test_the_description_has_the_real_columns_and_no_real_row(client):
    description = client.get("openapi.json").json()
    assert list(description["paths"]) == ["/reasons", "/health"]
    body = description["paths"]["/reasons"]["post"]["requestBody"]["content"]["application/json"]
    cells, example = body["schema"]["anyOf"][0]["properties"], body["example"]
    assert (set(cells), cells["late"]["type"]) == (set(TABLE), ["number", "null"])
    assert set(cells["job"]["enum"]) == {*JOBS, None}
    medians = TABLE[["income", "debt"]].median().tolist()
    assert [example["income"], example["debt"]] == pytest.approx(medians, rel=0.03)
    assert (example["job"], example["late"]) == ("nurse", int(TABLE.late.median()))
    assert not TABLE[["income", "debt"]].isin([example["income"], example["debt"]]).any(axis=None)
    schemas = description["components"]["schemas"]
    answer, refusal = (post(client, it).json() for it in (example | {"late": 3}, {}))
    assert answer.keys() == schemas["ReasonsReply"]["properties"].keys()
    assert refusal.keys() == schemas["RowRefusalReply"]["properties"].keys()


def test_dates_flags_codes_and_free_text_have_an_example_that_works_and_is_nobodys():
    table = pd.DataFrame(
        {
            "since": pd.date_range("2020-01-01", periods=60),
            "online": np.arange(60) % 3 > 0,
            "band": pd.Categorical([10, 2, 2] * 20),
            "note": [f"Ann Lee of house {at} wrote this." for at in range(60)],
            "unused": np.nan,
        }
    )

    def model(rows):
        days = (rows.since - pd.Timestamp("2020-01-01")).dt.days
        return days + rows.online + rows.band.astype(int) + rows.note.str.len()

    with serving_rows(explainer_of(model, table, None, adverse="high", cutoff=9)) as client:
        described, page = client.get("openapi.json"), client.get("")
        route = described.json()["paths"]["/reasons"]["post"]
        example = route["requestBody"]["content"]["application/json"]["example"]
        assert post(client, example).json()["score"] == pytest.approx(
            30 + 1 + 2 + len("Not given.")
        )
    assert "Ann Lee" not in described.text + page.text


def test_calls_are_bounded_for_a_list_and_for_a_long_text():
    with serving_rows(explainer_of(risk), max_calls=30) as client:  # a row takes 2³ calls
        assert post(client, [ROW] * 3).status_code == 200
        assert post(client, [ROW] * 4).json()["detail"].endswith("a higher --max-calls.")
    table = TABLE[:3].assign(note="Fine.")
    with serving_rows(explainer_of(risk, table, text=["note"]), max_calls=200) as client:
        assert post(client, ROW | {"note": "One. Two."}).status_code == 200
        long = ROW | {"note": " ".join(f"Part {at} is here." for at in range(40))}
        for reply in (
            post(client, long),
            post(client, [long]),
            client.post("workbench/row", json=long),
        ):
            assert (reply.status_code, "allows 200" in reply.text) == (422, True)


def test_a_black_box_is_drawn_with_its_columns_and_all_the_calls_that_they_took():
    explainer = explainer_of(risk)
    with serving_rows(explainer) as client:
        html = client.post("workbench/row", json=ROW).json()["html"]
        failed = client.post("workbench/row", json=ROW | {"late": 99})
    assert "most of all because" in html
    assert f"from {explainer.explain(ROW).opened().calls} model calls" in html
    assert (failed.status_code, failed.json()["column"]) == (422, "late")


def test_fifty_clients_get_the_serial_answers(client):
    rows = [ROW | {"income": 20 + at, "job": [*JOBS, "pilot"][at % 4]} for at in range(50)]
    bodies = [rows[at : at + 3] if at % 10 == 0 else row for at, row in enumerate(rows)]
    serial = [post(client, body).text for body in bodies]
    with ThreadPoolExecutor(50) as pool:
        assert [it.text for it in pool.map(lambda body: post(client, body), bodies)] == serial
    assert len(set(serial)) > 35
    until(lambda: not client.queue)


def test_single_rows_pass_a_long_list_in_the_order_that_they_came():
    model = Held()
    with serving_rows(explainer_of(model), max_jobs=4) as client, ThreadPoolExecutor() as pool:
        replies = [pool.submit(post, client, [ROW | {"late": it} for it in (7, *range(10, 30))])]
        until(lambda: model.is_waiting)
        for late in (50, 51, 52):
            replies.append(pool.submit(post, client, ROW | {"late": late}))
            until(lambda: len(client.queue) == len(replies))
        assert post(client, ROW).status_code == 503  # the queue is full
        model.go.set()
        assert [it.result().status_code for it in replies] == [200] * 4
    order = list(dict.fromkeys(map(max, model.seen)))
    assert order[order.index(7) :] == [7, 50, 51, 52, *range(10, 30)]


def test_a_row_that_hangs_the_model_fails_alone(monkeypatch):
    model, clock = Held(), Clock(monkeypatch)
    with serving_rows(explainer_of(model)) as client, ThreadPoolExecutor() as pool:
        hung = pool.submit(post, client, ROW | {"late": 7})
        until(lambda: model.is_waiting)
        clock.advance(client.queue, 3600)
        assert (hung.result().status_code, "gave no answer for" in hung.result().text) == (
            504,
            True,
        )
        assert post(client, ROW).status_code == 200
        model.go.set()
        until(lambda: client.get("health").json()["status"] == "ok")


@pytest.mark.parametrize("note", ["One. Two. Three.", None])
def test_a_row_of_many_slow_calls_is_not_taken_to_hang(monkeypatch, note):
    def slow(rows):
        if rows.late.isin([7, 8]).any():
            order.append(rows.late.max())
        if rows.late.eq(7).any():
            until(lambda: len(client.queue) == 2 or 8 in order)
            clock.advance(client.queue, 15)
        return risk(rows)

    order, clock, table = [], Clock(monkeypatch), TABLE[:3].assign(note="Fine.")
    model = cw.load_model(slow, batch_size=6)
    explainer = explainer_of(model, table, text=["note"] if note else None)
    with serving_rows(explainer, deadline=20) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(post, client, ROW | {"late": 7, "note": note or "Fine."})
        until(lambda: order)
        second = post(client, ROW | {"late": 8, "note": "Fine."})
        assert (first.result().status_code, second.status_code) == (200, 200)
    assert order.count(7) > 2
    assert order[-1] == (7 if note else 8)  # a text gives way to the other client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    skops.io.dump(MODEL, folder / "m.skops")
    written = TABLE.assign(income=TABLE.income.map("{} kg".format), case=range(60), outcome="bad")
    written.to_csv(folder / "b.csv", sep=";", index=False)
    (folder / "g.toml").write_text('capacity = ["income", "debt"]')
    TABLE.to_csv(folder / "plain.csv", index=False)
    explainer_of().save(folder / "e.zip")
    return folder


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--model m.skops", "If it reads a table's rows, give --background"),
        ("--model applicants:risk", "If it reads a table's rows, give --background"),
        ("--model m.skops --cutoff 0.3 --top 2", "--cutoff, --top are only for a table's rows"),
        ("--model m.skops --groups g.toml --max-rows 5", "--groups, --max-rows are only for"),
        ("--background plain.csv", "Give --model too"),
        ("--background plain.csv --model some/hub-name", "--model takes a .skops file"),
        ("+ --by word --no-draft --window 99 --run r", "--run, --by, --draft, --window are only"),
        ("+ --refine 2 --versus good", "--refine, --versus are only for texts"),
        ("+ --adverse default", "--adverse must be one of its labels"),
        ("+ --adverse bad --cutoff 30", "between 0 and 1"),
        ("+ --explainer e.zip --seed 1", "--background, --seed are settled by --explainer"),
        ("--explainer e.zip --model applicants:risk", "This is not the model"),
        ("+ --groups hmeq", "Unknown column"),
        ("+ --drop income", "lacks a column that the model reads"),
        ("--background plain.csv --model applicants:risk --max-calls 3", "higher --max-calls"),
        ("--background plain.csv --model support:keywords", "The model"),
    ],
)
def test_a_fault_that_every_row_would_meet_stops_the_start(
    command, files, monkeypatch, flags, said
):
    monkeypatch.chdir(files)
    monkeypatch.setattr("chunkwise.web.listening.Site.serve", lambda *_: pytest.fail("It started"))
    flags = flags.replace("+", "--model m.skops --background plain.csv").split()
    status, _, message = command("serve", "--port", 0, *flags)
    assert status == 1
    assert said in message


def test_a_saved_explainer_is_served(client, command, files, monkeypatch):
    answers = []

    def ask(site, app, *_):
        with TestClient(app, "http://localhost") as own:
            answers.append(post(own, ROW).json())
            assert "Declined" in own.post("workbench/row", json=ROW).json()["verdict"]

    monkeypatch.setattr("chunkwise.web.listening.Site.serve", ask)
    flags = "--model", files / "m.skops", "--explainer", files / "e.zip", "--id-column", "case"
    assert command("serve", "--port", 0, "--no-token", *flags)[0] == 0
    assert answers == [post(client, ROW).json()]


def test_a_model_of_pairs_is_not_taken_for_one_of_rows(command, monkeypatch):
    monkeypatch.setattr("chunkwise.web.listening.Site.serve", lambda *_: None)
    monkeypatch.setattr("support.keywords", lambda pairs: [0.5 for _, _ in pairs])
    assert command("serve", "--port", 0, "--model", "support:keywords")[0] == 0


@pytest.mark.filterwarnings("ignore:Odd")
def test_the_command_answers_as_reasons_does_and_logs_no_cell(command, files, monkeypatch):
    monkeypatch.chdir(files)
    (files / "loud.py").write_text(
        "import warnings, skops.io\n"
        "fitted = skops.io.load('m.skops', skops.io.get_untrusted_types(file='m.skops'))\n"
        "def model(rows):\n"
        "    if rows.income.eq(77.125).any(): warnings.warn(f'Odd: {rows.income.max()}')\n"
        "    return fitted.predict_proba(rows)[:, 0]\n"
    )
    flags = "--model loud:model --background b.csv --groups g.toml --id-column case --drop outcome"
    flags = f"{flags} --adverse 1 --cutoff 0.4 --top 2 --columns".split()
    with subprocess.Popen(
        [sys.executable, "-m", "chunkwise", "serve", "--port", "0", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"CHUNKWISE_TOKEN": TOKEN, "PYTHONPATH": str(ROOT / "src")},
    ) as server:
        try:
            url = next(filter(None, (re.match(r"Serving at (\S+)", it) for it in server.stdout)))[1]
            with httpx.Client(
                base_url=url, trust_env=False, timeout=60, auth=("", TOKEN)
            ) as client:
                row = ROW | {"income": "77.125 kg", "case": "L9"}
                answer, refusal = post(client, [row, row | {"job": "Ann Lee"}]).json()
                assert client.post("workbench/row", json=row | {"job": "CLERK"}).status_code == 200
        finally:
            server.kill()
        logged = server.stdout.read()
    assert (refusal["id"], refusal["column"]) == ("L9", "job")
    assert not re.search(r"77\.1|Ann Lee|CLERK|L9", logged)
    pd.DataFrame([row]).to_csv("row.csv", index=False)
    assert command("reasons", "row.csv", *flags, "--out", "out.csv")[0] == 0
    written = pd.read_csv("out.csv").iloc[0]
    assert answer["values"] == pytest.approx(
        {it: written[f"value_{it}"] for it in answer["values"]}
    )
    assert [it["column"] for it in answer["reasons"]] == [
        *written.filter(regex=r"_\d_column").dropna()
    ]
