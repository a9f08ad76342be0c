"""``chunkwise study create``, ``serve`` and ``analyze``."""

from pathlib import Path
from typing import Annotated

from chunkwise.cli import options
from chunkwise.cli.messages import Files, results_only, resumable, say_notes, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, flag, option
from chunkwise.errors import InputError, counted, needing
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import Work, output_files
from chunkwise.study.options import AnalysisOptions, StudyOptions
from chunkwise.text.printable import one_line
from chunkwise.views import render
from chunkwise.web.options import AddressOptions


def create(
    out: Path = option(..., "The folder to create the study in.", "DIR"),
    corpus: Path | None = argument(None, f"{options.CORPUS_HELP} It needs true labels.", "CORPUS"),
    model: str | None = option(None, options.MODEL_HELP, "NAME"),
    run: list[Path] | None = option(
        None,
        "In place of CORPUS and --model. Give it twice: a run by token, and one by sentence.",
        "DIR",
    ),
    quiet: bool = options.QUIET,
    *,
    designing: Annotated[Chosen, Flags(StudyOptions)],
    explaining: Annotated[Chosen, Flags(Settings, ["language", "method", "long", "seed"])],
    of_corpus: options.OfCorpus,
    loading: options.Loading,
) -> None:
    """Build a study from a model and labelled texts, or from two runs."""
    from chunkwise.study.create import create_study
    from chunkwise.study.wording import WORDING_FILE

    design = StudyOptions(**designing)
    with resumable(out), results_only():
        size, notes = create_study(
            out,
            design,
            corpus=corpus,
            model=model,
            run=run or (),
            reading=of_corpus,
            loading=loading,
            explaining=explaining,
            progress=not quiet,
        )
    say_notes(notes)
    lines = [
        f"A study of {counted(design.questions, 'question')} is in {out}.",
        f"Recruit {size.participants:,} people for each of its three conditions, "
        f"{3 * size.participants:,} in all, and some more for those who drop out.",
        f"That has a chance of {1 - size.beta:.0%} to tell an accuracy of {size.accuracies[0]:.1%} "
        f"from {size.accuracies[1]:.1%}, at α {size.alpha:g} shared by the verdict's six tests, if "
        f"one person's answers correlate by {size.correlation:.3f}.",
        f"Edit {out / WORDING_FILE}, then: chunkwise study serve {out}",
    ]
    print(*map(one_line, lines), sep="\n")


def serve(
    folder: Path = argument(..., "The folder that chunkwise study create wrote.", "DIR"),
    require_id: bool = flag("--require-id", "Refuse links that have no participant id."),
    *,
    address: options.Address,
) -> None:
    """Serve a study to its participants."""
    with needing("Serving a study", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.survey import app

    app.serve(folder, AddressOptions(**address), require_id)


def analyze(
    source: Path = argument(..., "A study's folder, or a table of answers.", "SOURCE"),
    as_json: bool = options.JSON,
    details: bool = options.DETAILS,
    html: Path | None = options.HTML,
    csv: Path | None = option(None, "Also write a study's answers and completion codes.", "FILE"),
    overwrite: bool = options.OVERWRITE,
    *,
    analysing: Annotated[Chosen, Flags(AnalysisOptions)],
    of_table: options.OfTable,
) -> None:
    """Say whether highlights made people more accurate or faster."""
    from chunkwise.study.results import analyze_study, answers_as_csv

    if csv and source.is_file():
        raise InputError("--csv writes a study's answers, and this is no study; leave it out.")
    page, answers = output_files(
        Work.STUDY, (html, "html"), (csv, "csv"), inputs=[source], overwrite=overwrite
    )
    analysis = analyze_study(source, **analysing, **of_table)
    files: Files = {page: render.to_html, answers: answers_as_csv}
    write_and_show(analysis, as_json, files, details=details)
