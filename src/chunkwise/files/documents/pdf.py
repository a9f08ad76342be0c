"""A PDF's text, page after page."""

import re
import zlib
from collections import Counter
from contextlib import closing
from itertools import groupby, pairwise
from statistics import median_low
from threading import Lock
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from chunkwise.errors import counted
from chunkwise.files.documents.extracted import (
    MOST_UNPACKED,
    ExtractedText,
    Unreadable,
    check_length,
    counted_each,
    damaged,
    in_words,
    over_the_limit,
    raised,
)

MOST_PAGES = 1_000
_MOST_STREAMS = 200_000
_LONGEST_STREAM = 30_000_000  # bytes, unpacked
_ONE_AT_A_TIME = Lock()  # PDFium is not thread-safe
_STREAM = re.compile(rb"(?<!end)stream\r?\n")
_DEFLATED = re.compile(rb"/Filter[\s\[]*/FlateDecode")
_SPLIT_WORD = re.compile(r"(?<!\w)(\w*)\x02(\w*)")  # PDFium's mark for a hyphen that ends a line
_MOSTLY = 0.5
_ANNOTATIONS = {
    raw.FPDF_ANNOT_WIDGET: "form field",
    raw.FPDF_ANNOT_TEXT: "comment",
    raw.FPDF_ANNOT_FREETEXT: "comment",
    raw.FPDF_ANNOT_FILEATTACHMENT: "attachment",
}
_OCR = "run OCR on it first, as with ocrmypdf"

_UNMAPPED = "\ufffd"
_SCRIPTS = "\u0590-\u065f\u066a-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # but their digits
_RIGHT_TO_LEFT = re.compile(f"[{_SCRIPTS}]")
_RIGHT_TO_LEFT_RUN = re.compile(rf"[{_SCRIPTS}]+(?:[ ,]+[{_SCRIPTS}]+)*")
_LEFT_TO_RIGHT_RUN = re.compile(rf"[^\W{_SCRIPTS}]+(?:[ .,:/@-][^\W{_SCRIPTS}]+)*")
# In lines' heights: the gaps that part words and cells, and how much wider than usual blocks are.
_WORD_GAP, _CELL_GAP, _BLOCK_GAP = 0.15, 1.5, 0.25
_CLOSEST_LINES, _FURTHEST_LINES = 0.5, 2.3


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, None]:
    is_whole = _unpacks_whole(data) and b"%%EOF" in data[-4096:]
    with _ONE_AT_A_TIME, closing(_opened(data)) as document:
        if len(document) > MOST_PAGES:
            raise over_the_limit(f"{MOST_PAGES:,} pages, with {len(document):,}")
        pages, pictured, length = [], [], 0
        counts = Counter(attachment=document.count_attachments())
        for number in range(len(document)):
            with closing(document[number]) as page, closing(page.get_textpage()) as characters:
                check_length(length + characters.count_chars() // 2)  # some are PDFium's own
                pages.append(_page_text(characters))
                check_length(length := length + len(pages[-1]))
                pictured.append(_is_a_picture(page, counts))
    return _described(pages, pictured, counts, is_whole), None


def _described(
    pages: list[str], pictured: list[bool], counts: Counter[str], is_whole: bool
) -> ExtractedText:
    """Join the pages' texts, with an account of what was left out and what may be wrong."""
    text = _whole_words(_joined([page for page in pages if page]))
    if not (text or is_whole):
        raise damaged("a PDF", "it is damaged or cut short")
    if not text:
        raise Unreadable(f"has no text, so it is probably scanned; {_OCR}.")
    unmapped = text.count(_UNMAPPED)
    if unmapped > _MOSTLY * len("".join(text.split())):
        raise Unreadable(f"has fonts that do not say which letters they draw; {_OCR}.")
    empty = [at for at, page in enumerate(pages, 1) if not page]
    scans = [at for at, page in enumerate(pages, 1) if page and pictured[at - 1]]
    left_out = [f"{_numbered(empty)}, with no text (blank or scanned)"] if empty else []
    warnings = [] if is_whole else ["The PDF is damaged or cut short, so some text may be missing."]
    if scans:
        warnings.append(
            f"A picture fills most of {_numbered(scans)}. If that is a scan, the text taken there "
            "is only what OCR or a stamp has laid over it."
        )
    if unmapped:
        warnings.append(f"The PDF has no letter for {counted(unmapped, 'character')}, shown as �.")
    if _RIGHT_TO_LEFT.search(text):
        warnings.append(
            "A PDF does not keep the order of right-to-left text, so it was worked out from where "
            "the letters stand. Check it, or give the file that the PDF was made from."
        )
    read = len(pages) - len(empty)
    extent = counted(read, "page") if not empty else f"{read:,} of {len(pages):,} pages"
    source = f"the PDF's text ({extent}), with any headers, footers and page numbers"
    return ExtractedText(text, "PDF", source, (*left_out, *counted_each(counts)), tuple(warnings))


def _unpacks_whole(data: bytes) -> bool:
    """Say whether every stream unpacks, and refuse a file that unpacks to too much.

    PDFium itself would unpack a gigabyte, and takes a damaged page for a shorter one. It leaves
    pictures packed, so they do not count. Encrypted streams cannot be checked.
    """
    total, is_whole, starts = 0, True, [found.end() for found in _STREAM.finditer(data)]
    if len(starts) > _MOST_STREAMS:
        raise over_the_limit(f"{_MOST_STREAMS:,} streams of content")
    for start, end in pairwise([*starts, len(data)]):
        about = data[max(start - 1000, 0) : start].rpartition(b" obj")[2]
        if b"/Image" in about or not _DEFLATED.search(about):
            continue
        try:
            size = len(zlib.decompressobj().decompress(data[start:end], _LONGEST_STREAM + 1))
        except zlib.error:
            is_whole &= b"endstream" in data[start : start + 12]  # it is merely empty
            continue
        if size > _LONGEST_STREAM or (total := total + size) > MOST_UNPACKED:
            raise over_the_limit(
                f"{MOST_UNPACKED // 10**6} MB unpacked, or {_LONGEST_STREAM // 10**6} MB for one "
                "page or font"
            )
    return is_whole or b"/Encrypt" in data


def _opened(data: bytes) -> Any:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is encrypted; save a copy without its password.") from error
        raise damaged("a PDF", "it is damaged or cut short") from error


def _joined(pages: list[str]) -> str:
    """Join pages with a blank line, or with a line end where a sentence runs on."""
    pieces = pages[:1]
    for before, page in pairwise(pages):
        goes_on = page[0].islower() and (before[-1].isalpha() or before[-1] == ",")
        pieces += ["\n" if goes_on else "\n\n", page]
    return "".join(pieces)


def _whole_words(text: str) -> str:
    """Rejoin words that are split at a line's end, keeping the hyphen if it is the word's own.

    A word is spelt as it is elsewhere in the text, or else as most of the other split words are.
    """
    if not (splits := _SPLIT_WORD.findall(text.lower())):
        return text
    words = {*re.findall(r"\w+", text.lower()), *re.findall(r"\b(?=(\w+-\w+))", text.lower())}
    known = {
        halves: hyphen for halves in splits for hyphen in ("", "-") if hyphen.join(halves) in words
    }
    usual = Counter(["-", *known.values(), *known.values()]).most_common(1)[0][0]
    return _SPLIT_WORD.sub(
        lambda it: known.get((it[1].lower(), it[2].lower()), usual).join(it.groups()), text
    ).replace("\x02", "-")


def _is_a_picture(page: Any, counts: Counter[str]) -> bool:
    """Count what a page has besides text, and say whether one picture covers most of it."""
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, at)
        if noun := _ANNOTATIONS.get(raw.FPDFAnnot_GetSubtype(annotation)):
            counts[noun] += 1
        raw.FPDFPage_CloseAnnot(annotation)
    boxes = [picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    counts["picture"] += len(boxes)
    areas = ((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(max(areas, default=0) > _MOSTLY * page.get_width() * page.get_height())


def _numbered(pages: list[int]) -> str:
    """Return "pages 2 to 4 and 9"."""
    runs = [[it for _, it in run] for _, run in groupby(enumerate(pages), lambda x: x[1] - x[0])]
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    names[8:] = [f"{sum(map(len, runs[8:])):,} more"] if runs[8:] else []
    return f"page{'s' if len(pages) > 1 else ''} {in_words(names)}"


class _Word(NamedTuple):
    """A word on a page, and where it stands."""

    text: str
    left: float
    right: float
    bottom: float
    height: float


def _page_text(characters: Any) -> str:
    """Return a page's text, with PDFium's U+0002 for each hyphen that ends a line."""
    handle = characters.raw
    text = "".join(_character(handle, at) for at in range(characters.count_chars()))
    return _laid_out((_lines_of_letters if _RIGHT_TO_LEFT.search(text) else _lines)(handle, text))


def _lines(handle: Any, text: str) -> list[list[_Word]]:
    """Group words into lines, rejoining those that PDFium breaks too soon.

    It ends a line at a footnote's mark, and on a sparse page at almost any letter.
    """
    lines: list[list[_Word]] = []
    has_ended = True
    for found in re.finditer(r"\n|[^\s\x02]+\x02?|\x02", text):
        if found[0] != "\n":
            word, last = _word(handle, found), lines[-1][-1] if lines else None
            if not has_ended:
                lines[-1].append(word)
            elif last and _are_level(last, word) and word.left > last.right - word.height / 2:
                lines[-1][-1:] = _rejoined(last, word)
            else:
                lines.append([word])
        has_ended = found[0].endswith(("\n", "\x02"))
    return lines


def _lines_of_letters(handle: Any, text: str) -> list[list[_Word]]:
    """Group letters into lines by where they stand, since PDFium jumbles right-to-left text."""
    lines: list[list[_Word]] = []
    for found in re.finditer("[\ud800-\udbff].|\\S", text):
        letter = _word(handle, found)
        if not (lines and _are_level(lines[-1][-1], letter)):
            lines.append([])
        lines[-1].append(letter)
    return [[_in_reading_order(line)] for line in lines]


def _in_reading_order(letters: list[_Word]) -> _Word:
    words: list[_Word] = []
    for letter in sorted(letters, key=lambda it: it.left):
        words[-1:] = _rejoined(words[-1], letter) if words else [letter]
    text = " ".join(word.text for word in words)
    if 2 * len(_RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text)):
        text = _LEFT_TO_RIGHT_RUN.sub(lambda run: run[0][::-1], text[::-1])
    else:
        text = _RIGHT_TO_LEFT_RUN.sub(lambda run: run[0][::-1], text)
    return words[0]._replace(text=text, right=words[-1].right)


def _word(handle: Any, found: re.Match[str]) -> _Word:
    def box(at: int) -> Any:
        raw.FPDFText_GetLooseCharBox(handle, found.start() + at, rectangle := raw.FS_RECTF())
        return rectangle

    text, first = found[0], box(0)
    height = first.top - first.bottom
    level = len(text)
    while (
        level > 1
        and text[level - 1].isdigit()
        and box(level - 1).bottom > first.bottom + height / 4
    ):
        level -= 1
    # A character past U+FFFF comes as two halves.
    halves = (text[:level] + raised(text[level:])).encode("utf-16", "surrogatepass")
    right = box(len(text) - 1).right
    return _Word(halves.decode("utf-16", "replace"), first.left, right, first.bottom, height)


def _are_level(one: _Word, other: _Word) -> bool:
    shorter, taller = sorted([one.height, other.height])
    return abs(one.bottom - other.bottom) <= _CLOSEST_LINES * min(taller, 1.5 * shorter)


def _rejoined(before: _Word, word: _Word) -> list[_Word]:
    if word.left - before.right > _WORD_GAP * word.height:
        return [before, word]
    is_raised = word.bottom > before.bottom + before.height / 4
    text = before.text + (raised(word.text) if is_raised else word.text)
    return [before._replace(text=text, right=word.right)]


def _character(handle: Any, at: int) -> str:
    code = raw.FPDFText_GetUnicode(handle, at)
    is_unmapped = not 0 < code < 0x110000 or raw.FPDFText_HasUnicodeMapError(handle, at) == 1
    return _UNMAPPED if is_unmapped else chr(code)


def _laid_out(lines: list[list[_Word]]) -> str:
    if not lines:
        return ""
    heights = [max(median_low(word.height for word in line), 1) for line in lines]
    bottoms = [median_low(word.bottom for word in line) for line in lines]
    steps = [(a - b) / it for (a, b), it in zip(pairwise(bottoms), heights[1:], strict=True)]
    # The closest lines are those of one paragraph, but for a few that a formula has shifted.
    downwards = sorted(step for step in steps if _CLOSEST_LINES < step < _FURTHEST_LINES)
    usual = downwards[len(downwards) // 10] if downwards else 1
    pieces = [_line(lines[0])]
    for line, step, (above, height) in zip(lines[1:], steps, pairwise(heights), strict=True):
        is_apart = step > usual + _BLOCK_GAP or abs(above / height - 1) > 0.15
        if not pieces[-1].endswith("\x02"):
            pieces.append("\n\n" if is_apart else "\n")
        pieces.append(_line(line))
    return "".join(pieces)


def _line(words: list[_Word]) -> str:
    first = words[0].text
    # Word draws its bullets in a font of symbols, whose codes mean nothing outside it.
    pieces = ["-" if re.fullmatch("[\uf000-\uf0ff•◦▪]", first) and len(words) > 1 else first]
    for at, (before, word) in enumerate(pairwise(words)):
        follows_mark = at == 0 and re.fullmatch(r"-|\(?\w{1,4}[.)]|\d+(\.\d+)+\.?", pieces[0])
        is_cell = word.left - before.right > _CELL_GAP * word.height and not follows_mark
        pieces += [" | " if is_cell else " ", word.text]
    return "".join(pieces)
