"""A prompt makes a classifier of a language model: the question, and the answers that count."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.files.source import read_file
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import encodable

PLACE = "{text}"
# Only a name in braces is a slot, so JSON, {} and {Yes, No} are text and need no escaping.
# The name may be written as templates do: { question }, {user.name}, {docs[0]} or {question!r}.
_NAME_IN_BRACES = re.compile(r"(?<!\{)(\{+)( ?[^\W\d]\w*(?:[.-]\w+|\[\w+\])*(?:![rsa])? ?)(\}+)")
# Where the labels hold less of the probability than this, the model is not answering the question.
LEAST_MASS = 0.1
# A small model that does answer often spends half its probability on "The" or "I".
AMPLE_MASS = 0.5
LITTLE_MASS = (
    "the labels held under half of the probability, so the model may well have said something else"
)
_AROUND_AN_ANSWER = " .!,;:*_`\"'“”‘’。"


def prompt_text(name: str, given: object) -> str:
    """Return a prompt as written, once its slots have been checked."""
    written = _written(name, given)
    slots = _parse(written)[1]
    if unfilled := [slot for slot in dict.fromkeys(slots) if slot != PLACE]:
        first = unfilled[0]
        raise InputError(
            f"The {name} has {listed(unfilled)}, which nothing fills: only {PLACE} is filled in. "
            f"Write the words in its place, or write {{{first}}} to send {first} as it is."
        )
    if not slots:
        raise InputError(
            f"The {name} has only {{{PLACE}}}, which is sent as the literal word {PLACE}. Write "
            f"{PLACE}, with single braces, where each text goes."
        )
    return written


def _parse(written: str) -> tuple[list[str], list[str]]:
    """Return the literal pieces of a prompt, and the slots between them.

    Around a name, two braces stand for one, as in ``str.format``. Braces that have no partner on
    the name's other side belong to the text, as in the JSON ``{"a": {"b": {text}}}``.
    """
    pieces, slots, end = [""], [], 0
    for found in _NAME_IN_BRACES.finditer(written):
        opening, name, closing = found.groups()
        depth = min(len(opening), len(closing))
        dropped = (depth + 1) // 2
        pieces[-1] += written[end : found.start()] + opening[dropped:]
        if depth % 2:
            slots.append(f"{{{name}}}")
            pieces.append(closing[dropped:])
        else:
            pieces[-1] += name + closing[dropped:]
        end = found.end()
    pieces[-1] += written[end:]
    return pieces, slots


def _written(name: str, given: object) -> str:
    """Return the prompt itself, or the content of the file that it names."""
    if isinstance(given, str) and PLACE in given:
        return encodable(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"`{name}=` must be a string or a file's path, not {brief(given)}.")
    path = os.path.expanduser(given)
    if isinstance(given, str) and not os.path.isfile(path):
        raise InputError(
            f"The {name} {brief(given)} has no {PLACE}, and is not the name of a file. Put "
            f"{PLACE} where each text goes, or check the path."
        )
    text, _ = read_file(Path(path), None)
    if PLACE not in text:
        raise InputError(f"The {name} in {path} has no {PLACE}; put that where each text goes.")
    return text


@dataclass(frozen=True)
class Prompt:
    """A question for a language model, and the labels that count as its answers."""

    pieces: tuple[str, ...]  # as they are sent, with the user's text between each two
    labels: tuple[str, ...]

    @classmethod
    def of(cls, given: object, labels: tuple[str, ...] | None) -> "Prompt":
        pieces = _parse(prompt_text("prompt", given))[0]
        if not labels or len(labels) < 2:
            raise InputError(
                "A prompted model needs two or more labels, the answers that the prompt asks "
                "for, such as No and Yes; give them as `labels=`."
            )
        keys = list(map(answer_key, labels))
        if not all(keys):
            raise InputError("A label is blank; give the answers that the prompt asks for.")
        if alike := [label for label, key in zip(labels, keys, strict=True) if keys.count(key) > 1]:
            raise InputError(
                f"The labels {listed(alike)} differ only in case or spacing, so they count as "
                "the same answer; give each answer once."
            )
        return cls(tuple(pieces), labels)

    @property
    def text(self) -> str:
        """What is sent, with {text} in the text's place."""
        return PLACE.join(self.pieces)

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        """The prompt's part of a ``ModelInfo``, which results show and a resumed job checks.

        Caches are keyed by it, so it holds what the model is sent, however the user escaped that.
        """
        details = [("prompt", self.text), ("labels", ", ".join(self.labels))]
        if any(PLACE in piece for piece in self.pieces):  # a literal one looks like a slot there
            escaped = (piece.replace(PLACE, f"{{{PLACE}}}") for piece in self.pieces)
            details.append(("prompt with escapes", PLACE.join(escaped)))
        return tuple(details)

    def fill(self, item: ModelInput) -> str:
        """Put a text in its place. Braces in the text stay as they are."""
        return encodable(single_text(item)).join(self.pieces)

    def label_of(self, answer: str) -> int | None:
        """Return the label that a whole answer is, such as " yes" or "**Yes.**", if it is one."""
        for marks in ("", _AROUND_AN_ANSWER):
            key = answer_key(answer).strip(marks)
            found = [at for at, it in enumerate(self.labels) if answer_key(it).strip(marks) == key]
            if key and len(found) == 1:
                return found[0]
        return None

    def unanswered(self, mass: float, instead: list[str]) -> ModelError:
        """Refuse a model that gives the labels only ``mass``, and would rather say ``instead``."""
        rather = f", and it would rather begin with {listed(instead)}" if instead else ""
        return ModelError(
            f"The labels {listed(self.labels)} hold only {mass:.1%} of the model's probability"
            f"{rather}. End the prompt by asking for one of the labels and nothing else, name "
            "the labels as the model says them, or use a model tuned to follow instructions."
        )


def single_text(item: ModelInput) -> str:
    if not isinstance(item, str):
        raise InputError(
            "A prompted model takes one text, not a pair; write the other into the prompt."
        )
    return item


def answer_key(answer: str) -> str:
    """Return a key shared by answers that differ only in case or spacing."""
    return " ".join(normalize("NFC", answer).casefold().split())


def spellings(label: str) -> list[str]:
    """Return the ways in which a model may write a label: each usual case, after a space or not."""
    bare = label.strip()
    cases = (bare, bare.lower(), bare.capitalize(), bare.title(), bare.upper())
    return list(dict.fromkeys(space + case for case in cases for space in ("", " ")))
