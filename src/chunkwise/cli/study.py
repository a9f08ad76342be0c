"""``chunkwise study create``, ``serve`` and ``analyze``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, resumable
from chunkwise.cli.options import Chosen, Flags, flag, numbers, option
from chunkwise.corpus.options import CorpusOptions
from chunkwise.errors import InputError, ModelError, brief, check_whole, counted
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import check_apart, check_writable, replacing, write_file
from chunkwise.progress import say
from chunkwise.text.printable import one_line

if TYPE_CHECKING:
    from chunkwise.corpus.documents import Item
    from chunkwise.corpus.results import Run
    from chunkwise.study.answers import Answers

study = typer.Typer(help="Test on people whether highlights help them.", rich_markup_mode=None)

_USUAL_EFFECT, _USUAL_CORRELATION = "0.80,0.85", 0.03

_Corpus = Annotated[Path | None, typer.Argument(help=options.CORPUS_HELP, metavar="CORPUS")]
_Folder = Annotated[Path, typer.Argument(help="The study's folder.", metavar="DIR")]
_Source = Annotated[Path, typer.Argument(help="A study, or a table of answers.", metavar="SOURCE")]
_Out = Annotated[Path, option("The folder for the study.", "DIR")]
_Model = Annotated[str | None, option(options.MODEL_HELP, "NAME")]
_Runs = Annotated[
    list[Path] | None, option("Instead of a model: a run by token, and one by sentence.", "DIR")
]
_Questions = Annotated[int, option("How many texts each person labels.", "N")]
_Top = Annotated[float, option("The share of a text's words to highlight.", "X")]
_Effect = Annotated[str | None, option(f"Two accuracies to tell apart: {_USUAL_EFFECT}.", "A,B")]
_Pilot = Annotated[Path | None, option("Take the effect from this study or table.", "SOURCE")]
_Correlation = Annotated[
    float | None,
    option(f"Between one person's answers: {_USUAL_CORRELATION}, or the pilot's.", "X"),
]
_Alpha = Annotated[float, option("The chance of a false alarm.", "X")]
_Beta = Annotated[float, option("The chance of missing the effect.", "X")]
_Host = Annotated[str, option("The address to listen on.", "ADDRESS")]
_Port = Annotated[int, option("The port; 0 takes a free one.", "N")]
_PublicName = Annotated[str | None, option("The host name in links, behind a proxy.", "NAME")]
_RequireId = Annotated[bool, flag("--require-id", "Refuse links without a participant id.")]
_Expected = Annotated[int | None, option("In a table: the answers that count as finishing.", "N")]
_Csv = Annotated[Path | None, option("Also write a study's answers and codes.", "FILE")]


@study.command()
@options.command
def create(
    out: _Out,
    corpus: _Corpus = None,
    model: _Model = None,
    run: _Runs = None,
    questions: _Questions = 50,
    top: _Top = 0.1,
    effect: _Effect = None,
    pilot: _Pilot = None,
    correlation: _Correlation = None,
    alpha: _Alpha = 0.05,
    beta: _Beta = 0.2,
    quiet: options.Quiet = False,
    *,
    explaining: Annotated[Chosen, Flags(Settings, ["language", "method", "long", "seed"])],
    of_corpus: options.OfCorpus,
    loading: options.Loading,
) -> None:
    """Build a study from labelled documents and a model, or from finished runs."""
    from chunkwise.corpus.documents import Corpus
    from chunkwise.corpus.results import Run
    from chunkwise.study import design, power, wording

    if (bool(run), corpus is None, model is None) not in ((True,) * 3, (False,) * 3):
        raise InputError("Give a corpus and --model; or instead of both, --run twice.")
    check_whole("questions", questions, 2, design.MOST_QUESTIONS)
    if not 0 < top < 1:
        raise InputError(f"top is a share between 0 and 1 (0.1 is 10%), not {brief(top)}.")
    design.check_unused(out)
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
        for note in documents.table.notes.values():
            say(f"Note: {note}")
        with resumable(out), results_only():
            runs, labels = _explained(chosen, str(model), loading, out, explaining, quiet)
    pairs = design.explained_twice(runs, questions, seed)
    for note in design.create_study(out, pairs, labels, top, size):
        say(f"Note: {note}")
    lines = [
        f"A study of {counted(questions, 'question')} is in {out}.",
        f"Recruit {size.participants:,} people for each of its three conditions, "
        f"{3 * size.participants:,} in all, and some more for those who drop out.",
        f"That has a chance of {1 - beta:.0%} to tell an accuracy of {accuracies[0]:.1%} from "
        f"{accuracies[1]:.1%}, at α {alpha:g} shared by three pairs, if one person's answers "
        f"correlate by {correlation:.3f}.",
        f"Edit {out / wording.FILE_NAME}, then: chunkwise study serve {out}",
    ]
    print(*map(one_line, lines), sep="\n")


@study.command()
@options.command
def serve(
    folder: _Folder,
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    public_name: _PublicName = None,
    require_id: _RequireId = False,
) -> None:
    """Serve a study to its participants."""
    from chunkwise.survey import server

    server.serve(folder, host, port, public_name, require_id, say)


@study.command()
@options.command
def analyze(
    source: _Source,
    as_json: options.Json = False,
    html: options.Html = None,
    csv: _Csv = None,
    alpha: _Alpha = 0.05,
    questions: _Expected = None,
    *,
    of_table: options.OfTable,
) -> None:
    """Compare accuracy, time and information rate among the conditions."""
    from chunkwise.study.analysis import analyse
    from chunkwise.study.store import opened
    from chunkwise.views import study as report
    from chunkwise.views.export import write_csv

    if csv and not source.is_dir():
        raise InputError("--csv writes a study's answers, and this is no study; leave it out.")
    check_apart(html, csv)
    for path in filter(None, (html, csv)):
        check_writable(path, source)
    questions = None if questions is None else check_whole("questions", questions, 1)
    analysis = analyse(_answers(source, questions, *of_table.values()), alpha)
    if as_json:
        print(analysis.to_json(indent=2))
    else:
        report.show(analysis)
    if html is not None:
        write_file(html, report.page(analysis))
        say(f"Wrote {html}")
    if csv is not None:
        with opened(source) as own, replacing(csv) as stream:
            write_csv(own.answers(), stream)
        say(f"Wrote {csv}")


def _answers(source: Path, *of_a_table: Any) -> "Answers":
    from chunkwise.study.answers import from_study, from_table

    if source.is_dir() and any(of_a_table):
        raise InputError("--questions, --encoding and --sheet are for a table; leave them out.")
    return from_study(source) if source.is_dir() else from_table(source, *of_a_table)


def _expected(effect: str | None, pilot: Path | None) -> tuple[tuple[float, ...], float]:
    """Return two accuracies, and the correlation between one person's answers."""
    from chunkwise.study.analysis import analyse

    if pilot is None:
        return numbers("--effect", effect or _USUAL_EFFECT, float), _USUAL_CORRELATION
    if effect is not None:
        raise InputError("Give --effect or --pilot, not both.")
    found = analyse(_answers(pilot, None))
    compared = [found.conditions.get(name) for name in ("token", "sentence")]
    if not all(each and each.participants > 1 for each in compared):
        raise InputError("A pilot needs two people in each of token and sentence; or use --effect.")
    return tuple(each.correct / each.answers for each in compared if each), found.correlation


def _explained(
    chosen: list["Item"],
    name: str,
    loading: Chosen,
    out: Path,
    settings: dict[str, Any],
    quiet: bool,
) -> tuple[list["Run"], tuple[str, ...]]:
    """Return both runs and the model's labels, which are matched to the true ones first."""
    from chunkwise.corpus.explaining import explain_corpus
    from chunkwise.models.load import load_model
    from chunkwise.study.design import label_names

    model, runs = load_model(name, **loading), []
    with model.borrowed():
        labels = model.predict([str(chosen[0].text)], lambda _: None).labels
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
    return runs, labels
