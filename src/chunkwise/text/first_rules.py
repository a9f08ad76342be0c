"""Sentences by version 1 of the rules, which knows only prose.

A run or an audit goes on by the rules that it began with, so nothing here may change.
"""

import regex

from chunkwise.text.sentences import cut_to_length, joined_to_words, library_starts
from chunkwise.text.spans import Span, between, encodable, trimmed

_LONGEST_SENTENCE, _LONGEST_WITH_QUOTATION = 400, 200
_LINE_END = r"(?>\r\n|[\n\r\x85\u2028])"
_BREAK_TAG = r"(?i:<br\s{0,3}/?>)"
_BLANK_LINE = rf"{_LINE_END}[^\S\r\n\x85\u2028]*+{_LINE_END}|[\f\u2029]|(?i:</?p>)"
_BLOCK_BREAK = regex.compile(f"{_BLANK_LINE}|{_BREAK_TAG}")
PARAGRAPH_BREAK = regex.compile(rf"{_BLANK_LINE}|{_BREAK_TAG}(?:\s*+{_BREAK_TAG})+")

_PLAIN_WHITESPACE = str.maketrans("\r\x85\u2028\xa0\u2009\u202f", "\n\n\n   ")
_PAIRED_MARK = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`<>]""")
_TRAILING_MARKS = regex.compile(r"""[\p{Pe}\p{Pf}"']*""")
_OPENING_MARKS = regex.compile(r"""[\p{Ps}\p{Pi}"']*""", regex.REVERSE)


def sentences(text: str, region: Span, language: str) -> list[Span]:
    """Find a region's sentences, without the whitespace and markup between them."""
    found = []
    for block in between(text, region, _BLOCK_BREAK):
        # The same length as the block, so that offsets carry over.
        plain = encodable(block.of(text)).replace("\r\n", " \n").translate(_PLAIN_WHITESPACE)
        pieces = [
            piece
            for sentence in _segment(plain, language)
            for piece in _split_quotations(plain, sentence, language)
        ]
        found += [
            Span(block.start + start, block.start + end)
            for sentence in joined_to_words(plain, pieces)
            for start, end in cut_to_length(plain, sentence, _LONGEST_SENTENCE)
        ]
    return found


def _segment(text: str, language: str) -> list[Span]:
    starts = [0, *library_starts(text, language)]
    return trimmed(text, zip(starts, [*starts[1:], len(text)], strict=True))


def _split_quotations(text: str, sentence: Span, language: str) -> list[Span]:
    """sentencex never splits between paired marks, so ask it again without them."""
    if sentence.end - sentence.start <= _LONGEST_WITH_QUOTATION:
        return [sentence]
    starts = [sentence.start]
    for piece in _segment(_PAIRED_MARK.sub(" ", sentence.of(text)), language)[1:]:
        first_letter = sentence.start + piece.start
        start = _OPENING_MARKS.match(text, starts[-1], first_letter).start()
        if start and not text[start - 1].isspace():  # the marks close what came before
            start = _TRAILING_MARKS.match(text, start, first_letter).end()
        starts.append(start)
    return trimmed(text, zip(starts, [*starts[1:], sentence.end], strict=True))
