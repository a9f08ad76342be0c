"""Joins the lines of a PDF's pages into paragraphs, a table's rows and page furniture.

A paragraph is written as one line, even if it runs over columns or pages. Whatever interrupts it,
such as a footnote, a table or a page number, comes after it. Constants are in ems.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import Literal, NamedTuple

import regex

from chunkwise.files.documents.pdf_lines import ENDS_IN_STOP, UNSPACED, Page, Piece, are_level
from chunkwise.files.documents.pdf_spelling import AFTER_HYPHEN

_Stack = list[Piece]  # lines of one size, set close beneath each other

_INNER_STOP = regex.compile(r"\p{Ll}{3}[.!?] \p{Lu}")
_SENTENCE = regex.compile(r"\b\p{Ll}++[.,!?]$|[。！？]$")
_ENDS_IN_HYPHEN = regex.compile(r"\p{L}[-‐\xad]", regex.REVERSE)
_MAY_BE_ABBREVIATED = regex.compile(r"\b(?:\p{Lu}\p{Ll}{0,3}|\p{Ll}|al|vs|cf)\.|;", regex.REVERSE)
_ENDS_MID_WORD = regex.compile(r"\S[-‐–—/@]|\bwww\.", regex.REVERSE)
_SMALL_WORD = regex.compile(r"""[\p{Ps}\p{Pi}"']?\p{Ll}[\p{L}'’-]*+(?![@/\w)]|[.:][\p{L}/])""")
_ITEM = regex.compile(
    r"(?:[-–*●○■□☐☑✓·\ufffd]|\(?(?:\d{1,2}|[a-zA-Z]|[ivx]{1,4})[.)]|\d+(?:\.\d+)+\.?) "
)
_LABEL = regex.compile(r"\p{Lu}\p{L}*+(?: \p{L}++){0,2}:(?: |$)")  # a form's, or a speaker
_FOOTNOTE = regex.compile(r"[¹²³⁰⁴-⁹†‡]")
_CAPTION = regex.compile(r"(?i:tab(?:le|elle|leau|la)?|fig(?:ure|ura)?|abb(?:ildung)?)\.? \d+[.:]")
_NUMBER = regex.compile(r"[0-9]{1,9}")
_PAGE_NUMBER = regex.compile(
    r"(?i)(\W{1,3})?(?:(?P<word>page|seite|página|pagina|p\.) ?)?(?P<number>[0-9]{1,6}|[ivx]{1,5})"
    r"(?: ?(?:/|of|von|sur|de|di|van) ?[0-9]+)?(?(1)\W{1,3})"
)
_WIDEST_STEP = 3  # from one line of a paragraph to the next, at double spacing
_COLUMN = 9  # text that is narrower is a cell or a label, and not a column of prose
_LONGEST_CELL = 200  # characters


class _Body(NamedTuple):
    """The usual size of a document's type, and the usual step between its lines, in points."""

    size: float
    step: float


@dataclass
class _Block:
    """A paragraph, a row or a page's header or footer, and the line feeds that come before it."""

    kind: Literal["prose", "row", "furniture"]
    lines: list[Piece]
    page: int
    gap: str = "\n\n"
    margin: float = math.inf  # at which its last line was wrapped

    def extend(self, rest: "_Block") -> None:
        self.lines += rest.lines
        self.page, self.margin = rest.page, rest.margin


def laid_out(pages: Sequence[Page]) -> str:
    """Return the pages' text, with ``AFTER_HYPHEN`` where a line ended in a hyphen."""
    sizes = [line.size for page in pages for line in page.lines if _is_wide(line)]
    body_size = median_low(sizes or [line.size for page in pages for line in page.lines] or [0])
    steps = [_step(*pair) for page in pages for pair in pairwise(page.lines)]
    body = _Body(body_size, body_size * median_low([it for it in steps if it < math.inf] or [0]))
    flow, edges = _Flow(body_size), [_edges(page) for page in pages]
    for number, page in enumerate(pages):
        head, foot = (_furniture(edges, number, side, body) for side in (0, 1))
        apart = {*head, *foot}
        flow.add_furniture(head, number)
        for block in _blocks(_in_columns([it for it in page.lines if it not in apart]), number):
            flow.add(block)
        around = [it for at in _neighbours(number, len(pages)) for it in pages[at].turned]
        for lines in page.turned:  # a stamp in the margin, a watermark, or a table on its side
            if any(_recurs(lines, other, (-2, -1, 1, 2)) for other in around):
                foot += lines
            else:
                flow.blocks += _blocks(lines, number)
        flow.add_furniture(foot, number)
    return flow.text()


def _neighbours(number: int, count: int) -> list[int]:
    """Return the two pages on each side, since left and right pages may have their own headers."""
    return [at for at in range(max(number - 2, 0), min(number + 3, count)) if at != number]


def _edges(page: Page) -> list[list[list[Piece]]]:
    """Return the first rows in a page's top quarter, and in its lowest, each with one more."""
    rows: list[list[Piece]] = []
    for line in sorted(page.lines, key=lambda it: -it.baseline):
        if not (rows and are_level(rows[-1][0], line)):
            rows.append([])
        rows[-1].append(line)
    rows = [sorted(row, key=lambda it: it.left) for row in rows]
    top = sum(row[0].baseline > 0.75 * page.height for row in rows[:4])
    foot = sum(row[0].baseline < 0.25 * page.height for row in rows[-4:])
    far = [Piece("", 0, 0, math.inf, 1)]
    return [[*rows, far][: top + 1], [*rows[::-1], far][: foot + 1]]


def _furniture(
    edges: list[list[list[list[Piece]]]], number: int, side: int, body: _Body
) -> list[Piece]:
    """Return a page's header or footer: its outer rows that recur or number it, and stand apart."""
    rows, count = edges[number][side], 0
    around = [(at - number, it) for at in _neighbours(number, len(edges)) for it in edges[at][side]]
    for at, (row, inner) in enumerate(pairwise(rows)):
        level = [(step, other) for step, other in around if are_level(row[0], other[0])]
        own = _page_numbers(row)
        # Beside other words, a bare number may be an answer or an amount: "Children | 1".
        is_bare = len(row) > 1 and (row[0].text.isdigit() or row[-1].text.isdigit())
        is_numbered = (None in own or (number + 1 in own and not is_bare)) or any(
            it and it - step in own for step, other in level for it in _page_numbers(other)
        )
        if not (is_numbered or any(_recurs(row, other, [step]) for step, other in level)):
            break
        least = 1.8 * row[0].size
        if not is_numbered and row[0].size > 0.95 * body.size:
            # Form letters and copies of a form repeat their body too, but at its own spacing.
            if _SENTENCE.search(row[-1].text):
                break
            least = max(least, 1.2 * body.step)
        if abs(inner[0].baseline - row[0].baseline) > least or (is_numbered and len(row) == 1):
            count = at + 1
    return [line for row in rows[:count][:: -1 if side else 1] for line in row]


def _page_numbers(row: list[Piece]) -> set[int | None]:
    """Return the numbers at a row's ends. None is one that says it is a page's, as "iv" does."""
    found = filter(None, (_PAGE_NUMBER.fullmatch(it.text) for it in (row[0], row[-1])))
    return {
        int(it["number"]) if it["number"].isdigit() and not it["word"] else None
        for it in found
        if it["word"] or it["number"].isdigit() or (len(row) == 1 and it[0].islower())
    }


def _recurs(row: list[Piece], other: list[Piece], steps: Sequence[int]) -> bool:
    """Say whether two rows are the same but for numbers that differ as their pages' do."""
    one, two = (" ".join(line.text for line in it) for it in (row, other))
    numbers = zip(_NUMBER.findall(one), _NUMBER.findall(two), strict=False)
    is_alike = bool(_NUMBER.split(one) == _NUMBER.split(two))
    return is_alike and all(int(b) - int(a) in (0, *steps) for a, b in numbers)


def _in_columns(lines: list[Piece]) -> list[Piece]:
    """Reorder columns of prose that were set across the page, a line of each in turn."""
    across = [
        at
        for at, (one, other) in enumerate(pairwise(lines))
        if one.right < other.left and abs(one.baseline - other.baseline) < one.size
        if _is_wide(one) and _is_wide(other)
        if _SMALL_WORD.match(one.text) or _SMALL_WORD.match(other.text)
    ]
    # A table's cells may begin with small letters too, but sentences do not end in their middle.
    if len(across) < 3 or not any(
        _INNER_STOP.search(line.text) for at in across for line in lines[at : at + 2]
    ):
        return lines
    gutter = sorted(lines[at + 1].left for at in across)[len(across) // 4] - 2
    bands: list[list[Piece]] = [[]]
    for line in lines:  # a line that crosses the gutter, such as a title, parts them into bands
        if line.left < gutter < line.right:
            bands += [[line], []]
        else:
            bands[-1].append(line)
    ordered, seen = [], {lines[at] for at in across}
    for band in bands:
        is_prose = not seen.isdisjoint(band)
        right = [it for it in band if is_prose and it.left >= gutter]
        ordered += [it for it in band if not (is_prose and it.left >= gutter)] + _in_columns(right)
    return ordered


def _blocks(lines: list[Piece], page: int) -> Iterator[_Block]:
    rows = _rows(lines)
    # A stack that is plainly wrapped shows where a column ends, for those that are not.
    margins = sorted(_right(row[0]) for row in rows if len(row) == 1 and _is_wrapped(row[0]))
    widest = _right(lines) if lines else 0
    for row in rows:
        texts = list(map(_joined, row))
        if len(row) > 1 and max(map(len, texts)) <= _LONGEST_CELL:
            yield _Block("row", [row[0][0]._replace(text=" | ".join(texts))], page)
            continue
        for stack in row:
            at = bisect_left(margins, _right(stack) - stack[0].size / 2)
            margin = margins[at] if at < len(margins) else widest
            yield from _paragraphs(stack, margin, page)


def _rows(lines: list[Piece]) -> list[list[_Stack]]:
    """Gather lines into stacks, and the stacks that stand side by side into a table's rows."""
    # Lines are as close as those near them, unless a gap parts two paragraphs.
    steps = [math.inf, *(_step(one, other) for one, other in pairwise(lines))]
    rows: list[list[_Stack]] = []
    for at, line in enumerate(lines):
        row = rows[-1] if rows else []
        leeway = 0.6 if _FOOTNOTE.search(line.text, 1) else 0.25  # a raised mark needs room
        if row and _is_next_cell(row, line):
            is_in_table = rows[1:2] and len(rows[-2]) > 1 and _right(row[-1]) < line.left
            if len(row) == 1 and not is_in_table:  # the stack may begin above the row
                stack, top = row[0], len(row[0]) - 1
                while top and (
                    stack[top - 1].baseline < line.baseline + line.size / 2
                    or _goes_on(stack[top - 1], stack[top])
                ):
                    top -= 1
                rows[-1:] = [[part] for part in (stack[:top], stack[top:]) if part]
            rows[-1].append([line])
        elif steps[at] < min(steps[max(at - 2, 0) : at + 3]) + leeway and (
            len(row) == 1 or line.left > row[-2][-1].right
        ):
            row[-1].append(line)
        else:
            rows.append([[line]])
    return rows


def _step(above: Piece, line: Piece) -> float:
    """Return how far a line is beneath another, or infinity if no paragraph could hold both."""
    step = (above.baseline - line.baseline) / line.size
    is_beneath = line.left < above.right and above.left < line.right and 0.8 < step < _WIDEST_STEP
    return step if is_beneath and _are_one_size(above, line) else math.inf


def _is_next_cell(row: list[_Stack], line: Piece) -> bool:
    last = row[-1][-1]
    rise = (line.baseline - last.baseline) / line.size
    is_near = -0.6 < rise < 8 or (len(row) > 1 and are_level(row[0][0], line))
    if line.left < last.right or not is_near or _FOOTNOTE.match(line.text):
        return False
    is_next_column = _is_wide(line) and any(map(_is_wide, row[-1][-2:])) and rise > 0.6
    return len(row) > 1 or not is_next_column


def _paragraphs(stack: _Stack, margin: float, page: int) -> Iterator[_Block]:
    block = _Block("prose", stack[:1], page, margin=margin)
    # Short lines in small letters may be a list, but hardly if they end as a sentence does.
    fewest_spaces = 1 if ENDS_IN_STOP.match(stack[-1].text) else 3
    for above, line in pairwise(stack):
        has_stopped, first = ENDS_IN_STOP.match(above.text), block.lines[0]
        is_in_item = _ITEM.match(first.text)
        is_indented = line.left > above.left + line.size / 2 and not (is_in_item and above is first)
        is_full = _is_full(above, line, margin)
        is_outside = line.left < first.left + line.size / 2
        is_next_item = _ITEM.match(line.text) and (
            has_stopped or (is_in_item and (is_outside or not is_full))
        )
        is_next_item = is_next_item or (_LABEL.match(line.text) and _LABEL.match(first.text))
        is_wrapped = is_full or (_goes_on(above, line) and above.text.count(" ") >= fewest_spaces)
        if is_next_item or _FOOTNOTE.match(line.text) or (has_stopped and is_indented):
            is_wrapped = False
        if is_wrapped or (_ENDS_IN_HYPHEN.match(above.text) and not is_next_item):
            block.lines.append(line)
        else:
            yield block
            is_prose = has_stopped and not is_next_item and (is_indented or len(block.lines) > 1)
            block = _Block("prose", [line], page, "\n\n" if is_prose else "\n", margin)
    yield block


class _Flow:
    """The document's blocks, in which a paragraph is taken up again after an interruption."""

    def __init__(self, body_size: float) -> None:
        self.blocks: list[_Block] = []
        self._body_size = body_size
        self._latest: dict[int, _Block] = {}  # paragraph in each size of type, by half points
        self._note: _Block | None = None  # the latest footnote or caption
        self._passed: set[int] = set()  # the sizes whose latest has a heading or prose after it

    def add_furniture(self, lines: list[Piece], page: int) -> None:
        if lines:
            text = " | ".join(line.text for line in lines)
            self.blocks.append(_Block("furniture", [lines[0]._replace(text=text)], page))

    def add(self, block: _Block) -> None:
        first = block.lines[0]
        if block.kind != "prose":
            self.blocks.append(block)
            return
        size = round(2 * first.size)
        if _FOOTNOTE.match(first.text) or _CAPTION.match(first.text):
            self.blocks.append(block)
            self._note = block
            return
        is_label = len(block.lines) == 1 and not (
            ENDS_IN_STOP.match(first.text) or _is_full(first, first, block.margin)
        )
        may_go_on = size not in self._passed and first.size < 1.1 * self._body_size and not is_label
        before, note = self._latest.get(size), self._note
        if before and _continues(before, block, may_go_on):
            before.extend(block)
        elif note and _are_one_size(note.lines[-1], first) and _continues(note, block, False):
            note.extend(block)
            return
        else:
            self.blocks.append(block)
            if before and is_label and _is_unfinished(before, first):  # as of a figure's axis
                self._passed.add(size)
                return
            self._latest[size] = block
        self._passed = {it for it in self._latest if it < size or it in self._passed} - {size}

    def text(self) -> str:
        pieces, kind = [], None
        for block in self.blocks:
            text = _joined(block.lines)
            gap = "\n" if kind == block.kind == "row" else block.gap
            if kind != "prose" and block.kind == "prose":
                gap = "\n\n"
            pieces += [gap, f"\f{text}\f" if block.kind == "furniture" else text]
            kind = block.kind
        return "".join(pieces[1:])


def _continues(before: _Block, block: _Block, even_with_a_capital: bool) -> bool:
    """Say whether a block is the rest of a paragraph that came earlier."""
    last, first = before.lines[-1], block.lines[0]
    if block.page > before.page + 2 or block.gap == "\n" or _ITEM.match(first.text):
        return False
    if _LABEL.match(first.text) and _LABEL.match(before.lines[0].text):
        return False
    has_moved = block.page > before.page or first.baseline > last.baseline + first.size
    if _goes_on(last, first):
        return _is_full(last, first, before.margin) or (has_moved and last.text.count(" ") >= 3)
    return even_with_a_capital and has_moved and _is_unfinished(before, first)


def _is_unfinished(block: _Block, following: Piece) -> bool:
    last = block.lines[-1]
    is_open = _MAY_BE_ABBREVIATED.match(last.text) or not ENDS_IN_STOP.match(last.text)
    return _is_full(last, following, block.margin) and bool(is_open)


def _is_full(line: Piece, following: Piece, margin: float) -> bool:
    """Say whether the next line's first word would not have fitted on a line."""
    is_column = margin - line.left > _COLUMN * line.size
    return is_column and line.right + following.lead + line.size > margin


def _goes_on(line: Piece, following: Piece) -> bool:
    """Say whether the words alone show that a sentence runs on from a line."""
    return bool(_SMALL_WORD.match(following.text)) and not ENDS_IN_STOP.match(line.text)


def _is_wrapped(stack: _Stack) -> bool:
    right = _right(stack)
    return any(
        _is_full(one, other, right) and other.text[0].isalpha() and not other.text[0].isupper()
        for one, other in pairwise(stack)
        if not _ITEM.match(other.text)
    )


def _is_wide(line: Piece) -> bool:
    return line.right - line.left > _COLUMN * line.size


def _are_one_size(one: Piece, other: Piece) -> bool:
    return abs(one.size / other.size - 1) < 0.15


def _right(lines: list[Piece]) -> float:
    return max(line.right for line in lines)


def _joined(lines: list[Piece]) -> str:
    pieces = [lines[0].text]
    for above, line in pairwise(lines):
        if _ENDS_IN_HYPHEN.match(above.text):
            pieces.append(AFTER_HYPHEN)
        elif not _ENDS_MID_WORD.match(above.text):
            is_unspaced = UNSPACED.match(above.text[-1]) and UNSPACED.match(line.text)
            pieces.append("" if is_unspaced else " ")
        pieces.append(line.text)
    return "".join(pieces)
