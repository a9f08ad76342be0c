"""Answers by person, from a study's store or from a table gathered elsewhere."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from chunkwise.errors import InputError, brief, counted, find_name, folded, listed
from chunkwise.models.outputs import label_key
from chunkwise.notes import Note
from chunkwise.study.recruitment import SampleSize
from chunkwise.study.store import opened

_NEEDED = ("participant", "condition", "truth", "answer", "seconds")
_OPTIONAL = ("prediction", "attention_check", "finished")
_MOST_CONDITIONS = 20
_YES_OR_NO: dict[object, bool] = {1: True, "yes": True, 0: False, "no": False, "": False}


class Answer(NamedTuple):
    truth: object  # as label_key gives it
    answer: object
    prediction: object | None
    seconds: float


@dataclass
class Person:
    name: str
    condition: str
    answers: list[Answer] = field(default_factory=list)
    attentive: bool = True
    finished: bool = True


@dataclass(frozen=True)
class Answers:
    source: str
    people: list[Person]
    plan: SampleSize | None  # a table has none
    notes: list[str]
    rows: list[dict[str, Any]] | None = None  # a study's own table of answers


def from_study(folder: Path) -> Answers:
    with opened(folder) as study:
        rows, plan = study.answers(), SampleSize(**study.facts["size"])
        withdrawn = sum(each["status"] == "withdrawn" for each in study.people())
    notes: list[str] = []
    if withdrawn:
        text = f"Withdrawn, and left out: {counted(withdrawn, 'participant')}."
        notes.append(Note("withdrawn", text))
    return Answers(str(folder), _by_person(rows), plan, notes, rows)


def from_table(
    path: Path, questions: int | None, encoding: str | None = None, sheet: str | None = None
) -> Answers:
    """Read a table with a row for each answer.

    Unless a column says who finished, it is those with at least ``questions`` answers.
    """
    from chunkwise.files.frame import read_frame
    from chunkwise.files.table import open_table

    table = open_table(path, _NEEDED, encoding, sheet)
    present = [name for name in _OPTIONAL if name in map(folded, table.columns)]
    columns = {find_name("column", name, table.columns): name for name in (*_NEEDED, *present)}
    texts = [column for column, name in columns.items() if name != "seconds"]
    frame = read_frame(table, list(columns), texts, None, has_codes=False)
    data = frame.data.rename(columns=columns).astype(object)
    rows = data.where(data.notna(), None).to_dict("records")
    for number, row in zip(data.index, rows, strict=True):
        if problem := _clean_row(row):
            raise InputError(f"On {table.place(number)}, {problem}; correct or delete it.")
    people, notes = _by_person(rows), list(frame.notes)

    if len({person.condition for person in people}) > _MOST_CONDITIONS:
        raise InputError(f"{path} has over {_MOST_CONDITIONS} conditions; check that column.")
    if twice := [name for name, n in Counter(person.name for person in people).items() if n > 1]:
        text = f"Taken as a different person in each condition: {listed(twice, 4)}."
        notes.append(Note("in-several-conditions", text))
    truths = {each.truth for person in people for each in person.answers}
    given = {str(row["answer"]) for row in rows if row["answer"] and not row.get("attention_check")}
    if strange := sorted(answer for answer in given if label_key(answer) not in truths):
        if len(strange) == len(given):
            raise InputError(f"No answer ({listed(strange, 4)}) is a true label; spell them alike.")
        text = f"Answers that are never the true label, and so wrong: {listed(strange)}."
        notes.append(Note("unknown-answers", text))
    if questions or "finished" not in present:
        notes += _mark_unfinished(people, questions)
    return Answers(str(path), people, None, notes)


def _mark_unfinished(people: list[Person], questions: int | None) -> list[str]:
    """Mark who has too few answers. Return a note if the number was inferred and left some out."""
    sizes: dict[str, Counter[int]] = {}
    for person in people:
        sizes.setdefault(person.condition, Counter())[len(person.answers)] += 1
    usual = {name: max(each, key=lambda n: (each[n], n)) for name, each in sizes.items()}
    for person in people:
        needed = questions if questions else max(usual[person.condition], 1)
        person.finished = len(person.answers) >= needed
    if questions or all(person.finished for person in people):
        return []
    text = "People with fewer answers than most in their condition count as unfinished"
    return [Note("inferred-questions", f"{text}; see `questions=`.")]


def _clean_row(row: dict[str, Any]) -> str | None:
    """Turn a row's yes-or-no cells into booleans. Return what is wrong with it, if anything."""
    needed = ("participant", "condition") if row["answer"] is None else _NEEDED
    if missing := [name for name in needed if row[name] is None]:
        return f"{missing[0]} is empty"
    seconds = row["seconds"]
    if isinstance(seconds, str) or not 0 <= (seconds or 0) < math.inf:
        return f"seconds is {brief(seconds)}, and the column must hold numbers from 0 up"
    for name in {"attention_check", "finished"} & set(row):
        if (meaning := _YES_OR_NO.get(label_key(row[name] or ""))) is None:
            return f"{name} is {brief(row[name])}, not true or false"
        row[name] = meaning
    return None


def _by_person(rows: Iterable[dict[str, Any]]) -> list[Person]:
    people: dict[tuple[str, str], Person] = {}
    for row in rows:
        key = row["participant"], folded(row["condition"])
        person = people.setdefault(key, Person(*key))
        person.finished &= bool(row.get("finished", True))
        if row["answer"] is None:
            continue
        truth, answer = label_key(row["truth"]), label_key(row["answer"])
        if row.get("attention_check"):
            person.attentive &= answer == truth
        else:
            prediction = None if row.get("prediction") is None else label_key(row["prediction"])
            person.answers.append(Answer(truth, answer, prediction, float(row["seconds"])))
    return list(people.values())
