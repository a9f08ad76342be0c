"""Which of a corpus's columns hold the text, the id and the true label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from chunkwise.errors import InputError, brief, find_name, folded, listed
from chunkwise.files.rows import Row, Table
from chunkwise.notes import Note
from chunkwise.runs.corpus.fields import holds_messages

# In each list the first name wins. Without it, a table may have only one of the others.
TEXT_NAMES = (
    *("text", "review", "review_text", "content", "body", "document", "sentence", "comment"),
    *("comment_text", "message", "abstract", "article", "narrative", "tweet"),
)
_LABEL_NAMES = ("label", "labels", "class", "target", "truth", "gold", "sentiment", "category")
USUAL_NAMES = (*TEXT_NAMES, *_LABEL_NAMES, "id")
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uid|uuid|guid)|idx|key)|.*[a-z](Id|ID)")
_SHORTEST_PROSE = 25  # characters in a cell, on average


@dataclass(frozen=True)
class Columns:
    """The names of the columns that have a role, in the order that ``find_columns`` reads."""

    text: str | None = None
    id: str | None = None
    label: str | None = None
    pair: str | None = None
    rationales: str | None = None

    def described(self, texts: str | None = None, answers: str | None = None) -> str:
        texts = texts or f"Text from {listed(filter(None, [self.text, self.pair]))}"
        ids = f"ids from {brief(self.id)}" if self.id else "documents numbered from 1"
        labels = f", true labels from {brief(self.label)}" if self.label else ""
        logged = f", answers from {brief(answers)}" if answers else ""
        return f"{texts}, {ids}{labels}{logged}."


def find_columns(
    table: Table, sample: Sequence[Row], stated: Columns, fields: Sequence[str] = ()
) -> Columns:
    """Complete the columns that the user stated. The table gets a note on any unclear choice.

    The columns in ``fields`` go to the model, so none is taken for an id or a true label.
    """
    text, identifier, label, pair, rationales = (
        None if name is None else find_name("column", name, table.columns)
        for name in vars(stated).values()
    )
    rationales = rationales or next(iter(_named(table.columns, ["rationales"])), None)
    taken = (text, identifier, label, pair, rationales, *fields)
    free = [name for name in table.columns if name not in taken]
    text = text or _text_column(table, free, sample)
    free = [name for name in free if name != text]

    def only(kind: str, names: list[str]) -> str | None:
        if len(names) > 1:
            table.notes[kind] = Note(
                f"unclear-{kind}-column",
                f"{listed(names)} could each be the {kind}, so none is used; choose with "
                f"`{kind}_column=`.",
            )
        return names[0] if len(names) == 1 else None

    ids = _named(free, ["id"]) or list(filter(ID_NAME.fullmatch, free)) or _named(free, ["index"])
    identifier = identifier or only("id", ids)
    label = label or only("label", _named(free, _LABEL_NAMES))
    return Columns(text, identifier, label, pair, rationales)


def _named(columns: list[str], names: Sequence[str]) -> list[str]:
    first = [column for column in columns if folded(column) == names[0]]
    return first or [column for column in columns if folded(column) in names]


def _text_column(table: Table, free: list[str], sample: Sequence[Row]) -> str:
    def holds_prose(name: str) -> bool:
        at = table.columns.index(name)
        texts = [cell for row in sample if isinstance(cell := row.cells[at], str) and cell]
        spaced = sum(" " in text.strip() or not text.isascii() for text in texts)
        return 2 * spaced > len(texts) and sum(map(len, texts)) >= _SHORTEST_PROSE * len(texts)

    named, prose = _named(free, TEXT_NAMES), list(filter(holds_prose, free))
    chats = [name for name in free if holds_messages(table, sample, name)]
    if (named or prose) and (unread := [name for name in chats if name not in named]):
        table.notes["chats"] = Note(
            "chats-passed-over",
            f"The messages in {brief(unread[0])} are not read; to explain them, name that column "
            "in `text_column=`.",
        )
    if len(named) == 1 and (folded(named[0]) == "text" or set(prose) <= set(named)):
        return named[0]
    candidates = list(dict.fromkeys([*named, *prose])) or chats or free
    if len(candidates) != 1:
        raise InputError(
            f"It is not clear which column of {table.name} holds the text; choose from "
            f"{listed(candidates or table.columns)} with `text_column=`, which may name several."
        )
    [name] = candidates
    if len(name.split()) > 3 or len(name) > 30 or name[-1] in ".!?。":  # a sentence, not a name
        raise InputError(
            f"{table.name} seems to have no header, since it starts with {brief(name)}. "
            "Add a line that names the columns, or if that is a name, give it as `text_column=`."
        )
    return name
