"""An Explanation whose chunks are opened only when their children are first needed.

To a program it is the same as one that was opened at once, except that ``calls`` and ``notes`` may
grow. Whatever needs all of it (a page, JSON, a pickle or a comparison) opens every chunk first.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol

from chunkwise.explanation.parts import Chunk, Outcome
from chunkwise.explanation.record import Explanation
from chunkwise.notes import Note


class Opener(Protocol):
    """The work of opening one explanation's chunks. Its copies for other labels share it."""

    @property
    def calls(self) -> int:
        """All that the explanation has taken so far."""

    @property
    def notes(self) -> tuple[Note, ...]:
        """Those that opening has added so far."""


class _OnFirstUse:
    """The children of an ``UnopenedChunk``. Once they are in its ``vars``, those are used."""

    def __get__(self, chunk: "UnopenedChunk", owner: type) -> tuple[Chunk, ...]:
        children: tuple[Chunk, ...] = vars(chunk)["_open"]()
        vars(chunk)["children"] = children
        return children


class UnopenedChunk(Chunk):
    """A chunk whose ``children`` are worked out when they are first read."""

    children = _OnFirstUse()

    @classmethod
    def of(cls, chunk: Chunk, open: Callable[[], tuple[Chunk, ...]]) -> "UnopenedChunk":
        unopened = object.__new__(cls)
        vars(unopened).update(_all_but_children(chunk), _open=open)
        return unopened

    def opened(self) -> Chunk:
        return Chunk(**_all_but_children(self), children=self.children)

    def __eq__(self, other: object) -> bool:
        """The children come last, so that looking for a chunk among others opens none."""
        if not isinstance(other, Chunk):
            return NotImplemented
        is_alike = _all_but_children(self) == _all_but_children(other)
        return is_alike and (self is other or self.children == other.children)

    __hash__ = Chunk.__hash__

    def __repr__(self) -> str:
        """A debugger or a log must not call the model."""
        if "children" in vars(self):
            return repr(self.opened())
        return repr(Chunk(**_all_but_children(self))).replace(", children=(),", ", children=...,")

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, tuple(vars(self.opened()).values())


@dataclass(frozen=True, repr=False, eq=False)
class UnopenedExplanation(Explanation):
    """An Explanation that has ``UnopenedChunk``s, and so still holds its model."""

    opener: Opener = field(kw_only=True)

    @property  # type: ignore[misc]
    def calls(self) -> int:
        return self.opener.calls

    @calls.setter
    def calls(self, at_the_time: int) -> None:
        """A copy goes on counting."""

    @property  # type: ignore[misc]
    def notes(self) -> tuple[Note, ...]:
        added = self.opener.notes
        return (*(note for note in vars(self)["notes"] if note not in added), *added)

    @notes.setter
    def notes(self, notes: tuple[Note, ...]) -> None:
        vars(self)["notes"] = notes

    def opened(self) -> Explanation:
        outcomes = tuple(map(_opened, self.outcomes))
        contrast = self.contrast and _opened(self.contrast)
        # The calls and the notes are read only now, when they are final.
        plain = Explanation(**{it.name: getattr(self, it.name) for it in fields(Explanation)})
        return replace(plain, outcomes=outcomes, contrast=contrast)

    def _stopped_before_opening(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Explanation):
            return NotImplemented
        return self.opened() == other.opened()

    def __hash__(self) -> int:
        return hash(self.opened())

    def __str__(self) -> str:
        """A log must not call the model, so chunks that are not yet open stay closed."""
        outcomes = tuple(map(_as_it_stands, self.outcomes))
        contrast = self.contrast and _as_it_stands(self.contrast)
        return Explanation.__str__(replace(self, outcomes=outcomes, contrast=contrast))

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, tuple(vars(self.opened()).values())


def _opened(outcome: Outcome) -> Outcome:
    chunks = (it.opened() if isinstance(it, UnopenedChunk) else it for it in outcome.chunks)
    return replace(outcome, chunks=tuple(chunks))


def _as_it_stands(outcome: Outcome) -> Outcome:
    chunks = (
        Chunk(**_all_but_children(it), children=vars(it).get("children", ()))
        for it in outcome.chunks
    )
    return replace(outcome, chunks=tuple(chunks))


def _all_but_children(chunk: Chunk) -> dict[str, Any]:
    return {it.name: getattr(chunk, it.name) for it in fields(Chunk) if it.name != "children"}
