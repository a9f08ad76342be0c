"""A corpus in any form gives the same documents."""

import gzip

import pandas as pd
import polars as pl
import pytest
from support import keywords

import chunkwise as cw

IDS = ["007", "1e3", "007"]
TEXTS = ['It is "good",\nvery good.\n\nTrès bien; yes.', "NA", "A dull day. " * 2 + "x" * 140_000]
FRAME = pd.DataFrame({"Doc ID": IDS, "stars": [5, 1, 2], "Review": TEXTS, "LABEL": [1, 0, 0]})
SHORT = FRAME.assign(Review=[text[:200] for text in TEXTS])  # Excel's cells are
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "windows.csv": lambda path: path.write_bytes(
        FRAME.to_csv(sep=";", index=False).replace("\n", "\r\n").encode("cp1252")
    ),
    "unicode.txt": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16"),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=1),
    "a.parquet": FRAME.to_parquet,
    "a.feather": FRAME.to_feather,
    "parts": lambda path: FRAME.assign(part=[1, 1, 2]).to_parquet(path, partition_cols=["part"]),
    "a.xlsx": lambda path: SHORT.to_excel(path, index=False, startrow=2),
}


@pytest.fixture
def read(tmp_path):
    def run(corpus, **options):
        return cw.explain_corpus(
            keywords, corpus, tmp_path / "out", max_calls=0, progress=False, **options
        )

    return run


@pytest.fixture
def saved(tmp_path):
    def path_of(content, name="corpus.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return path_of


def documents(run):
    return [(result.id, result.text, result.truth) for result in run]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(name, read, tmp_path):
    WRITERS[name](tmp_path / name)
    run = read(tmp_path / name)
    texts = SHORT.Review if name == "a.xlsx" else TEXTS
    assert documents(run) == list(zip(IDS, texts, "100", strict=True))
    assert "Some ids repeat" in run.notes[-1]


@pytest.mark.parametrize(
    ("corpus", "ids"),
    [
        (FRAME, IDS),
        (pl.from_pandas(FRAME), IDS),
        (pl.Series(TEXTS), "123"),
        (FRAME.to_dict("records"), IDS),
        (FRAME[["Review"]].set_axis([5, 3, 8]), "538"),
        (FRAME.Review, "012"),
        (dict(zip("abc", TEXTS, strict=True)), "abc"),
        (iter(TEXTS), "123"),
    ],
    ids=["frame", "polars", "polars series", "dicts", "index", "series", "dict", "iterator"],
)
def test_from_python(corpus, ids, read):
    assert [each[:2] for each in documents(read(corpus))] == list(zip(ids, TEXTS, strict=True))


def test_no_printed_form_is_taken_for_a_text(read):
    assert [result.text for result in read([pl.Series(TEXTS), "Good."])] == [None, "Good."]
    with pytest.raises(cw.ChunkwiseError, match="collect"):
        read(pl.from_pandas(FRAME).lazy())


def test_a_folder(read, saved, tmp_path):
    saved("Très bien.\r\n".encode("utf-16"), "texts/pos/007.TXT")
    saved(gzip.compress(b"x"), "texts/neg/1.txt")
    for name in ("texts/results.parquet", "texts/pos/._007.txt", "texts/.git/a.txt"):
        saved("Not a document.", name)
    run = read(tmp_path / "texts", label_column="folder")
    assert documents(run) == [("neg/1.txt", None, "neg"), ("pos/007.TXT", "Très bien.", "pos")]
    assert "gzip" in next(run.problems()).reason
    assert "1 file not .txt" in run.notes[0]


@pytest.mark.parametrize(
    ("content", "name", "texts"),
    [
        ('"Good", he said.\n\nBad, sad.\n', "lines.txt", ['"Good", he said.', "Bad, sad."]),
        ("text\nGood, really.\nBad, sad.\n", "a.csv", ["Good, really.", "Bad, sad."]),
        ('id\ttext\n1\t"Good\n2\tBad "one"\n', "a.tsv", ['"Good', 'Bad "one"']),
        ("n,feedback\n1,The delivery was late again.\n", "a.csv", ["The delivery was late again."]),
        ("Exported,today\n\ntext,label\nGood.,1\nBad.,0\n", "a.csv", ["Good.", "Bad."]),
        ('{"text": "Good."}\n', "a.jsonl", ["Good."]),
        ('["Good.", "Bad."]', "a.json", ["Good.", "Bad."]),
        ('{"text": "A."}\n{"text": \n{"text": 7}\n{"id": 1}\n', "a.jsonl", ["A.", None, "7", None]),
        ("id,text\n1,Good, really.\n2,Bad.\n3,Fine.\n", "a.csv", [None, "Bad.", "Fine."]),
    ],
)
def test_files_as_they_come(content, name, texts, read, saved):
    assert [result.text for result in read(saved(content, name))] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "a,b\nThe first of two long texts here.,And the second of two long texts.\n",
            "'a' and 'b'",
        ),
        ("The cast is superb and more.\nThe plot is dull and much too long.\n", "no header"),
        ("id,text\n", "no documents"),
    ],
)
def test_what_is_unclear_is_refused(content, message, read, saved, tmp_path):
    with pytest.raises(cw.ChunkwiseError, match=message):
        read(saved(content))
    assert not (tmp_path / "out").exists()


def test_columns_can_be_named_and_are_not_guessed_among(read, saved):
    path = saved("user_id,shop_id,q,a\n1,2,Is it good?,It is dull.\n")
    run = read(path, text_column="Q", pair_column="a")
    assert documents(run) == [("1", ("Is it good?", "It is dull."), None)]
    assert "`id_column=`" in run.notes[0]
    assert documents(read(path, text_column="q", id_column="shop_id")) == [
        ("2", "Is it good?", None)
    ]
