"""A PDF's text, page after page."""

import logging
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from ctypes import c_float, c_uint
from itertools import groupby, pairwise
from threading import Lock
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from chunkwise.errors import counted, listed
from chunkwise.files.documents.extracted import (
    MOST_UNPACKED,
    ExtractedText,
    Unreadable,
    check_length,
    counted_each,
    damaged,
    in_words,
    over_the_limit,
)
from chunkwise.files.documents.pdf_forms import with_answers
from chunkwise.files.documents.pdf_lines import RIGHT_TO_LEFT, UNMAPPED, Page, read_page
from chunkwise.files.documents.pdf_paragraphs import laid_out
from chunkwise.files.documents.pdf_spelling import whole_words

_Box = tuple[float, ...]  # left, bottom, right and top

MOST_PAGES = 1_000
_MOST_STREAMS = 200_000
_LONGEST_STREAM = 30_000_000  # bytes, unpacked
_ONE_AT_A_TIME = Lock()  # PDFium is not thread-safe
_STREAM = re.compile(rb"(?<!end)stream\r?\n")
_DEFLATED = re.compile(rb"/Filter[\s\[]*/FlateDecode")
_MAKERS = ("Creator", "Producer")
_MOSTLY = 0.5
_WORDS_SHOWN = 8
_MOST_CHECKED = 1_000  # of a page's rules, and of its runs of white text
_CLUSTERED = re.compile("[\u0900-\u0e3e\u0e40-\u109f\u1780-\u17ff]")  # Devanagari to Khmer
_SCANNED = (
    "A picture fills most of {}. If that is a scan, the text taken there is only what OCR or a "
    "stamp has laid over it."
)
_WHITE_ON_WHITE = "White text on {}, which a reader does not see, was taken as any other."
_STRUCK = "Words that seem struck through on {} were taken as any others."
_OCR = "run OCR on it first, as with ocrmypdf"
# Or it advises another build of itself for a form that also has XFA, whose fields it does read.
logging.getLogger("pypdfium2").addHandler(logging.NullHandler())


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, None]:
    is_whole = _unpacks_whole(data) and b"%%EOF" in data[-4096:]
    with _ONE_AT_A_TIME, closing(_opened(data)) as document:
        if len(document) > MOST_PAGES:
            raise over_the_limit(f"{MOST_PAGES:,} pages, with {len(document):,}")
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:  # its page says only "Please wait"
            raise Unreadable("is an XFA form, which only Adobe's programs show; print it to a PDF.")
        if document.get_formtype():
            document.init_forms(raw.FPDF_FORMFILLINFO(version=2))
        _check_length(document)
        pages, doubts = [], defaultdict[str, list[int]](list)
        counts = Counter(attachment=document.count_attachments())
        for number in range(len(document)):
            with closing(document[number]) as page:
                pages.append(with_answers(page, read_page(page), counts))
                for warning in _doubts(page, pages[-1], counts):
                    doubts[warning].append(number + 1)
        is_from_tex = any("TeX" in document.get_metadata_value(it) for it in _MAKERS)
    text, guessed = whole_words(laid_out(pages), is_from_tex)
    return _described(text, guessed, pages, doubts, counts, is_whole), None


def _described(
    text: str,
    guessed: list[str],
    pages: list[Page],
    doubts: dict[str, list[int]],
    counts: Counter[str],
    is_whole: bool,
) -> ExtractedText:
    """Give a text an account of what was left out and what may be wrong."""
    if not (text or is_whole):
        raise damaged("a PDF", "it is damaged or cut short")
    if not text:
        raise Unreadable(f"has no text, so it is probably scanned; {_OCR}.")
    unmapped = text.count(UNMAPPED)
    if unmapped > _MOSTLY * len("".join(text.split())):
        raise Unreadable(f"has fonts that do not say which letters they draw; {_OCR}.")
    empty = [at for at, page in enumerate(pages, 1) if not (page.lines or page.turned)]
    left_out = [f"{_numbered(empty)}, with no text (blank or scanned)"] if empty else []
    if unseen := sum(page.unseen for page in pages):
        left_out.append(f"{counted(unseen, 'character')} beyond the edge of the page")
    warnings = [] if is_whole else ["The PDF is damaged or cut short, so some text may be missing."]
    warnings += [warning.format(_numbered(where)) for warning, where in doubts.items()]
    if unmapped:
        warnings.append(f"The PDF has no letter for {counted(unmapped, 'character')}, shown as �.")
    if RIGHT_TO_LEFT.search(text):
        warnings.append(
            "A PDF does not keep the order of right-to-left text, so it was worked out from where "
            "the letters stand. Check it, or give the file that the PDF was made from."
        )
    if _CLUSTERED.search(text):
        warnings.append(
            "In the scripts of South and South-East Asia, a PDF may misplace or repeat vowel signs "
            "and spaces. Check the text, or give the file that the PDF was made from."
        )
    if guessed:
        warnings.append(
            f"{counted(len(guessed), 'split word')} had to be rejoined by guess, so a hyphen may "
            f"be missing or extra: {listed(guessed, _WORDS_SHOWN)}."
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


def _check_length(document: Any) -> None:
    """Refuse too much text by PDFium's own reading, which takes a tenth of the time of ours."""
    length = 0
    for number in range(len(document)):
        with closing(document[number]) as page, closing(page.get_textpage()) as characters:
            check_length(length := length + len(" ".join(characters.get_text_range().split())))


def _doubts(page: Any, read: Page, counts: Counter[str]) -> Iterator[str]:
    """Count a page's pictures, and yield the warnings that what is drawn on it calls for."""
    pictures = [picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    counts["picture"] += len(pictures)
    areas = ((right - left) * (top - bottom) for left, bottom, right, top in pictures)
    if read.lines and max(areas, default=0) > _MOSTLY * page.get_width() * page.get_height():
        yield _SCANNED
    white, shapes = _white_text_and_shapes(page)
    middles = (((it[0] + it[2]) / 2, (it[1] + it[3]) / 2) for it in white if it[3] > it[1])
    if any(not any(a < x < c and b < y < d for a, b, c, d in shapes) for x, y in middles):
        yield _WHITE_ON_WHITE
    foot = page.get_bbox()[1]
    rules = [(a, c, (b + d) / 2 - foot) for a, b, c, d in shapes if d - b < 2.5 and c - a > 12]
    if not page.get_rotation() and any(
        line.left - 2 < left and right < line.right + line.size / 2
        for left, right, height in rules[:_MOST_CHECKED]
        for line in read.lines
        if 0.2 < (height - line.baseline) / line.size < 0.45
    ):
        yield _STRUCK


def _white_text_and_shapes(page: Any) -> tuple[list[_Box], list[_Box]]:
    """Return the boxes of a page's white text, and of whatever else is not white."""
    *colour, opacity = (c_uint() for _ in range(4))
    box, white, shapes = [c_float() for _ in range(4)], list[_Box](), list[_Box]()
    for at in range(raw.FPDFPage_CountObjects(page)):
        drawn = raw.FPDFPage_GetObject(page, at)
        kind = raw.FPDFPageObj_GetType(drawn)
        has_fill = raw.FPDFPageObj_GetFillColor(drawn, *colour, opacity)
        is_white = has_fill and min(it.value for it in colour) >= 250  # of 255
        is_text, is_path = kind == raw.FPDF_PAGEOBJ_TEXT, kind == raw.FPDF_PAGEOBJ_PATH
        if is_white if is_text else not (is_white and is_path):
            raw.FPDFPageObj_GetBounds(drawn, *box)
            (white if is_text else shapes).append(tuple(it.value for it in box))
    return white[:_MOST_CHECKED], shapes


def _numbered(pages: list[int]) -> str:
    """Return "pages 2 to 4 and 9"."""
    runs = [[it for _, it in run] for _, run in groupby(enumerate(pages), lambda x: x[1] - x[0])]
    names = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    names[8:] = [f"{sum(map(len, runs[8:])):,} more"] if runs[8:] else []
    return f"page{'s' if len(pages) > 1 else ''} {in_words(names)}"
