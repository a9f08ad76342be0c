"""A document's chunks at each granularity, and what part of the document each one is."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import regex

from chunkwise.text.lines import BREAK
from chunkwise.text.markup import INLINE_TAG, unpaired_tags
from chunkwise.text.sentences import sentences
from chunkwise.text.spans import Span, between, clipped, is_blank, trimmed
from chunkwise.text.splitting import phrases, words
from chunkwise.text.structure import UNDIVIDED, Block, blocks

RULES = 2  # the version of the splitting rules, which records store as ``split_version``

_LINE_END = r"(?>\r\n|[\n\r\x85\u2028])"
_BREAK_TAG = r"(?i:<br\s{0,3}/?>)"
_BLANK_LINE = rf"{_LINE_END}[^\S\r\n\x85\u2028]*+{_LINE_END}|[\f\u2029]|(?i:</?p>)"
_PARAGRAPH_BREAK = regex.compile(rf"{_BLANK_LINE}|{_BREAK_TAG}(?:\s*+{_BREAK_TAG})+")

_QUOTE_MARKS = regex.compile(r"(?m)^[ \t]*+>[> \t]*+")


class Outline:
    """``parts`` are the text, or the sides of a pair. No chunk reaches from one into another."""

    def __init__(self, text: str, parts: Sequence[Span], language: str) -> None:
        self.text, self._parts, self._language = text, parts, language

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for part in self._parts for block in blocks(self.text, part)]

    @cached_property
    def reach(self) -> dict[Span | None, int]:
        """This maps each marker to the end of the item, turn or passage that it marks."""
        return {it: block.span.end for block in self.blocks for it in (block.marker, block.passage)}

    def block_of(self, span: Span) -> Block | None:
        """Return the block that a span begins in, unless it goes on into one of another kind."""
        met = self._met_by(span)
        is_alike = len({(each.kind, each.speaker, each.turn) for each in met}) == 1
        in_one_turn = len({(each.speaker, each.turn) for each in met}) == 1
        return met[0] if is_alike or (in_one_turn and met[0].turn) else None

    def half_tags(self, span: Span) -> list[Span]:
        """Return the inline tags in a span whose other halves lie elsewhere in the text."""
        return [tag for tag in unpaired_tags(self.text, span) if tag not in self._stray_tags]

    @cached_property
    def _stray_tags(self) -> set[Span]:
        return set(unpaired_tags(self.text, Span(0, len(self.text))))

    def held(self, kinds: Collection[str]) -> list[Block]:
        return [block for block in self.blocks if block.kind in kinds]

    def split(self, region: Span, by: str) -> list[Span]:
        """Split a part, or one of its chunks, in any way but into tokens, which are the model's."""
        text = self.text
        if by in ("phrase", "word"):
            found = self._sentences(region, opening=True)
            if by == "word":
                return [word for sentence in found for word in words(text, sentence)]
            return [it for each in found for it in phrases(text, each, self._language)]
        if by == "sentence":
            # What is one chunk beside others is opened when it is all there is.
            return self._sentences(region, opening=len(self._met_by(region)) == 1)
        if by == "line":
            return self._tidied(between(text, region, BREAK))
        return self._tidied(clipped(text, list(self._grouped(region, by)), region))

    def _met_by(self, span: Span) -> list[Block]:
        first = bisect_right(self.blocks, span.start, key=lambda block: block.span.end)
        stop = bisect_right(self.blocks, span.end - 1, key=lambda block: block.span.start)
        return self.blocks[first:stop]

    def _grouped(self, region: Span, by: str) -> Iterator[Span]:
        met, numbers, count = self._met_by(region), [], 0
        for before, block in zip([None, *met], met, strict=False):
            is_same_turn = before and block.turn and block.marker == before.marker
            count += block.opens_paragraph if by == "paragraph" else not is_same_turn
            numbers.append(count)
        for _, group in groupby(zip(numbers, met, strict=True), key=lambda pair: pair[0]):
            spans = [block.span for _, block in group]
            yield Span(spans[0].start, spans[-1].end)

    def _sentences(self, region: Span, opening: bool) -> list[Span]:
        found = []
        for block in self._met_by(region):
            for span in clipped(self.text, [block.span], region):
                if block.kind not in UNDIVIDED:
                    found += self._tidied(self._running(span, block))
                else:
                    found += self._opened(span, block) if opening else self._tidied([span])
        return found

    def _running(self, span: Span, block: Block) -> list[Span]:
        """A marker ends no sentence, and is part of the first."""
        start = max(span.start, min(block.marker.end, span.end)) if block.marker else span.start
        found = sentences(self.text, Span(start, span.end), self._language, block.is_one_line)
        return [Span(span.start, found[0].end), *found[1:]] if found else [span]

    def _opened(self, span: Span, block: Block) -> list[Span]:
        if block.kind != "quoted":
            return self._tidied(between(self.text, span, BREAK))
        # Without its marks, a quoted reply is prose like any other.
        own = _QUOTE_MARKS.sub(lambda match: " " * len(match[0]), span.of(self.text))
        paragraphs = between(own, Span(0, len(own)), _PARAGRAPH_BREAK)
        found = [it for each in paragraphs for it in sentences(own, each, self._language)]
        moved = [Span(span.start + start, span.start + end) for start, end in found]
        return moved if len(moved) > 1 else [span]

    def _tidied(self, spans: list[Span]) -> list[Span]:
        """Leave out an opening or closing tag at a chunk's edge whose other half is elsewhere."""
        text, tidied = self.text, []
        for span in spans:
            if "<" not in (own := span.of(text)):
                tidied.append(span)
            elif not is_blank(INLINE_TAG.sub("", own)):
                start, end = span
                for tag in (unpaired := self.half_tags(span)):
                    start = tag.end if is_blank(text[start : tag.start]) else start
                for tag in reversed(unpaired):
                    end = tag.start if is_blank(text[tag.end : end]) else end
                tidied += trimmed(text, [(start, end)])
        return tidied


def split(text: str, region: Span, by: str, language: str) -> list[Span]:
    """Split a text that is all in one region."""
    return Outline(text, [region], language).split(region, by)
