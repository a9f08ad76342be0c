"""The commands that make a run and use it: ``run``, ``export``, ``compare`` and ``purge``."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import (
    NOT_PASSED,
    SOME_NOT_DONE,
    UNFINISHED,
    results_only,
    resumable,
    say_notes,
    write_and_show,
)
from chunkwise.cli.options import argument, flag, flag_for, option
from chunkwise.errors import counted, listed
from chunkwise.files.output import Work, output_files
from chunkwise.options import for_reader
from chunkwise.progress import say
from chunkwise.runs.corpus.options import THEMES_CHECKED
from chunkwise.runs.gate import check_share
from chunkwise.text.printable import one_line
from chunkwise.views import render

if TYPE_CHECKING:
    from chunkwise.runs.results import Run

_PROBLEMS_SHOWN, _FIELDS_SHOWN = 5, 8
_CAPS = ("max_calls", "max_tokens")
PAIR_COLUMN = option(None, "For a model of pairs: the column of second texts.", "NAME")
OTHER_COLUMNS = option(
    None, "Columns that the model reads beside the texts, such as a tier; not explained.", "A,B"
)


def run(
    corpus: Path = options.CORPUS,
    model: str = option(..., options.MODEL_HELP, "NAME"),
    out: Path = options.OUT,
    as_json: bool = options.JSON,
    quiet: bool = options.QUIET,
    pair_column: str | None = PAIR_COLUMN,
    other_columns: list[str] | None = OTHER_COLUMNS,
    answer_column: str | None = option(
        None,
        "For a model that writes answers: a log's answers, or its chats that end with one. By "
        "default the model is asked for its own.",
        "NAME",
    ),
    label: str | None = options.LABEL,
    check_themes: int = option(
        THEMES_CHECKED, "Count the decisions that change without each of the top N themes.", "N"
    ),
    *,
    of_corpus: options.OfCorpus,
    running: options.Running,
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Explain every document of a corpus, or every answer to a log of questions.

    If it is interrupted, the same command goes on from where it stopped.
    """
    from chunkwise.runs.explain_corpus import explain_corpus

    chosen = of_corpus | running | explaining | loading
    chosen["other_columns"] = ",".join(other_columns) if other_columns else None
    chosen |= {"pair_column": pair_column, "answer_column": answer_column, "label": label}
    chosen["check_themes"] = check_themes
    with resumable(out), results_only():
        done = explain_corpus(model, corpus, out, progress=not quiet, **chosen)
    counts, tokens = done.counts, done.tokens
    is_unfinished = bool(counts["waiting"] or done.checks_waiting)
    caps = [flag_for(name) for name in _CAPS if chosen[name] is not None]
    if quiet:  # otherwise they were shown as they came
        say_notes(done.notes)
    if as_json:
        spent = {"calls": done.calls, "tokens": tokens} if tokens else {"calls": done.calls}
        print(json.dumps(counts | spent))
    else:
        totals, *rest = map(one_line, _summary(done, counts, tokens, caps))
        print(totals)
        if done.holds_answers:
            _show_answers(done)
        elif check_themes and not is_unfinished and (themes := done.themes()):
            render.show(themes)
            print()
        print(*rest, sep="\n", end="\n" if rest else "")
    if is_unfinished and running["max_calls"] != 0:  # 0 asks only for the estimate
        raise typer.Exit(UNFINISHED)
    if counts["failed"] or counts["skipped"]:
        raise typer.Exit(SOME_NOT_DONE)


def _summary(done: "Run", counts: dict[str, int], tokens: int | None, caps: list[str]) -> list[str]:
    by_status = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    total, calls = counted(sum(counts.values()), "document"), counted(done.calls, "model call")
    billed = f" of {counted(tokens, 'token')} in all" if tokens else ""
    lines = [f"{total}: {by_status}. {calls}{billed}."]
    if sizes := _field_importance(done):
        lines.append(f"How much each field matters, as its mean absolute value: {sizes}.")
    for each in islice(done.problems(), _PROBLEMS_SHOWN):
        reason = for_reader(str(each.reason))
        lines.append(f"{each.status.capitalize()}: {one_line(each.id, 40)} ({reason})")
    if (more := counts["failed"] + counts["skipped"] - _PROBLEMS_SHOWN) > 0:
        lines.append(f"Any export has the reasons for these and {more:,} more.")
    if counts["failed"]:
        lines.append("To try the failed ones again, add --retry-failed.")
    if counts["waiting"] or done.checks_waiting:
        left = "" if counts["waiting"] else ", with the top themes still to check"
        lines.append(f"Stopped at {' or '.join(caps)}{left}. To go on, run again.")
        if not counts["explained"] and "--max-tokens" in caps:
            lines.append("The cap may be too low for one document: raise it, or add --cache.")
    if counts["explained"]:
        lines.append(f"For a report: chunkwise export {done.folder} --format html")
    return lines


def _show_answers(done: "Run") -> None:
    from chunkwise.runs.jobs.store import reading
    from chunkwise.views.reports.run_answers import AnswersOverview

    with reading(done.folder) as store:
        render.show(AnswersOverview(store, ["explained"], None, ()))


def _field_importance(done: "Run") -> str:
    fields = done.field_importance()
    if done.holds_answers and len(fields) < 2:  # the answers' leaning has said as much
        return ""
    sizes = [f"{one_line(name, 40)} {it.value:.3g}" for name, it in fields.items()]
    return ", ".join(sizes[:_FIELDS_SHOWN] + ["…"] * (len(sizes) > _FIELDS_SHOWN))


def export(
    folder: Path = argument(..., "The folder that chunkwise run wrote.", "DIR"),
    format: str | None = option(
        None, "jsonl, csv, parquet, xlsx or html; by default the ending of --to.", "NAME"
    ),
    to: Path | None = option(
        None,
        "The file to write. By default jsonl and csv are printed, and the others go in DIR.",
        "FILE",
    ),
    limit: int | None = option(None, "Export only the first N documents.", "N"),
    overwrite: bool = options.OVERWRITE,
    with_set_aside: bool = flag(
        "--with-set-aside", "Also export documents that have since left the corpus."
    ),
) -> None:
    """Write a run's explanations as data, or as an offline report."""
    from chunkwise.runs.results import EXPORT_NAMES, Run

    folder = Run(folder).folder
    is_piped = to == Path("-")
    format = render.export_format(None if is_piped else to, format)
    if to is None and format in EXPORT_NAMES:
        to = folder / EXPORT_NAMES[format]
    target = sys.stdout.buffer if to is None or is_piped else to
    say_notes(render.export_run(folder, target, format, limit, overwrite, with_set_aside))
    if isinstance(target, Path):
        say(f"Wrote {target}")


def compare(
    a: Path = argument(
        ..., "The earlier run: a folder from chunkwise run --out or chunkwise reasons --work.", "A"
    ),
    b: Path = argument(..., "The later run, of the same texts or rows.", "B"),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    overwrite: bool = options.OVERWRITE,
    details: bool = options.DETAILS,
    fail_above: float | None = option(
        None, "Exit with 4 if more than this share of the decisions changed, such as 0.01.", "SHARE"
    ),
) -> None:
    """Say which decisions changed between two runs, and why."""
    from chunkwise.runs.compare.run import compare as compare_runs
    from chunkwise.runs.compare.run import inputs_of

    if fail_above is not None:
        check_share(fail_above)
    inputs = [*inputs_of(a), *inputs_of(b)] if html else []
    [page] = output_files(Work.COMPARISON, (html, "html"), inputs=inputs, overwrite=overwrite)
    found = compare_runs(a, b)
    write_and_show(found, as_json, {page: render.to_html}, details=details)
    if fail_above is not None:
        apply_gate(fail_above, found.objections(fail_above))


def apply_gate(fail_above: float, objections: list[str]) -> None:
    if objections:
        say(f"Did not pass --fail-above {fail_above:g}: {'; '.join(objections)}.")
        raise typer.Exit(NOT_PASSED)
    say(f"Passed --fail-above {fail_above:g}.")


def purge(folder: Path = argument(..., "The folder of a run or an audit.", "DIR")) -> None:
    """Erase from a run the documents that have left its corpus."""
    from chunkwise.runs.results import purge as erase

    purged = erase(folder)
    print(one_line(f"Erased {counted(purged.documents, 'document')} from {folder}."))
    if not purged.documents:
        print("To erase a document, remove it from the corpus and run again before you purge.")
    if purged.removed:
        names = listed(path.name for path in purged.removed)
        print(f"Removed {names}, which chunkwise export makes again.")
    say_notes(purged.notes())
