"""Which of a whole prompt's tokens are left in a coalition's prompt, and where."""

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Masks
from chunkwise.models.huggingface.chat import Written
from chunkwise.models.huggingface.continuation import TokenIds
from chunkwise.models.huggingface.prompt_tokens import PromptTokenizer
from chunkwise.models.masker import Declined
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, clipped, encodable, owners, trimmed

Places = NDArray[np.intp]
NOWHERE = -1


class Alignment:
    """A whole prompt as *segments*: the spans that can be hidden, and the text between them.

    Attributes:
        tokens: Those of the whole prompt.
        segment_of: For each token, its segment. Spaces go with the segment before them.
        span_of: For each segment, the span that hides it, or ``NOWHERE``.
        head, tail: The first token that can be hidden, and the one after the last.
    """

    def __init__(self, chat: PromptTokenizer, document: Document, spans: Sequence[Span]) -> None:
        self._chat, self._document, self._spans = chat, document, spans
        written, self.tokens, places = chat.placed(document.input())
        text, located = written.text, _located(written, document, spans)
        edges = [0, *(edge for span in sorted(located) for edge in span), len(text)]
        self._segments = trimmed(text, pairwise(edges))
        self._texts = [segment.of(text) for segment in self._segments]
        self.span_of = np.array([located.get(each, NOWHERE) for each in self._segments], np.intp)
        self._ends = _ends_of(places)
        starts = [segment.start for segment in self._segments]
        self.segment_of = np.maximum(np.searchsorted(starts, self._ends) - 1, 0)
        can_go = np.flatnonzero(self.span_of[self.segment_of] != NOWHERE)
        if not len(can_go):
            raise Declined("no whole token can be hidden")
        self.head, self.tail = int(can_go[0]), int(can_go[-1]) + 1

    def segments_kept(self, kept: Masks) -> Masks:
        """Turn masks of spans into masks of segments."""
        return np.asarray(kept[..., self.span_of] | (self.span_of == NOWHERE))

    def of(self, kept: Masks) -> tuple[TokenIds, Places]:
        """Return a coalition's tokens, and each one's place in the whole, or ``NOWHERE``."""
        item = self._document.input(list(compress(self._spans, ~kept)))
        written, tokens, places = self._chat.placed(item)
        starts, shifts, cursor = [0], [0], 0
        for at in np.flatnonzero(self.segments_kept(kept)):
            if (start := written.text.find(self._texts[at], cursor)) >= 0:
                starts.append(start)
                shifts.append(self._segments[at].start - start)
                cursor = start + len(self._texts[at])
        ends = _ends_of(places)
        moved = ends + np.take(shifts, np.maximum(np.searchsorted(starts, ends) - 1, 0))
        # The bytes of one character are several tokens with one end.
        among_equals = np.arange(len(ends)) - np.searchsorted(ends, ends)
        found = np.minimum(np.searchsorted(self._ends, moved) + among_equals, len(self.tokens) - 1)
        is_same = (np.take(self.tokens, found) == tokens) & (self._ends[found] == moved)
        is_kept = self.segments_kept(kept)[self.segment_of[found]]
        return tokens, np.where(is_same & is_kept, found, NOWHERE)


def _ends_of(places: list[Span]) -> Places:
    """A special token that the tokenizer adds has no place of its own."""
    return np.maximum.accumulate(np.array([span.end for span in places], np.intp))


def _located(written: Written, document: Document, spans: Sequence[Span]) -> dict[Span, int]:
    """Find the spans in what the model reads, where the fields may be in any order."""
    text, found = encodable(document.text), dict[Span, int]()
    unused = [copy.span for copy in written.copies]
    shifts: list[tuple[Span, int]] = []
    for part in trimmed(text, document.parts):
        starts = ((at, written.text.find(part.of(text), *it)) for at, it in enumerate(unused))
        at, start = next((it for it in starts if it[1] >= 0), (0, NOWHERE))
        if start == NOWHERE:
            raise Declined("the prompt rewrites the input")
        unused[at] = Span(start + part.end - part.start, unused[at].end)
        shifts.append((part, start - part.start))
    for part, shift in shifts:
        pieces = trimmed(text, clipped(text, spans, part))
        for piece, own in zip(pieces, owners(pieces, spans), strict=True):
            found[Span(piece.start + shift, piece.end + shift)] = own
    return found
