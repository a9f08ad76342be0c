"""A corpus that is a log of questions: which columns are each row's context, and which its answer.

An answer that is read as part of its own context would seem to rest on that context entirely. So
a column is never guessed to be context while another might be, and a chat loses its last reply.
"""

import ast
import io
import json
import re
import tokenize
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from chunkwise.errors import InputError, brief, find_name, folded, listed
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.rows import Row, Table, as_text, is_empty
from chunkwise.runs.corpus.columns import ID_NAME
from chunkwise.runs.corpus.fields import Named, cells_of, holds_messages, is_gap, is_list
from chunkwise.text.spans import is_blank

_ANSWER_NAME = re.compile(r"(.*[\W_])?(answer|response|completion|output|reply|generation)s?")
_MODELS_ROLES = ("assistant", "model", "ai", "gpt", "bot")
_WRITTEN_LIST = re.compile(r"\s*\[\s*(?:[\"'{].*)?\]\s*", re.DOTALL)
_OF_ONE_INPUT = (["text"], ["messages"])  # slots that take a plain text or a chat, of any name


@dataclass(frozen=True)
class LogOptions:
    answer_column: str | None  # without one, the model writes its own answers
    slots: Sequence[str] = ()  # of the model's prompt, if that is known


class Log:
    """The reader of a log's rows. ``sample`` is its first rows, with their lists read."""

    def __init__(
        self, table: Table, sample: Sequence[Row], options: LogOptions, others: Sequence[Named]
    ) -> None:
        self._table, self._slots, stated = table, options.slots, options.answer_column
        self.column = None if stated is None else find_name("column", stated, table.columns)
        self._others = [each.column for each in others]
        self._of_lists = [name for name in table.columns if self._has_written_lists(sample, name)]
        self.sample = list(map(self.with_lists, sample))
        self._replied: list[str] = []  # the chats whose last reply, if any, is the answer

    def with_lists(self, row: Row) -> Row:
        """A cell that cannot be read as a list stays text, and is then a fault of its own row."""
        if row.problem or not self._of_lists:
            return row
        cells = list(row.cells)
        for at in map(self._table.columns.index, self._of_lists):
            cells[at] = cells[at] if (found := _list_in(cells[at])) is None else found
        return row._replace(cells=cells)

    def context_columns(self, *with_other_roles: str | None) -> str | list[str]:
        """Return what `text_column=` would be, or refuse to guess."""
        table, slots = self._table, list(self._slots)
        columns = {folded(name): name for name in table.columns}
        if slots and all(folded(slot) in columns for slot in slots):
            own = [slot for slot in slots if columns[folded(slot)] not in self._others]
            return slots[0] if slots in _OF_ONE_INPUT else own
        if table.unit == "file":
            return "text"
        taken = {folded(name) for name in (*self._others, *with_other_roles) if name}
        candidates = [
            it for it in table.columns if folded(it) not in taken and self._may_be_read(it)
        ]
        chats = [name for name in candidates if holds_messages(table, self.sample, name)]
        lists = [it for it in candidates if any(map(is_list, cells_of(table, self.sample, it)))]
        candidates = chats if chats and chats == lists else candidates
        if len(candidates) != 1:
            raise InputError(
                f"It is not clear which columns of {table.name} the model reads; name them in "
                f"`text_column=`, from {listed(candidates or table.columns)}."
            )
        return candidates[0]

    def set_context(self, read: Sequence[str]) -> None:
        """Refuse a context that holds the answer, and note what may be an answer that is unread."""
        table = self._table
        chats = [name for name in read if holds_messages(table, self.sample, name)]
        if self.column in (*read, *self._others) and self.column not in chats:
            raise InputError(
                f"{brief(self.column)} holds the answers, so the model cannot read it too; leave "
                "it out of the prompt, `text_column=` and `other_columns=`."
            )
        has_question = any(isinstance(it, str) for name in read for it in self._cells(name)[:1])
        for name in chats:
            self._look_at_chats(name, may_be_history=has_question)
        if lists := [name for name in read if name in self._of_lists]:
            table.add_note("lists-read", f"The cells of {listed(lists)} are read as lists.")
        unread = (it for it in table.columns if it not in (*read, *self._others))
        if self.column is None and (likely := list(filter(_is_named_as_answers, unread))):
            table.add_note(
                "answers-passed-over",
                f"The model writes its own answers. To explain those in {brief(likely[0])}, name "
                "that column in `answer_column=`.",
            )

    def split(self, row: Row) -> tuple[Row, str | None]:
        """Return a row without its chats' last replies, and its answer if the log has one."""
        answer, cells = self._answer_in(row), list(row.cells)
        for name in self._replied:
            if (reply := _last_reply(cells[at := self._table.columns.index(name)])) is None:
                continue
            if answer is None:
                raise _ends_in_reply(name)
            if not _is_same(reply, answer):
                raise InputError(
                    f"The chat in {brief(name)} ends with a reply that is not the answer in "
                    f"{brief(self.column)}; end it with the message that was answered."
                )
            cells[at] = cells[at][:-1]
        return row._replace(cells=cells), answer

    def _look_at_chats(self, name: str, may_be_history: bool) -> None:
        """Beside a question, a chat may be what was said before it, and so end with a reply."""
        at, rows = self._table.columns.index(name), [it for it in self.sample if not it.problem]
        replies = [(row, reply) for row in rows if (reply := _last_reply(row.cells[at]))]
        is_usual = 2 * len(replies) > len(self._cells(name))
        if self.column is None and is_usual and not may_be_history:
            raise _ends_in_reply(name)
        answers = 0
        for row, reply in replies:
            with suppress(InputError):
                answers += _is_same(reply, self._answer_in(row))
        if name == self.column or 2 * answers > len(replies) or not may_be_history:
            self._replied.append(name)
        elif is_usual and self.column is None:
            self._table.add_note(
                "replies-as-context",
                f"The chats in {brief(name)} end with a reply, which is read as context. If it is "
                "the answer to explain, name that column in `answer_column=`.",
            )

    def _answer_in(self, row: Row) -> str | None:
        if self.column is None:
            return None
        name, cell = brief(self.column), row.cells[self._table.columns.index(self.column)]
        cell = [cell] if isinstance(cell, Mapping) and "role" in cell else cell
        if _are_messages(cell):
            if (reply := _last_reply(cell)) is None:
                raise InputError(f"The chat in {name} does not end with a reply to explain.")
            cell = reply.get("content")
        cell = cell.text if isinstance(cell, ExtractedText) else cell
        if is_list(cell) or isinstance(cell, Mapping | bytes):
            raise InputError(f"The answer in {name} must be a text, not {brief(cell, 40)}.")
        if is_gap(cell) or is_blank(answer := as_text(cell)):
            raise InputError(f"The answer in {name} is blank, so there is nothing to explain.")
        return answer

    def _cells(self, name: str) -> list[Any]:
        return cells_of(self._table, self.sample, name)

    def _may_be_read(self, name: str) -> bool:
        cells = self._cells(name)
        if name == self.column:  # a whole chat holds the context as well as the answer
            return any(_are_messages(cell) and len(cell) > 1 for cell in cells)
        is_other = ID_NAME.fullmatch(name) or _is_named_as_answers(name)
        return not is_other and any(isinstance(it, str) or is_list(it) for it in cells)

    def _has_written_lists(self, sample: Sequence[Row], name: str) -> bool:
        """Only a format with no lists of its own writes them out. An answer may itself be JSON."""
        table = self._table
        is_of_text = table.delimiter is not None or (table.unit == "row" and not table.as_saved)
        if not is_of_text or name in self._others:
            return False
        found = [_list_in(cell) for cell in cells_of(table, sample, name)]
        is_one = _are_messages if name == self.column else lambda it: it is not None
        return 2 * sum(map(is_one, found)) > len(found)


def _is_named_as_answers(name: str) -> bool:
    return bool(_ANSWER_NAME.fullmatch(folded(name)))


def _ends_in_reply(column: str) -> InputError:
    return InputError(
        f"A chat in {brief(column)} ends with a reply, so it has nothing left to answer. To "
        "explain each chat's last reply, name that column in `answer_column=`."
    )


def _are_messages(cell: Any) -> bool:
    return is_list(cell) and len(cell) > 0 and isinstance(cell[-1], Mapping) and "role" in cell[-1]


def _last_reply(cell: Any) -> Mapping[str, Any] | None:
    is_reply = _are_messages(cell) and str(cell[-1]["role"]).lower() in _MODELS_ROLES
    return cell[-1] if is_reply else None


def _is_same(reply: Mapping[str, Any], answer: str | None) -> bool:
    return answer is not None and str(reply.get("content")).split() == answer.split()


def _list_in(cell: Any) -> list[Any] | None:
    """Read a list of texts or of messages, as JSON or pandas writes one."""
    if is_empty(cell) or not (isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell)):
        return None
    for read in (json.loads, _as_python):
        with suppress(ValueError, TypeError, SyntaxError, tokenize.TokenError, RecursionError):
            found = read(cell)
            is_plain = isinstance(found, list) and all(isinstance(it, str) for it in found)
            return list(found) if is_plain or _are_messages(found) else None
    return None


def _as_python(written: str) -> Any:
    """NumPy writes no commas between items, and Python would join such strings into one."""

    def with_commas(pieces: list[str]) -> Iterator[str]:
        for piece, following in pairwise([*pieces, "]"]):
            is_between = piece[-1] in "'\"}" and following[0] in "'\"{"
            yield f"{piece}," if is_between else piece

    with warnings.catch_warnings(action="ignore"):  # of an odd escape, which is kept as it is
        tokens = tokenize.generate_tokens(io.StringIO(written.strip()).readline)
        pieces = [token.string for token in tokens if token.string.strip()]
        return ast.literal_eval(" ".join(with_commas(pieces)))
