"""Finding the verdict in what a language model wrote: alone, in JSON, or after its reasoning."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from chunkwise.errors import InputError, brief, describe, listed
from chunkwise.models.identity import code_of
from chunkwise.models.prompt import Prompt, answer_key

_PATH = re.compile(r"(\$\.?)?(\w[\w -]*|\[\d+\])(\.\w[\w -]*|\[\d+\])*")
_NAMES = "verdict|answer|label|rating|score|grade|result|decision|judge?ment|class(?:ification)?"
_NAME = re.compile(rf"(?:(?:final|overall)[ _]?)?(?:{_NAMES})", re.IGNORECASE)
_MARKS = r"[\s*_`\"'“‘#>]*"  # Markdown and quotes
_SPACE = r"[ \t*_`\"'#>]*"  # the same, within a line
# What announces a verdict. It is `plain` where it has its line's start to itself.
_ANNOUNCED = re.compile(
    rf"(?:(?P<plain>^[ \t*_#>-]*(?:(?:my|the) )?(?:(?P<final>final|overall) )?)|\b)"
    rf"(?P<name>{_NAMES}){_SPACE}(?:[:=：]| is\b:?)"
    rf"|(?P<tag>\[\[|\\boxed\{{(?:\\text\{{)?|\[RESULT\]|<(?:{_NAMES})>)",
    re.IGNORECASE | re.MULTILINE,
)
_BEFORE_AN_ENDING = re.compile(
    r"\n|[.!] |。|\b(?:so|thus|hence|therefore|overall)[*_]*[,:]", re.IGNORECASE
)
_HEADING = re.compile(r"[^\n:.]{1,30}:")  # as in "Sentiment: positive"
_AFTER_A_VERDICT = re.compile(r"[,;:!()\]}。]|\.(?!\d)| [-–—]|</")
_ONLY_AN_END = re.compile(r"(?:\s*(?:/|out of)\s*\d+)?(?:[^\w?]|_|</\w+>)*")
_OUT_OF = re.compile(r"[ *_]*([-+\d.]+)[ *_]*(?:/|out of) *(\d+)[\s*_]*")
_CUT_OUT_OF = re.compile(r"(?<=\d)\s*(?:/|out(?: of)?)\s*$")
_HEDGE = re.compile(r"(?i)\b(?:not|never|cannot|if|whether|unless|doubt)\b|n[’']t\b")
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
_JSON_GAP = re.compile(r"[\s,:]*")
_MOST_LETTERS_OF_A_LEAD_IN = 20  # as in "The final answer is"; any more are reasoning
_MOST_TRIED = 64  # places in one answer


@dataclass(frozen=True)
class Verdict:
    """The label that an answer gives, and where."""

    label: int
    start: int | None  # in the answer; None if a user's function read it from something else
    follows_reasoning: bool = False
    is_first: bool = False  # the answer begins with it


@dataclass(frozen=True)
class NoVerdict:
    """Why an answer has no verdict."""

    why: str  # completes "The model answered …, "
    is_misleading: bool = False  # it may begin with a label, which must then not be taken


class _Leaf(NamedTuple):
    """A string, number or constant in some JSON."""

    path: tuple[str, ...]
    text: str
    start: int


def parse_option(name: str, given: Any) -> object:
    """Return a path or a function as it is, and a pattern compiled."""
    if callable(given) or (isinstance(given, str) and _PATH.fullmatch(given)):
        return given
    with suppress(re.error):
        pattern = re.compile(given) if isinstance(given, str) else given
        is_for_text = isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str)
        if is_for_text and pattern.groups == 1:
            return pattern
    raise InputError(
        f"`{name}=` must be a path into the answer's JSON, such as result.label; a regular "
        rf"expression with one group, such as Grade: (\w+); or a function. It is {brief(given)}."
    )


class VerdictFinder:
    """Reads answers as ``parse`` says, or else by the usual conventions, which must all agree."""

    def __init__(self, prompt: Prompt, parse: Any = None) -> None:
        self._prompt, self._parse = prompt, parse
        self._by_number = {
            float(label): at for at, label in enumerate(prompt.labels) if _NUMBER.fullmatch(label)
        }

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        """Its part of a ``ModelInfo``."""
        if (parse := self._parse) is None:
            return ()
        if isinstance(parse, re.Pattern):
            flags = parse.flags & ~re.compile(parse.pattern).flags
            return (("parse", f"{parse.pattern} (flags {flags})" if flags else parse.pattern),)
        return (("parse", f"function {code_of(parse).hex()}" if callable(parse) else parse),)

    def find(self, text: str, is_cut: bool = False) -> Verdict | NoVerdict:
        """``is_cut`` says that the model had more to say."""
        if self._parse is None:
            return self._by_convention(text, is_cut)
        if is_cut:
            return self._none()
        if callable(self._parse):
            return self._by_function(text, self._parse)
        if isinstance(self._parse, re.Pattern):
            matches = [it for it in self._parse.finditer(text) if it[1] is not None]
            return self._agreed([self._verdict(text, it[1], it.start(1)) for it in matches])
        path = tuple(re.findall(r"[^$.\[\]]+", self._parse))
        return self._agreed(
            [
                self._of_leaf(text, start, leaves, leaf)
                for start, _, leaves in _json_in(text)
                for leaf in leaves
                if leaf.path == path
            ]
        )

    def begins_like_a_label(self, text: str) -> bool:
        key = answer_key(text[_past_marks(text, 0) :])
        own = map(answer_key, self._prompt.labels)
        return any(key.startswith(it) and not key[len(it) :][:1].isalpha() for it in own)

    def begins_with_another_number(self, text: str) -> bool:
        """Say whether an answer is 4.5 or 12, whose first token would pass for a label."""
        number = _NUMBER.match(text, _past_marks(text, 0))
        is_label = number and (float(number[0]) in self._by_number or self._at(text, 0))
        return bool(number and self._by_number and not is_label)

    def _by_convention(self, text: str, is_cut: bool) -> Verdict | NoVerdict:
        if (whole := self._verdict(text, text, 0)) and not is_cut:
            return replace(whole, is_first=True)
        first = self._at(_CUT_OUT_OF.sub("", text) if is_cut else text, 0)
        is_a_list = bool(first and self._heads_a_list(text, first, is_cut))
        found: list[Verdict | None] = []
        if first and not is_a_list:
            found.append(replace(first, is_first=True))
        prose = text
        for start, end, leaves in _json_in(text):
            # JSON in the middle of an answer is being talked about.
            if not re.search(r"\w", text[:start].replace("```json", "")) or (
                not is_cut and _ONLY_AN_END.fullmatch(text, end)
            ):
                found += self._in_json(text, start, leaves)
            prose = prose[:start] + " " * (end - start) + prose[end:]
        found += self._announced(prose, is_cut)
        if not is_cut and (last := self._ending(prose)):
            found.append(last)
        if not found:
            return self._none((is_a_list and not is_cut) or self.begins_with_another_number(text))
        return self._agreed(found)

    def _heads_a_list(self, text: str, first: Verdict, is_cut: bool) -> bool:
        """Say whether the first label only heads a point, as in "1. Style" or "Good: the cast"."""
        label = self._prompt.labels[first.label]
        mark = "[:.)]" if label.casefold() in ("1", "a") else ":"
        if not re.match(rf"[*_]*{mark}(?!\d)[*_]*(?: |$)", text[(first.start or 0) + len(label) :]):
            return False
        others = "|".join(re.escape(it) for it in self._prompt.labels if it != label)
        return is_cut or bool(re.search(rf"(?i)\n{_SPACE}(?:{others})[*_]*{mark}[*_]* \S", text))

    def _in_json(self, text: str, start: int, leaves: list[_Leaf]) -> list[Verdict | None]:
        """Take the field that is named as a verdict, or else the only one that could be."""
        named = [it for it in leaves if it.path and _NAME.fullmatch(it.path[-1])]
        depth = min((len(it.path) for it in named), default=0)
        named = [it for it in named if len(it.path) == depth]
        read = {it: self._of_leaf(text, start, leaves, it) for it in leaves}
        if named:
            return [read[it] for it in named if read[it]] or [None]
        if not (labelled := [it for it in leaves if read[it]]):
            return []
        is_number = bool(_NUMBER.fullmatch(labelled[0].text))
        alike = [
            it
            for it in leaves
            if read[it] or (len(it.text.split()) == 1 and bool(_NUMBER.match(it.text)) == is_number)
        ]
        return [read[labelled[0]], *[None] * (len(alike) - 1)]

    def _announced(self, text: str, is_cut: bool) -> list[Verdict | None]:
        """Read "Verdict: Yes" and its like. One in passing can only contradict the others."""
        plain: list[Verdict | None] = []
        in_passing, names = [], set()
        for match in _ANNOUNCED.finditer(text):
            verdict, name = self._at(text, match.end()), (match["name"] or "").casefold()
            is_plain = match["plain"] is not None or match["tag"]
            if verdict and is_plain and not (is_cut and match.start()):
                plain.append(verdict)
                names.add(name)
            elif verdict:
                in_passing.append(verdict)
                sentence = re.split(r"[\n.!?]", text[: match.start()])[-1]
                is_last = not is_cut and self._ends(text, verdict) and not _HEDGE.search(sentence)
                if is_last and len(in_passing) == 1:
                    plain.append(verdict)
            # A last word that is no label takes back the first. "The answer is long" does not.
            elif is_plain and plain and name and not match[0].endswith("is"):
                plain += [None] * bool(name in names or match["final"])
        return [*plain, *in_passing] if plain else []

    def _ending(self, text: str) -> Verdict | None:
        """Read a label that is the last line or sentence, or all that follows one heading."""
        starts = [it.end() for it in _BEFORE_AN_ENDING.finditer(text)]
        if heading := _HEADING.match(text):
            starts.insert(0, heading.end())
        for start in starts[-_MOST_TRIED:]:
            if (verdict := self._at(text, start)) and self._ends(text, verdict):
                # After a question or one of several headings, it may answer only that.
                before = text[: verdict.start].rstrip(" \n*_#")
                is_of_a_part = before.endswith(":") and re.search(r":.*\n.*:$", before, re.DOTALL)
                is_numbered = re.search(r"(?m)^\d+\.$", before[-4:])
                return None if before.endswith("?") or is_of_a_part or is_numbered else verdict
        return None

    def _by_function(self, text: str, parse: Callable[[str], object]) -> Verdict | NoVerdict:
        def label_in(answer: str) -> int | None:
            return None if (said := parse(answer)) is None else self._label(str(said))

        try:
            if (label := label_in(text)) is None:
                return self._none()
        except Exception as error:  # a model may answer anything to a scrap of a text
            return NoVerdict(f"on which `parse=` failed ({describe(error)})")
        # The verdict is the place where writing another label makes the function read that one.
        labels = self._prompt.labels
        other = (label + 1) % len(labels)
        places = reversed(list(re.finditer(re.escape(labels[label]), text, re.IGNORECASE)))
        for place in islice(places, _MOST_TRIED):
            for case in (str, str.lower, str.upper, str.capitalize):
                with suppress(Exception):
                    changed = text[: place.start()] + case(labels[other]) + text[place.end() :]
                    if label_in(changed) == other:
                        return Verdict(label, place.start(), _is_reasoning(text[: place.start()]))
        return Verdict(label, None, _is_reasoning(text))

    def _agreed(self, found: list[Verdict | None]) -> Verdict | NoVerdict:
        """Of several that agree, return the first, since the later ones only repeat it."""
        verdicts = [each for each in found if each]
        if not verdicts:
            return self._none()
        if len(verdicts) < len(found) or len({each.label for each in verdicts}) > 1:
            return NoVerdict("which can be read as more than one verdict", is_misleading=True)
        return min(verdicts, key=lambda each: each.start or 0)

    def _none(self, is_misleading: bool = False) -> NoVerdict:
        finds = "gives" if self._parse is None else "`parse=` reads as"
        why = f"which {finds} none of the labels {listed(self._prompt.labels)}"
        return NoVerdict(why, is_misleading)

    def _of_leaf(self, text: str, start: int, leaves: list[_Leaf], leaf: _Leaf) -> Verdict | None:
        if (label := self._label(leaf.text)) is None:
            return None
        is_later = leaf is not leaves[0] or _is_reasoning(text[:start])
        return Verdict(label, _past_marks(text, leaf.start), is_later)

    def _at(self, text: str, position: int) -> Verdict | None:
        """Read a label that stands by itself: "Yes, because" has one, and "No doubt" has not."""
        start = _past_marks(text, position)
        bare = len(text) - len(text[position:].lstrip())  # a label may itself begin with a mark
        for at in dict.fromkeys((bare, start, start + text.startswith(("(", "["), start))):
            line = text[at:].partition("\n")[0]
            for said in (line, _AFTER_A_VERDICT.split(line, maxsplit=1)[0]):
                if verdict := self._verdict(text, said, at):
                    return verdict
        return None

    def _ends(self, text: str, verdict: Verdict) -> bool:
        end = (verdict.start or 0) + len(self._prompt.labels[verdict.label].strip())
        return bool(_ONLY_AN_END.fullmatch(text, min(end, len(text))))

    def _verdict(self, text: str, said: str, position: int) -> Verdict | None:
        if (label := self._label(said)) is None:
            return None
        own = re.search(re.escape(self._prompt.labels[label].strip()), said, re.IGNORECASE)
        start = position + own.start() if own else _past_marks(text, position)
        return Verdict(label, start, _is_reasoning(text[:position]))

    def _label(self, said: str) -> int | None:
        if (label := self._prompt.label_of(said)) is not None or not self._by_number:
            return label
        # 4.0 is 4, and so is 4/5 if 5 is the top of the scale.
        if (out_of := _OUT_OF.fullmatch(said)) and float(out_of[2]) == max(self._by_number):
            said = out_of[1]
        said = said.strip(" *_")
        return self._by_number.get(float(said)) if _NUMBER.fullmatch(said) else None


def _past_marks(text: str, position: int) -> int:
    marks = re.compile(_MARKS).match(text, position)
    return marks.end() if marks else position


def _is_reasoning(before: str) -> bool:
    """Another field's value counts too, since the verdict may depend on how that fell."""
    is_long = sum(map(str.isalnum, before)) > _MOST_LETTERS_OF_A_LEAD_IN
    return is_long or bool(re.search(r":.*\w.*[,;\n]", before))


def _json_in(text: str) -> Iterator[tuple[int, int, list[_Leaf]]]:
    """Yield the start, the end and the leaves of each JSON object, or list of them, in a text."""
    end = 0
    for opening in islice(re.finditer(r'(?:\[\s*)?\{\s*"', text), _MOST_TRIED):
        if opening.start() >= end:
            leaves: list[_Leaf] = []
            with suppress(ValueError, RecursionError):
                _DECODER.raw_decode(text, opening.start())  # so that the walk meets only valid JSON
                end = _walk(text, opening.start(), (), leaves)
                yield opening.start(), end, leaves


_DECODER = json.JSONDecoder(strict=False)  # models break lines inside strings


def _walk(text: str, at: int, path: tuple[str, ...], leaves: list[_Leaf]) -> int:
    """Gather a value's leaves with their places, which ``json`` does not give. Return its end."""

    def past_gap(position: int) -> int:
        gap = _JSON_GAP.match(text, position)
        return gap.end() if gap else position

    if text[at] not in "{[":
        value, end = _DECODER.raw_decode(text, at)
        leaves.append(_Leaf(path, value if isinstance(value, str) else text[at:end], at))
        return end
    is_object, at, count = text[at] == "{", past_gap(at + 1), 0
    while text[at] not in "}]":
        key = str(count)
        if is_object:
            key, at = _DECODER.raw_decode(text, at)
        at, count = past_gap(_walk(text, past_gap(at), (*path, key), leaves)), count + 1
    return at + 1
