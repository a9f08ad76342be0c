"""Creating a study: from labelled documents and a model, or from two finished runs."""

import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, ModelError, Stopped, brief, counted, describe
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import check_unused
from chunkwise.formats import dump
from chunkwise.models.base import TextModel
from chunkwise.models.load import load_model
from chunkwise.models.options import ModelOptions
from chunkwise.notes import Note
from chunkwise.options import declared
from chunkwise.private import create_private_file, create_private_folder, scratch_folder
from chunkwise.progress import mention, quiet_if, say
from chunkwise.runs.corpus.documents import Corpus, Item
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.explain_corpus import explain_corpus
from chunkwise.runs.results import Result, Run
from chunkwise.study import design, store, wording
from chunkwise.study.options import USUAL_CORRELATION, USUAL_EFFECT, StudyOptions
from chunkwise.study.recruitment import SampleSize, size_for
from chunkwise.study.store import StudyQuestion
from chunkwise.text.spans import Span, encodable
from chunkwise.version import __version__


def create_study(
    out: Path,
    options: StudyOptions,
    *,
    corpus: Path | None,
    model: str | None,
    run: Sequence[Path],
    reading: Mapping[str, Any],
    loading: Mapping[str, Any],
    explaining: Mapping[str, Any],
    progress: bool,
) -> tuple[SampleSize, list[Note]]:
    """Write a study's folder. Return how many people it needs, and notes on it.

    Args:
        corpus: Labelled documents, for ``model`` to explain by token and by sentence.
        run: In place of a corpus and a model, one finished run of each kind.
        reading: The corpus's options.
        loading: The model's options.
        explaining: Options of the explanations. Their seed also draws the texts.
    """
    if [corpus, model].count(None) != (2 if run else 0):
        raise InputError("Give a corpus and `model=`; or instead of both, `run=` twice.")
    if run:
        _refuse_unused_options({**explaining, **reading, **loading})
    check_unused(out, store.STUDY_FILE, wording.WORDING_FILE)
    size, seed = _sample_size(options), explaining["seed"]

    runs = [Run(folder) for folder in run]
    labels: tuple[str, ...] = ()
    if corpus is not None:
        with quiet_if(not progress):
            documents = Corpus.open(corpus, CorpusOptions(**reading))
            labelled = documents.labelled("A study")
            chosen = design.sample_documents(labelled, options.questions, seed)
            mention(documents.columns.described())
            loaded = load_model(model, **loading)
            for note in (*documents.table.notes.values(), *loaded.traits.cautions):
                say(f"Note: {note}")
            labels = Explainer(loaded).prepare(str(chosen[0].text)).predict().labels
            # Labels that cannot be matched are refused before the slow part.
            design.label_names([str(item.truth) for item in chosen], labels)
            runs = [
                _explain(loaded, chosen, out, by, explaining, progress)
                for by in ("sentence", "token")
            ]
    pairs = design.paired_results(runs, options.questions, seed)
    return size, _write_study(out, pairs, labels, options.top, size)


def _refuse_unused_options(given: Mapping[str, Any]) -> None:
    """Finished runs are taken as they are. Only the seed still has a use: it draws the texts."""
    known = declared(Settings) | declared(CorpusOptions) | declared(ModelOptions)
    changed = [name for name in given if name != "seed" and given[name] != known[name].default]
    if changed:
        names = ", ".join(f"`{name}=`" for name in changed)
        raise InputError(
            f"With `run=` nothing is read or explained again, so {names} would have no effect. "
            "Leave that out, or give it to chunkwise run when you make the runs."
        )


def _sample_size(options: StudyOptions) -> SampleSize:
    accuracies, correlation = options.effect or USUAL_EFFECT, USUAL_CORRELATION
    if options.pilot is not None:
        accuracies, correlation = _effect_in(options.pilot)
    if options.correlation is not None:
        correlation = options.correlation
    return size_for(accuracies, correlation, options.questions, options.alpha, options.beta)


def _effect_in(pilot: Path) -> tuple[tuple[float, ...], float]:
    """Return a pilot's two accuracies, and how one person's answers correlate.

    The verdict compares highlights with none, so these are the control's and the one furthest off.
    """
    from chunkwise.study.results import analyze_study  # which imports SciPy's statistics

    found = analyze_study(pilot)
    accuracies = {
        name: each.correct / each.answers
        for name, each in found.conditions.items()
        if each.participants >= 2
    }
    without = accuracies.pop(found.verdict.control or "", None)
    if without is None or not accuracies:
        raise InputError(
            "A pilot needs two people in a condition called control, and two with one kind of "
            "highlight; or use `effect=`."
        )
    furthest = max(accuracies.values(), key=lambda each: abs(each - without))
    return (without, furthest), found.correlation


def _explain(
    model: TextModel,
    documents: Sequence[Item],
    out: Path,
    by: str,
    options: Mapping[str, Any],
    progress: bool,
) -> Run:
    """Explain every one of the documents, in a run that is kept in the study's folder."""
    mention(f"Highlights by {by}:")
    records = [{"id": item.id, "text": item.text, "label": item.truth} for item in documents]
    run = explain_corpus(
        model, records, out / f"by-{by}", by=by, retry_failed=True, progress=progress, **options
    )
    if problem := next(run.problems(), None):
        raise ModelError(f"Could not explain {brief(problem.id)}: {problem.reason}")
    if run.counts["waiting"]:
        raise Stopped(f"Stopped at `max_tokens=`. What was finished is in {out}; run again.")
    return run


def _write_study(
    folder: Path,
    pairs: Sequence[tuple[Result, Result]],
    labels: tuple[str, ...],
    share: float,
    size: SampleSize,
) -> list[Note]:
    """Write the study, and return notes on it. ``labels`` are the model's, if it is at hand."""
    by_token = [_for_predicted_label(result) for result, _ in pairs]
    by_sentence = [_for_predicted_label(result) for _, result in pairs]
    if not labels:
        labels = tuple(dict.fromkeys(label for each in by_sentence for label in each.labels))
    names = design.label_names([str(result.truth) for _, result in pairs], labels)

    questions = []
    for (_, result), tokens, sentences in zip(pairs, by_token, by_sentence, strict=True):
        if tokens.predicted != sentences.predicted:
            raise InputError(f"The runs differ on the label of {brief(result.id)}; use one model.")
        questions.append(
            StudyQuestion(
                id=result.id,
                text=encodable(sentences.text),
                truth=names[str(result.truth)],
                prediction=names[sentences.predicted],
                highlights=design.highlights(tokens, sentences, share),
            )
        )
    facts = {
        "name": secrets.token_hex(4),
        "labels": sorted(set(names.values())),
        "share": share,
        "size": dump(size),
        "model": by_sentence[0].model.name,
        "questions": len(questions),
        "version": __version__,
    }
    _write_files(folder, questions, facts)
    return _notes_on(questions, by_sentence, share)


def _for_predicted_label(result: Result) -> Explanation:
    explanation = result.explanation
    assert explanation is not None  # only explained documents are drawn
    if not explanation.exclusive:
        raise InputError("A study needs a model that gives exactly one of its labels to a text.")
    return explanation.for_label(explanation.predicted)


def _write_files(folder: Path, questions: Sequence[StudyQuestion], facts: dict[str, Any]) -> None:
    try:
        create_private_folder(folder)
        with scratch_folder(folder) as scratch:
            create_private_file(scratch / store.STUDY_FILE)
            store.create(scratch / store.STUDY_FILE, questions, facts)
            create_private_file(scratch / store.SECRET_FILE)
            (scratch / store.SECRET_FILE).write_text(secrets.token_urlsafe(24) + "\n")
            (scratch / wording.WORDING_FILE).write_bytes(wording.draft(facts["labels"]).encode())
            # The store goes last, since it is what marks the folder as a study.
            for name in (store.SECRET_FILE, wording.WORDING_FILE, store.STUDY_FILE):
                (scratch / name).replace(folder / name)
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"Could not write in {folder} ({describe(error)}); choose another."
        ) from error


def _notes_on(
    questions: Sequence[StudyQuestion], by_sentence: Sequence[Explanation], share: float
) -> list[Note]:
    wrong = sum(question.truth != question.prediction for question in questions)
    text = f"The model is wrong on {wrong:,} of the {counted(len(questions), 'question')}."
    notes = [Note("model-errors", text)]

    cut_short = 0  # texts in which no whole sentence is highlighted
    for question, explanation in zip(questions, by_sentence, strict=True):
        sentences = {Span(chunk.start, chunk.end) for chunk in explanation.chunks}
        cut_short += sentences.isdisjoint(question.highlights["sentence"])
    if cut_short > len(questions) / 2:
        text = (
            f"In {counted(cut_short, 'text')}, {100 * share:g}% of the words is less than a whole "
            "sentence; raise `top=`, or use longer texts."
        )
        notes.append(Note("short-highlights", text))

    if unread := sum(1 for explanation in by_sentence if explanation.unread):
        text = (
            f"Highlights are only in the part that the model read in {counted(unread, 'text')}; "
            'see `long="windows"`.'
        )
        notes.append(Note("unread-highlights", text))
    return notes
