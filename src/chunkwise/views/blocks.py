"""The blocks that every report is built from.

A report is a function from a result and a ``View`` to a ``Report``. Its blocks say what to show,
and the two renderers decide how. Blocks hold no markup: the renderers escape every string, so
users' text is safe anywhere in them. They are Structs because so many dataclasses would take a
tenth of the time of a process's first page.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from chunkwise.explanation.parts import Chunk
from chunkwise.metrics.intervals import Interval
from chunkwise.text.printable import one_line, printable
from chunkwise.views.numbers import NumberFormat

# Which colour of palette.py a thing has. A count or a size, which has no side, is "neutral".
Direction = Literal["for", "against", "unclear", "neutral"]
# A label between the marks that keep right-to-left text from reordering the words around it.
_ISOLATED = re.compile("\u2068([^\u2066-\u2069]*)\u2069")


class View(Struct):
    """Where a report will be shown. A terminal has room for less than a page."""

    is_page: bool
    top: int = 5  # the chunks of an explanation that a terminal lists
    # Whether a terminal prints what ``details`` holds; None if its reader has no way to ask.
    details: bool | None = False
    in_notebook: bool = False  # a page that runs no script, and so shows no ``Listing``


class Report(Struct):
    title: str  # of the browser's tab; files/output.py knows our pages by how it begins
    heading: "Words"  # of the page; a terminal leaves it out
    blocks: Sequence["Block"]
    banner: Sequence["Block"] = ()  # above a page's heading


# Words: the text inside a block.


class Span(Struct):
    """Words that are set apart from those around them."""

    words: "Words"
    style: Literal[
        "name",  # users' text, which may run from right to left
        "strong",
        "aside",  # small on a page, and in brackets in a terminal
        "tag",  # the kind of a chunk
        "source",  # the field or the message that a chunk is from, which comes before it
        "opener",  # says that a bar has parts to open
        "choice",  # a button that narrows the page's list to the entries that have ``key``
        "entry",  # a link that opens the entry of the page's list whose id is ``key``
        "jump",  # a button that leads to the page's list
    ]
    key: str = ""


class Message(Struct):
    """A sentence that may name Python arguments in backticks, which a command shows as flags."""

    text: str


Words: TypeAlias = "str | Span | Message | Sequence[Words]"


def name(text: str, limit: int | None = None) -> Span:
    return Span(one_line(text, limit), "name")


def strong(words: Words) -> Span:
    return Span(words, "strong")


def aside(words: Words) -> Words:
    return Span(words, "aside") if words else ""


def sourced(source: str | None, words: Words) -> Words:
    return [Span(source, "source"), words] if source else words


def sentences(*parts: str | None) -> str:
    """Join the sentences that are there."""
    return " ".join(part for part in parts if part)


def harmless(text: str) -> str:
    """Return text on one line, with no character that could command a terminal or a browser."""
    if text.isprintable():
        return text
    pieces = [re.sub("[\n\t]+", " ", printable(piece)) for piece in _ISOLATED.split(text)]
    pieces[1::2] = [f"\u2068{label}\u2069" for label in pieces[1::2]]
    return "".join(pieces)


# Blocks of prose.


class Paragraph(Struct):
    words: Words
    # An answer is the report's main finding; a method closes the report, and says how it was made.
    style: Literal["plain", "answer", "aside", "method"] = "plain"


class Quote(Struct):
    text: str
    direction: Direction = "unclear"
    is_verbatim: bool = True  # if not, as a group's name is not, a terminal adds no quotation marks
    source: str | None = None  # the field or the message that it is from


class Notes(Struct):
    """What a reader should know before trusting the numbers. Each note is shown as a message."""

    notes: Sequence[str]


class Numbered(Struct):
    items: Sequence[Words]


# Blocks that hold other blocks.


class Section(Struct):
    title: Words
    blocks: Sequence["Block"]
    caption: Words = ""  # how to read the charts, which only a page draws
    anchor: str = ""


class Box(Struct):
    """A shaded box: a report's findings, a flip, the sufficient chunks, or a statement's checks.

    A plain one only keeps its blocks together.
    """

    blocks: Sequence["Block"]
    role: Literal["lead", "flip", "enough", "checks", "plain"] = "lead"


class Fold(Struct):
    """Detail that a page shows when the summary is clicked, and a terminal indents beneath it."""

    summary: Words
    blocks: Sequence["Block"]
    is_open: bool = False
    is_details: bool = False  # it was made by ``details``


def details(view: View, blocks: Iterable["Block"], summary: str = "Method and figures") -> "Block":
    """Put what only a specialist needs under a fold on a page, and behind --details in a terminal.

    ``blocks`` may be a generator, which is not run unless they are shown.
    """
    if not (view.is_page or view.details):
        offer = Message(f"{summary}: add `details=True`.")
        return Section("", [] if view.details is None else [Paragraph(offer, "aside")])
    inside = list(blocks)
    if any(isinstance(block, Notes) for block in inside):
        raise ValueError("Notes bear on trust, so they are never folded away.")
    if view.is_page and inside:
        return Fold(summary, inside, is_details=True)
    return Box(inside, "plain")


class Multiples(Struct):
    """Small charts, side by side where there is room."""

    charts: Mapping[str, "Block"]  # by title


class Panel(Struct):
    label: Words
    blocks: Sequence["Block"]
    contrast: str = ""  # the full name of a panel that sets one label against another


class Switch(Struct):
    """Panels of which a page shows one at a time, without scripts. Contrasts come last."""

    panels: Sequence[Panel]
    chosen: int
    remark: str = ""  # on the labels that are left out
    before_contrasts: Words = ""


# Blocks of numbers.


class Legend(Struct):
    """What the colours of the charts below mean. It goes above the first of them."""

    sides: tuple[str, str]  # blue and orange, from ``palette.toward`` or ``palette.raising``
    has_unclear: bool = False  # some bar is grey


class Figures(Struct):
    """A few headline numbers, as tiles."""

    tiles: Sequence[tuple[Words, str, str]]  # each a name, a figure and a remark


class Cell(Struct):
    text: str
    aside: str = ""  # shown beneath; usually an interval
    verdict: str = ""  # a page marks "held" and "failed"
    wraps: bool = False  # it holds words, which may run over several lines


class Row(Struct):
    name: str
    cells: Sequence[Cell]
    style: Literal["plain", "key", "minor"] = "plain"


class Table(Struct):
    headings: Sequence[str | Cell]  # the first is over the rows' names; a table may have none
    rows: Sequence[Row]
    text_columns: int = 1  # the first so many are aligned left
    caption: str = ""
    # On a phone each row of a wide table becomes a card, unless the table shrinks instead.
    shrinks: bool = False


def cell_of(figure: Interval | None, number: NumberFormat) -> Cell:
    """Show a figure with its interval beneath it."""
    if figure is None:
        return Cell("–")
    if figure.low is None or figure.high is None:
        return Cell(number(figure.value))
    return Cell(number(figure.value), number.interval(figure.low, figure.high))


class Bar(Struct):
    name: Words
    value: float
    figure: str  # the value as it is written
    remark: Words = ""  # beneath the figure; usually the interval as it is written
    interval: tuple[float, float] | None = None
    direction: Direction = "unclear"
    detail: Words = ""  # beneath the name
    place: Words = ""  # a rank or a count, before the name
    parts: Sequence["Bar"] = ()  # which a page shows when the bar is clicked
    below: Sequence["Block"] = ()  # such as examples; only a page has room for them
    is_key: bool = False
    earlier: float | None = None  # what the value was before, which a page draws as a thin bar


def bar_of(
    name: Words, value: float, interval: tuple[float, float] | None, number: NumberFormat
) -> Bar:
    """Show an estimate with its interval. The bar is coloured if the interval leaves out zero."""
    bar = Bar(name, value, number(value), "no interval", interval)
    if interval is not None:
        low, high = interval
        bar.remark = number.interval(low, high)
        if low > 0 or high < 0:
            bar.direction = side_of(low)
    return bar


def side_of(effect: float) -> Direction:
    return "for" if effect > 0 else "against"


class Bars(Struct):
    """A bar chart. A terminal lists its figures."""

    bars: Sequence[Bar]
    # Of a terminal's columns: [place,] figure, remark and name. With none it omits the remarks.
    headings: Sequence[str] = ()
    shown: int | None = None  # a page folds the rest away, and a terminal only counts them
    more: str = "more"  # what follows that count
    reach: Sequence[float] = ()  # what the axis must hold; by default every bar and interval
    is_drawn: bool = True


class Waterfall(Struct):
    """Steps that lead from a baseline to a total, each starting where the last one ended."""

    base: Bar
    steps: Sequence[Bar]
    total: Bar
    cutoff: float | None = None
    headings: Sequence[str] = ()  # of a terminal's columns: name, detail, figure and remark


class Histograms(Struct):
    """Shares of documents in each tenth from 0% to 100%. Only a page draws them."""

    counts: Mapping[str, Sequence[int]]  # by name


class Strips(Struct):
    """A dot for each value, and the mean with its interval. Only a page draws them."""

    strips: Mapping[str, tuple[Sequence[float], Interval]]  # by name
    number: NumberFormat


# An explanation's text.


class Segment(Struct):
    """A stretch of a text that is drawn in one way: a chunk, or what lies between two."""

    text: str
    role: Direction | Literal["fixed", "unread", "plain"]
    chunk: Chunk | None = None
    strength: float = 0.0  # as a share of the largest effect
    has_figure: bool = True  # a chunk that is a whole list has its figure beside the list's name

    @property
    def look(self) -> str | None:
        """Return the kind of its chunk, if that is set in another type."""
        kind = self.chunk.kind if self.chunk else None
        return kind if kind in ("heading", "code", "quoted") else None


class Item(Struct):
    """One text: all of a field, an item of a list, or a message."""

    segments: Sequence[Segment]
    number: int | None = None  # in its list or chat, from 1
    role: str | None = None
    remark: str = ""


class Field(Struct):
    """A field of the input, a side of a pair, or a row's text column."""

    items: Sequence[Item]
    name: str | None = None  # a lone text or chat has none
    remark: str = ""


class Highlights(Struct):
    fields: Sequence[Field]
    number: NumberFormat
    interval: Callable[[Chunk], str]  # writes a chunk's interval
    legend: tuple[str, str]  # what the colours for and against mean
    remark: str = ""
    shows_figures: bool = True  # words and tokens are too small to carry theirs on a page

    @property
    def has_unread(self) -> bool:
        items = (item for field in self.fields for item in field.items)
        return any(each.role == "unread" for item in items for each in item.segments)


class Texts(Struct):
    """Some of an input, with no colours."""

    fields: Sequence[Field]


# An answer.


class Effect(Struct):
    """How a chunk of the context lights up for one statement."""

    statement: int  # its index
    direction: Direction
    strength: float  # as a share of the statement's largest effect
    figure: str
    interval: str


class Context(Struct):
    """The context of an answer. A page holds it once, however many statements there are."""

    fields: Sequence[Field]
    effects: Mapping[tuple[int, int], Sequence[Effect]]  # by the span of a chunk, or of a child
    # By a chunk's start: what it opens into, and each child's span and text.
    parts: Mapping[int, tuple[str, Sequence[tuple[tuple[int, int], str]]]]
    legend: tuple[str, str]
    remark: str  # on how to read the figures
    # In a long context the sources would be out of sight, so until the reader asks for all of it,
    # only the items or the chunks that are lit are shown.
    narrowed_to: Literal["items", "chunks"] | None = None

    @property
    def lit_statements(self) -> set[int]:
        every = (it for own in self.effects.values() for it in own)
        return {it.statement for it in every if it.direction != "unclear"}


class Choice(Struct):
    """A statement of an answer, with the blocks that are shown once it is chosen."""

    pieces: Sequence[str]  # of its text; every second one is marked as having no source
    origin: str = ""  # as ``Statement.origin`` gives it, once that is known
    tag: str = ""  # the same in a reader's words
    caveat: str = ""  # on the marked pieces
    blocks: Sequence["Block"] = ()


class Statements(Struct):
    """An answer whose statements are chosen in turn, without scripts. Paper shows them all."""

    title: str
    choices: Sequence[Choice]
    chosen: int
    context: Context  # which a terminal leaves out
    remark: str = ""  # on all of them


# Blocks that only a page has.


class Filter(Struct):
    id: str
    name: str  # in the page's address
    title: str
    # Of an entry: the list that must hold the chosen value, or "rank" to sort by that number.
    field: str
    options: Mapping[str, str]  # from value to text; the first has the value "", and does nothing


class Listing(Struct):
    """A list to search, filter and page through, whose entries open. See templates/list.js."""

    noun: str  # in the plural
    placeholder: str  # of the search field
    filters: Sequence[Filter]
    entries: str  # packed
    # An opened entry is either rendered in advance, and packed in batches of so many...
    batches: Sequence[str] = ()
    batch_size: int = 0
    # ...or the script fills its numbers into a copy of these blocks, with the help of ``shared``.
    specimen: Sequence["Block"] = ()
    shared: Mapping[str, object] = {}


class Embedded(Struct):
    """HTML that another template has rendered and escaped, such as a form."""

    html: str


Block: TypeAlias = (
    Paragraph | Quote | Notes | Numbered
    | Section | Box | Fold | Multiples | Switch
    | Legend | Figures | Table | Bars | Waterfall | Histograms | Strips
    | Highlights | Texts | Statements | Listing | Embedded
)  # fmt: skip


def settings_in_words(settings: Mapping[str, object]) -> Words:
    """List the settings that have a value, as a sentence for a report's last lines."""
    words: list[Words] = []
    for key, value in settings.items():
        if value is not None:
            written = (
                " and ".join(value)
                if key in ("hold", "protected") and isinstance(value, list | tuple)
                else value
            )
            words += [", " if words else "", one_line(key), " ", name(str(written))]
    return [*words, "."] if words else ""
