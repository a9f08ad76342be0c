"""Rows that two stray quotes would join, and sheets that a workbook hides."""

import openpyxl
import pandas as pd
import pytest

import chunkwise as cw
from chunkwise.files.table import open_table


@pytest.fixture
def opened(tmp_path):
    def table_of(text):
        (path := tmp_path / "table").write_text(text)
        return open_table(path)

    return table_of


@pytest.mark.parametrize(
    "rows",
    [
        [["1", '"Great screen'], ["2", "Too dark"], ["3", 'Mine is 32"'], ["4", "Fine"]],
        [['"Wide', "tv"], ['About 32"', "tv"], ['"Quoted"', "radio"]],
        [['"Never again', "ok"], ["Good", "ok"], ["Bad", 'size 9"']],
    ],
)
def test_stray_quotes_in_a_tsv_join_no_rows(rows, opened):
    table = opened("a\tb\n" + "".join("\t".join(row) + "\n" for row in rows))
    assert [row.cells for row in table.rows()] == rows
    assert "part of the text" in table.notes["unusual-quoting"]


def test_stray_quotes_in_a_csv_are_named(opened):
    table = opened('id,text\n1,Fine\n2,"Great screen\n3,Too dark\n4,Mine is 32"\n5,Good\n')
    found = {row.number: row.problem for row in table.rows()}
    assert list(found) == [2, 3, 6]
    assert "up to line 5, do not pair up" in found[3]


@pytest.mark.parametrize("separator", ",\t;")
def test_a_cell_of_several_lines_stays_one(separator, opened):
    texts = ["Dear Bob\nThanks, Al", "One\nTwo, three\nFour, five", "Paid\n5,000 in all", "a\n\nb"]
    table = opened(pd.DataFrame({"id": range(4), "text": texts}).to_csv(sep=separator, index=False))
    assert [row.cells[1] for row in table.rows()] == texts


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Cases"
    old = book.create_sheet("Old")
    old.sheet_state = state
    for row in (["text"], *(["stale"] for _ in range(5))):
        old.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(cw.InputError, match=r"No visible sheet .*'Old'.*`sheet=`"):
        open_table(path)

    for row in (["text"], ["It broke."]):
        book["Cases"].append(row)
    book.save(path)
    table = open_table(path)
    assert [row.cells for row in table.rows()] == [["It broke."]]
    assert "'Old'" in table.notes["hidden-sheets"]
    assert len(list(open_table(path, sheet="old").rows())) == 5
