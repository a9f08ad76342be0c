"""Tells a conversation's speakers from the labels of a form or a memo, which look the same."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median_low

import regex

from chunkwise.text.languages import FIELD_LABELS, MAIL_HEADERS, ROLES
from chunkwise.text.lines import Line, Marker, markers

# People in a conversation ask, greet, and speak of themselves and each other.
_TALK = regex.compile(
    r"[?？؟!！我你您]|\b(?i:i|my|me|you|your|hi|hello|hey|thanks|sorry|please|ok|okay|ich|du|danke"
    r"|hallo|je|vous|merci|bonjour|yo|usted|hola|gracias)\b"
)
_NAME = regex.compile(r"\s*+\p{Lu}\S*+(?: [\p{Lu}&]\S*+)++$")
_SHARE_THAT_TALK = 0.25  # of the turns


def markers_with_turns(lines: Sequence[Line]) -> list[Marker | None]:
    """Return each line's marker. If the lines are a conversation, its speakers begin turns."""
    found = markers(lines)
    names = _possible_speakers([each for each in found if each and each.label])
    turns = {at: each for at, each in enumerate(found) if each and each.label in names}
    if len(turns) > 1 and _is_conversation(lines, turns):
        for at, marker in turns.items():
            found[at] = replace(marker, kind="turn")
    return found


def _possible_speakers(labelled: list[Marker]) -> set[str]:
    """Return the labels that recur, are roles, or come with a time."""
    counts = Counter(str(each.label) for each in labelled)
    people = {name for name in counts if name.lower() not in FIELD_LABELS and _is_name(name)}
    if timed := people & {each.label for each in labelled if each.has_time}:
        return timed
    likely = {name for name in people if counts[name] > 1 or _is_role(name)}
    # A form has many labels, of which one or two may be "Patient" or come twice.
    spoken = sum(counts[name] for name in likely)
    total = sum(count for name, count in counts.items() if name.lower() not in MAIL_HEADERS)
    if spoken < 2 or 2 * spoken <= total:
        return set()
    return people if len(people) <= 3 else likely


def _is_conversation(lines: Sequence[Line], turns: dict[int, Marker]) -> bool:
    """Say whether turns, by the index of their first line, are close and show two signs of it."""
    paragraphs_between = (
        sum(line.gap == "paragraph" for line in lines[start + 1 : stop])
        for start, stop in pairwise(turns)
    )
    if median_low(paragraphs_between) > 1:
        return False
    said = [
        lines[at].text[marker.length :] or "".join(it.text for it in lines[at + 1 : at + 2])
        for at, marker in turns.items()
    ]
    order = [name for name, _ in groupby(str(marker.label) for marker in turns.values())]
    roles = set(filter(_is_role, order))
    record = list(dict.fromkeys(order))  # a form repeats all of its labels, in one order
    signs = [
        any(marker.has_time for marker in turns.values()),
        len(order) > len(record),  # someone speaks again after another
        len(turns) == len(lines) and order != record * (len(order) // len(record)),
        sum(bool(_TALK.search(it)) for it in said) >= _SHARE_THAT_TALK * len(said),
        bool(roles),
        # Roles that speak in sentences, unlike "Agent: Al Wu" and "Seller: Wu Ltd."
        len(roles) > 1 and any(it.endswith((".", "。")) and not _NAME.match(it) for it in said),
    ]
    return sum(signs) >= 2


def _is_name(label: str) -> bool:
    """Say whether a label may be a name. "ann" and "Support agent" may, but not "Best line"."""
    first, *others = label.split()
    is_phrase = others and (others[-1].islower() or (label.istitle() and first == "The"))
    return not is_phrase or any(map(_is_role, [first, *others]))


def _is_role(name: str) -> bool:
    return name.lower().rstrip(" #0123456789") in ROLES
