"""The default rule for whether a new answer still makes a statement.

It compares words and not meanings. In doubt it says no, since a changed fact that passed for the
old one would hide that fact's source. Its lists of words are English, but for the negations.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, pairwise
from unicodedata import normalize

import regex

from chunkwise.text.sentences import sentences
from chunkwise.text.spans import Span

VERSION = 1  # caches keep verdicts under it, so raise it with any change to the rule
RULE = (
    "one of its sentences has the statement's numbers, names and negations in the same roles, and "
    "five in six of its other words, with none replaced"
)
_WORDS_FOR_ONE_MISSING = 6


def _words(written: str) -> dict[str, int]:
    """Map each word to its place."""
    return {word: at for at, word in enumerate(written.split())}


_EMPTY = _words(
    """a an the this that these those it its he him his she her they them their i me my we us our
    you your there here who whom whose which what is are was were be been being am do does did has
    have had having will would shall of in on at to for from by with as into onto upon per and or
    but so then also too both each s t d ll re ve m than when where while since because however
    very really just still currently actually indeed itself about around approximately roughly
    located situated based stands stand stood lies called named known total overall up
    therefore thus hence consequently additionally furthermore moreover"""
)
_PRONOUNS = _words("it its he his she her they their this these that those there")
_CLAUSE_ENDS = _words(", ; : ( ) — – but although though whereas while because so ， ；")
_NEGATIONS = _words(
    """not no never neither nor none nobody nothing nowhere without
    nicht kein keine keinen keinem keiner nie pas jamais aucun aucune non nunca
    não niet geen inte ikke не нет ни 不 没 沒 未 无 無 ない ません なかっ 않 없"""
)
# These deny what follows them too, but differ from each other.
_DOUBTS = _words(
    """unable hardly whether unclear unknown unlikely false untrue incorrect myth doubt fail fails
    failed deny denies denied refuse refuses refused stop stops stopped ceased"""
)
# These change a claim if they are put in it or left out; the qualifiers, only if left out.
_HEDGES = _DOUBTS | _words(
    """may might could perhaps possibly probably allegedly almost nearly partly rarely seldom
    sometimes former formerly second third off half dozen hundred thousand million billion more less
    fewer over under above below before after until except unless if"""
)
_QUALIFIERS = _HEDGES | _words("most least all some only always often can must should first last")
_OPPOSITE_LINKS = [{"to", "from"}, {"to", "by"}, {"for", "from"}, {"and", "or"}]
_ARTICLES, _IN_A_LIST = _words("a an the"), ("and", "or", ",")
_UNITS = _words(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
)
_TENS = _words("twenty thirty forty fifty sixty seventy eighty ninety")
_NUMBERS = _UNITS | {word: 20 + 10 * at for word, at in _TENS.items()}
_FORMS = """% percent; $ dollar dollars usd; € euro euros eur; £ pound pounds gbp; ° degree degrees;
    km kilometre kilometres kilometer kilometers; kg kilogram kilograms; cm centimetres centimeters;
    meter meters metre metres; mg milligram milligrams; foot feet ft; person people; child children;
    build built construct constructed; write wrote written; begin began begun start starts started
    begins; buy bought buys purchase purchased; sell sold; win won; lose lost; make made;
    take took taken; give gave given; go went gone; run ran; lead led; hold held; pay paid;
    grow grew grown; rise rose risen; fall fell fallen; beat beaten; say said; send sent;
    speak spoke spoken; teach taught; leave left; meet met; eat ate eaten; see saw seen;
    keep kept; find found; choose chose chosen; bring brought; spend spent; draw drew drawn;
    need needs needed require requires required; founded established; large big; tall high"""
_SAME = {word: each.split()[0] for each in _FORMS.split(";") for word in each.split()}
_ENDING = regex.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|ly|e|y|(?<!s)s)$")
_DOUBLED = regex.compile(r"([b-df-hj-np-tv-z])\1$")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TOKEN = regex.compile(
    rf"(?:(?<![\w%])-)?\d++(?:[.,:]\d++)*(?:(?:st|nd|rd|th)\b)?|ない|ません|なかっ|[않없{_UNSPACED}]"
    rf"|[[\p{{L}}\p{{M}}]--[않없{_UNSPACED}]]+|[\p{{Sc}}%°<>≤≥,;:()—–，；]",
    regex.VERSION1,
)
_THOUSANDS = regex.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_LIST_MARKER = regex.compile(r"^\s*(?:[-*•]|\d{1,2}[.)])\s+")
_SOURCE = r"(?:the )?(?:\w+ ){0,2}?(?:context|passage|text|document|information)s?"
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_REWRITES = [
    (regex.compile(pattern, regex.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"\[\d[\d,; –-]{0,20}\]", ""),  # a citation, whose number moves when passages are cut
        (rf"\b(?:according to|based on) {_SOURCE}(?: provided| given| above)?", ""),
        (rf"^\W*{_SOURCE} (?:says?|states?|mentions?) that\b|^\W*the answer is\b", ""),
        (r"\bcan(?:not|['’]t)\b", "can not"),
        (r"\bwon['’]t\b", "will not"),
        (r"n['’]t\b", " not"),
        (r"\bnot only\b", ""),
        (r"\bper cent\b", "%"),
        (r"(?<=\d) ?m\b", " meters"),
        (r"(\p{Sc}) ?(\d[\d.,]*(?<![.,]))", r"\2 \1"),  # so that a unit follows its number
        (r"−", "-"),
        (rf"\b(\d\d?)(?:st|nd|rd|th)?(?: of)? ({_MONTH})\b", r"\2 \1"),
        (rf"\b({'|'.join(_TENS)})-({'|'.join(_UNITS)})\b", None),
    )
]


@dataclass(frozen=True)
class _Term:
    """A word or number that carries some of a sentence's meaning."""

    word: str  # in lower case
    key: str  # which its inflections share
    kind: str  # "number", "name" or "word"
    is_denied: bool = False  # it follows a negation in its clause
    is_head: bool = False  # it is the first that does
    link: tuple[str, ...] = ()  # the empty words and marks before it, but for articles


def still_made(statement: str, answer: str) -> bool:
    """Say whether an answer makes a statement, by ``RULE``."""
    claims = [terms for each in _sentences(statement) if (terms := _terms(each))]
    if not claims:
        return statement.strip() in answer
    places = [_terms(each) for each in _places(answer) if each.endswith("?") <= ("?" in statement)]
    return all(any(_makes(place, claim) for place in places) for claim in claims)


def _sentences(text: str) -> list[str]:
    lines = (_LIST_MARKER.sub("", line) for line in text.splitlines())
    return [span.of(line) for line in lines for span in sentences(line, Span(0, len(line)), "en")]


@lru_cache(maxsize=64)  # an answer is searched for each statement in turn
def _places(answer: str) -> list[str]:
    """Return each sentence, each with the next if that refers to it, and each list as one."""
    found = _sentences(answer)
    for first, second in pairwise(list(found)):
        if (opening := _TOKEN.search(second)) and opening[0].casefold() in _PRONOUNS:
            found.append(f"{first}; {second}")
    lines = [line for line in answer.splitlines() if line.strip()]
    runs = [list(run) for _, run in groupby(lines, key=lambda it: bool(_LIST_MARKER.match(it)))]
    for before, items in pairwise(runs):
        if before[-1].rstrip("* ").endswith(":"):
            listed = " and ".join(_LIST_MARKER.sub("", item) for item in items)
            found.append(f"{_sentences(before[-1])[-1]} {listed}")
    return found


@lru_cache(maxsize=1024)
def _terms(sentence: str) -> tuple[_Term, ...]:
    text = normalize("NFKC", sentence)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(_sum_of_words if replacement is None else replacement, text)
    tokens = _TOKEN.findall(text)
    found: list[_Term] = []
    link: list[str] = []
    denied = -1  # how many terms have followed a negation, if this clause has one
    for at, (token, following) in enumerate(pairwise([*tokens, ";", ";"])):
        word = token.casefold()
        is_name = token[0].isupper() and (at > 0 or word not in _QUALIFIERS)
        is_reply = at == 0 and word in ("yes", "no") and following in _CLAUSE_ENDS
        if word in _CLAUSE_ENDS and not (word == "so" and denied == 0):
            if denied == 0 and found:  # as in "Er kommt nicht"
                found[-1] = replace(found[-1], is_denied=True, is_head=True)
            denied = -1
            link.append(word)
        elif word in _NEGATIONS and not is_reply:
            denied = 0
        elif word in _EMPTY and not _is_label(token, at):
            link += [] if word in _ARTICLES else [word]
        else:
            number = _number(word)
            kind = "number" if number else "name" if is_name and not is_reply else "word"
            found.append(
                _Term(word, number or _stem(word), kind, denied >= 0, denied == 0, tuple(link))
            )
            denied, link = 0 if word in _DOUBTS else denied + (denied >= 0), []
    return tuple(found)


def _is_label(token: str, at: int) -> bool:
    """Tell "vitamin D" and "the US" from the empty words that they are spelt like."""
    return token.isupper() and token != "I" and (at > 0 or len(token) > 1)


def _sum_of_words(found: regex.Match[str]) -> str:
    return str(sum(_NUMBERS[word.casefold()] for word in found.groups()))


def _number(word: str) -> str | None:
    if word in _NUMBERS:
        return str(_NUMBERS[word])
    if not word.lstrip("-")[:1].isdigit():
        return None
    digits = word.rstrip("stndrh")
    digits = digits.replace(",", "") if _THOUSANDS.fullmatch(digits) else digits
    return str(regex.sub(r"[.:]00?$", "", digits))


def _stem(word: str) -> str:
    return str(_DOUBLED.sub(r"\1", _ENDING.sub("", _SAME.get(word, word))))


def _makes(place: tuple[_Term, ...], claim: tuple[_Term, ...]) -> bool:
    if claim[0].word in ("yes", "no") and len(claim) > 2:  # the rest says as much
        if place and {place[0].word, claim[0].word} == {"yes", "no"}:
            return False
        claim = claim[1:]
    missing = {term.key for term in claim if not any(_is_same(term, it) for it in place)}
    units = {second.key for first, second in pairwise(claim) if first.kind == "number"}
    needed = {it.key for it in claim if it.kind != "word" or it.word in _QUALIFIERS} | units
    if missing & needed or len(missing) > len({it.key for it in claim}) // _WORDS_FOR_ONE_MISSING:
        return False
    if Counter(it.key for it in claim if it.kind != "word") - Counter(it.key for it in place):
        return False  # a name or number that comes twice has changed in one place
    is_changed = _has_replaced(place, claim, missing) or _has_added(place, claim)
    return _denies_the_same(place, claim) and not (is_changed or _has_turned(place, claim))


def _is_same(term: _Term, other: _Term) -> bool:
    """Names are not inflected: Williams is not William."""
    return term.word == other.word if term.kind == other.kind == "name" else term.key == other.key


def _denies_the_same(place: tuple[_Term, ...], claim: tuple[_Term, ...]) -> bool:
    """Words are counted, since one that comes twice may be denied in only one place."""
    both = claim, place
    affirmed, affirmed_there = (Counter(it.key for it in each if not it.is_denied) for each in both)
    heads, heads_there = (Counter(it.key for it in each if it.is_head) for each in both)
    if (affirmed - affirmed_there) & (heads_there - heads):
        return False
    denied, own = {it.key for it in place if it.is_denied}, {it.key for it in claim}
    if not heads:
        return not own & (denied - affirmed_there.keys())
    return heads.keys() <= denied and len(heads_there.keys() & own) <= len(heads)


def _has_replaced(place: tuple[_Term, ...], claim: tuple[_Term, ...], missing: set[str]) -> bool:
    """Say whether a rival stands beside a term's neighbour, where the term itself does not.

    A name's or number's rival is any other of its kind, and a missing word's is any new word.
    """
    own, there = {term.key for term in claim}, list(_neighbours(place))
    for term, beside in _neighbours(claim):
        others = [other for other, at in there if at == beside]
        if any(other.key == term.key for other in others):
            continue
        if term.kind != "word" and any(other.kind == term.kind for other in others):
            return True
        if term.key in missing and any(other.key not in own for other in others):
            return True
    return False


def _has_added(place: tuple[_Term, ...], claim: tuple[_Term, ...]) -> bool:
    """Say whether a hedge has joined the claim's words, or a name has grown: West Virginia."""
    own = {term.key: term.kind for term in claim}
    for left, right in pairwise(place):
        for new, old in ((left, right), (right, left)):
            if new.key in own or old.key not in own or _CLAUSE_ENDS.keys() & right.link:
                continue
            if new.kind == "word" and new.word in _HEDGES:
                return True
            if new.kind == old.kind == own[old.key] == "name" and not right.link:
                return True
    return False


def _has_turned(place: tuple[_Term, ...], claim: tuple[_Term, ...]) -> bool:
    """Say whether "to" has become "from", the doer the done to, or two words have changed ends."""
    for term in claim:
        ways = [{*term.link[-1:], *it.link[-1:]} for it in place if it.key == term.key]
        if ways and all(way in _OPPOSITE_LINKS for way in ways):
            return True
    links = {(left.key, right.key): right.link for left, right in pairwise(place)}
    for left, right in pairwise(claim):
        if right.kind != "number" and {right.link, links.get((left.key, right.key))} == {
            (),
            ("by",),
        }:
            return True
    return any(
        (links.get((last.key, middle.key)), links.get((middle.key, first.key)))
        == (middle.link, last.link)
        and (first.key, middle.key) not in links
        and not set(_IN_A_LIST) & {*middle.link, *last.link}
        for (first, middle), (_, last) in pairwise(pairwise(claim))
    )


def _neighbours(terms: tuple[_Term, ...]) -> Iterator[tuple[_Term, tuple[str, str]]]:
    """Yield each term with a side, and the key of a term on that side.

    The words of a name count as one, as do names in a list. "Written by X" is read as "X wrote".
    """
    groups: list[list[_Term]] = []
    for term in terms:
        is_joined = not term.link or (len(term.link) == 1 and term.link[0] in _IN_A_LIST)
        if groups and term.kind == groups[-1][-1].kind == "name" and is_joined:
            groups[-1].append(term)
        else:
            groups.append([term])
    for at in range(2, len(groups)):
        if "by" in groups[at][0].link and groups[at][0].kind == "name":
            groups[at - 2], groups[at] = groups[at], groups[at - 2]
    for left, right in pairwise(groups):
        yield from ((term, ("before", other.key)) for term in left for other in right)
        yield from ((term, ("after", other.key)) for term in right for other in left)
