"""A chunk as a bag of words: its wording, its stemmed terms, and pairs of them."""

from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import regex
import snowballstemmer

from chunkwise.errors import InputError
from chunkwise.text.languages import language_code
from chunkwise.text.markup import html_to_text
from chunkwise.text.spans import encodable

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# A script without spaces gives each two characters in a row as a word. An emoji is one too.
_WORD = regex.compile(
    rf"(?=([\w--[{_UNSPACED}]]++(?:'[a-z]++)?|\p{{Extended_Pictographic}}|[{_UNSPACED}]{{2}}))"
    rf"(?:[{_UNSPACED}]|\1)",
    regex.VERSION1,
)
_LONG_NUMBER = regex.compile(r"\d{3,}")
# scikit-learn's list of stop words has these too, though they carry meaning.
_MEANINGFUL = frozenset(
    "amount bill call cry detail empty fire found full interest serious system".split()  # noqa: SIM905
)


class ChunkTerms(NamedTuple):
    """The words of one chunk."""

    wording: str  # the same for chunks that differ only in case, punctuation and long numbers
    words: list[str]  # without stop words, such as "the"
    terms: list[str]  # the stem of each

    @classmethod
    def of(cls, text: str, language: str) -> "ChunkTerms":
        plain = normalize("NFKC", html_to_text(encodable(text))).casefold().replace("’", "'")
        found = _WORD.findall(plain := _LONG_NUMBER.sub("000", plain))
        words = [word for word in found if _term(word, language)]
        terms = [_term(word, language) for word in words]
        return cls(" ".join(found) or plain.strip(), words, terms)

    def features(self) -> list[str]:
        """Return the chunk's wording, terms and pairs of terms. An = marks the wording."""
        return [f"={self.wording}", *self.terms, *map(" ".join, pairwise(self.terms))]


@lru_cache(100_000)
def _term(word: str, language: str) -> str:
    """Return a word's stem, or an empty string if the word says nothing by itself."""
    word = "not" if word.endswith("n't") else word.partition("'")[0]
    if word in _stop_words() or word == "000" or (len(word) == 1 and word.isascii()):
        return ""
    if (algorithm := _stemming_algorithm(language)) is None:
        return word
    # A stemmer holds state while it works, so each word gets its own. Making one is cheap.
    return str(snowballstemmer.stemmer(algorithm).stemWord(word)) or word


@cache
def _stemming_algorithm(language: str) -> str | None:
    """Return the name of Snowball's algorithm for a language, if it has one."""
    by_code = {"nb": "norwegian", "nn": "norwegian"}
    for name in snowballstemmer.algorithms():
        with suppress(InputError):  # a variant such as "porter" is not named for a language
            by_code[language_code(name)] = name
    return by_code.get(language_code(language))


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS - _MEANINGFUL | {"did", "does", "just"})
