"""The sentences of a stretch of running text: sentencex's, corrected by a few rules."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

import regex
import sentencex

from chunkwise.text.endings import ENDING, ends_a_sentence
from chunkwise.text.markup import blanked
from chunkwise.text.pairs import LONGEST_PAIR, MARK, pairs
from chunkwise.text.spans import Span, encodable, trimmed

# In characters: about 70 words are still readable; a longer sentence is cut.
_LONGEST_SENTENCE = 400
# sentencex's time grows faster than its input, so it gets a long block a stretch at a time.
_STRETCH = 5_000

_MAY_END = regex.compile(r"[\p{Sentence_Terminal}…;\u037e](?!\Z)")
_WHITESPACE = regex.compile(r"[^\S ]")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}\p{So}]")
_NEXT_WORD = regex.compile(r"[^\p{L}\p{N}\p{So}]{0,99}+")
_ONLY_A_NUMBER = regex.compile(r"\(?\d{1,2}(?:\.\d{1,2}){0,4}[.)]")
_CAPITAL_AFTER_A_STOP = regex.compile(r"^\W{0,9}\p{Lu}|[.!?] \p{Lu}")
_SMALL_AFTER_A_WORD = regex.compile(r"(?:^\W{0,9}|\w{7}[.!?] |[!?] )\p{Ll}")
# Inline tags are spaces by now. An opening one belongs to the next sentence, and so on.
_CLOSING_TAGS = regex.compile(r"(?:</\w{1,9}>)*+")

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


def sentences(text: str, region: Span, language: str, is_one_line: bool = False) -> list[Span]:
    """Find a region's sentences. A line end in it counts as a space.

    ``is_one_line`` says that it is a line of a text with a sentence on each, where a mark that
    stands apart from its word, as in "mr . hopper", ends nothing.
    """
    own = region.of(text)
    if len(own) <= _LONGEST_SENTENCE and not _MAY_END.search(own):  # as with most lines of a list
        return trimmed(text, [region])
    plain = _WHITESPACE.sub(" ", blanked(encodable(own)))  # of the same length, for the offsets
    cuts = [_CLOSING_TAGS.match(own, end).end() for end in _ends(plain, language, is_one_line)]
    pieces = _numbers_joined(own, trimmed(own, pairwise([0, *cuts, len(own)])))
    return [
        Span(region.start + start, region.start + end)
        for sentence in joined_to_words(plain, pieces)
        for start, end in _readable(own, plain, sentence)
    ]


def library_starts(text: str, language: str) -> list[int]:
    """Return where sentencex says that sentences begin, but for the first."""
    starts: list[int] = []
    position = 0
    while position < len(text):
        stretch = text[position : position + _STRETCH]
        bounds = sentencex.get_sentence_boundaries(language, stretch)
        found = [position + bound["start_index"] for bound in bounds if bound["start_index"]]
        starts += found
        # The stretch's last sentence may be cut short, so the next one begins with it.
        at_end = position + _STRETCH >= len(text)
        position = found[-1] if found and not at_end else position + _STRETCH
    return starts


def _ends(text: str, language: str, is_one_line: bool) -> list[int]:
    # sentencex takes any two marks for a pair and splits nothing between, so it is shown none.
    advised = library_starts(MARK.sub(" ", text), language)
    shielded, is_cased = pairs(text), _is_cased(text)

    def is_shielded(at: int) -> bool:
        last = bisect_left(shielded, at, key=lambda pair: pair.start) - 1
        return last >= 0 and at < shielded[last].end

    ends, judged = [], set[int]()
    for ending in ENDING.finditer(text):
        following = _NEXT_WORD.match(text, ending.end()).end()
        advice = advised[bisect_right(advised, ending.start()) : bisect_right(advised, following)]
        judged.update(advice)
        if (
            is_one_line
            and text[ending.start() - 1] == " "
            and not text[following : following + 1].isupper()
        ):
            continue
        verdict = ends_a_sentence(text, ending, language, is_cased)
        if advice if verdict is None else verdict:
            ends.append(ending.end())
    if language == "el":  # whose question mark is ";"
        ends = sorted({*ends, *(at for at in advised if at not in judged)})
    outer = [0, *(end for end in ends if not is_shielded(end)), len(text)]

    def is_in_long_sentence(at: int) -> bool:
        following = bisect_left(outer, at)
        return outer[following] - outer[following - 1] > LONGEST_PAIR

    return [end for end in ends if not is_shielded(end) or is_in_long_sentence(end)]


def _is_cased(text: str) -> bool:
    return bool(_CAPITAL_AFTER_A_STOP.search(text)) and not _SMALL_AFTER_A_WORD.search(text)


def _numbers_joined(text: str, pieces: list[Span]) -> list[Span]:
    """A number that stands alone, such as "7.", belongs to what follows it."""
    joined: list[Span] = []
    for piece in pieces:
        is_numbered = joined and _ONLY_A_NUMBER.fullmatch(text, *joined[-1])
        joined.append(Span(joined.pop().start, piece.end) if is_numbered else piece)
    return joined


def joined_to_words(text: str, pieces: list[Span]) -> list[Span]:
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


def _readable(own: str, plain: str, sentence: Span) -> list[Span]:
    """Cut an endless sentence between its words, and never inside a tag."""
    if sentence.end - sentence.start <= _LONGEST_SENTENCE:
        return [sentence]
    cuts = [piece.end for piece in cut_to_length(plain, sentence, _LONGEST_SENTENCE)[:-1]]
    return trimmed(own, pairwise([sentence.start, *cuts, sentence.end]))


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
