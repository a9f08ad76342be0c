"""From labelled documents and their explanations to a study's folder."""

import secrets
import sqlite3
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from hashlib import blake2b
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from chunkwise.errors import InputError, brief, counted, describe, listed
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import label_key, matching_label
from chunkwise.private import create_private_file, create_private_folder, scratch_folder
from chunkwise.runs.corpus.documents import Item
from chunkwise.runs.results import Result, Run
from chunkwise.study import store, wording
from chunkwise.study.highlights import highlights
from chunkwise.study.power import Size
from chunkwise.study.store import StudyQuestion
from chunkwise.text.spans import Span, encodable
from chunkwise.version import __version__

MOST_QUESTIONS = 1000
_MOST_LABELS = 30
_Document = TypeVar("_Document", Item, Result)


def sampled(documents: Iterable[_Document], count: int, seed: int) -> list[_Document]:
    """Return different labelled texts at random, as evenly over the labels as they allow."""
    kept: dict[object, list[tuple[bytes, _Document]]] = defaultdict(list)
    for each in documents:
        if each.truth and isinstance(each.text, str):
            lot = blake2b(ascii((seed, each.text)).encode(), digest_size=16).digest()
            best = kept[label_key(each.truth)]
            if (len(best) < count or lot < best[-1][0]) and all(lot != it for it, _ in best):
                insort(best, (lot, each))
                del best[count:]
        if len(kept) > _MOST_LABELS:
            break
    if not 2 <= len(kept) <= _MOST_LABELS:
        raise InputError(
            f"A study needs from 2 to {_MOST_LABELS} true labels, and these documents have "
            f"{'more' if len(kept) > 1 else len(kept)}; see --label-column."
        )
    rounds = zip_longest(*(kept[key] for key in sorted(kept, key=str)))
    chosen = list({lot: each for row in rounds for lot, each in filter(None, row)}.values())
    if len(chosen) < count:
        raise InputError(
            f"There are only {len(chosen):,} different labelled texts to ask about; lower "
            f"--questions from {count:,}."
        )
    return chosen[:count]


def explained_twice(runs: Sequence[Run], count: int, seed: int) -> list[tuple[Result, Result]]:
    """Return documents' results by token and by sentence, from one run of each."""
    firsts = [next((it.explanation for it in run if it.explanation), None) for run in runs]
    units = [e.settings.by.replace("word", "token") if e else "nothing" for e in firsts]
    if sorted(units) != ["sentence", "token"]:
        raise InputError(
            f"The runs explain by {listed(units)}; give one --run made with --by token (or word) "
            "and one made with --by sentence."
        )
    tokens, sentences = (runs[units.index(unit)] for unit in ("token", "sentence"))
    in_both = {hash(each.text) for each in tokens if each.explanation}
    finished = (each for each in sentences if each.explanation and hash(each.text) in in_both)
    chosen = {each.text: each for each in sampled(finished, count, seed)}
    partners = {each.text: each for each in tokens if each.text in chosen}
    return [(partners[text], each) for text, each in chosen.items()]


def label_names(truths: Sequence[str], labels: tuple[str, ...]) -> dict[str, str]:
    """Return what participants choose from, by both the corpus's and the model's name for it."""
    spelt = {label_key(truth): truth for truth in reversed(truths)}
    if all(matching_label(truth, labels) for truth in truths):
        return {name: spelt.get(label_key(name), name) for name in (*labels, *truths)}
    if all(key in range(len(labels)) for key in spelt):  # places in the model's labels
        places = {truth: labels[int(label_key(truth))] for truth in truths}
        return {label: label for label in labels} | places
    raise InputError(
        f"The true labels are {listed(spelt.values())}, but the model's are {listed(labels)}; "
        "name its outputs with --labels, in their order."
    )


def create_study(
    folder: Path,
    pairs: Sequence[tuple[Result, Result]],
    labels: tuple[str, ...],
    share: float,
    size: Size,
) -> list[str]:
    """Write the study, and return notes. ``labels`` are the model's, if it is at hand."""
    explained = [(_as_predicted(tokens), _as_predicted(sentences)) for tokens, sentences in pairs]
    labels = labels or tuple(dict.fromkeys(label for _, e in explained for label in e.labels))
    names = label_names([str(result.truth) for _, result in pairs], labels)
    questions = []
    for (_, result), (tokens, sentences) in zip(pairs, explained, strict=True):
        if tokens.predicted != sentences.predicted:
            raise InputError(f"The runs differ on the label of {brief(result.id)}; use one model.")
        truth, prediction = names[str(result.truth)], names[sentences.predicted]
        marks = highlights(tokens, sentences, share)
        questions.append(
            StudyQuestion(result.id, encodable(sentences.text), truth, prediction, marks)
        )
    choices = sorted(set(names.values()))
    facts = {"name": secrets.token_hex(4), "labels": choices, "share": share, "size": asdict(size)}
    facts |= {"model": explained[0][1].model.name, "questions": len(pairs), "version": __version__}
    try:
        create_private_folder(folder)
        with scratch_folder(folder) as scratch:
            create_private_file(draft := scratch / store.FILE_NAME)
            store.create(draft, questions, facts)
            create_private_file(secret := scratch / store.SECRET_FILE)
            secret.write_text(secrets.token_urlsafe(24) + "\n")
            (scratch / wording.FILE_NAME).write_bytes(wording.draft(choices).encode())
            # The store goes last, since it is what marks the folder as a study.
            for name in (store.SECRET_FILE, wording.FILE_NAME, store.FILE_NAME):
                (scratch / name).replace(folder / name)
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"Could not write in {folder} ({describe(error)}); choose another."
        ) from error

    wrong = sum(question.truth != question.prediction for question in questions)
    notes = [f"The model is wrong on {wrong:,} of the {counted(len(questions), 'question')}."]
    cut_short = sum(
        not any(Span(it.start, it.end) in question.highlights["sentence"] for it in e.chunks)
        for question, (_, e) in zip(questions, explained, strict=True)
    )
    if cut_short > len(questions) / 2:
        notes.append(
            f"In {counted(cut_short, 'text')}, {100 * share:g}% of the words is less than a whole "
            "sentence; raise --top, or use longer texts."
        )
    if unread := sum(bool(e.unread) for _, e in explained):
        notes.append(
            f"Highlights are only in the part that the model read in {counted(unread, 'text')}; "
            "see --long windows."
        )
    return notes


def _as_predicted(result: Result) -> Explanation:
    e = result.explanation
    assert e is not None
    if not e.exclusive:
        raise InputError("A study needs a model that gives exactly one of its labels to a text.")
    return e.for_label(e.predicted)
