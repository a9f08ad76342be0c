"""The subject and body of a message that Outlook saved as .msg.

Such a file is a container with a stream for each property, named by its number (MS-OXMSG).
"""

import struct
from io import BytesIO
from typing import Any

import olefile

from chunkwise.files.documents import mail
from chunkwise.files.documents.extracted import ExtractedText, Unreadable
from chunkwise.notes import Note

_CLASS, _SUBJECT, _PLAIN, _RICH_TEXT, _HTML = 0x001A, 0x0037, 0x1000, 0x1009, 0x1013
_FILE_NAME, _SHOWN_NAME, _HTML_CODE_PAGE, _CODE_PAGE = 0x3707, 0x3001, 0x3FDE, 0x3FFD
_UNICODE, _EIGHT_BIT, _BINARY = "001F", "001E", "0102"  # the types of a property
_NUMBERS = "__properties_version1.0"  # the stream of all properties that have a fixed size
# Any other code page is known by its number, as in cp1252.
_CHARSETS = {
    **{28590 + part: f"iso-8859-{part}" for part in range(1, 16)},
    **dict.fromkeys([50220, 50221, 50222], "iso-2022-jp"),
    **{20866: "koi8-r", 21866: "koi8-u", 38598: "iso-8859-8", 51932: "euc-jp", 54936: "gb18030"},
}


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, Note | None]:
    if not data.startswith(olefile.MAGIC):  # other programs give this name to an .eml
        return mail.read(data, encoding)
    file = olefile.OleFileIO(BytesIO(data), raise_defects=olefile.DEFECT_INCORRECT)
    if not file.exists(_NUMBERS):
        raise Unreadable("is an old Word or Excel file; save it as .docx or as plain text.")
    entries = file.openstream(_NUMBERS).read()[32:]
    numbers = dict(struct.iter_unpack("<2xH4xI4x", entries[: len(entries) // 16 * 16]))
    charsets = {key: _CHARSETS.get(page, f"cp{page}") for key, page in numbers.items()}
    body = mail.Body(encoding)

    def text(number: int, folder: str = "") -> str:
        if wide := _stream(file, folder, number, _UNICODE):
            return wide.decode("utf-16-le", "replace").rstrip("\0")
        narrow = _stream(file, folder, number, _EIGHT_BIT).rstrip(b"\0")
        return body.decoded(narrow, charsets.get(_CODE_PAGE) or charsets.get(_HTML_CODE_PAGE))

    folders = {path[0] for path in file.listdir() if path[0].startswith("__attach_")}
    for folder in sorted(folders):
        name = text(_FILE_NAME, f"{folder}/") or text(_SHOWN_NAME, f"{folder}/")
        body.attached.append(name or "unnamed")
    body.add(text(_PLAIN), "text/plain")
    if not body.passages:
        page = _stream(file, "", _HTML, _BINARY).rstrip(b"\0")
        body.add(body.decoded(page, charsets.get(_HTML_CODE_PAGE)) or text(_HTML), "text/html")
    if not body.passages and "smime" in text(_CLASS).lower():
        raise mail.encrypted()
    if not body.passages and _stream(file, "", _RICH_TEXT, _BINARY):
        raise Unreadable("has its body only as rich text (RTF); save it as .eml or as plain text.")
    return body.under(text(_SUBJECT))


def _stream(file: Any, folder: str, number: int, kind: str) -> bytes:
    name = f"{folder}__substg1.0_{number:04X}{kind}"
    return file.openstream(name).read() if file.exists(name) else b""
