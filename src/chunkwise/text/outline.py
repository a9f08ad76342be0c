"""Splits a document into chunks at each granularity, and into windows that a model can read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import pairwise

import regex

from chunkwise.text.lines import BREAK
from chunkwise.text.markup import INLINE_TAG, unpaired_tags
from chunkwise.text.sentences import cut_to_length, sentences
from chunkwise.text.spans import Span, between, clipped, is_blank, owners, trimmed
from chunkwise.text.structure import UNDIVIDED, Block, blocks

RULES = 3  # the version of the splitting rules, which records store as ``split_version``
WHOLE_TEXTS = ("field", "item")  # these split an input only between its texts
GRANULARITIES = (*WHOLE_TEXTS, "turn", "paragraph", "line", "sentence", "phrase", "word", "token")

_LINE_END = r"(?>\r\n|[\n\r\x85\u2028])"
_BREAK_TAG = r"(?i:<br\s{0,3}/?>)"
_BLANK_LINE = rf"{_LINE_END}[^\S\r\n\x85\u2028]*+{_LINE_END}|[\f\u2029]|(?i:</?p>)"
_PARAGRAPH_BREAK = regex.compile(rf"{_BLANK_LINE}|{_BREAK_TAG}(?:\s*+{_BREAK_TAG})+")
_QUOTE_MARKS = regex.compile(r"(?m)^[ \t]*+>[> \t]*+")

_LONGEST_PHRASE = 100
_PHRASE_END = r"[,;:)\]،]+[\"'”’]*(?=\s)|[，、；：）]|\s[-–]{1,2}(?=\s)|—|\s(?=[(\[])"
_ENGLISH_CLAUSE = r"\s(?=(?i:but|because|although|though|while|whereas|unless|until|which)\s)"
_PHRASE_BOUNDARY = regex.compile(_PHRASE_END)
_ENGLISH_PHRASE_BOUNDARY = regex.compile(f"{_PHRASE_END}|{_ENGLISH_CLAUSE}")

_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_WORD = regex.compile(
    # Without spaces to go by, a Han character or a run of kana stands for a word.
    r"\p{Han}\p{M}*|[\p{Hiragana}\p{M}]+|\p{Katakana}[\p{Katakana}\p{M}ー]*"
    rf"|{_LETTER}+(?:(?:['’\-]|(?<=\d)[.,:](?=\d)){_LETTER}+)*"
    r"|(?:(?![\w\s])\X)+",
    regex.VERSION1,
)
# A word as a reader counts them: whatever stands between spaces, or one Han or kana character.
COUNTED_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+"
)


class Outline:
    """A document's blocks, from which its chunks at any granularity are found.

    ``parts`` are an input's texts. Only a whole field crosses from one into another.
    """

    def __init__(self, text: str, parts: Sequence[Span], language: str) -> None:
        self.text, self._parts, self._language = text, parts, language

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for part in self._parts for block in blocks(self.text, part)]

    @cached_property
    def marker_ends(self) -> dict[Span | None, int]:
        """Map each marker to the end of the item, turn or passage that it marks."""
        return {it: block.span.end for block in self.blocks for it in (block.marker, block.passage)}

    def block_of(self, span: Span) -> Block | None:
        """Return the first block of a span, or None if it covers blocks of different kinds."""
        met = self._overlapping(span)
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
        """Split a part, or one of its chunks. Tokens are the model's, and are not found here."""
        text = self.text
        if by == "field":
            return trimmed(text, [region])
        if by == "item":
            return trimmed(text, clipped(text, self._parts, region))
        if by in ("phrase", "word"):
            found = self._sentences(region, divide_blocks=True)
            if by == "word":
                return [word for sentence in found for word in words(text, sentence)]
            return [it for each in found for it in _phrases(text, each, self._language)]
        if by == "sentence":
            # A block that is normally one chunk, such as code, is divided if it is all there is.
            return self._sentences(region, divide_blocks=len(self._overlapping(region)) == 1)
        if by == "line":
            return self._without_edge_tags(between(text, region, BREAK))
        return self._without_edge_tags(clipped(text, self._grouped(region, by), region))

    def _overlapping(self, span: Span) -> list[Block]:
        first = bisect_right(self.blocks, span.start, key=lambda block: block.span.end)
        stop = bisect_right(self.blocks, span.end - 1, key=lambda block: block.span.start)
        return self.blocks[first:stop]

    def _grouped(self, region: Span, by: str) -> list[Span]:
        """Join a region's blocks into paragraphs, or into turns."""
        groups: list[Span] = []
        before = None
        for block in self._overlapping(region):
            if before is None:
                continues = False
            elif by == "paragraph":
                continues = not block.opens_paragraph
            else:
                continues = bool(block.turn) and block.marker == before.marker
            groups.append(Span(groups.pop().start, block.span.end) if continues else block.span)
            before = block
        return groups

    def _sentences(self, region: Span, divide_blocks: bool) -> list[Span]:
        found = []
        for block in self._overlapping(region):
            for span in clipped(self.text, [block.span], region):
                if block.kind not in UNDIVIDED:
                    found += self._without_edge_tags(self._prose_sentences(span, block))
                elif divide_blocks:
                    found += self._parts_of(span, block)
                else:
                    found += self._without_edge_tags([span])
        return found

    def _prose_sentences(self, span: Span, block: Block) -> list[Span]:
        """Split a block into sentences. Its marker, such as "1.", is part of the first."""
        start = max(span.start, min(block.marker.end, span.end)) if block.marker else span.start
        found = sentences(self.text, Span(start, span.end), self._language, block.is_one_line)
        return [Span(span.start, found[0].end), *found[1:]] if found else [span]

    def _parts_of(self, span: Span, block: Block) -> list[Span]:
        """Divide a block that is normally one chunk: into sentences if quoted, and else lines."""
        if block.kind != "quoted":
            return self._without_edge_tags(between(self.text, span, BREAK))
        # Without its marks, a quoted reply is prose like any other.
        own = _QUOTE_MARKS.sub(lambda match: " " * len(match[0]), span.of(self.text))
        paragraphs = between(own, Span(0, len(own)), _PARAGRAPH_BREAK)
        found = [it for each in paragraphs for it in sentences(own, each, self._language)]
        moved = [Span(span.start + start, span.start + end) for start, end in found]
        return moved if len(moved) > 1 else [span]

    def _without_edge_tags(self, spans: list[Span]) -> list[Span]:
        """Trim from each span's edges the inline tags whose other halves are elsewhere."""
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


def words(text: str, region: Span) -> list[Span]:
    """Return words and runs of punctuation."""
    return trimmed(text, (match.span() for match in _WORD.finditer(text, *region)))


def joined_by_tokens(spans: Sequence[Span], tokens: Sequence[Span]) -> list[Span]:
    """Merge neighbouring spans that share a token, since the model cannot lose just one of them."""
    first = owners(spans, tokens)
    joined: list[Span] = []
    for span, token in zip(spans, first, strict=True):
        if joined and token >= 0 and tokens[token].start < joined[-1].end:
            joined[-1] = Span(joined[-1].start, span.end)
        else:
            joined.append(span)
    return joined


def _phrases(text: str, sentence: Span, language: str) -> list[Span]:
    """Split a sentence at commas and other clause boundaries, into phrases of two words or more."""
    boundary = _ENGLISH_PHRASE_BOUNDARY if language == "en" else _PHRASE_BOUNDARY
    cuts = [sentence.start]
    for match in boundary.finditer(text, *sentence):
        sides = (Span(cuts[-1], match.start()), Span(match.end(), sentence.end))
        if all(_count_words(text, side) >= 2 for side in sides):
            cuts.append(match.end())
    clauses = trimmed(text, pairwise([*cuts, sentence.end]))
    return [piece for clause in clauses for piece in cut_to_length(text, clause, _LONGEST_PHRASE)]


def _count_words(text: str, region: Span) -> int:
    return sum(text[word.start].isalnum() for word in words(text, region))


def windows(outline: Outline, region: Span, fits: Callable[[Span], bool]) -> list[Span]:
    """Pack a region's sentences into few windows, each of which ``fits`` the model.

    A sentence that does not fit by itself is split further, and in the end into words.
    """
    if fits(region):
        return [region]

    def pieces(span: Span) -> list[Span]:
        found = []
        for piece in outline.split(span, "sentence"):
            if fits(piece):
                found.append(piece)
            elif piece != span:
                found += pieces(piece)
            else:
                found += words(outline.text, piece)
        return found

    units = pieces(region) or [region]

    def run(first: int, stop: int) -> Span:
        return Span(units[first].start, units[stop - 1].end)

    cuts = [0]
    while (first := cuts[-1]) < len(units):
        step = 1  # doubled, so that no more than about two windows of text are ever measured
        while first + step < len(units) and fits(run(first, first + step)):
            step *= 2
        stops = range(first + 2, min(first + step, len(units)) + 1)
        cuts.append(first + 1 + bisect_left(stops, True, key=lambda at: not fits(run(first, at))))

    # Windows count equally, so a scrap at the end would weigh too much: even out the last two.
    while len(cuts) > 2 and cuts[-2] - 1 > cuts[-3]:
        before, last = run(cuts[-3], cuts[-2] - 1), run(cuts[-2] - 1, cuts[-1])
        if last.end - last.start > before.end - before.start or not fits(last):
            break
        cuts[-2] -= 1
    return [run(first, stop) for first, stop in pairwise(cuts)]
