"""A workbook that Excel opens is read, and a CSV that we write opens in Excel."""

import datetime
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from support import ROOT

from chunkwise.errors import InputError
from chunkwise.files.sheets import write_csv
from chunkwise.files.table import open_table

DAY = datetime.date(2026, 5, 4)
MODULE = '<sheet name="Module1" sheetId="9" state="veryHidden" r:id=""/></sheets>'
# What is replaced in the parts' names, and in their content.
PACKAGINGS = {
    "backslashes": (("/", "\\"), ('"worksheets/', '"worksheets\\')),
    "at the root": (("xl/", ""), ("xl/", "")),
    "another case": (("xl/", "XL/"), ("", "")),
    "another name": (("workbook.", "book2."), ("workbook.xml", "book2.xml")),
    "other styles": (("styles.", "styles2."), ("styles.xml", "styles2.xml")),
    "other strings": (("sharedStrings.", "words."), ("sharedStrings.xml", "words.xml")),
    "a detour": (("", ""), ('"worksheets/', '"../xl/worksheets/')),
    "a macro among the sheets": (("", ""), ("</sheets>", MODULE)),
    "strict": (
        ("", ""),
        ("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/o"),
    ),
}


def repackaged(path, name, stray_cell=False):
    with xlsxwriter.Workbook(
        stream := io.BytesIO(), {"date_1904": True, "in_memory": True}
    ) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "day"])
        sheet.write(1, 0, "It broke.")
        sheet.write(1, 1, DAY, book.add_format({"num_format": "yyyy-mm-dd"}))
        if stray_cell:
            sheet.write("ZZ9000", 1)
    in_names, in_content = PACKAGINGS[name]
    with zipfile.ZipFile(stream) as usual, zipfile.ZipFile(path, "w") as odd:
        for part in usual.namelist():
            odd.writestr(part.replace(*in_names), usual.read(part).decode().replace(*in_content))
    return path


@pytest.mark.parametrize("name", PACKAGINGS)
def test_any_packaging_that_excel_opens_is_read_within_the_same_limits(name, tmp_path):
    table = open_table(repackaged(tmp_path / "book.xlsx", name))
    assert ([row.cells for row in table.rows()], table.notes) == ([["It broke.", DAY]], {})
    with pytest.raises(InputError, match="as far as ZZ9000"):
        open_table(repackaged(tmp_path / "book.xlsx", name, stray_cell=True))


def test_formulas_without_results_are_noted(tmp_path):
    book = openpyxl.Workbook()
    for row in (["debt", "twice"], [4, "=A2*2"]):
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert "never calculated" in open_table(path).notes["formulas-not-calculated"]


def test_a_word_file_is_no_workbook():
    with pytest.raises(InputError, match="is a document, not a workbook"):
        open_table(ROOT / "tests" / "files" / "samples" / "claim.docx")


@pytest.mark.parametrize(("last", "mark"), [("Zoë", b"\xef\xbb\xbf"), ("Zoe", b"")])
def test_a_csv_with_an_accent_anywhere_tells_excel_that_it_is_utf_8(last, mark):
    names = ["a" * 2**20, last]
    write_csv(["id"], [{"id": name} for name in names], stream := io.BytesIO())
    assert stream.getvalue() == mark + "\r\n".join(["id", *names, ""]).encode()
    assert pd.read_csv(io.BytesIO(stream.getvalue())).to_dict("list") == {"id": names}
