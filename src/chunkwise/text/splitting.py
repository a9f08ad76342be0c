"""Chunks at each granularity, and the checking of chunks that users bring."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from operator import index

import regex

from chunkwise.errors import InputError, brief
from chunkwise.text.sentences import BREAK_TAG, PARAGRAPH_BREAK, cut_to_length, sentences
from chunkwise.text.spans import Span, between, owners, trimmed

GRANULARITIES = ("paragraph", "sentence", "phrase", "word", "token")
Splitter = Callable[[str], Iterable[tuple[int, int]]]

_PARAGRAPH_BREAK = regex.compile(rf"{PARAGRAPH_BREAK}|{BREAK_TAG}(?:\s*+{BREAK_TAG})+")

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
# What a reader would count as words: whatever stands between spaces, where there are spaces.
COUNTED_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+"
)


def split(text: str, region: Span, by: str, language: str) -> list[Span]:
    """Return a region's paragraphs, sentences, phrases or words. Tokens are the model's to give."""
    if by == "paragraph":
        return between(text, region, _PARAGRAPH_BREAK)
    found = sentences(text, region, language)
    if by == "phrase":
        return [phrase for sentence in found for phrase in _phrases(text, sentence, language)]
    if by == "word":
        return [word for sentence in found for word in words(text, sentence)]
    return found


def words(text: str, region: Span) -> list[Span]:
    """Return words and runs of punctuation."""
    return trimmed(text, (match.span() for match in _WORD.finditer(text, *region)))


def joined_by_tokens(spans: Sequence[Span], tokens: Sequence[Span]) -> list[Span]:
    """Neighbours that share a token become one, since the model cannot lose one alone."""
    first = owners(spans, tokens)
    joined: list[Span] = []
    for span, token in zip(spans, first, strict=True):
        if joined and token >= 0 and tokens[token].start < joined[-1].end:
            joined[-1] = Span(joined[-1].start, span.end)
        else:
            joined.append(span)
    return joined


def checked_spans(text: str, given: object) -> list[Span]:
    """Return the user's own spans, which must be in order and apart."""
    wanted = "Chunks must be a list of (start, end) character offsets"
    try:
        spans = [Span(index(start), index(end)) for start, end in given]  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {brief(given)}.") from None
    if not spans:
        raise InputError(f"{wanted}, and this one is empty.")
    for span in spans:
        if not 0 <= span.start < span.end <= len(text):
            raise InputError(
                f"The span {tuple(span)} is empty or outside the text; offsets need "
                f"0 <= start < end <= {len(text)}."
            )
    for before, after in pairwise(spans):
        if after.start < before.end:
            raise InputError(
                f"The spans {tuple(before)} and {tuple(after)} overlap or are out of order; "
                "each must start at or after the end of the one before."
            )
    return spans


def _phrases(text: str, sentence: Span, language: str) -> list[Span]:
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
