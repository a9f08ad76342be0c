"""What a line's first characters make of it: a bullet, a number, a label, a speaker's name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import regex

from chunkwise.text.lines import Line
from chunkwise.text.markup import blanked
from chunkwise.text.vocabulary import FIELDS, MAIL_HEADERS, ROLES


@dataclass(frozen=True)
class Marker:
    kind: str
    length: int  # in the line; 0 for a table's row
    family: str  # markers of one list are of one family
    label: str | None = None
    needs_company: bool = False  # alone, it is more likely to be prose
    has_time: bool = False
    number: int | None = None  # of a passage


PASSAGE = "[1]"  # the family of the markers that number or name retrieved passages

_TIME = (
    r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,3})?)?(?:\s?[AaPp]\.?[Mm]\b\.?)?(?:Z| [A-Z]{2,3}T\b| UTC)?"
)
_STAMP = rf"(?:\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}[,T ]{{1,2}})?{_TIME}"
_WHEN = rf"(?:[\[(]{_STAMP}[\])]|{_STAMP})"
_WORD = r"[\p{L}\p{N}][\w.'’/&#@-]{0,24}+(?<!\w{4}\.)"  # "Dr." is one, and no sentence's last
_LABEL = rf"(?P<label>(?=[\p{{L}}@])@?{_WORD}(?: {_WORD}| [&#]\w{{0,3}}){{0,4}}?)"
_LABELLED = regex.compile(
    rf" *+(?:(?P<time>{_WHEN})\s{{1,3}}(?:[-–|] )?)?(?:"
    rf"\*{{0,2}}{_LABEL}(?: ?\([\p{{L}} ]{{1,24}}\))?(?: ?(?P<time>{_WHEN}))?\*{{0,2}}"
    rf" ?(?::\*{{0,2}}(?!\S)|：)|[<\[]{_LABEL}[>\]]:?(?= )(?P<nick>))"
)
# As chat programs export it, on a line of its own above the message.
_NAME_AND_TIME = regex.compile(rf"{_LABEL}[,\s]{{1,4}}(?:[-–—] )?(?P<time>{_WHEN})$")
_NUMBERED = [
    (regex.compile(rf" *+(?:{pattern})"), kind, family, needs_company)
    for pattern, kind, family, needs_company in (
        (r"#{1,6}(?=\s)(?:\s\d[\d.]{0,9}(?=\s))?", "heading", "#", False),
        (r"[-*+–—](?: \[[ xX]\])?(?=\s)|[•◦▪‣·●○■□☐☑✓✔・①-⑳]", "item", "-", False),
        (r"[-*+–](?=[\p{L}\p{N}])", "item", "-", True),
        (r"\d{1,3}(?:\.\d{1,3}){1,5}\.?(?=\s++[^\p{Ll}\d%]|$)", "clause", "1", False),
        (r"\d{1,3}[.)](?!\S)|\d{1,3}[、．]|\d{1,2}[.)](?=\p{Lu})", "item", "1", False),
        (r"\((?:\d{1,3}|[a-zA-Z]|[ivx]{1,5})\)(?!\S)|第\w{1,4}[条條]", "clause", "1", False),
        (r"(?:[a-z]|[ivx]{1,5})\)(?!\S)", "item", "1", False),
        (r"(?:[a-zA-Z]|[ivx]{1,5}|[IVX]{1,5})[.)](?!\S)", "item", "a", True),
        (
            r"(?:§ ?|(?:Section|Article|Clause|SECTION|ARTICLE|CLAUSE) )"
            r"(?:\d[\d.]{0,9}+|[IVX]{1,5}\b\.?)(?=[:\s]++[^\p{Ll}]|$):?",
            "clause",
            "1",
            False,
        ),
    )
]
_PASSAGE_NOUN = (
    r"(?i:passage|doc(?:ument)?|source|context|snippet|excerpt|chunk|ref(?:erence)?|result)[ _]?#?"
)
_NUMBER = r"(?P<number>\d{1,3})"
_BRACKETED = rf"[\[［【](?:\^|#|{_PASSAGE_NOUN})?{_NUMBER}[\]］】]"
_TITLE = r"(?: ?\([^()\n]{1,80}\))?"
# What may follow a marker: not a link's address, another citation or a clause's punctuation.
_THEN_WORDS = r"(?![(,;\]])(?!\s*+(?:[,;&–]|\[\d))"
_NUMBERED_PASSAGE = regex.compile(
    rf" *+(?:\*{{0,2}}(?:{_PASSAGE_NOUN}{_BRACKETED}{_TITLE}|{_BRACKETED})[:.：]?\*{{0,2}}"
    rf"|\*{{0,2}}{_PASSAGE_NOUN}{_NUMBER}{_TITLE}(?:[:：]|[.)](?!\S)| [-–—](?!\S))\*{{0,2}}"
    rf"|(?:#{_NUMBER}[:.]?|<{_NUMBER}>|\{{{_NUMBER}\}})(?!\S)(?P<weak>)){_THEN_WORDS}"
)
# Such as "[lease.pdf, p. 3]" or "[S1]".
_NAMED_PASSAGE = regex.compile(r" *+\[[^\[\]]{1,80}\]:?(?=\s++[^\p{Ll}]|$)")
_INLINE_PASSAGE = regex.compile(
    rf"""(?<=^|[\p{{Sentence_Terminal}}…:：]["'\p{{Pe}}\p{{Pf}}]? ++|[。！？：]){_BRACKETED}"""
    rf"{_THEN_WORDS}(?=\s*+\S)"
)
_LOWER_CASE_NEXT = regex.compile(r"\s*+\p{Ll}")
_ROW = regex.compile(r"^\||\S ?\| |\S\t")


def markers(lines: Sequence[Line]) -> list[Marker | None]:
    """Read each line's marker in the light of the others'. Whether it was wrapped is not judged."""
    found = [None if line.kind in ("code", "quoted") else _marker(line) for line in lines]
    families = Counter(each.family for each in found if each)
    numbers = {each.number for each in found if each}

    def holds(at: int, marker: Marker) -> bool:
        if marker.kind == "row":
            beside = found[max(at - 1, 0) : at] + found[at + 1 : at + 2]
            return any(each and each.kind == "row" for each in beside)
        if marker.number is not None and marker.needs_company:
            return marker.number - 1 in numbers or marker.number + 1 in numbers
        is_header = (marker.label or "").lower() in ("subject", "betreff", "objet")
        return not marker.needs_company or families[marker.family] > 1 or is_header

    found = [each if each and holds(at, each) else None for at, each in enumerate(found)]
    speakers = _speakers([each for each in found if each and each.label])
    return [
        replace(each, kind="turn") if each and _is_turn(each, speakers) else each for each in found
    ]


def passage_starts(text: str) -> list[int]:
    """Return where the passages begin in a line that runs them together: "[1] One. [2] Two."

    A citation follows what it cites. So these are passages only if the first stands before any
    sentence, at the start of the line or after a colon, and the others count up from it.
    """
    found = list(_INLINE_PASSAGE.finditer(text))
    if not found or text[: found[0].start()].rstrip()[-1:] not in ("", ":", "："):
        return []
    starts, first = list[int](), int(found[0]["number"])
    for match in found:
        if int(match["number"]) == first + len(starts):
            starts.append(match.start())
    return starts if len(starts) > 1 or first <= 1 else []


def _marker(line: Line) -> Marker | None:
    text = blanked(line.text)
    if text.startswith("|"):
        return Marker("row", 0, "|")
    for pattern, kind, family, needs_company in _NUMBERED:
        if match := pattern.match(text):
            return Marker(kind, match.end(), family, needs_company=needs_company)
    if match := _NUMBERED_PASSAGE.match(text):
        # "[3] showed that" is a citation, unless the passages around it are in lower case too.
        is_unsure = match["weak"] is not None or bool(_LOWER_CASE_NEXT.match(text, match.end()))
        return Marker("item", match.end(), PASSAGE, None, is_unsure, number=int(match["number"]))
    if match := _LABELLED.match(text) or _NAME_AND_TIME.match(text):
        label, has_time = match["label"], bool(match["time"])
        if match.re is _NAME_AND_TIME:  # as is "See you at 9:30", but that does not recur
            return Marker("field", match.end(), f"above {label[0].isupper()}", label, True, True)
        if has_time or not label[0].islower() or " " not in label:
            return Marker("field", match.end(), ":", label, not has_time, has_time)
    if match := _NAMED_PASSAGE.match(text):
        return Marker("item", match.end(), PASSAGE, needs_company=True)
    return Marker("row", 0, "|") if _ROW.search(text) else None


def _speakers(labelled: list[Marker]) -> set[str]:
    """Labels are speakers if they recur, are roles in a conversation, or come with the time."""
    counts = Counter(str(each.label) for each in labelled)
    if timed := {str(each.label) for each in labelled if each.has_time}:
        return {name for name in timed if name.lower() not in MAIL_HEADERS}
    people = {name for name in counts if name.lower() not in FIELDS}
    roles = {name for name in people if name.lower().rstrip(" #0123456789") in ROLES}
    recurring = {name for name in people if counts[name] > 1}
    # A form has many labels, of which one or two may be "Patient" or come twice.
    spoken = sum(counts[name] for name in roles | recurring)
    if spoken < 2 or 2 * spoken <= sum(counts[name] for name in counts if _is_no_header(name)):
        return set()
    return people if len(people) <= 3 else roles | recurring


def _is_no_header(label: str) -> bool:
    return label.lower() not in MAIL_HEADERS


def _is_turn(marker: Marker, speakers: set[str]) -> bool:
    return marker.label in speakers
