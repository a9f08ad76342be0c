"""Reads a document of any kind. Each kind's library is imported only when it is needed."""

from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from chunkwise.errors import ChunkwiseError, InputError, describe
from chunkwise.files.documents.extracted import (
    ExtractedText,
    Unreadable,
    check_length,
    damaged,
    over_the_limit,
)
from chunkwise.files.source import check_encoding, opened, read_stream
from chunkwise.notes import Note

MOST_BYTES = 100_000_000
# By a name's ending: the module whose ``read`` takes such a file, and what messages call one.
_READERS = {
    ".eml": ("mail", "an e-mail"),
    ".msg": ("outlook", "an Outlook message"),
    **dict.fromkeys([".docx", ".docm"], ("word", "a Word file")),
    ".pdf": ("pdf", "a PDF"),
    **dict.fromkeys([".html", ".htm"], ("html", "a web page")),
}
_MARKDOWN = (".md", ".markdown")
_SUFFIXES = (".txt", *_MARKDOWN, *_READERS)
_OUR_TITLE = " · chunkwise</title>".encode()
_BY_CONTENT = {b"%PDF-": ".pdf", b"PK\x03\x04": ".docx"}
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_OUTLOOK, _ENCRYPTED = (it.encode("utf-16-le") for it in ("__substg1.0_", "EncryptedPackage"))


def is_document(path: Path) -> bool:
    """Say whether a folder's file is one to read, and not a page of results or Word's lock."""
    if path.suffix.lower() not in _SUFFIXES or (path.exists() and not path.is_file()):
        return False
    if path.suffix.lower() == ".html":
        with suppress(OSError), path.open("rb") as page:
            return _OUR_TITLE not in page.read(4096)
    return not (path.name.startswith("~$") and path.suffix.lower() in (".docx", ".docm"))


def read_document(path: Path, encoding: str | None) -> tuple[ExtractedText, Note | None]:
    """Return a document's text, and a note if its encoding had to be guessed."""
    with opened(path) as stream:
        return extract_text(stream, str(path), encoding, path.suffix.lower())


def extract_text(
    stream: BinaryIO, name: str, encoding: str | None, suffix: str = ""
) -> tuple[ExtractedText, Note | None]:
    """Extract a stream's text. PDF, Word and .msg are known by content, others by ``suffix``."""
    if encoding is not None:
        check_encoding(encoding)
    data = stream.read(MOST_BYTES + 1)
    suffix = next((it for start, it in _BY_CONTENT.items() if data.startswith(start)), suffix)
    try:
        if data.startswith(_OFFICE_CONTAINER):
            if _OUTLOOK in data or suffix == ".msg":
                suffix = ".msg"
            elif _ENCRYPTED in data:
                raise Unreadable("is encrypted; save a copy without its password.")
            else:
                raise Unreadable("is an old Word or Excel file; save it as .docx or as plain text.")
        if suffix in _READERS:
            extracted, note = _extracted(data, suffix, encoding)
            return extracted, Note(note.code, f"{name}: {note}") if note else None
    except Unreadable as error:
        raise InputError(f"{name} {error}") from error
    text, note = read_stream(BytesIO(data), name, encoding)
    if suffix in _MARKDOWN:
        source = "the whole Markdown file, marks included"
        return ExtractedText(text, "Markdown file", source), note
    return ExtractedText(text), note


def _extracted(data: bytes, suffix: str, encoding: str | None) -> tuple[ExtractedText, Note | None]:
    if len(data) > MOST_BYTES:
        raise over_the_limit(f"{MOST_BYTES // 10**6} MB")
    module, kind = _READERS[suffix]
    reader = import_module(f"{__package__}.{module}")
    try:
        extracted, note = reader.read(data, encoding)
    except Unreadable:
        raise
    except ChunkwiseError as error:
        raise Unreadable(f"cannot be decoded. {error}") from error
    except Exception as error:  # each library raises many kinds of error
        raise damaged(kind, describe(error)) from error
    check_length(len(extracted.text))
    if not extracted.text.strip():
        only = f", only {'; '.join(extracted.left_out)}" if extracted.left_out else ""
        raise Unreadable(f"shows no text{only}. If it is a scan, run OCR on it first.")
    return extracted, note
