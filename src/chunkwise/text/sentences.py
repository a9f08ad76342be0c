"""Sentences: sentencex, with markup, line ends, quotations and endless sentences handled."""

import regex
import sentencex

from chunkwise.text.spans import Span, between, encodable, trimmed

# Lengths in characters: about 70 words are still readable; a longer sentence is cut.
_LONGEST_SENTENCE = 400
# A quotation or aside stays with its sentence unless the two together are longer than this.
_LONGEST_WITH_QUOTATION = 200
# sentencex's time grows faster than its input, so it gets a long block a stretch at a time.
_STRETCH = 5_000

LINE_END = r"(?>\r\n|[\n\r\x85\u2028])"
BREAK_TAG = r"(?i:<br\s{0,3}/?>)"
PARAGRAPH_BREAK = rf"{LINE_END}[^\S\r\n\x85\u2028]*+{LINE_END}|[\f\u2029]|(?i:</?p>)"
_BLOCK_BREAK = regex.compile(f"{PARAGRAPH_BREAK}|{BREAK_TAG}")

_PLAIN_WHITESPACE = str.maketrans("\r\x85\u2028\xa0\u2009\u202f", "\n\n\n   ")
_PAIRED_MARK = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`<>]""")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}\p{So}]")
_TRAILING_MARKS = regex.compile(r"""[\p{Pe}\p{Pf}"']*""")
_OPENING_MARKS = regex.compile(r"""[\p{Ps}\p{Pi}"']*""", regex.REVERSE)

# Where to cut an endless sentence, best first. A match ends where the cut falls.
_WEAKER_BOUNDARIES = [
    regex.compile(pattern)
    for pattern in (
        r"[.!?…]\s|[。！？]|\.\.\.(?!\.)",
        r"[;:]\s|[；：]|\s[-–—]+\s|—",
        r",\s|[，、،]",
        r"\s",
        r"\X",
    )
]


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
            for sentence in _attach_stray_marks(plain, pieces)
            for start, end in cut_to_length(plain, sentence, _LONGEST_SENTENCE)
        ]
    return found


def _segment(text: str, language: str) -> list[Span]:
    starts = [0]
    position = 0
    while position < len(text):
        stretch = text[position : position + _STRETCH]
        bounds = sentencex.get_sentence_boundaries(language, stretch)
        found = [position + bound["start_index"] for bound in bounds if bound["start_index"]]
        starts += found
        # The stretch's last sentence may be cut short, so the next one begins with it.
        at_end = position + _STRETCH >= len(text)
        position = found[-1] if found and not at_end else position + _STRETCH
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


def _attach_stray_marks(text: str, pieces: list[Span]) -> list[Span]:
    """A piece with no word in it, such as a lone bracket, joins its neighbour."""
    joined: list[Span] = []
    last_has_word = False
    for piece in pieces:
        has_word = _WORD_CHARACTER.search(text, *piece) is not None
        if joined and not (has_word and last_has_word):
            joined[-1] = Span(joined[-1].start, piece.end)
            last_has_word |= has_word
        else:
            joined.append(piece)
            last_has_word = has_word
    return joined


def cut_to_length(text: str, sentence: Span, longest: int) -> list[Span]:
    """Cut an overlong sentence into pieces of about equal length at the best boundaries."""
    cuts = [sentence.start]
    while (left := sentence.end - cuts[-1]) > longest:
        pieces_left = -(-left // longest)
        ideal = cuts[-1] + left // pieces_left
        earliest = cuts[-1] + longest // 4
        latest = min(cuts[-1] + longest, sentence.end - longest // 4)
        for boundary in _WEAKER_BOUNDARIES:  # the last one matches any character
            if ends := [match.end() for match in boundary.finditer(text, earliest, latest)]:
                cuts.append(min(ends, key=lambda end: abs(end - ideal)))
                break
    return trimmed(text, zip(cuts, [*cuts[1:], sentence.end], strict=True))
