"""Notes on a result: sentences for people, each with a code for programs."""

from collections.abc import Iterable, Sequence

UNCODED = "uncoded"

# Releases before 0.3 stored no codes. These are the notes of theirs that we act on when a result is
# read back, each known by the words that it begins with.
_CODES_OF_OLD_NOTES = {
    "The model is not deterministic": "not-deterministic",
    "Cutting sentences lets the model read more": "cut-brings-more",
}


class Note(str):
    """A note is an ordinary string with a ``code``, which stays the same if the wording changes."""

    code: str

    def __new__(cls, code: str, text: str) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type["Note"], tuple[str, str]]:
        return Note, (self.code, str(self))


def code_of(note: str) -> str:
    return note.code if isinstance(note, Note) else UNCODED


def has_code(notes: Iterable[str], *codes: str) -> bool:
    return any(code_of(note) in codes for note in notes)


def restored_notes(texts: Sequence[str], codes: Sequence[str] | None) -> tuple[Note, ...]:
    """Join stored notes with the codes stored beside them, which an older record lacks."""
    if codes is None:
        codes = [_code_of_old_note(text) for text in texts]
    return tuple(Note(code, text) for code, text in zip(codes, texts, strict=True))


def _code_of_old_note(text: str) -> str:
    for beginning, code in _CODES_OF_OLD_NOTES.items():
        if text.startswith(beginning):
            return code
    return UNCODED
