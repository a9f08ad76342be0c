"""A prompt's wording: the messages that a language model is sent, with a slot for each field."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from chunkwise.errors import InputError, brief, listed
from chunkwise.text.document import SIDES, ModelInput
from chunkwise.text.spans import Span, encodable

PLACE = "{text}"
CHAT = "{messages}"
# Only a name in braces is a slot, so JSON, {} and {Yes, No} are text and need no escaping.
# The name may be written as templates do: { question }, {user.name}, {docs[0]} or {question!r}.
NAME_IN_BRACES = re.compile(r"(?<!\{)(\{+)( ?[^\W\d]\w*(?:[.-]\w+|\[\w+\])*(?:![rsa])? ?)(\}+)")
_BETWEEN_ITEMS = "\n\n"
_INDENT = "  "
_ROLE = re.compile(r"[\w-]+")

Escape = Callable[[str], str]


@dataclass(frozen=True)
class Turn:
    """A message as it is sent."""

    role: str
    content: str
    filled: tuple[Span, ...]  # the parts of the content that came from the input
    extra: tuple[tuple[str, Any], ...] = ()  # the other keys of a chat's message, such as a name

    @classmethod
    def of(cls, message: Mapping[str, Any], escape: Escape = str) -> "Turn":
        """Take a message of the input."""
        own = {
            key: escape(encodable(value)) if isinstance(value, str) else value
            for key, value in message.items()
        }
        role, content = own.pop("role"), own.pop("content")
        return cls(role, content, (), tuple(own.items())).wholly_filled()

    @property
    def message(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **dict(self.extra)}

    def wholly_filled(self) -> "Turn":
        return replace(self, filled=(Span(0, len(self.content)),))


@dataclass(frozen=True)
class _Wording:
    """One message of a prompt. With no role, its one slot stands for a chat's own messages."""

    role: str | None
    pieces: tuple[str, ...]  # as they are sent, with a slot between each two
    slots: tuple[str, ...]  # the fields' names

    @classmethod
    def of(cls, role: str | None, written: str) -> "_Wording":
        """Around a name, two braces stand for one, as in ``str.format``.

        Braces that have no partner on the name's other side belong to the text, as in the JSON
        ``{"a": {"b": {text}}}``.
        """
        pieces, slots, end = [""], [], 0
        for found in NAME_IN_BRACES.finditer(written):
            opening, name, closing = found.groups()
            depth = min(len(opening), len(closing))
            dropped = (depth + 1) // 2
            pieces[-1] += written[end : found.start()] + opening[dropped:]
            if depth % 2:
                slots.append(name.strip())
                pieces.append(closing[dropped:])
            else:
                pieces[-1] += name + closing[dropped:]
            end = found.end()
        pieces[-1] += written[end:]
        return cls(role, tuple(map(encodable, pieces)), tuple(slots))

    def turns(self, fields: Mapping[str, Any], escape: Escape) -> list[Turn]:
        if self.role is None:
            return [Turn.of(message, escape) for message in fields[self.slots[0]]]
        content, filled = self.pieces[0], []
        for slot, piece in zip(self.slots, self.pieces[1:], strict=True):
            text = escape(encodable(_as_text(fields[slot])))
            filled.append(Span(len(content), len(content) + len(text)))
            content += text + piece
        return [Turn(self.role, content, tuple(filled))]


@dataclass(frozen=True)
class Template:
    """What a language model is sent for any input. It knows nothing of the answer."""

    written: str | None  # a text, or messages as JSON. With None, a chat is sent as it is
    wordings: tuple[_Wording, ...]

    @classmethod
    def of(cls, written: str | None) -> "Template":
        entries = [CHAT] if written is None else messages_in(written)
        if entries is None:
            template = cls(written, (_Wording.of("user", str(written)),))
        else:
            template = cls(written, tuple(map(_wording, entries)))
        if template.slots:
            return template
        if f"{{{PLACE}}}" in str(written):
            raise InputError(
                f"The prompt has only {{{PLACE}}}, which is sent as the literal word {PLACE}. "
                f"Write {PLACE}, with single braces, where each text goes."
            )
        raise InputError(f"The prompt has no {PLACE}. {WHERE_SLOTS_GO}")

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the fields that it takes."""
        return tuple(dict.fromkeys(slot for each in self.wordings for slot in each.slots))

    @property
    def begins_answer(self) -> bool:
        """Whether it ends with the assistant's first words, for the model to continue.

        An assistant's message that ends in a slot is an answer to be judged, and is complete.
        """
        return self.wordings[-1].role == "assistant" and bool(self.ending.strip())

    @property
    def is_one_text(self) -> bool:
        return [wording.role for wording in self.wordings] == ["user"]

    @property
    def takes_turns(self) -> bool:
        """Whether some of the messages are the input's own."""
        return any(wording.role is None for wording in self.wordings)

    @property
    def ending(self) -> str:
        """The prompt's own last words, after its last slot."""
        return self.wordings[-1].pieces[-1]

    def without_last_character(self) -> "Template":
        *others, last = self.wordings
        shorter = replace(last, pieces=(*last.pieces[:-1], self.ending[:-1]))
        return replace(self, wordings=(*others, shorter))

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        """Its part of a ``ModelInfo``, the prompt first. Caches on disk are keyed by it."""
        if self.written is None or self.slots != ("text",) or messages_in(self.written):
            shown = json.dumps([CHAT]) if self.written is None else self.written
            return ("prompt", shown), ("slots", ", ".join(self.slots))
        # A prompt for one text is known by what is sent, however the user escaped that.
        pieces = self.wordings[0].pieces
        details = [("prompt", PLACE.join(pieces))]
        if any(PLACE in piece for piece in pieces):  # a literal one looks like a slot there
            escaped = (piece.replace(PLACE, f"{{{PLACE}}}") for piece in pieces)
            details.append(("prompt with escapes", PLACE.join(escaped)))
        return tuple(details)

    def turns(self, item: ModelInput, escape: Escape = str) -> list[Turn]:
        """Fill the slots, each once, so that braces in a field stay as they are."""
        self.check(item)
        fields = fields_of(item)
        return [turn for wording in self.wordings for turn in wording.turns(fields, escape)]

    def check(self, item: ModelInput) -> None:
        """Refuse an input unless each slot has a field and each field a slot."""
        fields = fields_of(item)
        if self.written is None and (list(fields) != ["messages"]):
            raise InputError(
                "With no prompt, a language model takes a chat: a list of messages. For this "
                f'input, give a prompt such as `prompt="… {" … ".join(_braced(fields))} …"`.'
            )
        unfilled = _braced(slot for slot in self.slots if slot not in fields)
        unread = [name for name in fields if name not in self.slots]
        if unfilled:
            first = unfilled[0]
            raise InputError(
                f"The prompt has {listed(unfilled)}, which nothing fills: this input fills "
                f"{listed(_braced(fields))}. Give the input as a dict with that field, correct the "
                f"name, or write {{{first}}} to send {first} as it is."
            )
        if unread:
            slot = _braced(unread)[0]
            remedy = f"Put {slot} where it goes"
            if _Wording.of(None, slot).slots != (unread[0],):
                remedy = "Rename it with letters, digits and underscores, as a slot needs"
            raise InputError(
                f"The prompt has no slot for {listed(unread)}, so the model would never read it. "
                f"{remedy}, or leave it out of the input."
            )
        chats = filter(_is_chat, fields.values())
        for role in (message["role"] for chat in chats for message in chat):
            if not _ROLE.fullmatch(role):  # a template writes it among its own markers
                raise InputError(
                    f'A message has the role {brief(role)}; give one word, such as "user".'
                )
        for wording in self.wordings:
            if wording.role is None and not _is_chat(fields[name := wording.slots[0]]):
                raise InputError(
                    f"The prompt has {{{name}}} in a message's place, so that field must be a list "
                    f'of messages. For a text, write {{"role": "user", "content": "{{{name}}}"}}.'
                )


WHERE_SLOTS_GO = (
    f"Put {PLACE} where each text goes, a field's name in braces for each field, or {CHAT} for a "
    "chat."
)


def fields_of(item: ModelInput) -> Mapping[str, Any]:
    """Return an input's fields, under the names that their slots have."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple):
        return dict(zip(SIDES, item, strict=True))
    return {"text" if isinstance(item, str) else "messages": item}


def messages_in(written: str) -> list[Any] | None:
    """Return the list of messages that a prompt is in JSON, or None if it is a text."""
    try:
        found = json.loads(written) if written.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        return None
    is_chat = found and any(isinstance(each, dict) and "role" in each for each in found)
    return found if is_chat or found == [CHAT] else None


def check_messages(entries: Iterable[object]) -> None:
    for entry in entries:
        _wording(entry)


def _wording(entry: object) -> _Wording:
    if isinstance(entry, str):
        if (wording := _Wording.of(None, entry)).pieces == ("", ""):
            return wording
    elif isinstance(entry, Mapping) and set(entry) == {"role", "content"}:
        role, content = entry["role"], entry["content"]
        if isinstance(role, str) and _ROLE.fullmatch(role) and isinstance(content, str):
            return _Wording.of(role, content)
    raise InputError(
        f'The prompt has {brief(entry)} among its messages. Each must be {{"role": "user", '
        f'"content": "…"}}, with any role and no other keys, or "{CHAT}" for a chat\'s own.'
    )


def _braced(names: Iterable[str]) -> list[str]:
    return [f"{{{name}}}" for name in names]


def _is_chat(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, Mapping) for each in value)


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return _BETWEEN_ITEMS.join(map(_as_text, value))
    if not isinstance(value, Mapping):
        return str(value)
    # Only a role begins a line of a transcript, so no message can pass for another speaker's.
    turn = Turn.of(value)
    about = "".join(f" ({key}: {each})" for key, each in turn.extra)
    first, *rest = f"{turn.role}{about}: {turn.content}".splitlines(keepends=True)
    return first + "".join(_INDENT + line if line.strip() else line for line in rest)
