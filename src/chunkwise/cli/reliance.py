"""``chunkwise reliance``, and its gate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import SOME_NOT_DONE, results_only, write_and_show
from chunkwise.cli.options import Chosen, Flags, option
from chunkwise.cli.runs import OTHER_COLUMNS, PAIR_COLUMN, apply_gate
from chunkwise.errors import InputError, Stopped, find_name
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import Work, output_files
from chunkwise.models.load import files_of, inputs_of
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared
from chunkwise.progress import say
from chunkwise.runs.gate import check_share
from chunkwise.runs.reliance.edits import SETTINGS
from chunkwise.text.structure import KINDS
from chunkwise.views import render

if TYPE_CHECKING:
    from chunkwise.runs.themes.record import Theme

_FOR_ANSWERS = ("answer_tokens", "measure", "still_made")
_LOADING = [name for name in declared(ModelOptions) if name not in ("cache", *_FOR_ANSWERS)]


def reliance(
    corpus: Path = options.CORPUS,
    model: str = option(..., options.MODEL_HELP, "NAME"),
    matching: list[str] | None = option(
        None, "Cut the chunks that hold this phrase, in any case or spacing. May repeat.", "TEXT"
    ),
    pattern: str | None = option(None, "Cut the chunks that match this expression.", "REGEX"),
    kind: str | None = option(None, f"Cut, or search in, these: {', '.join(KINDS)}.", "NAME"),
    field: str | None = option(None, "The field or role to cut, search or insert into.", "NAME"),
    theme: str | None = option(None, "Cut this theme of --run, given by its name.", "NAME"),
    run: Path | None = option(None, "The folder of the run that found --theme.", "DIR"),
    insert: str | None = option(None, "Add this text to the documents that lack it.", "TEXT"),
    position: str = option("end", "Where it is added: end or start.", "PLACE"),
    by: str | None = option(
        None, "What is cut around a match: by default its sentence; word cuts least.", "CHUNK"
    ),
    fail_above: float | None = option(
        None,
        "Exit with 4 if more than this share of their decisions change, such as 0.01, or if "
        "nothing could be tested.",
        "SHARE",
    ),
    label: str | None = option(None, "The label whose probability is reported.", "NAME"),
    max_calls: int | None = option(
        None, "Make no call if it might take more than N; 0 only states the cost.", "N"
    ),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    overwrite: bool = options.OVERWRITE,
    details: bool = options.DETAILS,
    quiet: bool = options.QUIET,
    pair_column: str | None = PAIR_COLUMN,
    other_columns: list[str] | None = OTHER_COLUMNS,
    *,
    of_corpus: options.OfCorpus,
    settings: Annotated[Chosen, Flags(Settings, SETTINGS)],
    loading: Annotated[Chosen, Flags(ModelOptions, _LOADING)],
) -> None:
    """Count the decisions that change without a phrase, a field or a theme, or with one added."""
    from chunkwise.runs.corpus_reliance import reliance as measure

    if fail_above is not None:
        check_share(fail_above)
    inputs = [corpus, *inputs_of(model, loading), *files_of(by)]
    [page] = output_files(Work.RELIANCE, (html, "html"), inputs=inputs, overwrite=overwrite)
    chosen = of_corpus | settings | loading
    chosen |= {"pattern": pattern, "kind": kind, "field": field, "theme": _theme(theme, run)}
    chosen |= {"insert": insert, "position": position, "by": by, "label": label}
    chosen |= {"max_calls": max_calls, "pair_column": pair_column}
    chosen["other_columns"] = ",".join(other_columns) if other_columns else None
    try:
        with results_only():
            found = measure(model, corpus, matching or None, progress=not quiet, **chosen)
    except Stopped as stop:
        if max_calls != 0 or fail_above is not None:
            raise
        return say(str(stop))
    write_and_show(found, as_json, {page: render.to_html}, details=details)
    if fail_above is not None:
        apply_gate(fail_above, found.objections(fail_above))
    if found.failed or found.skipped:
        raise typer.Exit(SOME_NOT_DONE)


def _theme(name: str | None, folder: Path | None) -> "Theme | None":
    from chunkwise.runs.results import Run

    if name is None and folder is None:
        return None
    if name is None or folder is None:
        raise InputError("--theme and --run go together: a theme's name, and the run that has it.")
    themes = Run(folder).themes()
    if not themes:
        raise InputError(f"The run in {folder} has no theme; give a phrase with --matching.")
    # The same words may be a theme of several fields, or count for several labels.
    named: dict[str, Theme] = {}
    for place, it in enumerate(themes, 1):
        named[f"{it.name} ({place})" if it.name in named else it.name] = it
    return named[find_name("theme", name, named)]
