"""A PDF page's text, in the order in which it was set, with blank lines where it has gaps."""

import re
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple

from pypdfium2 import raw

from chunkwise.files.documents.flow import raised

UNMAPPED = "\ufffd"
_SCRIPTS = "\u0590-\u065f\u066a-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # but their digits
RIGHT_TO_LEFT = re.compile(f"[{_SCRIPTS}]")
_RIGHT_TO_LEFT_RUN = re.compile(rf"[{_SCRIPTS}]+(?:[ ,]+[{_SCRIPTS}]+)*")
_LEFT_TO_RIGHT_RUN = re.compile(rf"[^\W{_SCRIPTS}]+(?:[ .,:/@-][^\W{_SCRIPTS}]+)*")
# In lines' heights: the gaps that part words and cells, and how much wider than usual blocks are.
_WORD_GAP, _CELL_GAP, _BLOCK_GAP = 0.15, 1.5, 0.25
_CLOSEST_LINES, _FURTHEST_LINES = 0.5, 2.3


class _Word(NamedTuple):
    text: str
    left: float
    right: float
    bottom: float
    height: float


def page_text(characters: Any) -> str:
    """A hyphen that ends a line comes as U+0002, which is PDFium's mark for it."""
    handle = characters.raw
    text = "".join(_character(handle, at) for at in range(characters.count_chars()))
    return _laid_out((_lines_of_letters if RIGHT_TO_LEFT.search(text) else _lines)(handle, text))


def _lines(handle: Any, text: str) -> list[list[_Word]]:
    """PDFium ends a line at a footnote's mark, and on a sparse page, at almost any letter."""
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
    """PDFium jumbles right-to-left text, so its order is taken from where each letter stands."""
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
    if 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text)):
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
    return UNMAPPED if is_unmapped else chr(code)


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
