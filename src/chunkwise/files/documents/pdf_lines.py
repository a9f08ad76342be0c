"""The lines of a PDF's page, in the order in which it was set, and where each of them stands.

PDFium decodes the letters, orders them and finds the spaces between words. Its line ends are not
used, since it puts one at a footnote's mark, and on a sparse page at almost any letter. Lengths are
in points, and the constants in ems, which are multiples of the type's size.
"""

import math
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from ctypes import c_double
from itertools import groupby, pairwise
from statistics import median_low
from typing import Any, NamedTuple

import regex
from pypdfium2 import raw

from chunkwise.files.documents.extracted import raised
from chunkwise.files.documents.pdf_spelling import AFTER_INITIAL

UNMAPPED = "\ufffd"
_SCRIPTS = "\u0590-\u065f\u066a-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # but their digits
RIGHT_TO_LEFT = regex.compile(f"[{_SCRIPTS}]")
_RIGHT_TO_LEFT_RUN = regex.compile(rf"[{_SCRIPTS}]+(?:[ ,]+[{_SCRIPTS}]+)*")
_LEFT_TO_RIGHT_RUN = regex.compile(rf"[^\W{_SCRIPTS}]+(?:[ .,:/@-][^\W{_SCRIPTS}]+)*")
_TURNED_BRACKET = regex.compile(rf"(?<!\S)[)\]](?=[{_SCRIPTS}])|(?<=[{_SCRIPTS}])[(\[](?!\w)")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u3000-\u30ff\uff00-\uff60]")
ENDS_IN_STOP = regex.compile(
    r"""[\p{Sentence_Terminal}:;][\p{Pe}\p{Pf}"' ¹²³⁰⁴-⁹]{0,6}""", regex.REVERSE
)
# Word draws its bullets in a font of symbols, whose codes mean nothing outside it.
_BULLET = regex.compile("[\uf000-\uf0ff•◦▪]")
_MARK = regex.compile(r"\W|\(?\w{1,4}[.)]|\d{1,2}(\.\d+)*\.?|[¹²³⁰⁴-⁹]+")
_NOTE_NUMBER = regex.compile(r"^[¹²³⁰⁴-⁹]++(?=\p{Lu}\p{Ll}|\p{L}{3}|[AI]$|\p{Pi})")  # but not "¹⁴C"
# Each accent that TeX draws as a character of its own, and its combining form.
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328"
_ACCENTS = dict(zip("`´ˆ˜¯˘˙¨˚˝ˇ¸˛", _COMBINING, strict=True))
_LONGEST_LINE = 200  # characters, within which the place of an accent or a late letter is sought
_LINE_NUMBER = regex.compile(r"([0-9]{1,4}) (.+)")
_CAPITAL = regex.compile(r"\W?\p{Lu}")
_MOST_DROP_CAPS = 20  # on a page
_WORD_GAP, _WIDEST_TRACKING, _CELL_GAP, _WIDEST_SPACE = 0.2, 0.6, 0.9, 3


class Piece(NamedTuple):
    """A letter, a word or a line. A line ends at a wide gap, so each cell of a row is one."""

    text: str
    left: float
    right: float
    baseline: float  # above the page's foot
    size: float
    lead: float = 0  # the width of a line's first word


class Page(NamedTuple):
    """A page, turned so that most of its text is upright."""

    lines: list[Piece]
    turned: list[list[Piece]]  # the lines of each other direction, turned upright in their turn
    height: float
    unseen: int  # how many characters lie off the page


# PDFium's own marks between letters. A space parts words; after a line end, only a gap does.
_SPACE, _LINE_END = Piece(" ", 0, 0, 0, 0), Piece("\n", 0, 0, 0, 0)
_GUESSED = Piece("\t", 0, 0, 0, 0)  # a space that is not in the file, where PDFium saw a gap
_SLANTED, _OFF_THE_PAGE = 4, 5  # beside the quarter turns, 0 to 3


def read_page(page: Any) -> Page:
    letters = _letters(page, 0)
    counts = {turn: sum(it.size > 0 for it in own) for turn, own in letters.items()}
    turns = sorted((it for it in range(4) if it in counts), key=lambda it: -counts[it]) or [0]
    # PDFium sorts a line's parts as a viewer shows them, so each direction is read upright.
    upright, *turned = (
        _lines((_letters(page, turn) if turn else letters).get(turn, [])) for turn in turns
    )
    upright, numbers = _without_line_numbers(upright)
    if numbers:
        turned.append([Piece(" ".join(numbers), 0, 0, 0, 1)])
    if slanted := "".join(it.text for it in letters.get(_SLANTED, [])).split():  # as a watermark
        turned.append([Piece(_decoded(" ".join(slanted)), 0, 0, 0, 1)])
    page.set_rotation(90 * turns[0])
    return Page(upright, turned, page.get_height(), counts.get(_OFF_THE_PAGE, 0))


def are_level(one: Piece, other: Piece) -> bool:
    smaller, larger = sorted([one.size, other.size])
    leeway = 0.6 if smaller < 0.9 * larger else 0.45  # smaller type may be raised or lowered
    return abs(one.baseline - other.baseline) <= leeway * min(larger, 1.5 * smaller)


def placed(box: Any, x: float, y: float, sheet: Any, turn: int) -> tuple[float, float, float]:
    """Return a box's left and right, and a point's height, after so many quarter turns."""
    west, south, east, north = sheet
    if turn % 2:
        return (box.bottom, box.top, east - x) if turn == 1 else (-box.top, -box.bottom, x - west)
    return (-box.right, -box.left, north - y) if turn else (box.left, box.right, y - south)


def _letters(page: Any, turn: int) -> dict[int, list[Piece]]:
    """Return the letters of each direction, placed as on a page given so many quarter turns."""
    page.set_rotation(90 * turn)
    west, south, east, north = sheet = page.get_bbox()
    found: dict[int, list[Piece]] = {}
    own: list[Piece] = []
    box, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), c_double(), c_double()
    with closing(page.get_textpage()) as characters:
        handle = characters.raw
        for at in range(characters.count_chars()):
            code = raw.FPDFText_GetUnicode(handle, at)
            is_known = 3 < code < 0x110000 and raw.FPDFText_HasUnicodeMapError(handle, at) != 1
            text = "-" if code == 2 else chr(code) if is_known else UNMAPPED  # 2 ends a line
            if text.isspace():
                is_guess = raw.FPDFText_IsGenerated(handle, at)
                own.append(_LINE_END if text in "\r\n" else _GUESSED if is_guess else _SPACE)
                continue
            if 0xDC00 <= code < 0xE000 and own and own[-1].size:  # a character's second half
                own[-1] = own[-1]._replace(text=own[-1].text + text)
                continue
            raw.FPDFText_GetLooseCharBox(handle, at, box)
            raw.FPDFText_GetMatrix(handle, at, matrix)
            raw.FPDFText_GetCharOrigin(handle, at, x, y)
            size = raw.FPDFText_GetFontSize(handle, at)
            quarters = math.atan2(size * matrix.b, size * matrix.a) / (math.pi / 2)
            direction = round(quarters) % 4 if abs(quarters - round(quarters)) < 0.1 else _SLANTED
            if box.right < west or box.left > east or box.top < south or box.bottom > north:
                direction = _OFF_THE_PAGE
            place = placed(box, x.value, y.value, sheet, turn)
            own = found.setdefault(direction, [])
            own.append(Piece(text, *place, max(abs(size) * math.hypot(matrix.c, matrix.d), 1)))
    return found


def _lines(letters: list[Piece]) -> list[Piece]:
    letters = _with_accents(letters)
    text = "".join(letter.text for letter in letters)
    if not RIGHT_TO_LEFT.search(text):
        return _with_drop_caps([it for row in _rows(letters) for it in _cut_at_gaps(_words(row))])
    # PDFium jumbles right-to-left text, so its letters are ordered by where they stand.
    found = []
    is_mirrored = _is_right_to_left(text)
    for row in _rows([it for it in letters if it.size], in_any_order=True):
        ordered = [it for each in sorted(row, key=lambda it: it.left) for it in (each, _LINE_END)]
        lines = [it._replace(text=_reordered(it.text)) for it in _cut_at_gaps(_words(ordered))]
        # Paragraphs are then found as in a mirror, where their lines begin on the left.
        mirrored = [it._replace(left=-it.right, right=-it.left) for it in reversed(lines)]
        found += mirrored if is_mirrored else lines
    return found


def _is_right_to_left(text: str) -> bool:
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def _reordered(text: str) -> str:
    if _is_right_to_left(text):
        text = _LEFT_TO_RIGHT_RUN.sub(lambda run: run[0][::-1], text[::-1])
        # Programs differ on whether a bracket is stored as it is typed or as it is drawn.
        return str(_TURNED_BRACKET.sub(lambda it: ")(]["["()[]".index(it[0])], text))
    return str(_RIGHT_TO_LEFT_RUN.sub(lambda run: run[0][::-1], text))


def _with_accents(letters: list[Piece]) -> list[Piece]:
    """Join each accent to the letter that it is drawn over, which need not be set next to it."""
    for at, accent in enumerate(letters):
        if accent.text not in _ACCENTS:
            continue
        middle = (accent.left + accent.right) / 2
        for near in range(max(at - _LONGEST_LINE, 0), min(at + 4, len(letters))):
            letter = letters[near]
            is_under = letter.left < middle < letter.right and are_level(letter, accent)
            if is_under and letter.text[0].isalpha() and letter.text not in _ACCENTS:
                text = letter.text.replace("ı", "i") + _ACCENTS[accent.text]
                letters[near] = letter._replace(text=unicodedata.normalize("NFC", text))
                # A space beside the accent may be only PDFium's reading of the step back.
                for beside in range(max(at - 1, 0), min(at + 2, len(letters))):
                    if beside == at or letters[beside] in (_SPACE, _GUESSED):
                        letters[beside] = _LINE_END
                break
    return letters


def _rows(letters: list[Piece], in_any_order: bool = False) -> Iterator[list[Piece]]:
    """Group letters that follow one another on a level. A drop cap is a row of its own."""
    row: list[Piece] = []
    last = main = None  # the latest letter, and the latest that is neither raised nor lowered
    for letter in letters:
        if letter.size and last and main:
            goes_on = in_any_order or letter.left > last.left - 2 * main.size
            is_level = are_level(main, letter) or are_level(last, letter)
            if is_level and not in_any_order and _fills_a_gap(row, letter):
                continue
            if letter.left - last.right > _CELL_GAP * main.size and len(row) > 3:
                # A cell in smaller type is not to be taken for the superscript of another.
                is_level = abs(letter.baseline - main.baseline) < main.size / 10
            is_downwards = row[-1].size and abs(letter.left - last.left) < letter.size / 4
            is_vertical = is_downwards and UNSPACED.match(letter.text)
            is_after_cap = last.size > 2 * letter.size and len(row) <= 3 and last.text.isupper()
            if not is_vertical and (is_after_cap or not (goes_on and is_level)):
                yield row
                row, main = [], None
        row.append(letter)
        if letter.size:
            last, main = letter, main if main and letter.size < 0.9 * main.size else letter
    if last:
        yield row


def _fills_a_gap(row: list[Piece], letter: Piece) -> bool:
    """Put a letter in the room that its row left for it. LibreOffice sets another font's last."""
    leeway, after = letter.size / 10, len(row)
    for at in range(len(row) - 1, max(len(row) - 2 * _LONGEST_LINE, -1), -1):
        if row[at].size and row[at].right < letter.left + leeway:
            break
        if row[at].size:
            after = at
    else:
        at = -1
    if after == len(row) or not letter.left + leeway < letter.right < row[after].left + leeway:
        return False
    if at < 0 and (len(row) >= 2 * _LONGEST_LINE or row[after].left - letter.right > letter.size):
        return False
    row[at + 1 : after] = [_LINE_END, letter, _LINE_END]
    return True


def _words(row: list[Piece]) -> list[Piece]:
    """Join a row's letters. All its words take the size and level of its main type."""
    letters = [it for it in row if it.size]
    usual = median_low(it.size for it in letters)  # which may be that of small capitals
    size = max((it.size for it in letters if it.text.isalpha()), default=usual)
    size = size if usual <= size < 1.5 * usual else usual
    baseline = median_low(it.baseline for it in letters if it.size > 0.9 * size)
    words: list[list[Piece]] = []
    gap = -math.inf  # the least that parts words here
    for letter in row:
        if not letter.size:
            gap = min(gap, _WORD_GAP * size if letter is _LINE_END else -math.inf)
            continue
        if not words or letter.left - words[-1][-1].right > gap:
            words.append([])
        words[-1].append(letter)
        gap = _WIDEST_TRACKING * max(size, letter.size)
    if (
        len(words) == len(letters)
        and min(row.count(_GUESSED), sum(it.text.isalpha() for it in row)) > 4
    ):
        # PDFium takes wide tracking, as in a heading, for spaces.
        gaps = [(other.left - one.right) / size for one, other in pairwise(letters)]
        widest = min(median_low(gaps) + _WORD_GAP / 2, _WIDEST_TRACKING)
        starts = [0, *(at for at, it in enumerate(gaps, 1) if it > widest), len(letters)]
        if max(gaps) < 2 * _WIDEST_TRACKING:  # or they are a table's cells
            words = [letters[start:stop] for start, stop in pairwise(starts)]

    def spelt(word: list[Piece]) -> str:
        runs = groupby(word, lambda it: it.baseline > baseline + size / 5 and it.size < 0.95 * size)
        texts = ((is_raised, "".join(it.text for it in run)) for is_raised, run in runs)
        return _decoded("".join(raised(text) if is_raised else text for is_raised, text in texts))

    return [Piece(spelt(it), it[0].left, it[-1].right, baseline, size) for it in words]


def _decoded(text: str) -> str:
    """Join the two halves in which a character past U+FFFF comes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _cut_at_gaps(words: list[Piece]) -> Iterator[Piece]:
    """Cut a row into cells, at gaps that are much wider than its spaces, justified or not."""
    first, size = words[0], words[0].size
    gaps = [(word.left - before.right) / size for before, word in pairwise(words)]
    spaces = [gap for gap, word in zip(gaps, words[1:], strict=True) if word.text[0].islower()]
    space = min((it for it in spaces if it < _WIDEST_SPACE), default=0)
    cuts = [0]
    for at, (gap, (before, word)) in enumerate(zip(gaps, pairwise(words), strict=True), 1):
        widest = max(_CELL_GAP, space * (3.2 if ENDS_IN_STOP.match(before.text) else 2.2))
        if at == 1 and _MARK.fullmatch(first.text) and not word.text[0].isdigit():
            widest = max(widest, 4 if first.text.isdecimal() else 8)  # a tab after "1." or "•"
        if gap > widest:
            cuts.append(at)
    for start, stop in pairwise([*cuts, len(words)]):
        head, *rest = words[start:stop]
        text = (
            "-" if rest and _BULLET.fullmatch(head.text) else _NOTE_NUMBER.sub(r"\g<0> ", head.text)
        )
        lead = size if UNSPACED.match(text) else head.right - head.left
        text = " ".join([text, *(word.text for word in rest)])
        yield head._replace(text=text, right=words[stop - 1].right, lead=lead)


def _with_drop_caps(lines: list[Piece]) -> list[Piece]:
    """Put each large first letter before the highest of the lines that are set beside it."""
    caps = [at for at, line in enumerate(lines) if _CAPITAL.fullmatch(line.text)]
    moved = set()
    for at in sorted(caps, key=lambda it: -lines[it].size)[:_MOST_DROP_CAPS]:
        cap = lines[at]
        beside = [
            near
            for near, line in enumerate(lines)
            if cap.size > 1.5 * line.size and line.text[0].isalpha()
            if -line.size < line.left - cap.right < 1.5 * line.size
            if -line.size / 2 < line.baseline - cap.baseline < cap.size
        ]
        if beside:
            top = max(beside, key=lambda near: lines[near].baseline)
            seam = AFTER_INITIAL if cap.text[-1] in "AIO" else ""  # which are also words
            lines[top] = lines[top]._replace(text=cap.text + seam + lines[top].text, left=cap.left)
            moved.add(at)
    return [line for at, line in enumerate(lines) if at not in moved]


def _without_line_numbers(lines: list[Piece]) -> tuple[list[Piece], list[str]]:
    """Take out numbers in the margin. Unlike a list's or a table's, sentences run on past them."""
    found = [(at, it) for at, line in enumerate(lines) if (it := _LINE_NUMBER.match(line.text))]
    counting = [
        (one, other)
        for one, other in pairwise(found)
        if int(other[1][1]) == int(one[1][1]) + 1 and other[0] == one[0] + 1
    ]
    run_on = sum(
        one.string.count(" ") > 7 and one.string[-1].islower() and other[2][:1].islower()
        for (_, one), (_, other) in counting
    )
    if run_on < max(3, len(counting) / 5):
        return lines, []
    numbered = dict(it for pair in counting for it in pair)
    rest = (
        it._replace(text=numbered[at][2]) if at in numbered else it for at, it in enumerate(lines)
    )
    return list(rest), [it[1] for it in numbered.values()]
