"""Chunks that are smaller than a sentence: phrases and words."""

from collections.abc import Sequence
from itertools import pairwise

import regex

from chunkwise.text.sentences import cut_to_length
from chunkwise.text.spans import Span, owners, trimmed

GRANULARITIES = ("turn", "paragraph", "line", "sentence", "phrase", "word", "token")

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


def phrases(text: str, sentence: Span, language: str) -> list[Span]:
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
