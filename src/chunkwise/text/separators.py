"""Keeps a text well formed when some of its chunks are removed.

Some characters serve more than one chunk. A speaker's name lies in the first sentence of a turn,
but the second still needs it. A line end lies in no chunk, and would be left behind as a blank
line. Such a separator stays for as long as any of the chunks that it serves is kept.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

import numpy as np
import regex

from chunkwise.arrays import Masks
from chunkwise.text.lines import LINE_END
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span, is_blank

_TO_NEXT_LINE = regex.compile(rf"[ \t]*+(?:{LINE_END.pattern})")
_INDENT = regex.compile(r"(?<![^\n\r\u2028])[ \t]*", regex.REVERSE)
_BLANK_LINE = regex.compile(rf"[ \t]*+(?:{LINE_END.pattern}|\Z)")
_LINE_ABOVE = regex.compile(r"\S[ \t]*(?:\r\n|[\n\r\u2028])", regex.REVERSE)

_Piece = tuple[Span, range]  # a stretch of text, and the chunks that it serves


class Separators:
    """The chunks of a text, cut into pieces so that each separator is a piece of its own.

    Attributes:
        pieces: The chunks' own text and the separators, in order. With no outline, just the chunks.
        chunks: The number of chunks.
        owners: For each piece, the first chunk that it serves.
    """

    def __init__(self, outline: Outline | None, chunks: Sequence[Span], line_ends: bool) -> None:
        found = [(span, range(at, at + 1)) for at, span in enumerate(chunks)]
        if outline and outline.blocks:
            found = list(_cut_at_separators(outline, chunks))
            if line_ends:
                # A line is not emptied while its marker stays for the sake of later lines.
                stays = {span.start: served.stop for span, served in found}
                found += [
                    (span, range(own.start, max(own.stop, stays[chunks[own.start].start])))
                    for span, own in _line_ends(outline.text, chunks)
                ]
            found.sort(key=lambda piece: piece[0])
        self.pieces = [span for span, _ in found]
        self.chunks = len(chunks)
        self.owners = np.array([served.start for _, served in found], np.intp)
        self._stops = np.array([served.stop for _, served in found], np.intp)

    def kept(self, masks: Masks) -> Masks:
        """Turn masks of chunks, (coalitions, chunks), into masks of pieces."""
        if len(self.pieces) == masks.shape[1]:
            return masks
        so_far = np.pad(masks.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
        return np.asarray(so_far[:, self._stops] > so_far[:, self.owners])

    def cut(self, chunks: Sequence[int], count: int) -> list[Span]:
        """Return the spans to delete in order to remove some of the ``count`` chunks."""
        [kept] = self.kept(~np.isin(np.arange(count), chunks)[None])
        return list(compress(self.pieces, ~kept))


def _cut_at_separators(outline: Outline, chunks: Sequence[Span]) -> Iterator[_Piece]:
    text, starts = outline.text, [span.start for span in chunks]
    for at, span in enumerate(chunks):
        shared: list[_Piece] = []
        if block := outline.block_of(span):
            marker = block.marker
            if marker and span.start <= marker.start and not is_blank(text[marker.end : span.end]):
                served = range(at, bisect_left(starts, outline.marker_ends[marker]))
                if len(served) > 1:
                    shared.append((Span(span.start, marker.end), served))
            served = range(*(bisect_left(starts, edge) for edge in block.span))
            after = shared[0][0].end if shared else span.start
            tags = [tag for tag in outline.half_tags(span) if tag.start >= after and tag != span]
            shared += [(tag, served) for tag in tags if at in served]
        yield from shared
        edges = [span.start, *(edge for separator, _ in shared for edge in separator), span.end]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if start < end:
                yield Span(start, end), range(at, at + 1)


def _line_ends(text: str, chunks: Sequence[Span]) -> Iterator[_Piece]:
    """Yield the indent and the end of each line that chunks fill, if it has a line next to it."""
    first, indent = 0, None
    for at, (before, span) in enumerate(pairwise([Span(0, 0), *chunks])):
        if starts_line := _INDENT.match(text, before.end, span.start):
            if starts_line.start() == 0 or LINE_END.match(text, starts_line.start() - 1):
                first, indent = at, Span(*starts_line.span())
        elif not is_blank(text[before.end : span.start]):
            indent = None
        limit = chunks[at + 1].start if at + 1 < len(chunks) else len(text)
        if indent and (end := _TO_NEXT_LINE.match(text, span.end, limit)):
            if _LINE_ABOVE.match(text, 0, indent.start) or not _BLANK_LINE.match(text, end.end()):
                pieces = [indent, Span(*end.span())]
                yield from ((it, range(first, at + 1)) for it in pieces if it.start < it.end)
            indent = None
