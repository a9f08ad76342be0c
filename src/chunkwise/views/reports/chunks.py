"""What the reports on a text, a row and an answer share: bars, and the first and last lines."""

from collections.abc import Sequence

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Block,
    Paragraph,
    Report,
    Span,
    View,
    Words,
    name,
    settings_in_words,
    sourced,
)
from chunkwise.views.ranking import direction_of, largest_effect
from chunkwise.views.wording import Wording

_LONGEST_ON_A_PAGE, LONGEST_IN_A_TERMINAL = 220, 160  # characters of a quoted chunk


def longest_quote(view: View) -> int:
    return _LONGEST_ON_A_PAGE if view.is_page else LONGEST_IN_A_TERMINAL


class ChunkBars:
    """Draws an explanation's chunks as bars."""

    def __init__(self, explanation: Explanation, words: Wording, view: View) -> None:
        self._words, self.longest = words, longest_quote(view)
        self.largest = largest_effect(explanation)
        # A group of one column would only repeat itself.
        self._fewest_parts = 2 if explanation.row else 1

    def plain(self, chunk: Chunk) -> Bar:
        return Bar(
            Span(self._words.names.quote(chunk, self.longest), "name"),
            chunk.value,
            self._words.number(chunk.value),
            self._words.interval(chunk),
            chunk.interval,
            direction_of(chunk, self.largest),
        )

    def with_parts(self, chunk: Chunk) -> Bar:
        """Return a bar that says where its chunk is from, and opens into the chunk's children."""
        bar, words, names = self.plain(chunk), self._words, self._words.names
        bar.name = sourced(words.source(chunk), bar.name)
        if tag := names.tag(chunk):
            bar.name = [bar.name, Span(tag, "tag")]
        if len(chunk.children) >= self._fewest_parts:
            bar.parts = list(map(self.plain, chunk.children))
            for part, child in zip(bar.parts, chunk.children, strict=True):
                part.name = sourced(names.source_within(child, chunk), part.name)
            bar.name = [bar.name, Span(words.parts(chunk), "opener")]
        return bar


def titled(e: Explanation, title: str, heading: Words, blocks: Sequence[Block]) -> Report:
    """Return a page that names its document and its model, above its heading and in its tab."""
    subject: Words = ["Model: ", name(e.model.name)]
    if e.title:
        subject = [name(e.title, _LONGEST_ON_A_PAGE), " · ", subject]
        title = f"{title} · {one_line(e.title, _LONGEST_ON_A_PAGE)}"
    return Report(title, heading, blocks, [Paragraph(subject, "aside")])


def provenance(e: Explanation) -> Paragraph:
    revision = f", revision {one_line(e.model.revision)}" if e.model.revision else ""
    chosen = {key: value for key, value in vars(e.settings).items() if value is not None}
    settings = settings_in_words(dict(e.model.details) | chosen)
    made = f" Made with chunkwise {one_line(e.version)}."
    return Paragraph(
        ["Model: ", name(e.model.name), revision, ". Settings: ", settings, made], "aside"
    )
