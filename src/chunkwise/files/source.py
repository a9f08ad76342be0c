"""Opens users' files: decompresses them, and decodes their text.

``Source`` streams a file of any size, as tables need. ``read_file`` reads a small text whole.
"""

import codecs
import io
import re
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import IO, Any, BinaryIO

import webencodings

from chunkwise.errors import ChunkwiseError, InputError, describe, listed
from chunkwise.notes import Note

LONGEST_LINE = 2**26  # characters
_BLOCK = 2**20
_ZIP = b"PK\x03\x04"
_CUT_CHARACTER = re.compile(rb"[\x80-\xff]\Z|[\xd8-\xdb]")  # of UTF-8, or half a UTF-16 pair
_WORKBOOK_PARTS = {"[content_types].xml", "xl/workbook.xml", "xl/workbook.bin", "content.xml"}

_MOST_BYTES = 4_000_004  # a million characters in any encoding, and a byte-order mark

# Windows writes characters under these names that Python has only in another codec.
_WIDER = {"gbk": "gb18030", "big5hkscs": "cp950", "iso2022_jp": "iso2022_jp_ext"}
_NOT_PLAIN_TEXT = {
    b"%PDF-": "a PDF",
    _ZIP: "a Word, Excel or zip file",
    b"\xd0\xcf\x11\xe0": "an old Word or Excel file",
    b"{\\rtf": "rich text (RTF)",
    b"\x1f\x8b": "compressed with gzip",
}

UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BYTE_ORDER_MARKS = {  # UTF-32 comes first, since its little-endian mark begins with UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": UTF_16_MARKS,
    "utf-8": (codecs.BOM_UTF8,),
}
# ISO-2022-JP is valid ASCII, so only its own escape sequence tells it from UTF-8.
_SHIFT_TO_JAPANESE = b"\x1b$B"
_MOST_CHAOS = 0.2  # charset-normalizer's own limit on the share of a text that looks garbled


class Source:
    """A file that can be read several times, and is decompressed and decoded on the way."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or (path.exists() and not path.is_file()):
            what = "a folder" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path} is {what}; give a saved file.")
        self.path, self.name = path, str(path)
        self.encoding = "utf-8"
        with self.binary() as stream:
            self.start = stream.read(4096)

    def choose_encoding(self, stated: str | None) -> Note | None:
        """Set ``encoding``, and return a note if it had to be guessed."""
        with self.binary() as stream:
            # A file may be far larger than memory, and plain ASCII says nothing of its encoding.
            blocks = iter(partial(stream.read, 0 if stated else _BLOCK), b"")
            sample = bytearray(next((it for it in blocks if not it.isascii() or 0 in it), b""))
            while _CUT_CHARACTER.search(sample[-2:]) and (more := stream.read(4)):
                sample += more
        self.encoding, note = choose_encoding(bytes(sample), self.name, stated)
        return note

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        from xopen import xopen  # slow to import, and only tables need it

        try:
            with ExitStack() as stack:
                # Given a descriptor and no name, xopen tells the compression from the content.
                file = stack.enter_context(self.path.open("rb"))
                nameless = stack.enter_context(open(file.fileno(), "rb", closefd=False))
                is_zip = nameless.peek(len(_ZIP)).startswith(_ZIP)
                stream = self._unzipped(nameless) if is_zip else xopen(nameless, "rb", threads=0)
                yield stack.enter_context(stream)
        except ChunkwiseError:
            raise
        except Exception as error:  # each compression library raises errors of its own
            if isinstance(error, OSError) and error.strerror:
                raise _not_readable(self.path, error) from error
            raise InputError(
                f"{self.name} is damaged or cut short ({describe(error)}); copy it again."
            ) from error

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Open the file as text, with line feeds for line ends and without a byte-order mark."""
        with self.binary() as stream:
            try:
                text = io.TextIOWrapper(stream, self.encoding)
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                start = getattr(error, "start", 0)
                near = getattr(error, "object", b"")[max(start - 20, 0) : start + 5]
                raise _not_valid(self.name, self.encoding, f"near {near!r}") from error

    def lines(self) -> Iterator[str]:
        """Yield the lines. A code fence around the file, and DOS's end mark, become blank lines."""
        with self.text() as stream:
            fenced = False
            for number, line in enumerate(iter(partial(stream.readline, LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"Line {number:,} of {self.name} is over the limit of {LONGEST_LINE:,} "
                        "characters; is it a table?"
                    )
                fenced = fenced or (number == 1 and line.startswith("```"))
                is_fence = fenced and (number == 1 or line.strip() == "```")
                yield "\n" if is_fence or line == "\x1a" else line

    def _unzipped(self, stream: IO[bytes]) -> IO[bytes]:
        """Open an archive's one file. A workbook is a zip too, and stays as it is."""
        archive = zipfile.ZipFile(stream)
        if _WORKBOOK_PARTS & {name.lower().lstrip("/") for name in archive.namelist()}:
            stream.seek(0)
            return stream
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name for name in names if not name.endswith(("/", ".DS_Store"))]
        try:
            [name] = names
            return archive.open(name)
        except (ValueError, RuntimeError):  # several files, or a password
            raise InputError(
                f"{self.name} is an archive of {listed(names, 3)}; unpack it and give one table."
            ) from None


def read_file(path: Path, encoding: str | None) -> tuple[str, Note | None]:
    """Return a plain text file's text, and a note if its encoding had to be guessed."""
    with opened(path) as stream:
        return read_stream(stream, str(path), encoding)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise _not_readable(path, error) from error


def read_stream(stream: BinaryIO, name: str, encoding: str | None) -> tuple[str, Note | None]:
    data = stream.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise InputError(f"{name} is over the limit of 4 MB; explain it in parts.")
    for start, what in _NOT_PLAIN_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {what}; save it as plain text first.")
    return decode(data, name, encoding)


def decode(
    data: bytes, name: str, encoding: str | None, declared: str | None = None
) -> tuple[str, Note | None]:
    """Return the text, and a note if its encoding had to be guessed.

    Every kind of line end becomes a line feed, as in Python's own text files.
    """
    encoding, note = choose_encoding(data, name, encoding, declared)
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise _not_valid(name, encoding, f"byte {getattr(error, 'start', 0):,}") from error
    if "\0" in text:
        raise InputError(f"{name} is not plain text; save it as UTF-8, or give `encoding=`.")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")  # the marks of old Windows and DOS
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(), note


def read_toml(path: Path, remedy: str) -> dict[str, Any]:
    try:
        return tomllib.loads(without_code_fence(read_file(path, None)[0]))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({error}); {remedy}.") from None


def without_code_fence(text: str) -> str:
    """Remove the ``` lines that often come with text pasted from a README or a chat."""
    lines = text.strip().split("\n")
    fenced = len(lines) > 1 and lines[0].startswith("```") and lines[-1].strip() == "```"
    return "\n".join(["", *lines[1:-1]]) if fenced else text


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {name!r}; try utf-8, utf-16 or cp1252.") from None


def choose_encoding(
    data: bytes, name: str, stated: str | None, declared: str | None = None
) -> tuple[str, Note | None]:
    """Return the encoding to read some bytes with, and a note if it was guessed.

    The user's is ``stated``, and ``declared`` is the label that a page or an e-mail gives itself.
    Bytes that fit no encoding get UTF-8, so that decoding them fails and says where.
    """
    if stated is not None:
        check_encoding(stated)
        return stated, None
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if data.startswith(marks):
            return encoding, None
    is_utf_8 = _decodes(data, "utf-8")
    # A file that was saved again as UTF-8 often still declares its old encoding.
    if declared and (data.isascii() or not is_utf_8):
        for encoding in _encodings_labelled(declared):
            if _decodes(data, encoding) and (0 in data or "utf-16" not in encoding):
                return encoding, None
    if _SHIFT_TO_JAPANESE in data and data.isascii():
        encoding = "iso2022_jp"
    elif is_utf_8 and 0 not in data:
        return "utf-8", None
    elif (encoding := _guessed(data, "utf_8" if is_utf_8 else "cp1252")) == "utf-8":
        return encoding, None
    return encoding, Note(
        "guessed-encoding",
        f"{name} is not UTF-8, and was read as {encoding}; if that is wrong, give `encoding=`.",
    )


def _encodings_labelled(label: str) -> Iterator[str]:
    """Yield what a label means to browsers (WHATWG), and then to Python, which has IANA's names."""
    label = label.partition("*")[0].strip(" \"'").lower()  # a language may follow a star
    label = re.sub(r"^(?:x-)?(?:cp|ms|dos|ibm|win|windows)[-_ ]?(?=\d{3,4}$)", "cp", label)
    if "ascii" in label:  # programs write it when they do not know, so it is no evidence
        return
    if (known := webencodings.lookup(label)) and known.name not in (
        "replacement",
        "x-user-defined",
    ):
        yield (name := known.codec_info.name)
        yield _WIDER.get(name, name)
    with suppress(LookupError, ValueError):
        yield codecs.lookup(label).name


def _guessed(data: bytes, usual: str) -> str:
    """Return the ``usual`` encoding unless it garbles the text, else UTF-16 unless that does too.

    charset-normalizer only measures the garbling. Given a free choice, it takes a fifth of Western
    texts from Windows for something else, and UTF-8 with a stray zero byte for UTF-16. Given its
    own threshold, it refuses a whole text for a few odd passages.
    """
    from charset_normalizer import from_bytes  # slow to import, and seldom needed

    plausible = [usual, "utf_16_le", "utf_16_be"] if 0 in data else [usual]
    matches = from_bytes(data, threshold=inf, cp_isolation=plausible, preemptive_behaviour=False)
    fitting = [match.encoding for match in matches if match.chaos < _MOST_CHAOS]  # the best first
    encoding = usual if usual in fitting else next(iter(fitting), "utf_8")
    return encoding.replace("_", "-")


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except (UnicodeError, LookupError):  # the latter for a codec that is not of text, as "hex"
        return False
    return True


def _not_readable(path: Path, error: OSError) -> InputError:
    return InputError(f"Could not read {path}: {error.strerror}. Check the path.")


def _not_valid(name: str, encoding: str, where: str) -> InputError:
    return InputError(
        f"{name} is not valid {encoding} ({where}); save it as UTF-8, or give `encoding=`."
    )
