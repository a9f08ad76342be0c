"""What a chunk says, as far as its words tell: its wording, its terms, and pairs of them."""

from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import regex

from chunkwise.text.markup import rendered
from chunkwise.text.spans import encodable

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# A script without spaces gives each two characters in a row as a word. An emoji is one too.
_WORD = regex.compile(
    rf"(?=([\w--[{_UNSPACED}]]++(?:'[a-z]++)?|\p{{Extended_Pictographic}}|[{_UNSPACED}]{{2}}))"
    rf"(?:[{_UNSPACED}]|\1)",
    regex.VERSION1,
)
_LONG_NUMBER = regex.compile(r"\d{3,}")
_ENDING = regex.compile(r"(?<=[a-z]{3})(?:i?e[sd]?|ing|(?<![su])s|y)\Z|(?<=[a-z]{5})ly\Z")
_STEM = 9  # letters; the rest of a longer word is inflection in most languages
# scikit-learn's list holds these too, though they say something.
_TELLING = frozenset(
    "amount bill call cry detail empty fire found full interest serious system".split()  # noqa: SIM905
)


class ChunkTerms(NamedTuple):
    wording: str  # the same for chunks that differ only in case, punctuation and long numbers
    words: list[str]  # without those that any text has, such as "the"
    terms: list[str]  # the stem of each

    @classmethod
    def by(cls, text: str) -> "ChunkTerms":
        plain = normalize("NFKC", rendered(encodable(text))).casefold().replace("’", "'")
        found = _WORD.findall(plain := _LONG_NUMBER.sub("000", plain))
        words = [word for word in found if _term(word)]
        return cls(" ".join(found) or plain.strip(), words, list(map(_term, words)))

    def cues(self) -> list[str]:
        """Return all by which a chunk may be known: no wording is mistaken for a term or a pair."""
        return [f"={self.wording}", *self.terms, *map(" ".join, pairwise(self.terms))]


@lru_cache(100_000)
def _term(word: str) -> str:
    """It is empty for a word that says nothing by itself."""
    word = word.partition("'")[0] if not word.endswith("n't") else "not"
    if word in _common_words() or word == "000" or (len(word) == 1 and word.isascii()):
        return ""
    return str(_ENDING.sub("", word))[:_STEM]


@cache
def _common_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS - _TELLING | {"did", "does", "just"})
