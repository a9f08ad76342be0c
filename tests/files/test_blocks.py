"""The quick ways through many cells give what the plain ways do."""

import datetime
import json
from decimal import Decimal

import pyarrow as arrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkwise.files.cells import ColumnType
from chunkwise.files.numbers import MarkEvidence, read_number
from chunkwise.files.table import open_table
from chunkwise.runs.jobs.tasks import decoded, encoded

COLUMNS = {
    "whole": arrow.array([2**62 + 1, None, -3]),
    "single": arrow.array([0.1, float("nan"), None], arrow.float32()),
    "double": arrow.array([-0.0, 1e-7, float("inf")]),
    "text": arrow.array(["é", None, ""]),
    "category": arrow.array(["a", None, "a"]).dictionary_encode(),
    "flag": arrow.array([True, None, False]),
    "money": arrow.array([Decimal("1.50"), None, Decimal("2.25")]),
    "day": arrow.array([datetime.date(2024, 12, 31), None, None]),
    "nothing": arrow.array([None, None, None], arrow.string()),
}


@pytest.mark.parametrize("size", [1, 4, 7, 100])
def test_blocks_of_parquet_hold_the_cells_that_arrow_reads(tmp_path, monkeypatch, size):
    monkeypatch.setattr("chunkwise.files.binary._ROWS_AT_ONCE", 5)
    stored = arrow.concat_tables([arrow.table(COLUMNS)] * 7)
    pyarrow.parquet.write_table(stored, tmp_path / "t.parquet", row_group_size=8)
    places = list(range(len(COLUMNS)))[::-1]
    blocks = list(open_table(tmp_path / "t.parquet").blocks(size, places))
    assert [it.numbers for it in blocks] == [
        list(range(start, min(start + size, 22))) for start in range(1, 22, size)
    ]
    for at, place in enumerate(places):
        cells = [cell for block in blocks for cell in block.columns[at]]
        assert repr(cells) == repr(stored.column(place).to_pylist())


def test_a_block_of_rows_that_could_not_be_read_still_has_every_column(tmp_path):
    (tmp_path / "t.csv").write_text('a,b\n1,2\n3,4\n5,6\n"7"x,"8')
    *_, last = open_table(tmp_path / "t.csv").blocks(3, [1, 0])
    assert (last.numbers, last.columns) == ([5], [[None], [None]])
    assert "do not pair up" in last.problems[0]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("0179.,- ", max_size=6) | st.none()), st.sampled_from(".,"))
def test_a_column_of_numbers_is_read_as_its_cells_are(cells, mark):
    found = ColumnType("x", "number", mark=mark).read(cells, {}, {})
    numbers = [read_number(cell) for cell in cells]
    values = [None if number is None else number.under(mark) for number in numbers]
    assert [None if it != it else it for it in found] == values


def test_cells_that_are_equal_or_repeated_are_each_read_for_what_they_are():
    problems = {}
    found = ColumnType("x", "number").read([1, True, "x", "x", 10**400, None], problems, {})
    assert (found[0], list(problems)) == (1, [1, 2, 3, 4])
    for cells in ([1.5, float("inf")], [1, 10**400]):
        ColumnType("x", "number").read(cells, problems := {}, {})
        assert list(problems) == [1]
    assert list(ColumnType("x").read([1, True, "1"], {}, {})) == ["1", "True", "1"]


def test_a_mark_that_shows_late_in_a_long_column_is_seen():
    evidence = MarkEvidence()
    for cells in (["1.5", "2"] * 1500, ["1.5", 3], ["1.5", "46.600", "2.25"]):
        evidence.survey(cells, range(len(cells)))
    assert (evidence.shown, list(evidence.unclear)) == ({".": 2}, ["46.600"])


@pytest.mark.parametrize("cell", [float("nan"), float("inf"), "\ud800", 10**30, 5e-324, "é"])
def test_any_cell_comes_back_from_a_store(cell):
    assert repr(decoded(encoded([cell])[0])) == repr(decoded(json.dumps([cell]))) == repr([cell])
