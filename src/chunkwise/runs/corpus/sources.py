"""Every kind of corpus as a table: a file, a folder of documents, a DataFrame or an iterable."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief, counted, folded, listed
from chunkwise.files.binary import is_parquet_folder
from chunkwise.files.documents.extracted import ExtractedText, counted_each, in_words
from chunkwise.files.documents.reading import is_document, read_document
from chunkwise.files.rows import Row, Table, frame_table
from chunkwise.files.source import Source
from chunkwise.files.table import open_table
from chunkwise.notes import Note
from chunkwise.runs.corpus.columns import TEXT_NAMES, USUAL_NAMES, Columns

_DOCUMENT_KINDS = ".txt, .eml, .msg, .docx, .pdf, .md or .html"
_NAMES_SHOWN = 3
_BARE_LIST = object()  # marks a list that may be a pair, a row or several texts
_RECORDS_LOOKED_AT = 200


def corpus_table(
    corpus: Any, stated: Columns, encoding: str | None, sheet: str | None, also: Iterable[str] = ()
) -> Table:
    """Open a corpus. If it is an iterator, the table's rows can be read only once.

    ``also`` has more names of columns that the user gave.
    """
    if isinstance(corpus, str | os.PathLike):
        path = Path(os.path.expanduser(corpus))
        if os.path.isdir(path) and not is_parquet_folder(path):
            return _folder_table(path, encoding)
        expected = [*filter(None, vars(stated).values()), *also, *USUAL_NAMES]
        if path.suffix.lower() == ".txt" and not stated.text:
            return _table_or_lines(path, expected, encoding)
        if path.suffix.lower() in (".eml", ".msg", ".docx", ".pdf") and os.path.isfile(path):
            raise InputError(
                f"{path} is one document; give its folder, or use chunkwise explain --file."
            )
        table = open_table(path, expected, encoding, sheet)
        if os.path.isdir(path):
            _note_documents_beside(table, path)
        return table
    if hasattr(corpus, "itertuples"):
        return _data_frame(corpus)
    if hasattr(corpus, "to_pandas") and hasattr(corpus, "columns"):  # of polars or Arrow
        return _data_frame(corpus.to_pandas())
    if hasattr(corpus, "collect_schema"):
        raise InputError("The corpus is a lazy frame; give what its collect() returns.")
    if hasattr(corpus, "items"):  # a dict or a Series, of inputs by id
        return _records({**_record(given), "id": key} for key, given in corpus.items())
    if not isinstance(corpus, Iterable) or isinstance(corpus, bytes):
        raise InputError(
            "The corpus must be a file, a folder, a DataFrame, or an iterable of texts or dicts, "
            f"not {brief(corpus)}."
        )
    return _records(corpus)


def _table_or_lines(path: Path, expected: list[str], encoding: str | None) -> Table:
    """A .txt file is a table if its header names a column of text."""
    try:
        table = open_table(path, expected, encoding)
        if not set(TEXT_NAMES).isdisjoint(map(folded, table.columns)):
            return table
    except InputError:
        pass  # what is wrong with the file itself comes up again below
    source = Source(path)
    notes: dict[str, str] = {
        "lines": Note("one-per-line", f"{path} has no header, so each line is a document.")
    }
    if notice := source.choose_encoding(encoding):
        notes["encoding"] = notice

    def rows() -> Iterator[Row]:
        lines = enumerate(source.lines(), 1)
        return (Row(at, [at, line.rstrip("\n")]) for at, line in lines if line.strip())

    return Table(str(path), ["id", "text"], rows, "line", notes)


def _data_frame(frame: Any) -> Table:
    index = "index" if frame.index.name is None else str(frame.index.name)
    if index not in map(str, frame.columns):
        frame = frame.copy(deep=False)
        frame.insert(0, index, frame.index.to_flat_index())
    return frame_table(frame, "the DataFrame")


def _record(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, Mapping):
        return item
    is_bare = isinstance(item, tuple | list) and not all(isinstance(it, Mapping) for it in item[:1])
    return {"text": item, _BARE_LIST: is_bare}


def _records(items: Iterable[Any]) -> Table:
    records = map(_record, items)
    first = list(islice(records, _RECORDS_LOOKED_AT))
    if first and first[0].get(_BARE_LIST):
        raise InputError(
            f"The corpus starts with {brief(first[0]['text'])}; give texts, lists of messages, or "
            'dicts such as {"id": 7, "text": "…"}.'
        )
    keys = list({key: None for record in first for key in record if key is not _BARE_LIST})
    keys = keys or ["text"]

    def rows() -> Iterator[Row]:
        numbered = enumerate(chain(first, records), 1)
        return (Row(number, list(map(record.get, keys))) for number, record in numbered)

    return Table("the corpus", list(map(str, keys)), rows, "item")


def _folder_table(folder: Path, encoding: str | None) -> Table:
    notes: dict[str, str] = {}

    def rows() -> Iterator[Row]:
        documents, log = 0, _FolderLog(folder, notes)
        for path in _files_in(folder):
            if not is_document(path):
                log.passed_over(path)
                continue
            documents += 1
            relative, text, problem = path.relative_to(folder), None, None
            try:
                text, encoding_note = read_document(path, encoding)
                log.read(relative.as_posix(), text, encoding_note)
            except InputError as error:
                problem = str(error).removesuffix(".")
            yield Row(documents, [relative.as_posix(), text, relative.parent.name], problem)
        if not documents:
            raise InputError(
                f"There are no {_DOCUMENT_KINDS} files in {folder}; give a folder of them, or a "
                "table."
            )

    return Table(str(folder), ["id", "text", "folder"], rows, "file", notes)


def _note_documents_beside(table: Table, folder: Path) -> None:
    """A folder of Parquet files is one table, though it may hold a README and the like."""
    if names := [path.name for path in _files_in(folder) if is_document(path)]:
        table.notes["others"] = Note(
            "files-passed-over",
            f"Passed over in {folder}: {listed(names, _NAMES_SHOWN)}. To explain documents, move "
            "the Parquet files out of their folder.",
        )


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files that are not hidden, at any depth and in a fixed order."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Could not list {error.filename}: {error.strerror}. Check the folder.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


class _FolderLog:
    """The notes on a folder's files, updated after each, since reading may stop at any of them."""

    def __init__(self, folder: Path, notes: dict[str, str]) -> None:
        self._folder, self._notes = folder, notes
        self._kinds: Counter[str] = Counter()
        self._passed_over = 0
        self._first_passed_over: list[str] = []
        self._with_warnings = 0
        self._first_warning = ""

    def passed_over(self, path: Path) -> None:
        self._passed_over += 1
        if self._passed_over <= _NAMES_SHOWN:
            self._first_passed_over.append(path.name)
        self._notes["others"] = Note(
            "files-passed-over",
            f"Passed over in {self._folder}: {counted(self._passed_over, 'file')} not "
            f"{_DOCUMENT_KINDS}, or written by chunkwise, such as "
            f"{listed(self._first_passed_over)}.",
        )

    def read(self, name: str, text: ExtractedText, encoding_note: str | None) -> None:
        if encoding_note:
            self._notes["encoding"] = encoding_note
        if text.kind is None:  # plain text
            return
        self._kinds[text.kind] += 1
        self._notes["taken"] = Note(
            "extracted-text",
            f"Text was taken from {in_words(counted_each(self._kinds))}. A document's "
            "explanation says in its notes what was taken and what was left out.",
        )
        if text.warnings:
            self._with_warnings += 1
            if self._with_warnings == 1:
                self._first_warning = f"{name}: {text.warnings[0]}"
            self._notes["warnings"] = Note(
                "doubtful-text",
                f"The text of {counted(self._with_warnings, 'document')} may be amiss, as in "
                f"{self._first_warning}",
            )
