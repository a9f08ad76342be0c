import gzip
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import DEMO_MODEL, REVIEW, REVIEW_VALUES, ROOT, in_a_process

import chunkwise as cw

KEYWORDS = ("--model", "support:keywords")
SAVED = "The café’s cast is superb.\n\nThe plot\nis dull."


@pytest.fixture
def run(command):
    return partial(command, "explain")


@pytest.mark.torch
@pytest.mark.network
def test_the_demo_model_is_the_default_and_says_so(run, tmp_path):
    status, out, err = run("I loved it. The seats were awful.", "--html", tmp_path / "out.html")
    assert status == 0
    assert out.startswith("The model says ")
    assert DEMO_MODEL in err
    assert "I loved it." in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_json_is_all_that_reaches_standard_output(run, tmp_path, monkeypatch):
    source = (
        "import support\nprint('loading')\nmodel = lambda t: print('hi') or support.keywords(t)"
    )
    (tmp_path / "chatty.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    status, out, err = run("-", "--json", "--model", "chatty:model", stdin=REVIEW.encode())
    assert status == 0
    assert [chunk["value"] for chunk in json.loads(out)["chunks"]] == pytest.approx(REVIEW_VALUES)
    assert "loading" in err


def test_flags_reach_the_explanation(run):
    settings = {
        "by": "word",
        "estimator": "kernel",
        "scale": "probability",
        "budget": 120,
        "seed": 4,
    }
    flags = [each for name, value in settings.items() for each in (f"--{name}", value)]
    _, out, _ = run(REVIEW, *KEYWORDS, "--json", "--labels", "no, yes", "--label", "no", *flags)
    record = json.loads(out)
    assert record["label"] == "no"
    assert record["settings"].items() >= settings.items()


@pytest.mark.parametrize(
    "data",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.encode("utf-16"),
        SAVED.encode("utf-16-be"),
        SAVED.encode("utf-32"),
        SAVED.encode("cp1252"),
        SAVED.replace("\n", "\r\n").encode() + b"\r\n\x1a",
        SAVED.replace("\n", "\r").encode(),
    ],
    ids=["bom", "utf-16", "utf-16 unmarked", "utf-32", "cp1252", "dos", "old mac"],
)
def test_a_file_gives_the_same_result_however_it_was_saved(run, tmp_path, data):
    (tmp_path / "text.txt").write_bytes(data)
    status, out, _ = run("--file", tmp_path / "text.txt", *KEYWORDS, "--json")
    typed = json.loads(run(SAVED, *KEYWORDS, "--json")[1])
    assert (status, json.loads(out)) == (0, typed | {"title": "text.txt"})


def test_an_encoding_that_cannot_be_told_must_be_named(run):
    data = "Фильм очень хороший.".encode("cp1251")
    assert "--encoding" in run("-", *KEYWORDS, stdin=data)[2]
    assert "Фильм очень" in run("-", *KEYWORDS, "--encoding", "cp1251", stdin=data)[1]


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ([""], b"", "empty"),
        ([], b" \n", "empty"),
        (["-"], b"a" * 1_000_001, "limit is 1,000,000"),
        (["-"], b"a" * 5_000_000, "limit of 4 MB"),
        (["-"], b"%PDF-1.7", "a PDF"),
        (["-"], gzip.compress(b"Fine."), "gzip"),
        (["--file", "absent.txt"], b"", "Could not read absent.txt"),
        (["Fine.", "--file", "a.txt"], b"", "not both"),
        ([ROOT / "README.md"], b"", "use --file"),
        (["Fine.", "--html", "absent/out.html"], b"", "no folder"),
        (["--file", ROOT / "LICENSE", "--html", ROOT / "LICENSE"], b"", "overwrite"),
        (["Fine.", "--label", "\x1b[2J"], b"", "Unknown label"),
        (["Fine.", "--language", "xx"], b"", "Unknown language"),
        (["Fine.", "--removal", "blank"], b"", "Unknown removal"),
        (["Fine.", "--budget", "many"], b"", "--budget"),
        (["Fine.", "--colour"], b"", "No such option"),
    ],
    ids=lambda value: None if isinstance(value, bytes) else str(value)[-20:],
)
def test_bad_input_is_one_line_and_a_failure(run, arguments, stdin, message):
    status, out, err = run(*arguments, *KEYWORDS, stdin=stdin)
    assert status in (1, 2)
    assert out == ""
    [line] = err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert "\x1b" not in line


class EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("x-error-code", "RepoNotFound")
        self.end_headers()

    do_HEAD = do_GET


@pytest.mark.parametrize(("running", "message"), [(True, "no such model"), (False, "unreachable")])
@pytest.mark.torch
@pytest.mark.slow
def test_an_unknown_model_or_no_network_is_one_line(tmp_path, running, message):
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        if running:
            threading.Thread(target=hub.serve_forever, daemon=True).start()
        else:
            hub.server_close()
        result = in_a_process(
            *("-m", "chunkwise", "explain", "Fine.", "--model", "nobody/nothing"),
            HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
            HF_HOME=str(tmp_path),
        )
        if running:
            hub.shutdown()
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert message in line


@pytest.mark.parametrize(
    "arguments", [["--help"], ["explain", "--help"], ["explain", REVIEW, *KEYWORDS]]
)
def test_torch_is_imported_only_for_a_transformer(arguments):
    result = in_a_process("-X", "importtime", "-m", "chunkwise", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "chunkwise.cli" in imported
    assert not imported & {"torch", "transformers", "pandas", "scipy", "sklearn"}


def test_a_terminal_that_cannot_show_every_character():
    arguments = ("-m", "chunkwise", "explain", "退款 is good. It is dull.", *KEYWORDS)
    result = in_a_process(*arguments, PYTHONIOENCODING="ascii")
    assert result.returncode == 0
    assert "\\u9000" in result.stdout


@pytest.fixture
def of_fields(run, tmp_path, monkeypatch):
    (tmp_path / "lengths.py").write_text("model = lambda inputs: [len(str(it)) for it in inputs]")
    monkeypatch.chdir(tmp_path)
    return partial(run, "--json", "--model", "lengths:model", "--outputs", "scores")


def test_fields_and_chats_come_from_json_or_from_flags(of_fields, tmp_path):
    asked = {"question": "Is 1=1?", "passages": ["It is. Truly.", "No."]}
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}]
    (tmp_path / "asked.json").write_text(json.dumps(asked), encoding="utf-16")
    flags = ["--field", "question=Is 1=1?", *(f"--field=passages={it}" for it in asked["passages"])]
    for source in (["--input", "asked.json"], flags):
        status, out, _ = of_fields(*source, "--hold", "question", "--by", "item")
        e = cw.Explanation.from_json(out)
        assert (status, e.input, [it.item for it in e.chunks]) == (0, asked, [0, 1])
    _, out, _ = of_fields("--input", "-", "--hold", "user", stdin=json.dumps(chat).encode())
    e = cw.Explanation.from_json(out)
    assert (e.input, [it.role for it in e.chunks]) == (chat, ["system"])

    _, out, err = of_fields("--file", "asked.json")
    assert cw.Explanation.from_json(out).input == json.dumps(asked)
    assert "use --input" in err


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (["--input", "-"], '{"a": "Hi."}\n{"a": "Ho."}', "not JSON (Extra data: line 2"),
        (["--input", "-"], '["Hi.", "Ho."]', "one list of messages"),
        (["--input", "-"], '{"a": "Hi.", "a": "Ho."}', "'a' is given twice"),
        (["--input", "-"], '{"a": "Hi.", "b": {"c": 1}}', "The field 'b'"),
        (["--input", "absent.json"], "", "absent.json"),
        (["--field", "Hello"], "", "NAME=TEXT"),
        (["--field", "a=Hi.", "Hello."], "", "only one of"),
        (["--field", "body=Hi.", "--hold", "bdy"], "", "Did you mean 'body'"),
    ],
)
def test_bad_fields_are_refused_before_the_model_loads(run, arguments, stdin, said):
    status, _, err = run(*arguments, "--model", "absent:model", stdin=stdin.encode())
    assert (status, said in " ".join(err.split())) == (1, True), err
