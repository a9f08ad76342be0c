"""A prompt makes a classifier of a language model: the question, and the answers that count."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.files.source import read_file
from chunkwise.models.ratings import rating_details
from chunkwise.models.template import (
    NAME_IN_BRACES,
    PLACE,
    WHERE_SLOTS_GO,
    Escape,
    Template,
    check_messages,
    messages_in,
)
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import encodable

# Where the labels hold less of the probability than this, the model is not answering the question.
LEAST_MASS = 0.1
# A small model that does answer often spends half its probability on "The" or "I".
AMPLE_MASS = 0.5
LITTLE_MASS = (
    "the labels held under half of the probability, so the model may well have said something else"
)
_AROUND_AN_ANSWER = " .!,;:*_`\"'“”‘’。"


def prompt_text(name: str, given: object) -> str:
    """Return a prompt as written, or its messages as JSON, once its slots have been checked."""
    if isinstance(given, list | tuple):
        check_messages(given)
        written = _as_json([each if isinstance(each, str) else dict(each) for each in given])
        if messages_in(written) is None:
            raise InputError(f"`{name}=` is a list with no messages in it: {brief(given)}.")
    else:
        written = _written(name, given)
        if messages := messages_in(written):
            written = _as_json(messages)  # so that a file's layout is not part of a cache's keys
    Template.of(written)
    return written


def _as_json(messages: list[object]) -> str:
    return encodable(json.dumps(messages, ensure_ascii=False, sort_keys=True))


def _written(name: str, given: object) -> str:
    """Return the prompt itself, or the content of the file that it names."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"`{name}=` must be a string, a list of messages or a file's path, not {brief(given)}."
        )
    path = os.path.expanduser(given)
    if isinstance(given, str) and (PLACE in given or not os.path.isfile(path)):
        if NAME_IN_BRACES.search(given):
            return encodable(given)
        raise InputError(
            f"The {name} {brief(given)} has no {PLACE}, and is not the name of a file. "
            f"{WHERE_SLOTS_GO} Or check the path."
        )
    text, _ = read_file(Path(path), None)
    if not NAME_IN_BRACES.search(text):
        raise InputError(f"The {name} in {path} has no {PLACE}. {WHERE_SLOTS_GO}")
    is_json_list = Path(path).suffix == ".json" and text.lstrip().startswith("[")
    if is_json_list and '"role"' in text and messages_in(text) is None:
        raise InputError(f"The messages in {path} are not valid JSON; check its commas and quotes.")
    return text


@dataclass(frozen=True)
class Prompt:
    """A question for a language model, and the labels that count as its answers."""

    template: Template
    labels: tuple[str, ...]

    @classmethod
    def of(cls, given: object, labels: tuple[str, ...] | None) -> "Prompt":
        """With no prompt given, the input is a chat, and the answer is the next turn of it."""
        template = Template.of(None if given is None else prompt_text("prompt", given))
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
        return cls(template, labels)

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        """The prompt's part of a ``ModelInfo``, which results show and a resumed job checks."""
        wording, *rest = self.template.details
        return wording, ("labels", ", ".join(self.labels)), *rating_details(self.labels), *rest

    def check(self, document: Document) -> None:
        """Refuse an input unless each slot has a field and each field a slot."""
        self.template.check(document.input())

    def messages(self, item: ModelInput, escape: Escape = str) -> list[dict[str, Any]]:
        """Return the messages to send. ``escape`` is applied to all that comes from the input."""
        return [turn.message for turn in self.template.turns(item, escape)]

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


def answer_key(answer: str) -> str:
    """Return a key shared by answers that differ only in case or spacing."""
    return " ".join(normalize("NFC", answer).casefold().split())


def spellings(label: str) -> list[str]:
    """Return the ways in which a model may write a label: each usual case, after a space or not."""
    bare = label.strip()
    cases = (bare, bare.lower(), bare.capitalize(), bare.title(), bare.upper())
    return list(dict.fromkeys(space + case for case in cases for space in ("", " ")))
