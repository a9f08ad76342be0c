"""Finding a phrase as a reader would: whatever its case, spacing, quotation marks and markup."""

from itertools import pairwise
from unicodedata import category, normalize

import regex

from chunkwise.errors import InputError, brief
from chunkwise.text.spans import Span

_ALIKE = str.maketrans("‘’ʼ`“”„«»‐‑‒–—―−", '\'\'\'\'"""""-------')
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]]"
_WORD = regex.compile(rf"{_LETTER}+", regex.VERSION1)
_TOKEN = regex.compile(rf"{_LETTER}+|\S", regex.VERSION1)
# What may stand between two words: spaces, tags, and the marks that begin a quoted line.
_GAP = r"(?:[\r\n][> ]*>|\s|&nbsp;|</?[a-z][^<>]{0,200}>)"


class _Folding(dict[int, str]):
    """A table for ``str.translate``. Each character folds alone, so that offsets can be found."""

    def __missing__(self, code: int) -> str:
        plain = normalize("NFKD", normalize("NFKD", chr(code).translate(_ALIKE)).casefold())
        self[code] = "" if category(chr(code)) == "Cf" else plain  # such as a soft hyphen
        return self[code]


_FOLDING = _Folding()


class Phrase:
    """Whole words in order, so "art" is not found in "party". A last full stop is optional."""

    def __init__(self, words: str) -> None:
        self.words, folded = words, words.translate(_FOLDING).strip()
        if not (tokens := _TOKEN.findall(folded.rstrip(".。") or folded)):
            raise InputError(f"The phrase {brief(words)} is blank; give the words to look for.")
        is_word = [bool(_WORD.fullmatch(token)) for token in tokens]
        gaps = [f"{_GAP}{'+' if a and b else '*'}" for a, b in pairwise(is_word)]
        pattern = "".join(map(str.__add__, map(regex.escape, tokens), [*gaps, ""]))
        before, after = f"(?<!{_LETTER})" * is_word[0], f"(?!{_LETTER})" * is_word[-1]
        self._pattern = regex.compile(before + pattern + after, regex.VERSION1)

    def find(self, text: str) -> list[Span]:
        if not (found := [it.span() for it in self._pattern.finditer(text.translate(_FOLDING))]):
            return []
        origins = [at for at, letter in enumerate(text) for _ in _FOLDING[ord(letter)]]
        return [Span(origins[start], origins[end - 1] + 1) for start, end in found]
