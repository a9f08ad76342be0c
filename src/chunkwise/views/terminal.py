"""The terminal renderer: a report's blocks, printed by Rich.

Every string goes in as ``Text``, which Rich never reads as markup.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch
from io import StringIO

from rich import table as rich
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.measure import measure_renderables
from rich.padding import Padding
from rich.segment import Segment as Piece
from rich.text import Text

from chunkwise.options import for_reader
from chunkwise.text.printable import one_line, printable
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Embedded,
    Field,
    Figures,
    Fold,
    Highlights,
    Histograms,
    Legend,
    Listing,
    Message,
    Multiples,
    Notes,
    Numbered,
    Paragraph,
    Quote,
    Report,
    Section,
    Segment,
    Span,
    Statements,
    Strips,
    Switch,
    Table,
    Texts,
    Waterfall,
    Words,
    aside,
    harmless,
    sourced,
    strong,
)
from chunkwise.views.palette import TERMINAL_INKS, TERMINAL_TINTS

_WIDEST = 100
_COLUMN_GAP = 2
_LONGEST_UNREAD = 200
_PARAGRAPHS = {"plain": "", "answer": "bold", "aside": "dim", "method": "dim"}

# What a block prints. None asks for a blank line, and several in a row give only one.
_Lines = Iterator[RenderableType | None]


def print_report(report: Report, console: Console | None = None) -> None:
    if console is None:
        console = Console()
        console.width = min(console.width, _WIDEST)
    has_printed = wants_gap = False
    for part in _all(report.blocks):
        if part is None:
            wants_gap = has_printed
            continue
        if wants_gap:
            console.print()
        console.print(part)
        has_printed, wants_gap = True, False


def as_text(report: Report) -> str:
    """Return what a terminal without colour would show."""
    written = StringIO()
    console = Console(file=written, width=_WIDEST, color_system=None, force_jupyter=False)
    print_report(report, console)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def _all(blocks: Iterable[Block]) -> _Lines:
    for block in blocks:
        yield from _lines(block)


def _text(words: Words, style: str = "") -> Text:
    if isinstance(words, str):
        return Text(harmless(words), style)
    if isinstance(words, Message):
        return Text(one_line(for_reader(words.text)), style)
    if not isinstance(words, Span):
        return Text.assemble(*map(_text, words), style=style)
    if words.style in ("aside", "tag"):
        return Text.assemble(_text([" (", words.words, ")"], "dim"), style=style)
    if words.style == "source":
        return Text.assemble(_text([words.words, ": "], "dim"), style=style)
    if words.style in ("opener", "jump"):  # there is nothing to click
        return Text()
    return Text.assemble(_text(words.words, "bold" if words.style == "strong" else ""), style=style)


@singledispatch
def _lines(block: object) -> _Lines:
    raise TypeError(f"{type(block).__name__} is not a block.")


@_lines.register
def _only_on_a_page(block: Histograms | Strips | Listing | Embedded) -> _Lines:
    yield from ()


@_lines.register
def _paragraph(block: Paragraph) -> _Lines:
    yield _text(block.words, _PARAGRAPHS[block.style])


@_lines.register
def _quote(block: Quote) -> _Lines:
    quoted = f"“{block.text}”" if block.is_verbatim else block.text
    if block.source is None:
        yield Padding(_text(quoted), (0, 0, 0, 2), expand=False)
    else:  # in a column of its own, so that its later lines cannot pass for another field's
        table = rich.Table.grid(rich.Column(no_wrap=True), rich.Column(overflow="fold"))
        table.add_row(_text(["  ", sourced(block.source, "")]), _text(quoted))
        yield table


@_lines.register
def _notes(block: Notes) -> _Lines:
    for note in block.notes:
        yield Text.assemble(("Note: ", "bold yellow"), _text(Message(note)))


@_lines.register
def _numbered(block: Numbered) -> _Lines:
    for place, item in enumerate(block.items, 1):
        yield _text([f"  {place}. ", item])


@_lines.register
def _section(block: Section) -> _Lines:
    """A section is set apart by blank lines, and has none inside it."""
    if parts := [part for part in _all(block.blocks) if part is not None]:
        title = [_text(block.title, "bold")] if block.title else []
        yield from (None, *title, *parts, None)


@_lines.register
def _box(block: Box) -> _Lines:
    if block.role == "lead":
        yield from _section(Section("", block.blocks))
    elif block.role == "plain":
        yield from (None, *_all(block.blocks))
    else:
        yield from _all(block.blocks)


@_lines.register
def _fold(block: Fold) -> _Lines:
    yield _text(block.summary)
    for part in _all(block.blocks):
        if part is not None:
            yield Padding(part, (0, 0, 0, 2), expand=False)


@_lines.register
def _multiples(block: Multiples) -> _Lines:
    yield from _all(Section(title, [chart]) for title, chart in block.charts.items())


@_lines.register
def _switch(block: Switch) -> _Lines:
    yield from _all(block.panels[block.chosen].blocks)


@_lines.register
def _legend(block: Legend) -> _Lines:
    toward, away = block.sides
    blue, orange = TERMINAL_INKS["for"], TERMINAL_INKS["against"]
    yield Text.assemble(_text(f"+ {toward}", blue), ", ", _text(f"− {away}", orange))


@_lines.register
def _figures(block: Figures) -> _Lines:
    for name, figure, remark in block.tiles:
        yield _text([name, ": ", strong(figure), aside(remark)])


@_lines.register
def _table(block: Table) -> _Lines:
    headings = [each.text if isinstance(each, Cell) else each for each in block.headings]
    count = len(headings) or 1 + max((len(row.cells) for row in block.rows), default=0)
    table = _Columns(headings, [at < block.text_columns for at in range(count)])
    for row in block.rows:
        name = f"  {row.name}" if row.style == "minor" else row.name
        cells = (_text(cell.text) for cell in row.cells)
        table.add_row(_text(name), *cells, style="bold" if row.style == "key" else None)
        if any(cell.aside for cell in row.cells):
            table.add_row("", *(_text(cell.aside) for cell in row.cells), style="dim")
    yield from (None, table, None)


@_lines.register
def _bars(block: Bars) -> _Lines:
    shown = block.bars[: block.shown]
    has_places, has_remarks = any(bar.place for bar in shown), bool(block.headings)
    # Of the place, the figure, the remark and the name, these are the columns that are shown.
    columns = [at for at, is_shown in enumerate((has_places, True, has_remarks, True)) if is_shown]
    table = _Columns(block.headings, [at in (0, 3) for at in columns])
    for column in table.columns[:-1]:
        column.no_wrap = True

    def add(bar: Bar, indent: str = "") -> None:
        name = [indent, bar.name, aside(bar.detail)]
        figure = _text(bar.figure, TERMINAL_INKS[bar.direction])
        cells = _text(bar.place), figure, _text(bar.remark), _text(name)
        table.add_row(*(cells[at] for at in columns))

    for bar in shown:
        add(bar)
        for part in bar.parts:
            add(part, "└ ")
    yield from (None, table)
    if rest := len(block.bars) - len(shown):
        yield _text(f"And {rest:,} {block.more}.", "dim")
    yield None


@_lines.register
def _waterfall(block: Waterfall) -> _Lines:
    table = _Columns(block.headings, [True, True, False, False])
    for bar in (block.base, *block.steps, block.total):
        is_level = bar is block.base or bar is block.total
        cells = map(_text, (bar.name, bar.detail, bar.figure, bar.remark))
        table.add_row(*cells, style="bold" if is_level else None)
    yield from (None, table, None)


@_lines.register
def _highlights(block: Highlights) -> _Lines:
    yield from (None, _Highlighted(block), None)


@_lines.register
def _texts(block: Texts) -> _Lines:
    yield _Highlighted(block)


@_lines.register
def _statements(block: Statements) -> _Lines:
    texts = ["".join(it.pieces) for it in block.choices]
    yield from (None, _text(block.title, "bold"), _Ruled(Text(printable("\n".join(texts))), ""))
    if block.remark:
        yield _text(block.remark, "dim")
    for number, (it, text) in enumerate(zip(block.choices, texts, strict=True), 1):
        tags = aside(", ".join(filter(None, [it.tag, it.caveat])))
        yield from (None, *_fold(Fold([strong(f"{number}. “{text}”"), tags], it.blocks)))
    yield None


class _Highlighted:
    """A text in colour or, where the terminal has none, with a figure after each chunk."""

    def __init__(self, block: Highlights | Texts) -> None:
        self._block = block

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        has_colour = bool(console.color_system) and not console.no_color
        if has_colour and isinstance(self._block, Highlights):
            in_favour, against = (harmless(f" {words} ") for words in self._block.legend)
            yield Text.assemble((in_favour, _tint("for", 1)), " ", (against, _tint("against", 1)))
        for field in self._block.fields:
            yield from self._field(field, has_colour)

    def _field(self, field: Field, has_colour: bool) -> RenderResult:
        if field.name is not None:
            yield _heading([strong(field.name), aside(field.remark)])
        indent = "" if field.name is None else "  "
        for item in field.items:
            text = Text.assemble(*(self._drawn(each, has_colour) for each in item.segments))
            if item.number is None:
                is_alone = field.name is None and isinstance(self._block, Highlights)
                yield text if is_alone else _Ruled(text, indent)
                continue
            number = f"{indent}{item.number:>{len(str(len(field.items)))}}. "
            if item.role is not None or not item.segments:
                yield _heading([number, strong(item.role or ""), aside(item.remark)])
                number = " " * len(number)
            if item.segments:
                yield _Ruled(text, number)

    def _drawn(self, segment: Segment, has_colour: bool) -> Text:
        text = printable(segment.text)
        if segment.role == "unread":
            start = one_line(text, _LONGEST_UNREAD)
            return Text(f" [unread, {len(text):,} characters: {start}] ", "dim italic")
        if segment.chunk is None or segment.role == "unclear" or isinstance(self._block, Texts):
            return Text(text)
        if has_colour:
            return Text(text, _tint(segment.role, segment.strength))
        figure = f" [{self._block.number(segment.chunk.value)}]" if segment.has_figure else ""
        return Text(text + figure)


def _heading(words: Words) -> Text:
    """Return words that keep to one line, lest their end should pass for another heading."""
    text = _text(words)
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


class _Ruled:
    """A text with a rule before every line, so that none of its lines can pass for a heading."""

    def __init__(self, text: Text, margin: str) -> None:
        self._text, self._margin = text, margin

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rule, margin = "| " if options.ascii_only else "│ ", self._margin
        inside = options.update(width=max(options.max_width - len(margin) - len(rule), 8))
        for line in console.render_lines(self._text, inside, pad=False):
            yield from (Piece(margin), Piece(rule, console.get_style("dim")), *line, Piece.line())
            margin = " " * len(margin)


def _tint(direction: str, strength: float) -> str:
    pale, medium, deep = TERMINAL_TINTS[direction]
    colour = deep if strength > 0.55 else medium if strength > 0.2 else pale
    return f"#000000 on {colour}"


class _Columns(rich.Table):
    """A table without rules, which breaks no word if all of them can fit."""

    def __init__(self, headings: Sequence[str], are_left: Sequence[bool]) -> None:
        super().__init__(box=None, pad_edge=False, header_style="dim", show_header=bool(headings))
        for heading, is_left in zip(headings or [""] * len(are_left), are_left, strict=True):
            self.add_column(_text(heading), justify="left" if is_left else "right", overflow="fold")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not any(column.no_wrap for column in self.columns):
            self._narrow_between_words(console, options)
        return super().__rich_console__(console, options)

    def _narrow_between_words(self, console: Console, options: ConsoleOptions) -> None:
        """Rich narrows the widest columns alike, and so breaks a word where another had room."""
        sizes = [
            measure_renderables(console, options, [column.header, *column.cells])
            for column in self.columns
        ]
        room = options.max_width - _COLUMN_GAP * (len(sizes) - 1)
        widths = [size.maximum for size in sizes]
        if sum(size.minimum for size in sizes) <= room < sum(widths):
            while sum(widths) > room:
                loose = (at for at, size in enumerate(sizes) if widths[at] > size.minimum)
                widths[max(loose, key=widths.__getitem__)] -= 1
            for column, width in zip(self.columns, widths, strict=True):
                column.width = width
