"""An e-mail's subject and body."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from email import errors, message_from_bytes
from email.header import decode_header
from email.policy import EmailPolicy
from typing import Any

from chunkwise.errors import counted, listed
from chunkwise.files.documents.extracted import (
    ExtractedText,
    Unreadable,
    counted_each,
    damaged,
    in_words,
    over_the_limit,
)
from chunkwise.files.documents.html import declared_charset, shown_text
from chunkwise.files.source import UTF_16_MARKS, choose_encoding, decode
from chunkwise.notes import Note

_MOST_PARTS, _MOST_DEPTH, _LONGEST_HEADER = 1_000, 20, 10_000
_MOST_LINES = 2_000_000
_USUAL_HEADERS = ("from", "to", "subject", "date", "message-id", "received", "content-type")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_BODIES = {"text/plain": "plain-text", "text/html": "HTML"}
_LOSING_TEXT = (
    errors.StartBoundaryNotFoundDefect,
    errors.NoBoundaryInMultipartDefect,
    errors.InvalidBase64LengthDefect,
)
_ENDING_EARLY = (errors.CloseBoundaryNotFoundDefect, errors.InvalidBase64PaddingDefect)
_ENCODED_WORDS = re.compile(r"(?:=\?[\w*.:-]+\?[bq]\?[ ->@-~]*\?=(?:\s+(?==\?))?)+", re.I)
_STUB = 4  # a plain version with under a quarter of the HTML one's words only points to it
OTHER_HEADERS = "the other headers, such as sender and date"
_AS_TEXT = "save it as plain text"


class _Policy(EmailPolicy):  # type: ignore[type-arg,unused-ignore]
    """Reads headers as mail programs do, and limits them: their parsing time is not linear."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        if len(value) > _LONGEST_HEADER:
            raise over_the_limit(f"{_LONGEST_HEADER:,} characters in its header {name}", _AS_TEXT)
        if name.lower() == "subject":
            return value  # which may need the body's charset
        if name.lower() == "content-transfer-encoding":
            # Python undoes an encoding only if nothing, not even a space, is added to its name.
            letters = re.sub(r"[\W_]", "", value.lower())
            known = {"base64": "base64", "quoted": "quoted-printable"}
            value = next((known[it] for it in known if letters.startswith(it)), value.strip())
        return super().header_fetch_parse(name, _without_encoded_words(value))


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, Note | None]:
    if data.startswith(UTF_16_MARKS):  # as Windows saves what was pasted
        data, encoding = decode(data, "The e-mail", None)[0].encode(), None
    message = _parsed(data.removeprefix(codecs.BOM_UTF8).lstrip())
    body = Body(encoding)
    body.take(message, 0)
    subject = (message["subject"] or "").encode("ascii", "surrogateescape")
    charset = next(filter(None, message.get_charsets()), None)
    charset, note = choose_encoding(subject, "The subject", encoding, charset)
    body.note = body.note or note
    return body.under(_without_encoded_words(subject.decode(charset, "replace")))


def _without_encoded_words(header: str) -> str:
    """Decode words such as "=?gb2312?B?…?=", whose charsets are labelled as loosely as bodies'."""

    def decoded(words: re.Match[str]) -> str:
        with suppress(errors.HeaderParseError):
            pieces = decode_header(words[0])  # it joins the halves of a character in two words
            return "".join(
                data.decode(choose_encoding(data, "", None, label)[0], "replace")
                for data, label in pieces
            )
        return "\ufffd"

    return _ENCODED_WORDS.sub(decoded, header)


def _parsed(data: bytes) -> Any:
    if data.lower().count(b"\ncontent-type:") > _MOST_PARTS:
        raise over_the_limit(f"{_MOST_PARTS:,} parts", _AS_TEXT)
    if data.count(b"\n") > _MOST_LINES:
        raise over_the_limit(f"{_MOST_LINES:,} lines", _AS_TEXT)
    try:
        message = message_from_bytes(data, policy=_Policy())
    except RecursionError:
        raise _too_deep() from None
    if not any(name in message for name in _USUAL_HEADERS):
        raise Unreadable(
            "does not begin with an e-mail's headers; if it is plain text, name it .txt."
        )
    return message


def _too_deep() -> Unreadable:
    return over_the_limit(f"{_MOST_DEPTH} levels of parts inside parts", _AS_TEXT)


class Body:
    """An e-mail's body. It may come in several parts, as when a picture stands between two."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self.passages: list[str] = []
        self.kinds: list[str] = []
        self.attached: list[str] = []
        self.counts: Counter[str] = Counter()
        self.left_out: list[str] = []
        self.warnings: list[str] = []
        self.note: Note | None = None

    def under(self, subject: str) -> tuple[ExtractedText, Note | None]:
        """Return the whole e-mail's text, and a note if an encoding had to be guessed."""
        subject = " ".join(subject.split())
        text = "\n\n".join(filter(None, [subject and f"Subject: {subject}", *self.passages]))
        count, names = len(self.attached), listed(dict.fromkeys(self.attached), 5)
        attached = [f"{counted(count, 'attachment')} ({names})"] if count else []
        if not text:
            advice = f", only {attached[0]}; save that and explain it" if count else "; check it"
            raise Unreadable(f"has no subject and no text{advice}.")
        parts = ["subject"] if subject else []
        parts += [f"{in_words(dict.fromkeys(self.kinds))} body"] if self.passages else []
        left_out = (
            *attached,
            *counted_each(self.counts),
            *dict.fromkeys(self.left_out),
            OTHER_HEADERS,
        )
        if not self.passages:
            self.warnings.append("The e-mail has no body, so only its subject is explained.")
        if "\ufffd" in subject:
            self.warnings.append("Some of the subject could not be decoded, and stands as \ufffd.")
        source, warnings = f"the e-mail's {in_words(parts)}", tuple(dict.fromkeys(self.warnings))
        return ExtractedText(text, "e-mail", source, left_out, warnings), self.note

    def decoded(self, data: bytes, charset: str | None) -> str:
        text, note = decode(data, "The e-mail", self._encoding, charset)
        self.note = note or self.note
        return text

    def add(self, text: str, content_type: str) -> None:
        if content_type == "text/html":
            text = (page := shown_text(text)).text
            self.left_out += page.left_out
            self.warnings += page.warnings
        if text.lstrip().startswith("-----BEGIN PGP MESSAGE-----"):
            raise encrypted()
        if text.strip():
            self.passages.append(text.replace("\r\n", "\n").strip("\n").rstrip())
            self.kinds.append(_BODIES[content_type])

    def take(self, part: Any, depth: int) -> None:
        kind = part.get_content_type()
        if depth > _MOST_DEPTH:
            raise _too_deep()
        if kind in _ENCRYPTED and not self.passages:
            raise encrypted()
        self._check_whole(part)
        if kind == "multipart/alternative":
            self._choose(list(part.iter_parts()), depth + 1)
        elif kind.startswith("multipart/"):
            for each in part.iter_parts():
                self.take(each, depth + 1)
        elif kind in _BODIES and not (depth and _is_attached(part)):
            self._read(part)
        elif kind.startswith("image/") and not part.is_attachment():
            self.counts["embedded picture"] += 1
        else:
            unnamed = "another e-mail" if kind == "message/rfc822" else kind
            self.attached.append(part.get_filename() or unnamed)

    def _choose(self, parts: list[Any], depth: int) -> None:
        """Take one of a body's versions: the first, which is the plainest, unless it is a stub."""
        versions = [Body(self._encoding) for _ in parts]
        for version, part in zip(versions, parts, strict=True):
            version.take(part, depth)
        words = [sum(len(text.split()) for text in each.passages) for each in versions]
        full = (at for at, count in enumerate(words) if _STUB * count >= max(words))
        chosen = next(full, None)
        for at, version in enumerate(versions):
            self.attached += version.attached
            self.counts += version.counts
            if at == chosen:
                self.passages += version.passages
                self.kinds += version.kinds
                self.left_out += version.left_out
                self.warnings += version.warnings
                self.note = version.note or self.note
            elif version.kinds:
                shorter = "much shorter " if _STUB * words[at] < max(words) else ""
                self.left_out.append(f"the body's {shorter}{version.kinds[0]} version")

    def _check_whole(self, part: Any) -> None:
        if any(isinstance(defect, _LOSING_TEXT) for defect in part.defects):
            raise damaged("an e-mail", "a part of it is damaged or cut short")
        if any(isinstance(defect, _ENDING_EARLY) for defect in part.defects):
            self.warnings.append("The e-mail ends abruptly, so it may have been cut short.")

    def _read(self, part: Any) -> None:
        data = part.get_payload(decode=True)
        self._check_whole(part)  # base64's faults are found in decoding it
        kind, charset = part.get_content_type(), part.get_content_charset()
        text = self.decoded(data, charset or declared_charset(data) if "html" in kind else charset)
        # A broken line among the headers ends them, and the rest would pass for the body.
        is_broken = any(
            isinstance(it, errors.MissingHeaderBodySeparatorDefect) for it in part.defects
        )
        if is_broken and re.search(r"(?im)^content-t", text.partition("\n\n")[0]):
            raise damaged("an e-mail", "a line among its headers is broken")
        if kind == "text/plain" and str(part.get_param("format")).lower() == "flowed":
            text = _unflowed(text, str(part.get_param("delsp")).lower() == "yes")
        self.add(text, kind)


def _is_attached(part: Any) -> bool:
    return bool(part.is_attachment() or (part.get_filename() and not part["content-disposition"]))


def encrypted() -> Unreadable:
    return Unreadable(
        "is encrypted, or sealed with S/MIME; open it in a mail program, and save it decrypted."
    )


def _unflowed(text: str, drops_space: bool) -> str:
    """Join the lines that end in a space to the next at the same depth of quoting (RFC 3676)."""
    paragraphs: list[tuple[int, list[str]]] = []
    goes_on = False
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        words = re.sub("^ ", "", line[depth:])
        if not (goes_on and depth == paragraphs[-1][0]) or words == "-- ":
            paragraphs.append((depth, []))
        goes_on = words.endswith(" ") and words != "-- "
        paragraphs[-1][1].append(words[:-1] if goes_on and drops_space else words)
    return "\n".join(
        f"{'>' * depth} {''.join(lines)}".rstrip() if depth else "".join(lines)
        for depth, lines in paragraphs
    )
