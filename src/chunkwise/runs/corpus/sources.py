"""Every kind of corpus as a table: files, folders of documents, DataFrames and iterables."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief, folded
from chunkwise.files.binary import holds_parts
from chunkwise.files.rows import Row, Table, frame_table
from chunkwise.files.source import Source
from chunkwise.files.table import open_table
from chunkwise.runs.corpus.columns import TEXT_NAMES, USUAL_NAMES, Columns
from chunkwise.runs.corpus.folders import folder_table, note_documents_beside

_RECORDS_LOOKED_AT = 200


def corpus_table(
    corpus: Any,
    stated: Columns,
    encoding: str | None,
    sheet: str | None,
) -> Table:
    """The rows of an iterable's table can be read only once."""
    if isinstance(corpus, str | os.PathLike):
        path = Path(os.path.expanduser(corpus))
        if os.path.isdir(path) and not holds_parts(path):
            return folder_table(path, encoding)
        expected = [*filter(None, vars(stated).values()), *USUAL_NAMES]
        if path.suffix.lower() == ".txt" and not stated.text:
            return _table_or_lines(path, expected, encoding)
        if path.suffix.lower() in (".eml", ".docx", ".pdf") and os.path.isfile(path):
            raise InputError(
                f"{path} is one document; give its folder, or use chunkwise explain --file."
            )
        table = open_table(path, expected, encoding, sheet)
        if os.path.isdir(path):
            note_documents_beside(table, path)
        return table
    if hasattr(corpus, "itertuples"):
        return _data_frame(corpus)
    if hasattr(corpus, "to_pandas") and hasattr(corpus, "columns"):  # of polars or Arrow
        return _data_frame(corpus.to_pandas())
    if hasattr(corpus, "collect_schema"):
        raise InputError("The corpus is a lazy frame; give what its collect() returns.")
    if hasattr(corpus, "items"):  # a dict or a Series, of texts by id
        return _records({"id": key, "text": text} for key, text in corpus.items())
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
    notes = {"lines": f"{path} has no header, so each line is a document."}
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


def _records(items: Iterable[Any]) -> Table:
    records = (item if isinstance(item, Mapping) else {"text": item} for item in items)
    first = list(islice(records, _RECORDS_LOOKED_AT))
    if first and isinstance(first[0].get("text"), tuple | list):
        raise InputError(
            f"The corpus starts with {brief(first[0]['text'])}; give texts, or dicts such as "
            '{"id": 7, "text": "…"}.'
        )
    keys = list({key: None for record in first for key in record}) or ["text"]

    def rows() -> Iterator[Row]:
        numbered = enumerate(chain(first, records), 1)
        return (Row(number, list(map(record.get, keys))) for number, record in numbered)

    return Table("the corpus", list(map(str, keys)), rows, "item")
