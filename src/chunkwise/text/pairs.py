"""Brackets and quotation marks that really make a pair.

An apostrophe, an inch mark or a Hebrew gershayim looks like a quotation mark, and what stands
beside it tells them apart. ``<`` and ``>`` are far more often comparisons, and never pair.
"""

import regex

from chunkwise.text.spans import Span

MARK = regex.compile(r"""(?!(?<=\w)['’]\w)[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`<>]""")

# A sentence that is longer with its quotation or aside is split inside that too.
LONGEST_PAIR = 200
_CLOSERS = {
    **dict(zip("([{（［「『【《〈", ")]}）］」』】》〉", strict=True)),
    **{'"': '"”', "'": "'’", "“": '”"', "‘": "’'", "„": '“”"', "‚": "‘", "«": "»", "»": "«"},
    "`": "`'",
}
_EITHER_WAY = "\"'’”“‘»`"
_OPENS = regex.compile(r"(?<![^\s\p{Ps}\p{Pd}\p{Pi}:\p{Han}\p{Hiragana}：，]).(?=\S)")
_ELISION = regex.compile(r"['‘](?:\d\d|(?i:em|til|till|tis|twas|cause|cos|bout|round|n)\b)")
_CLOSES = regex.compile(r"(?<=\S).(?![\w--[\p{Han}\p{Hiragana}\p{Katakana}]])", regex.VERSION1)
# "the actors' timing" and "a 24" screen" end no quotation that spans a sentence's end.
_POSSESSIVE_OR_MEASURE = regex.compile(r"""(?:(?<=s|in)['’]|(?<=\d)["”'’])(?=\s\p{Ll})""")
_LETTER_OF_A_LIST = regex.compile(r"(?<=(?:[:,;]|and|or) [a-h1-9])\)(?= \w)")
_FACE = regex.compile(r"(?<=(?:^|\s)[:;]['-]?)[()]")


def pairs(text: str) -> list[Span]:
    """Return the outermost short pairs, with their marks, in order."""
    found: list[Span] = []
    opened: list[int] = []
    for at in (match.start() for match in MARK.finditer(text)):
        mark = text[at]
        while opened and at - opened[0] > LONGEST_PAIR:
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
