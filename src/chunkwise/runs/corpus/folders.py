"""A folder of documents as a table, with notes on what was taken and what was passed over."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from chunkwise.errors import InputError, counted, listed
from chunkwise.files.documents.extracted import ExtractedText, in_words, tallied
from chunkwise.files.documents.reading import is_document, read_document
from chunkwise.files.rows import Row, Table

_KINDS = ".txt, .eml, .docx, .pdf, .md or .html"


def folder_table(folder: Path, encoding: str | None) -> Table:
    notes: dict[str, str] = {}

    def rows() -> Iterator[Row]:
        documents, account = 0, _Account(folder, notes)
        for path in _files(folder):
            if not is_document(path):
                account.pass_over(path)
                continue
            documents += 1
            where, taken, problem = path.relative_to(folder), None, None
            try:
                taken, notice = read_document(path, encoding)
                account.take(where.as_posix(), taken, notice)
            except InputError as error:
                problem = str(error).removesuffix(".")
            yield Row(documents, [where.as_posix(), taken, where.parent.name], problem)
        if not documents:
            raise InputError(
                f"There are no {_KINDS} files in {folder}; give a folder of them, or a table."
            )

    return Table(str(folder), ["id", "text", "folder"], rows, "file", notes)


def note_documents_beside(table: Table, folder: Path) -> None:
    """A folder of Parquet files is one table, though it may hold a README and the like."""
    if beside := [path.name for path in _files(folder) if is_document(path)]:
        table.notes["others"] = (
            f"Passed over in {folder}: {listed(beside, 3)}. To explain documents, move the Parquet "
            "files out of their folder."
        )


def _files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Could not list {error.filename}: {error.strerror}. Check the folder.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


class _Account:
    """It keeps a table's notes up to date, since reading may stop at any file."""

    def __init__(self, folder: Path, notes: dict[str, str]) -> None:
        self._folder, self._notes = folder, notes
        self._others: list[str] = []
        self._passed = 0
        self._kinds: Counter[str] = Counter()
        self._first_doubt = ""
        self._doubted = 0

    def pass_over(self, path: Path) -> None:
        self._passed += 1
        self._others += [path.name][: 3 - len(self._others)]
        self._notes["others"] = (
            f"Passed over in {self._folder}: {counted(self._passed, 'file')} not {_KINDS}, or "
            f"written by chunkwise, such as {listed(self._others)}."
        )

    def take(self, name: str, taken: ExtractedText, notice: str | None) -> None:
        self._notes.update({"encoding": notice} if notice else {})
        if taken.kind is None:
            return
        self._kinds[taken.kind] += 1
        self._notes["taken"] = (
            f"Text was taken from {in_words(tallied(self._kinds))}. A document's explanation says "
            "in its notes what was taken and what was left out."
        )
        if taken.warnings:
            self._doubted += 1
            first = self._first_doubt = self._first_doubt or f"{name}: {taken.warnings[0]}"
            self._notes["doubted"] = (
                f"The text of {counted(self._doubted, 'document')} may be amiss, as in {first}"
            )
