"""``chunkwise study create``, ``serve`` and ``analyze``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, resumable, say_notes, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, flag, numbers, option
from chunkwise.errors import InputError, ModelError, Stopped, brief, check_whole, counted
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import Work, check_unused, output_files
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared
from chunkwise.progress import quiet_if, say
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.text.printable import one_line

if TYPE_CHECKING:
    from chunkwise.runs.corpus.documents import Item
    from chunkwise.runs.results import Run

_USUAL_EFFECT, _USUAL_CORRELATION = "0.80,0.85", 0.03


def create(
    out: Path = option(..., "The folder for the study.", "DIR"),
    corpus: Path | None = argument(None, options.CORPUS_HELP, "CORPUS"),
    model: str | None = option(None, options.MODEL_HELP, "NAME"),
    run: list[Path] | None = option(
        None, "Instead of a model: a run by token, and one by sentence.", "DIR"
    ),
    questions: int = option(50, "How many texts each person labels.", "N"),
    top: float = option(0.1, "The share of a text's words to highlight.", "X"),
    effect: str | None = option(None, f"Two accuracies to tell apart: {_USUAL_EFFECT}.", "A,B"),
    pilot: Path | None = option(None, "Take the effect from this study or table.", "SOURCE"),
    correlation: float | None = option(
        None, f"Between one person's answers: {_USUAL_CORRELATION}, or the pilot's.", "X"
    ),
    alpha: float = option(0.05, "The chance of a false alarm, for the plan and the verdict.", "X"),
    beta: float = option(0.2, "The chance of missing the effect.", "X"),
    quiet: bool = options.QUIET,
    *,
    explaining: Annotated[Chosen, Flags(Settings, ["language", "method", "long", "seed"])],
    of_corpus: options.OfCorpus,
    loading: options.Loading,
) -> None:
    """Build a study from labelled documents and a model, or from finished runs."""
    from chunkwise.runs.corpus.documents import Corpus
    from chunkwise.runs.results import Run
    from chunkwise.study import design, power, store, wording

    if (bool(run), corpus is None, model is None) not in ((True,) * 3, (False,) * 3):
        raise InputError("Give a corpus and --model; or instead of both, --run twice.")
    if run:
        _refuse_what_runs_ignore(explaining | of_corpus | loading)
    check_whole("questions", questions, 2, design.MOST_QUESTIONS)
    if not 0 < top < 1:
        raise InputError(f"top is a share between 0 and 1 (0.1 is 10%), not {brief(top)}.")
    check_unused(out, store.FILE_NAME, wording.FILE_NAME)
    accuracies, usual = _expected(effect, pilot)
    correlation = usual if correlation is None else correlation
    size = power.size_for(accuracies, correlation, questions, alpha, beta)

    runs, labels = [Run(folder) for folder in run or ()], tuple[str, ...]()
    seed = explaining["seed"]
    if corpus is not None:
        documents = Corpus.open(corpus, CorpusOptions(**of_corpus))
        chosen = design.sampled(documents.labelled(), questions, seed)
        if not quiet:
            say(documents.columns.described())
        say_notes(documents.table.notes.values())
        with resumable(out), results_only():
            runs, labels = _explained(chosen, str(model), loading, out, explaining, quiet)
    pairs = design.explained_twice(runs, questions, seed)
    say_notes(design.create_study(out, pairs, labels, top, size))
    lines = [
        f"A study of {counted(questions, 'question')} is in {out}.",
        f"Recruit {size.participants:,} people for each of its three conditions, "
        f"{3 * size.participants:,} in all, and some more for those who drop out.",
        f"That has a chance of {1 - beta:.0%} to tell an accuracy of {accuracies[0]:.1%} from "
        f"{accuracies[1]:.1%}, at α {alpha:g} shared by the verdict's six tests, if one person's "
        f"answers correlate by {correlation:.3f}.",
        f"Edit {out / wording.FILE_NAME}, then: chunkwise study serve {out}",
    ]
    print(*map(one_line, lines), sep="\n")


def serve(
    folder: Path = argument(..., "The study's folder.", "DIR"),
    host: str = option("127.0.0.1", "The address to listen on.", "ADDRESS"),
    port: int = option(8000, "The port; 0 takes a free one.", "N"),
    public_name: str | None = option(None, "The host or address in links, behind a proxy.", "NAME"),
    require_id: bool = flag("--require-id", "Refuse links without a participant id."),
) -> None:
    """Serve a study to its participants."""
    from chunkwise.web.survey import server

    server.serve(folder, host, port, public_name, require_id, say)


def analyze(
    source: Path = argument(..., "A study, or a table of answers.", "SOURCE"),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    csv: Path | None = option(None, "Also write a study's answers and codes.", "FILE"),
    overwrite: bool = options.OVERWRITE,
    alpha: float | None = option(
        None, "The chance of a false alarm; by default the study's own, or 0.05 for a table.", "X"
    ),
    questions: int | None = option(None, "In a table: the answers that count as finishing.", "N"),
    control: str | None = option(None, "In a table: the condition without highlights.", "NAME"),
    *,
    of_table: options.OfTable,
) -> None:
    """Say whether highlights help, on accuracy, time and information rate."""
    from chunkwise.study.results import analyze_study, answers_as_csv
    from chunkwise.views import study as report

    if csv and source.is_file():
        raise InputError("--csv writes a study's answers, and this is no study; leave it out.")
    page, answers = output_files(
        Work.STUDY, (html, "html"), (csv, "csv"), inputs=[source], overwrite=overwrite
    )
    analysis = analyze_study(source, alpha=alpha, control=control, questions=questions, **of_table)
    write_and_show(analysis, as_json, report.show, {page: report.page, answers: answers_as_csv})


def _refuse_what_runs_ignore(given: Chosen) -> None:
    """Finished runs are taken as they are, and only --seed still has a use: to draw the texts."""
    defaults = declared(Settings) | declared(CorpusOptions) | declared(ModelOptions)
    changed = [name for name in given if name != "seed" and given[name] != defaults[name].default]
    if changed:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in changed)
        raise InputError(
            f"With --run nothing is read or explained again, so {flags} would have no effect. "
            "Leave that out, or give it to chunkwise run when you make the runs."
        )


def _expected(effect: str | None, pilot: Path | None) -> tuple[tuple[float, ...], float]:
    """Return two accuracies, and the correlation between one person's answers."""
    from chunkwise.study.results import analyze_study

    if pilot is None:
        return numbers("--effect", effect or _USUAL_EFFECT, float), _USUAL_CORRELATION
    if effect is not None:
        raise InputError("Give --effect or --pilot, not both.")
    found = analyze_study(pilot)
    compared = [found.conditions.get(name) for name in ("token", "sentence")]
    if not all(each and each.participants > 1 for each in compared):
        raise InputError("A pilot needs two people in each of token and sentence; or use --effect.")
    return tuple(each.correct / each.answers for each in compared if each), found.correlation


def _explained(
    chosen: list["Item"], name: str, loading: Chosen, out: Path, settings: Chosen, quiet: bool
) -> tuple[list["Run"], tuple[str, ...]]:
    """Return both runs and the model's labels, which are matched to the true ones first."""
    from chunkwise.explanation.cache import Evaluator
    from chunkwise.explanation.progress import CallCounter
    from chunkwise.models.load import load_model
    from chunkwise.runs.explain_corpus import explain_corpus
    from chunkwise.study.design import label_names
    from chunkwise.text.document import Document

    model, runs = load_model(name, **loading), []
    say_notes(model.cautions)
    with quiet_if(quiet), model.borrowed():
        first = model.read(Document.of(str(chosen[0].text))).whole()
        labels = Evaluator(CallCounter(), model=model).of(first).labels
    label_names([str(item.truth) for item in chosen], labels)
    records = [{"id": item.id, "text": item.text, "label": item.truth} for item in chosen]
    for by in ("sentence", "token"):
        folder = out / f"by-{by}"
        if not quiet:
            say(f"Highlights by {by}:")
        runs.append(
            explain_corpus(
                model, records, folder, by=by, retry_failed=True, progress=not quiet, **settings
            )
        )
        if problem := next(runs[-1].problems(), None):
            raise ModelError(f"Could not explain {brief(problem.id)}: {problem.reason}")
        if runs[-1].counts["waiting"]:
            raise Stopped(f"Stopped at --max-tokens. What was finished is in {out}; run again.")
    return runs, labels
