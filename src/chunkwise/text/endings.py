"""Whether a full stop or its like ends a sentence, where the words around it settle that.

sentencex knows each language's abbreviations, and has the last word wherever these rules have none.
"""

import regex

from chunkwise.text.vocabulary import LEADING, LETTERED, OPENERS

_CITATION = r"\[\d[\d,;\s–-]{0,20}\]|[¹²³⁰⁴-⁹]+"
# Its marks, then all that still belongs to the sentence: closing marks and citations.
ENDING = regex.compile(
    rf"(?P<marks>[\p{{Sentence_Terminal}}…](?: ?[\p{{Sentence_Terminal}}…])*+)"
    rf"""(?P<tail>(?:{_CITATION}|[\p{{Pe}}\p{{Pf}}]|["'“‘«*_`]++(?![\w¿¡])| ?»(?!\w)"""
    rf"| (?:{_CITATION})(?= \p{{Lu}})| \p{{Pe}})*+)"
)
_BEFORE = regex.compile(
    r"(?P<word>(?<![\w'’.])\p{L}[\p{L}\p{M}.]{0,40}|(?<=\d)\p{L}{1,9}|\d{1,9}) ?", regex.REVERSE
)
_EARLIER = regex.compile(r"([\w%]{1,40})\s{1,9}", regex.REVERSE)
_AFTER = regex.compile(
    r"""(?P<space>\s*+)(?P<opens>[\p{Ps}\p{Pi}"'*_`¿¡]*+)(?P<word>\w{0,40})(?P<dot>\.?)"""
)
_GOES_ON = regex.compile(r"\s*+(?:[,;:&，、]|[-–—]+\s*+\p{Ll}|[(\[]\d{1,4}[a-z]?[)\],:;–-])")
_UNSPACED = regex.compile(r"[。！？｡]")
_QUOTATIVE = regex.compile(r"\s*(?:と|って|の|を|が|は|に|的|之)")
_IDEOGRAPH = regex.compile(r"\s*[\p{Han}\p{Hiragana}\p{Katakana}]")
_LETTERS_ALONE = regex.compile(r"(?:[\p{Arabic}\p{Hebrew}]\.)*[\p{Arabic}\p{Hebrew}]")
_GERSHAYIM = regex.compile(r'\w["״”]', regex.REVERSE)
_NO_VOWEL = regex.compile(r"(?i:[bcdfghj-np-tv-xz]+)")
_LONGEST_ABBREVIATION = 6
_SUBJECTS = ("i", "we", "you", "he", "she", "it", "they", "thanks", "please", "also")
_LAST_NUMBER = regex.compile(
    r"\s+\d[\w.]{0,8}?(?:[(),;:]|\.?$| (?:of|and|above|below)\b)"
)  # "Sched. 2"
_IN_CAPITALS = regex.compile(r"(?<=\.)(?![AI]\s)\p{Lu}(?!\p{Ll}|['’])")  # "Node.JS", "II.B"
_DASH = regex.compile(r"\s?(?:--|[–—]|-\s)")
_AFTER_A_DASH = regex.compile(r"(?:--|[–—]|\s-\s)[^.!?]{1,80}", regex.REVERSE)
_IN_AN_ADDRESS = regex.compile(r"(?:://|www\.|@)\S{0,200}", regex.REVERSE)
_OF_A_TIME = regex.compile(r"\p{Lu}{2,4}|\w+day|Eastern|Central|Pacific|Mountain")


def ends_a_sentence(text: str, ending: regex.Match, language: str, is_cased: bool) -> bool | None:
    """Judge an ``ENDING``. ``is_cased`` says that this writer begins sentences with capitals."""
    marks, end = ending["marks"], ending.end()
    after = _AFTER.match(text, end)
    if _GOES_ON.match(text, end) or (marks != "." and _is_between_dashes(text, ending)):
        return False
    if _UNSPACED.search(marks) or (
        marks != "." and _IDEOGRAPH.match(text, end) and "." not in marks
    ):
        return not (ending["tail"] and _QUOTATIVE.match(text, end))
    if not after["space"]:
        is_inside = _IN_AN_ADDRESS.match(text, 0, end) or _IN_CAPITALS.match(text, end)
        return False if is_inside else None
    is_lower, is_upper = after["word"][:1].islower(), after["word"][:1].isupper()
    if marks != ".":
        is_aside = is_lower and bool(ending["tail"].strip("*_") or (is_cased and marks in "!?"))
        if is_aside:
            return False
        return True if (is_upper and ending["tail"]) or ("." not in marks and marks[1:]) else None
    if ending["tail"] and not is_lower:
        return True
    if (before := _BEFORE.match(text, 0, ending.start())) is None:
        return None
    word = before["word"]
    if word.lower() in LEADING and not word.isupper():
        return False
    if _LETTERS_ALONE.fullmatch(word):  # a title or an initial, unless it ends an acronym
        return bool(_GERSHAYIM.match(text, 0, before.start()))
    if is_lower:
        return False if after["word"] not in _SUBJECTS and _is_shortened(word, is_cased) else None
    if not is_upper:
        is_numbered = word.istitle() and len(word) <= _LONGEST_ABBREVIATION
        return False if is_numbered and _LAST_NUMBER.match(text, end) else None
    following = after["word"]
    is_initial = len(following) == 1 and after["dot"]
    if following.lower() in OPENERS.get(language, ()) and not is_initial and not word.isdigit():
        return True
    if len(word) == 1 and word.isupper():
        earlier = _EARLIER.match(text, 0, before.start("word"))
        return True if earlier and earlier[1].lower() in LETTERED else None
    # German capitalises every noun, so there a capital says nothing.
    return True if language != "de" and _is_last_word(word, following) else None


def _is_between_dashes(text: str, ending: regex.Match) -> bool:
    return bool(_DASH.match(text, ending.end()) and _AFTER_A_DASH.match(text, 0, ending.start()))


def _is_shortened(word: str, is_cased: bool) -> bool:
    """Guess at an abbreviation that no list has, given that the next word is in lower case."""
    if not word.isalpha() or len(word) > _LONGEST_ABBREVIATION:
        return False
    return is_cased or len(word) == 1 or bool(_NO_VOWEL.fullmatch(word))


def _is_last_word(word: str, following: str) -> bool:
    """Say whether what looks like an abbreviation ends its sentence, before a capital."""
    if word.replace(".", "").lower() in ("am", "pm"):
        return not _OF_A_TIME.fullmatch(following)
    # In lower case it is no title, and so nothing that a name would follow.
    return word.islower() and len(following) > 1 and not following.isupper()
