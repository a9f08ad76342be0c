"""An explanation in the terminal. Users' text goes in as Text, which Rich never reads as markup."""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.views.pairs import MEANINGS
from chunkwise.views.ranking import Direction, direction_of, largest_effect, rank
from chunkwise.views.row_wording import RowWording, wording_of
from chunkwise.views.segments import Segment, segments
from chunkwise.views.wording import Wording, percent

# Blue and orange stay apart under every common colour blindness. Black on these tints reads on
# dark and light terminals alike.
_TINTS = {
    "for": ("#d7e8f7", "#a5cdf0", "#62aceb"),
    "against": ("#fbe3c8", "#f7c389", "#f29e42"),
}
_INKS = {"for": "#3d94d9", "against": "#d9821f", "unclear": "dim"}
_LONGEST_UNREAD = 200
_LONGEST_QUOTE = 160
_LONGEST_REMINDER = 72
_MOST_LABELS = 12


def show(explanation: Explanation, console: Console, top: int) -> None:
    coloured = bool(console.color_system and not console.no_color)
    for part in _parts(explanation, top, coloured):
        console.print(part)


def _parts(e: Explanation, top: int, coloured: bool) -> Iterator[RenderableType]:
    words = wording_of(e)
    opening, prediction, sure = words.verdict()
    if opening:
        yield Text.assemble(f"{opening} ", (prediction, "bold"), f" ({sure})" if sure else "")
    else:  # a decision, which is a line by itself
        yield Text.assemble((prediction, "bold"), "\n", (sure, "dim"))
    yield from _other_labels(e, words)
    yield ""
    if isinstance(words, RowWording):
        yield from _reasons(e, words, top)
        top = len(e.chunks)
    if coloured:
        other = f" for {words.rival} " if words.rival else " against "
        yield Text.assemble(
            (f" for {words.label} ", _tint("for", 1)), " ", (other, _tint("against", 1))
        )
    yield Text.assemble(*(_drawn(segment, words, coloured) for segment in segments(e)))
    yield ""
    if largest_effect(e):
        yield _table(e, words, top)
    else:
        yield Text(words.no_effect())
    yield ""
    yield from _pairs(e, words)
    yield Text(words.balance())
    yield from map(Text, filter(None, [words.lean()]))
    if statement := words.flip():
        yield Text(statement, "bold")
        yield from _quotes(e, words, words.flipped_chunks())
        if e.row and (check := words.flip_check()):
            yield Text(check, "dim")
    if statement := words.sufficient():
        yield Text(statement, "bold")
        yield from _quotes(e, words, words.sufficient_chunks())
    for note in e.notes:
        yield Text.assemble(("Note: ", "bold yellow"), one_line(note))
    yield Text(" ".join(filter(None, [words.method(), words.explainability()])), "dim")


def _reasons(e: Explanation, words: RowWording, top: int) -> Iterator[RenderableType]:
    yield Text(words.reasons_heading(), "bold")
    for place, reason in enumerate(reasons := e.reasons(top), 1):
        about = f"{one_line(reason.group)}, " if reason.wording else ""
        about += words.number(reason.value) + ", uncertain" * reason.uncertain
        cell = f": {reason.column} = {reason.cell}" if reason.column is not None else ""
        name = one_line(reason.wording or reason.group)
        yield Text(f"  {place}. {name} ({about}){one_line(cell, _LONGEST_QUOTE)}")
    if not reasons:
        yield Text(words.no_reasons())
    yield ""


def _other_labels(e: Explanation, words: Wording) -> Iterator[RenderableType]:
    own = dict(e.whole_text)
    others = [
        (it.label, own.get(it.label, it.probability))
        for it in sorted(e.outcomes, key=lambda it: -own.get(it.label, it.score))
        if it.label != e.predicted and it.probability is not None
    ]
    named = [f"{words.name(label)} {percent(probability)}" for label, probability in others]
    if len(named) > _MOST_LABELS:
        named[_MOST_LABELS - 1 :] = [f"and {len(named) - _MOST_LABELS + 1:,} lower"]
    if len(named) > 1:
        yield Text(f"Other labels: {', '.join(named)}", "dim")


def _quotes(
    e: Explanation, words: Wording, chunks: list[Chunk], limit: int = _LONGEST_QUOTE
) -> Iterator[RenderableType]:
    for chunk in chunks:
        quote = words.names.quote(chunk, limit)
        yield Text(f"  {words.quoted(chunk)}" if e.row else f"  “{quote}”")


def _pairs(e: Explanation, words: Wording) -> Iterator[RenderableType]:
    for pair, name in (found := words.pairs()):
        figures = f"{words.number(pair.value)}, {words.interval(pair)}"
        yield Text.assemble((name, "bold"), f" ({figures}): {MEANINGS[name]}")
        yield from _quotes(e, words, [e.chunks[at] for at in pair.chunks], _LONGEST_REMINDER)
    if found:
        yield ""


def _drawn(segment: Segment, words: Wording, coloured: bool) -> Text:
    if segment.role == "unread":
        start = one_line(segment.text, _LONGEST_UNREAD)
        return Text(f" [unread, {len(segment.text):,} characters: {start}] ", "dim italic")
    if segment.chunk is None or segment.role == "unclear":
        return Text(segment.text)
    if coloured:
        return Text(segment.text, _tint(segment.role, segment.strength))
    return Text(f"{segment.text} [{words.number(segment.chunk.value)}]")


def _tint(direction: str, strength: float) -> str:
    return f"#000000 on {_TINTS[direction][(strength > 0.2) + (strength > 0.55)]}"


def _table(e: Explanation, words: Wording, top: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("Rank", "Effect", "95% interval"):
        table.add_column(heading, justify="left" if heading == "Rank" else "right", no_wrap=True)
    table.add_column(Text(f"{words.noun.capitalize()} ({words.signs()})"), overflow="fold")

    def add(place: str, chunk: Chunk, direction: Direction, indent: str = "") -> None:
        value = Text(words.number(chunk.value), _INKS[direction])
        quote = Text(indent + words.names.quote(chunk, _LONGEST_QUOTE))
        if not indent and (tag := words.names.tag(chunk)):
            quote.append(f" ({tag})", "dim")
        table.add_row(place, value, words.interval(chunk), quote)

    largest = largest_effect(e)
    rows = [row for at, row in enumerate(rank(e.chunks, largest)) if at < top or row.chunk.children]
    for row in rows:
        place = "unclear" if row.direction == "unclear" else row.place + " tie" * row.tied
        add(place, row.chunk, row.direction)
        is_one_column = e.row and len(row.chunk.children) == 1
        for child in () if is_one_column else row.chunk.children:
            add("", child, direction_of(child, largest), "└ ")
    return table
