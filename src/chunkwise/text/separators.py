"""What holds a text together, so that hiding some chunks leaves a well-formed text.

A turn's first sentence holds its speaker's name, which the second still needs. A line's end is in
no chunk, and would be left as a blank line. Each such joint stays as long as any of its chunks do.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from chunkwise.text.lines import LINE_END
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span, is_blank

_TO_NEXT_LINE = regex.compile(rf"[ \t]*+(?:{LINE_END.pattern})")
_INDENT = regex.compile(r"(?<![^\n\r\u2028])[ \t]*", regex.REVERSE)
_BLANK_LINE = regex.compile(rf"[ \t]*+(?:{LINE_END.pattern}|\Z)")
_LINE_ABOVE = regex.compile(r"\S[ \t]*(?:\r\n|[\n\r\u2028])", regex.REVERSE)

_Piece = tuple[Span, range]  # with the chunks that keep it


class Separators:
    """``pieces`` are the chunks, cut at their joints; with no outline they have none."""

    def __init__(self, outline: Outline | None, chunks: Sequence[Span], line_ends: bool) -> None:
        found = [(span, range(at, at + 1)) for at, span in enumerate(chunks)]
        if outline and outline.blocks:
            found = list(_cut_at_joints(outline, chunks))
            if line_ends:
                # A line is not emptied while its marker stays for the sake of later lines.
                stays = {span.start: keepers.stop for span, keepers in found}
                found += [
                    (span, range(own.start, max(own.stop, stays[chunks[own.start].start])))
                    for span, own in _line_ends(outline.text, chunks)
                ]
            found.sort(key=lambda piece: piece[0])
        self.pieces = [span for span, _ in found]
        self.chunks = len(chunks)
        # Each piece's owner is the first chunk that keeps it.
        self.owners = np.array([keepers.start for _, keepers in found], np.intp)
        self._stops = np.array([keepers.stop for _, keepers in found], np.intp)

    def kept(self, masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Turn masks of chunks, (coalitions, chunks), into masks of pieces."""
        if len(self.pieces) == masks.shape[1]:
            return masks
        so_far = np.pad(masks.cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))
        return np.asarray(so_far[:, self._stops] > so_far[:, self.owners])

    def cut(self, chunks: Sequence[int], count: int) -> list[Span]:
        """Return the spans that go when some of ``count`` chunks are cut out."""
        [kept] = self.kept(~np.isin(np.arange(count), chunks)[None])
        return list(compress(self.pieces, ~kept))


def _cut_at_joints(outline: Outline, chunks: Sequence[Span]) -> Iterator[_Piece]:
    text, starts = outline.text, [span.start for span in chunks]
    for at, span in enumerate(chunks):
        joints: list[_Piece] = []
        if block := outline.block_of(span):
            marker = block.marker
            if marker and span.start <= marker.start and not is_blank(text[marker.end : span.end]):
                keepers = range(at, bisect_left(starts, outline.reach[marker]))
                joints += [(Span(span.start, marker.end), keepers)] if len(keepers) > 1 else []
            keepers = range(*(bisect_left(starts, edge) for edge in block.span))
            after = joints[0][0].end if joints else span.start
            tags = [tag for tag in outline.half_tags(span) if tag.start >= after and tag != span]
            joints += [(tag, keepers) for tag in tags if at in keepers]
        yield from joints
        edges = [span.start, *(edge for joint, _ in joints for edge in joint), span.end]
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
