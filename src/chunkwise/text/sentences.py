"""Splits running text into sentences.

sentencex proposes the boundaries, because it knows each language's abbreviations. Two sets of rules
correct it. ``_ends_a_sentence`` overrules it where the words around a full stop settle the
question, and ``_bracketed`` keeps a short quotation or parenthesis inside one sentence.
"""

from bisect import bisect_left, bisect_right
from itertools import pairwise

import regex
import sentencex

from chunkwise.text.languages import LEADING_ABBREVIATIONS, LETTERED_NOUNS, SENTENCE_OPENERS
from chunkwise.text.markup import blanked
from chunkwise.text.spans import Span, encodable, trimmed

# A sentence of more characters than this (about 70 words) is hard to read, and is cut.
_LONGEST_SENTENCE = 400
# sentencex's time grows faster than its input, so it gets this many characters at a time.
_SENTENCEX_BATCH = 5_000

_MAY_END = regex.compile(r"[\p{Sentence_Terminal}…;\u037e](?!\Z)")
_WHITESPACE = regex.compile(r"[^\S ]")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}\p{So}]")
_NEXT_WORD = regex.compile(r"[^\p{L}\p{N}\p{So}]{0,99}+")
_ONLY_A_NUMBER = regex.compile(r"\(?\d{1,2}(?:\.\d{1,2}){0,4}[.)]")
_CAPITAL_AFTER_A_STOP = regex.compile(r"^\W{0,9}\p{Lu}|[.!?] \p{Lu}")
_SMALL_AFTER_A_WORD = regex.compile(r"(?:^\W{0,9}|\w{7}[.!?] |[!?] )\p{Ll}")
# Closing tags after a full stop stay with that sentence, and opening tags go with the next.
_CLOSING_TAGS = regex.compile(r"(?:</\w{1,9}>)*+")

# Where to cut an overlong sentence, best first. A match ends where the cut falls.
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
    """Find a region's sentences. A line end inside the region counts as a space.

    ``is_one_line`` says that the region is one line of a text with a sentence on each line. In such
    pre-tokenized text, a full stop that stands apart from its word ("mr . hopper") ends nothing.
    """
    own = region.of(text)
    if len(own) <= _LONGEST_SENTENCE and not _MAY_END.search(own):  # as with most lines of a list
        return trimmed(text, [region])
    plain = _WHITESPACE.sub(" ", blanked(encodable(own)))  # of the same length, for the offsets
    cuts = [_CLOSING_TAGS.match(own, end).end() for end in _ends(plain, language, is_one_line)]
    pieces = _numbers_joined(own, trimmed(own, pairwise([0, *cuts, len(own)])))
    return [
        Span(region.start + start, region.start + end)
        for sentence in _joined_to_words(plain, pieces)
        for start, end in _cut_if_too_long(own, plain, sentence)
    ]


def _sentencex_starts(text: str, language: str) -> list[int]:
    """Return the offset at which sentencex begins each sentence after the first."""
    starts: list[int] = []
    position = 0
    while position < len(text):
        stretch = text[position : position + _SENTENCEX_BATCH]
        bounds = sentencex.get_sentence_boundaries(language, stretch)
        found = [position + bound["start_index"] for bound in bounds if bound["start_index"]]
        starts += found
        # The stretch's last sentence may be cut short, so the next one begins with it.
        at_end = position + _SENTENCEX_BATCH >= len(text)
        position = found[-1] if found and not at_end else position + _SENTENCEX_BATCH
    return starts


def _ends(text: str, language: str, is_one_line: bool) -> list[int]:
    """Return the offsets at which sentences end."""
    # sentencex takes any two brackets or quotes for a pair, and never splits between them. So they
    # are hidden from it, and the real pairs are dealt with afterwards.
    proposed = _sentencex_starts(_PAIRED_MARK.sub(" ", text), language)
    is_cased = _is_cased(text)
    ends, judged = [], set[int]()
    for ending in _ENDING.finditer(text):
        following = _NEXT_WORD.match(text, ending.end()).end()
        first, stop = bisect_right(proposed, ending.start()), bisect_right(proposed, following)
        judged.update(proposed[first:stop])
        stands_apart = text[ending.start() - 1] == " "
        if is_one_line and stands_apart and not text[following : following + 1].isupper():
            continue
        is_end = _ends_a_sentence(text, ending, language, is_cased)
        if is_end is None:
            is_end = stop > first
        if is_end:
            ends.append(ending.end())
    if language == "el":  # the Greek question mark is ";", which only sentencex knows
        ends = sorted({*ends, *(at for at in proposed if at not in judged)})
    return _outside_brackets(text, ends)


def _outside_brackets(text: str, ends: list[int]) -> list[int]:
    """Drop the ends inside a quotation or brackets, unless that would leave a long sentence."""
    pairs = _bracketed(text)

    def is_inside(at: int) -> bool:
        last = bisect_left(pairs, at, key=lambda pair: pair.start) - 1
        return last >= 0 and at < pairs[last].end

    outer = [0, *(end for end in ends if not is_inside(end)), len(text)]

    def is_in_long_sentence(at: int) -> bool:
        following = bisect_left(outer, at)
        return outer[following] - outer[following - 1] > _LONGEST_PAIR

    return [end for end in ends if not is_inside(end) or is_in_long_sentence(end)]


def _is_cased(text: str) -> bool:
    """Say whether the writer begins sentences with a capital letter."""
    return bool(_CAPITAL_AFTER_A_STOP.search(text)) and not _SMALL_AFTER_A_WORD.search(text)


def _numbers_joined(text: str, pieces: list[Span]) -> list[Span]:
    """Join a number that stands alone, such as "7.", to the piece that follows it."""
    joined: list[Span] = []
    for piece in pieces:
        is_numbered = joined and _ONLY_A_NUMBER.fullmatch(text, *joined[-1])
        joined.append(Span(joined.pop().start, piece.end) if is_numbered else piece)
    return joined


def _joined_to_words(text: str, pieces: list[Span]) -> list[Span]:
    """Join each piece that has no word in it, such as a lone bracket, to its neighbour."""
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


def _cut_if_too_long(own: str, plain: str, sentence: Span) -> list[Span]:
    """Cut an overlong sentence between words. Tags are blank in ``plain``, so none is split."""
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


_CITATION = r"\[\d[\d,;\s–-]{0,20}\]|[¹²³⁰⁴-⁹]+"
# A possible end of a sentence: its punctuation, then any closing quotes, brackets and citations.
_ENDING = regex.compile(
    rf"(?P<marks>[\p{{Sentence_Terminal}}…](?: ?[\p{{Sentence_Terminal}}…])*+)"
    rf"""(?P<tail>(?:{_CITATION}|[\p{{Pe}}\p{{Pf}}]|["'“‘«*_`]++(?![\w¿¡])| ?»(?!\w)"""
    rf"| (?:{_CITATION})(?= \p{{Lu}})| \p{{Pe}})*+)"
)
_WORD_BEFORE = regex.compile(
    r"(?P<word>(?<![\w'’.])\p{L}[\p{L}\p{M}.]{0,40}|(?<=\d)\p{L}{1,9}|\d{1,9}) ?", regex.REVERSE
)
_PRECEDING_WORD = regex.compile(r"([\w%]{1,40})\s{1,9}", regex.REVERSE)
_WORD_AFTER = regex.compile(
    r"""(?P<space>\s*+)(?P<opens>[\p{Ps}\p{Pi}"'*_`¿¡]*+)(?P<word>\w{0,40})(?P<dot>\.?)"""
)
_CONTINUATION = regex.compile(r"\s*+(?:[,;:&，、]|[-–—]+\s*+\p{Ll}|[(\[]\d{1,4}[a-z]?[)\],:;–-])")
_UNSPACED = regex.compile(r"[。！？｡]")
_QUOTATIVE = regex.compile(r"\s*(?:と|って|の|を|が|は|に|的|之)")
_IDEOGRAPH = regex.compile(r"\s*[\p{Han}\p{Hiragana}\p{Katakana}]")
_LETTERS_ALONE = regex.compile(r"(?:[\p{Arabic}\p{Hebrew}]\.)*[\p{Arabic}\p{Hebrew}]")
_GERSHAYIM = regex.compile(r'\w["״”]', regex.REVERSE)
_NO_VOWEL = regex.compile(r"(?i:[bcdfghj-np-tv-xz]+)")
_LONGEST_ABBREVIATION = 6
_SUBJECTS = ("i", "we", "you", "he", "she", "it", "they", "thanks", "please", "also")
# The number of a reference such as "Sched. 2", which does not begin a sentence.
_LAST_NUMBER = regex.compile(r"\s+\d[\w.]{0,8}?(?:[(),;:]|\.?$| (?:of|and|above|below)\b)")
_IN_CAPITALS = regex.compile(r"(?<=\.)(?![AI]\s)\p{Lu}(?!\p{Ll}|['’])")  # "Node.JS", "II.B"
_DASH = regex.compile(r"\s?(?:--|[–—]|-\s)")
_AFTER_A_DASH = regex.compile(r"(?:--|[–—]|\s-\s)[^.!?]{1,80}", regex.REVERSE)
_IN_AN_ADDRESS = regex.compile(r"(?:://|www\.|@)\S{0,200}", regex.REVERSE)
_OF_A_TIME = regex.compile(r"\p{Lu}{2,4}|\w+day|Eastern|Central|Pacific|Mountain")


def _ends_a_sentence(text: str, ending: regex.Match, language: str, is_cased: bool) -> bool | None:
    """Say whether a match of ``_ENDING`` ends a sentence, or return None to leave it to sentencex.

    ``is_cased`` says that the writer begins sentences with a capital letter.
    """
    marks, tail, end = ending["marks"], ending["tail"], ending.end()
    after = _WORD_AFTER.match(text, end)
    if _CONTINUATION.match(text, end) or (marks != "." and _is_between_dashes(text, ending)):
        return False
    if _UNSPACED.search(marks) or ("." not in marks and _IDEOGRAPH.match(text, end)):
        # In Chinese and Japanese, a particle after a closing quote carries the sentence on.
        return not (tail and _QUOTATIVE.match(text, end))
    if not after["space"]:
        is_inside_a_word = _IN_AN_ADDRESS.match(text, 0, end) or _IN_CAPITALS.match(text, end)
        return False if is_inside_a_word else None
    if marks == ".":
        return _full_stop_ends_sentence(text, ending, after, language, is_cased)
    next_letter = after["word"][:1]
    if next_letter.islower() and (tail.strip("*_") or (is_cased and marks in "!?")):
        return False  # as in: "Why?" she asked.
    is_repeated = len(marks) > 1 and "." not in marks  # such as "?!"
    return True if is_repeated or (tail and next_letter.isupper()) else None


def _full_stop_ends_sentence(
    text: str, ending: regex.Match, after: regex.Match, language: str, is_cased: bool
) -> bool | None:
    """Judge a single full stop before a space, which may be only the dot of an abbreviation."""
    following = after["word"]
    is_lower, is_upper = following[:1].islower(), following[:1].isupper()
    if ending["tail"] and not is_lower:
        return True
    if (before := _WORD_BEFORE.match(text, 0, ending.start())) is None:
        return None
    word = before["word"]
    if word.lower() in LEADING_ABBREVIATIONS and not word.isupper():
        return False
    if _LETTERS_ALONE.fullmatch(word):  # a title or an initial, unless it ends an acronym
        return bool(_GERSHAYIM.match(text, 0, before.start()))
    if is_lower:
        return False if following not in _SUBJECTS and _looks_abbreviated(word, is_cased) else None
    if not is_upper:
        is_numbered = word.istitle() and len(word) <= _LONGEST_ABBREVIATION
        return False if is_numbered and _LAST_NUMBER.match(text, ending.end()) else None
    is_initial = len(following) == 1 and after["dot"]
    is_opener = following.lower() in SENTENCE_OPENERS.get(language, ())
    if is_opener and not is_initial and not word.isdigit():
        return True
    if len(word) == 1 and word.isupper():  # an initial, unless it is a label as in "vitamin C."
        earlier = _PRECEDING_WORD.match(text, 0, before.start("word"))
        return True if earlier and earlier[1].lower() in LETTERED_NOUNS else None
    # German capitalises every noun, so there a capital says nothing.
    return True if language != "de" and _abbreviation_ends_sentence(word, following) else None


def _is_between_dashes(text: str, ending: regex.Match) -> bool:
    return bool(_DASH.match(text, ending.end()) and _AFTER_A_DASH.match(text, 0, ending.start()))


def _looks_abbreviated(word: str, is_cased: bool) -> bool:
    """Say whether a word before a full stop and a lower-case word is likely an abbreviation."""
    if not word.isalpha() or len(word) > _LONGEST_ABBREVIATION:
        return False
    return is_cased or len(word) == 1 or bool(_NO_VOWEL.fullmatch(word))


def _abbreviation_ends_sentence(word: str, following: str) -> bool:
    """Say whether a word that may be an abbreviation ends the sentence, before a capital letter."""
    if word.replace(".", "").lower() in ("am", "pm"):
        return not _OF_A_TIME.fullmatch(following)
    # A word in lower case is not a title, so the capital that follows is unlikely to be a name.
    return word.islower() and len(following) > 1 and not following.isupper()


_PAIRED_MARK = regex.compile(r"""(?!(?<=\w)['’]\w)[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`<>]""")

# A sentence that would be longer than this is also split inside its quotations and brackets.
_LONGEST_PAIR = 200
_CLOSERS = {
    **dict(zip("([{（［「『【《〈", ")]}）］」』】》〉", strict=True)),
    **{'"': '"”', "'": "'’", "“": '”"', "‘": "’'", "„": '“”"', "‚": "‘", "«": "»", "»": "«"},
    "`": "`'",
}
_EITHER_WAY = "\"'’”“‘»`"
_OPENS = regex.compile(r"(?<![^\s\p{Ps}\p{Pd}\p{Pi}:\p{Han}\p{Hiragana}：，]).(?=\S)")
_ELISION = regex.compile(r"['‘](?:\d\d|(?i:em|til|till|tis|twas|cause|cos|bout|round|n)\b)")
_CLOSES = regex.compile(r"(?<=\S).(?![\w--[\p{Han}\p{Hiragana}\p{Katakana}]])", regex.VERSION1)
# The marks in "the actors' timing" and 'a 24" screen' do not close a quotation.
_POSSESSIVE_OR_MEASURE = regex.compile(r"""(?:(?<=s|in)['’]|(?<=\d)["”'’])(?=\s\p{Ll})""")
_LETTER_OF_A_LIST = regex.compile(r"(?<=(?:[:,;]|and|or) [a-h1-9])\)(?= \w)")
_FACE = regex.compile(r"(?<=(?:^|\s)[:;]['-]?)[()]")


def _bracketed(text: str) -> list[Span]:
    """Return the outermost short quotations and brackets, marks included, in order.

    An apostrophe, an inch mark or a Hebrew gershayim looks like a quotation mark, so the characters
    beside a mark decide whether it may open or close. ``<`` and ``>`` are far more often
    comparisons, and never pair.
    """
    found: list[Span] = []
    opened: list[int] = []
    for at in (match.start() for match in _PAIRED_MARK.finditer(text)):
        mark = text[at]
        while opened and at - opened[0] > _LONGEST_PAIR:
            del opened[0]
        depths = [depth for depth, start in enumerate(opened) if mark in _CLOSERS[text[start]]]
        if depths and _may_close(text, at):
            start, opened = opened[depths[-1]], opened[: depths[-1]]
            while found and found[-1].start > start:
                found.pop()
            found.append(Span(start, at + 1))
        elif mark in _CLOSERS and _may_open(text, at):
            # Keeping only the latest of each mark bounds the work on a text made of marks.
            opened = [start for start in opened[-8:] if text[start] != mark or mark in "([（"]
            opened.append(at)
    return found


def _may_open(text: str, at: int) -> bool:
    if text[at] in _EITHER_WAY and text[at] != "“":
        return bool(_OPENS.match(text, at)) and not _ELISION.match(text, at)
    return not _FACE.match(text, at)


def _may_close(text: str, at: int) -> bool:
    if text[at] in _EITHER_WAY and text[at] != "»":
        return bool(_CLOSES.match(text, at)) and not _POSSESSIVE_OR_MEASURE.match(text, at)
    return not _LETTER_OF_A_LIST.match(text, at)
