"""A prompt makes a classifier of a language model: the question, and the answers that count."""

import os
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.files.text import read_file
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import encodable

PLACE = "{text}"
# Where the labels hold less of the probability than this, the model is not answering the question.
LEAST_MASS = 0.1
# A small model that does answer often spends half its probability on "The" or "I".
AMPLE_MASS = 0.5
LITTLE_MASS = (
    "the labels held under half of the probability, so the model may well have said something else"
)
_AROUND_AN_ANSWER = " .!,;:*_`\"'“”‘’。"


def prompt_text(name: str, given: object) -> str:
    """Return a prompt's text. A path, or a string with no {text} that names a file, is read."""
    if isinstance(given, str) and PLACE in given:
        return encodable(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a string or a file's path, not {brief(given)}.")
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
    text: str
    labels: tuple[str, ...]

    @classmethod
    def of(cls, given: object, labels: tuple[str, ...] | None) -> "Prompt":
        text = prompt_text("prompt", given)
        if not labels or len(labels) < 2:
            raise InputError(
                "A prompted model needs two or more labels, the answers that the prompt asks "
                'for: labels=["No", "Yes"] (--labels No,Yes).'
            )
        keys = list(map(answer_key, labels))
        if not all(keys):
            raise InputError("A label is blank; give the answers that the prompt asks for.")
        if alike := [label for label, key in zip(labels, keys, strict=True) if keys.count(key) > 1]:
            raise InputError(
                f"The labels {listed(alike)} differ only in case or spacing, so they count as "
                "the same answer; give each answer once."
            )
        return cls(text, labels)

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        """This goes into a ``ModelInfo``, so that results name it and a resumed job checks it."""
        return ("prompt", self.text), ("labels", ", ".join(self.labels))

    def fill(self, item: ModelInput) -> str:
        """Put a text in its place. Other braces, in the prompt or the text, stay as they are."""
        return self.text.replace(PLACE, encodable(single_text(item)))

    def label_of(self, answer: str) -> int | None:
        """Return the label that a whole answer is, such as " yes" or "**Yes.**", if it is one."""
        for marks in ("", _AROUND_AN_ANSWER):
            key = answer_key(answer).strip(marks)
            found = [at for at, it in enumerate(self.labels) if answer_key(it).strip(marks) == key]
            if key and len(found) == 1:
                return found[0]
        return None

    def labels_begun_by(self, start: str) -> list[int]:
        """Return the labels that an answer may still become, after its first tokens."""
        key = answer_key(start)
        return [at for at, label in enumerate(self.labels) if answer_key(label).startswith(key)]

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
    """Answers that differ only in case or spacing share a key."""
    return " ".join(normalize("NFC", answer).casefold().split())


def spellings(label: str) -> list[str]:
    """Return the ways in which a model may write a label: each usual case, after a space or not."""
    bare = label.strip()
    cases = (bare, bare.lower(), bare.capitalize(), bare.title(), bare.upper())
    return list(dict.fromkeys(space + case for case in cases for space in ("", " ")))
