"""One table, saved in the ways that people save tables, reads the same or says why not."""

import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import in_a_process

import chunkwise as cw
from chunkwise.files.frame import read_frame
from chunkwise.files.output import OutputFile, Work
from chunkwise.files.table import open_table

CLEAN = pd.DataFrame(
    {
        "amount": [12000, 1500, 700, 2500000],
        "ratio": [0.35, np.nan, 1.25, -3.75],
        "job": ["Café owner", 'The "boss", really', "none", "Café owner"],
        "owns": [True, False, False, True],
        "risk": ["good", "bad", "good", "bad"],
    }
)
CSV = CLEAN.to_csv(index=False)
HEADER, *LINES = CSV.splitlines(keepends=True)
BODY = "".join(LINES)
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",")
RECORDS = CLEAN.to_json(orient="records")


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", text)
        archive.writestr("__MACOSX/._data.csv", "")
    return buffer.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Loans")
    rows = CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()
    for row in [[], ["Loans, 2024"], [], list(CLEAN), *rows[:2], [], *rows[2:]]:
        sheet.append([None, *row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def written(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


STATA = CLEAN.astype({"owns": str})
SAVED = {
    "clean": CSV,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "tabs without quoting": CLEAN.to_csv(index=False, sep="\t", quoting=3, quotechar="'"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "backslashes": CLEAN.to_csv(index=False, doublequote=False, escapechar="\\"),
    "all quoted": CLEAN.to_csv(index=False, quoting=1),
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("2500000", "2.500.000").replace("1500", "1.500"),
    "thousands commas": CSV.replace("12000", '"12,000"').replace("1500", '"1,500"'),
    "thousands spaces": GERMAN.replace("12000", "12\u202f000"),
    "currency": CSV.replace("12000", "$12000").replace("700", "$700"),
    "other minus signs": CSV.replace("-3.75", "(3.75)").replace("0.35", "3.5E-1"),
    "marks for missing": CSV.replace(",,", ",#DIV/0!,"),
    "spellings": CSV.replace("Café owner", " Cafe\u0301  owner").replace("True", "TRUE"),
    "one spelt otherwise": HEADER + "".join(LINES[:3]) + LINES[3].replace("Café", "CAFÉ"),
    "padded": CSV.replace(",", ", ").replace(",  really", ", really"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Loans, as of May\n\n" + CSV,
    "padded title": "Loans;;;;\n;;;;\n" + GERMAN,
    "export details": "# Exported: 2025-02-06\nOwner:,Risk team\n" + CSV,
    "headings over columns": "Loan,Loan,Person,Person,Result\n" + CSV,
    "units": HEADER + "EUR,-,,,\n" + BODY,
    "totals": CSV + "Total,-2.15,,,\n",
    "empty rows": HEADER + "\n  \n" + ",,,,\n".join(LINES) + ",,,,\n\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "two files joined": HEADER + LINES[0] + HEADER + "".join(LINES[1:]),
    "code fence": f"```csv\n{CSV}```\n",
    "old Mac": CSV.replace("\n", "\r"),
    "BOM": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "UTF-16 without a mark": CSV.encode("utf-16-be"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "gzip": gzip.compress(CSV.encode("utf-8-sig")),
    "zip": zipped(CSV),
    "JSON": RECORDS,
    "indented JSON": json.dumps(CLEAN.to_dict("records"), indent=2),
    "JSON Lines": CLEAN.to_json(orient="records", lines=True) + "\n \n",
    "objects one after another": "\n".join(json.dumps(r, indent=1) for r in json.loads(RECORDS)),
    "an API's answer": f'{{"count": 4,\n"results": {RECORDS}}}',
    "pandas' default JSON": CLEAN.to_json(),
    "pandas' split JSON": CLEAN.to_json(orient="split"),
    "JSON of lists": json.dumps(CLEAN.to_dict("list")),
    "Parquet": CLEAN.to_parquet(),
    "Parquet of text": CLEAN.astype(str).to_parquet(),
    "Excel": workbook(),
    "Feather": written(CLEAN.to_feather),
    "Stata": written(STATA.to_stata, write_index=False),
    "newer Stata": written(STATA.to_stata, write_index=False, version=118),
}


@pytest.fixture
def read(tmp_path):
    def frame_of(content, decimal=None, categorical=(), **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(path, ["RISK"], **options)
        return read_frame(table, table.columns, categorical, decimal)

    return frame_of


@pytest.mark.parametrize("way", SAVED)
def test_it_reads_the_same(way, read):
    pd.testing.assert_frame_equal(read(SAVED[way]).data.reset_index(drop=True), CLEAN)


@pytest.mark.parametrize(
    ("way", "note"),
    [
        ("title", "header of .* is on line 3"),
        ("units", "holds units"),
        ("totals", "of totals, is left out"),
        ("currency", "without its '\\$'"),
        ("marks for missing", "'#DIV/0!' is taken to mean missing"),
        ("one spelt otherwise", "'Café owner' and 'CAFÉ owner' count as one"),
        ("Windows-1252", "read as cp1252"),
        ("Excel", "header of .* is on row 4.*largest sheet"),
    ],
)
def test_nothing_is_inferred_in_silence(way, note, read):
    assert read(CSV).notes == []
    assert pd.Series([" ".join(read(SAVED[way]).notes)]).str.contains(note).all()


MANY = "n,risk\n" + "".join(f"{number},good\n" for number in range(30))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "a header but no rows"),
        ("1,2,3,a\n4,5,6,b\n", "No header was found"),
        ("a,a,risk\n1,2,3\n", "more than one column called 'a'"),
        (MANY + "about 5,bad\n", "'about 5' on line 32"),
        ('n,risk\n"1,234",bad\n', "'1,234' on line 2, whose mark may be"),
        ("n;risk\n1.234;bad\n", '`decimal="point"`'),
        ("n;risk\n1.5;bad\n2,5;good\n", "one decimal mark"),
        (MANY + "1,5,bad\n", "line 32 .* where the header has no column"),
        (MANY + '1,"bad\n2,good\n', "line 32 .* do not pair up"),
        ("n,risk\n1,хорошо\n".encode("cp1251"), "`encoding=`"),
        (gzip.compress(CSV.encode())[:-20], "cut short"),
        (CLEAN.to_parquet()[:-20], "as Parquet"),
        (RECORDS[:-30], "Record 4 .* not valid JSON"),
        ('{"a": 1}\n{"a": \n', "line 2 .* not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        (b"%PDF-1.7", "a PDF"),
    ],
    ids=lambda value: None if isinstance(value, bytes) else str(value)[:20],
)
def test_what_is_unclear_is_named(content, message, read):
    with pytest.raises(cw.ChunkwiseError, match=message):
        read(content)


def test_options_settle_what_the_file_leaves_open(read):
    assert [read("n;risk\n1.234;bad\n", mark).data.n.item() for mark in ".,"] == [1.234, 1234]
    assert read("n,risk\n007,bad\n", categorical=["n"]).data.n.item() == "007"
    russian = "n,risk\n1,хорошо\n".encode("cp1251")
    assert read(russian, encoding="cp1251").data.risk.item() == "хорошо"
    with pytest.raises(cw.ChunkwiseError, match="Did you mean 'Loans'"):
        read(workbook(), sheet="loan")


def test_an_accent_far_into_a_large_file_decides_its_encoding(read):
    content = "job,risk\n" + "clerk,good\n" * 120_000 + "café,bad\n"
    assert read(content.encode("cp1252")).data.job.iloc[-1] == "café"


def test_ranges_beside_a_number_are_categories(read):
    frame = read("credits,risk\n1,good\n1,bad\n2-3,good\n")
    assert frame.data.credits.tolist() == ["1", "1", "2-3"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.text('ab ,;"\n\t\\é', max_size=8).map("x{}x".format), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_any_separator(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.mktemp("any") / "table.csv"
    rows = [[text, str(at)] for at, text in enumerate(texts)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["text", "n"], *rows])
    assert [row.cells for row in open_table(path, ["text"]).rows()] == rows


def test_a_json_list_larger_than_any_block_is_streamed_whole(tmp_path):
    records = [{"text": "x" * (at * 9001), "meta": {"id": at}} for at in range(20)]
    (path := tmp_path / "table.json").write_text(json.dumps(records))
    table = open_table(path)
    assert table.columns == ["text", "meta.id"]
    assert [row.cells for row in table.rows()] == [[r["text"], r["meta"]["id"]] for r in records]


def test_digits_led_by_a_zero_are_categories(read):
    frame = read("zip,month,rate,n,risk\n02134,01,0.5,0,bad\n2134,12,00.25,10,good\n")
    assert frame.data.iloc[:, :4].to_numpy().tolist() == [
        ["02134", "01", 0.5, 0],
        ["2134", "12", 0.25, 10],
    ]
    assert "'zip' is read as categories, since '02134' on line 2" in frame.notes[0]


def test_a_percentage_beside_a_bare_number_is_refused(read):
    with pytest.raises(cw.ChunkwiseError, match=r"'12.5%' on line 2 and '0.07' on line 3"):
        read("rate,risk\n12.5%,bad\n0.07,good\n")
    assert read("rate,risk\n12.5%,bad\n0,good\n").data.rate.tolist() == [12.5, 0]


@pytest.mark.parametrize("orient", ["index", "columns"])
@pytest.mark.parametrize(
    ("frame", "is_noted"),
    [
        (CLEAN.set_axis(list("wxyz")), False),  # told by the target's name
        (CLEAN.set_axis(list("wxyz")).drop(columns="risk"), False),  # by the cells' types
        (pd.DataFrame({"a": [1, 2], "b": [3, 4], "c": [5, 6]}), False),  # by the numbered rows
        (pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, list("xyz")), True),
    ],
    ids=["names", "types", "numbers", "nothing"],
)
def test_json_keyed_by_row_or_by_column(frame, is_noted, orient, read):
    found = read(frame.to_json(orient=orient))
    data = found.data.drop(columns=["index"] * (orient == "index"))
    pd.testing.assert_frame_equal(data.set_axis(frame.index), frame)
    assert any("which keys are its columns" in note for note in found.notes) == is_noted


def test_a_stray_cell_far_away_costs_no_memory(tmp_path):
    pytest.importorskip("resource")
    book = openpyxl.Workbook()
    for row in (["n", "risk"], [1, "bad"], [2, "good"]):
        book.active.append(row)
    book.active["XFD5000"].number_format = "0.00"  # a style alone takes no room
    for name in ("Notes", "Old"):
        sheet = book.create_sheet(name)
        sheet["A1"] = sheet["XFD5000"] = "x"
    book.save(path := tmp_path / "stray.xlsx")
    # In a process of its own, since running out of memory aborts it. One sheet would take 2.6 GB.
    script = (
        "import resource, sys; from chunkwise.files.table import open_table;"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31));"
        "print([row.cells for row in open_table(sys.argv[1]).rows()]);"
        "open_table(sys.argv[1], sheet='Old')"
    )
    ran = in_a_process("-c", script, path, OMP_NUM_THREADS="1")
    assert ran.stdout == "[[1.0, 'bad'], [2.0, 'good']]\n"
    assert "reaches as far as XFD5000" in ran.stderr


def test_a_stray_cell_in_an_open_document(read):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    gap = '<table:table-cell table:number-columns-repeated="999"/>'
    row = '<table:table-row table:number-rows-repeated="{}">{}</table:table-row>'

    def saved(last):
        rows = [(1, cell.format("risk")), (1, cell.format("bad")), (4997, gap), (1, last)]
        sheet = "".join(row.format(*each) for each in rows)
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr("content.xml", f'<table:table table:name="a">{sheet}</table:table>')
        return buffer.getvalue()

    assert read(saved(gap)).data.risk.tolist() == ["bad"]
    with pytest.raises(cw.ChunkwiseError, match="as far as ALL5000"):
        read(saved(gap + cell.format("x")))


def test_a_subfolder_gives_its_column_once_and_as_it_is_named(tmp_path):
    frame = pd.DataFrame({"n": [1, 2], "zip": ["02134", "10001"]})
    frame.to_parquet(tmp_path / "pandas", partition_cols=["zip"])
    pl.from_pandas(frame).write_parquet(tmp_path / "polars", partition_by="n")
    for writer in ("pandas", "polars"):
        rows = open_table(tmp_path / writer).rows()
        assert [row.cells for row in rows] == [(1, "02134"), (2, "10001")]


def test_a_folder_of_parquet_parts(tmp_path):
    CLEAN.to_parquet(tmp_path, partition_cols=["risk"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "_temporary").mkdir()
    CLEAN.to_parquet(tmp_path / "_temporary" / "draft.parquet")
    table = open_table(tmp_path)
    frame = read_frame(table, table.columns, (), None)
    pd.testing.assert_frame_equal(frame.data.set_axis([1, 3, 0, 2]).sort_index(), CLEAN)
    assert "Read 2 files" in frame.notes[0]
    with pytest.raises(cw.ChunkwiseError, match="overwrite the input"):
        OutputFile(next(tmp_path.glob("risk=bad/*")), Work.RUN, "parquet", [tmp_path])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(cw.ChunkwiseError, match="Delta table"):
        open_table(tmp_path)


def test_parts_keep_every_column_or_say_that_they_differ(tmp_path):
    with pytest.raises(cw.ChunkwiseError, match=r"no \.parquet files"):
        open_table(tmp_path)
    pd.DataFrame({"n": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"n": [2.5], "job": ["clerk"]}).to_parquet(tmp_path / "b.parquet")
    assert [row.cells for row in open_table(tmp_path).rows()] == [(1, None), (2.5, "clerk")]
    pd.DataFrame({"n": ["three"]}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(cw.ChunkwiseError, match="parts of one table"):
        open_table(tmp_path)


@pytest.mark.parametrize("name", ["table.xpt", "table.sas7bdat"])
def test_sas(name, read):
    """ReadStat wrote these files from CLEAN, with ``owns`` as 1 and 0."""
    data = read(Path(__file__).with_name(name).read_bytes()).data.reset_index(drop=True)
    pd.testing.assert_frame_equal(data, CLEAN.astype({"owns": int}))
