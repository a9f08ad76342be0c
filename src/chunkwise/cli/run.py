"""``chunkwise run``."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import SOME_NOT_DONE, UNFINISHED, results_only, resumable, say_notes
from chunkwise.cli.options import option
from chunkwise.errors import counted
from chunkwise.text.printable import one_line

if TYPE_CHECKING:
    from chunkwise.runs.results import Run

_PROBLEMS_SHOWN = 5
_CAPS = ("max_calls", "max_tokens")


def run(
    corpus: Path = options.CORPUS,
    model: str = option(..., options.MODEL_HELP, "NAME"),
    out: Path = options.OUT,
    as_json: bool = options.JSON,
    quiet: bool = options.QUIET,
    pair_column: str | None = option(None, "The second text, for a model of pairs.", "NAME"),
    label: str | None = options.LABEL,
    *,
    of_corpus: options.OfCorpus,
    running: options.Running,
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Explain every document of a corpus, resumably."""
    from chunkwise.runs.explain_corpus import explain_corpus

    chosen = of_corpus | running | explaining | loading
    with resumable(out), results_only():
        done = explain_corpus(
            model, corpus, out, pair_column=pair_column, progress=not quiet, label=label, **chosen
        )
    counts, tokens = done.counts, done.tokens
    caps = [f"--{name.replace('_', '-')}" for name in _CAPS if chosen[name] is not None]
    say_notes(done.notes if quiet else ())
    if as_json:
        print(json.dumps({**counts, "calls": done.calls} | ({"tokens": tokens} if tokens else {})))
    else:
        print(*map(one_line, _summary(done, counts, tokens, caps)), sep="\n")
    if counts["waiting"] and running["max_calls"] != 0:  # 0 asks only for the estimate
        raise typer.Exit(UNFINISHED)
    if counts["failed"] or counts["skipped"]:
        raise typer.Exit(SOME_NOT_DONE)


def _summary(done: "Run", counts: dict[str, int], tokens: int | None, caps: list[str]) -> list[str]:
    told = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    total, calls = counted(sum(counts.values()), "document"), counted(done.calls, "model call")
    billed = f" of {counted(tokens, 'token')} in all" if tokens else ""
    lines = [f"{total}: {told}. {calls}{billed}."]
    problems = islice(done.problems(), _PROBLEMS_SHOWN)
    lines += [
        f"{each.status.capitalize()}: {one_line(each.id, 40)} ({each.reason})" for each in problems
    ]
    if (more := counts["failed"] + counts["skipped"] - _PROBLEMS_SHOWN) > 0:
        lines.append(f"Any export has the reasons for these and {more:,} more.")
    if counts["failed"]:
        lines.append("To try the failed ones again, add --retry-failed.")
    if counts["waiting"]:
        lines.append(f"Stopped at {' or '.join(caps)}. To go on, run again.")
        if not counts["explained"] and "--max-tokens" in caps:
            lines.append("The cap may be too low for one document: raise it, or add --cache.")
    if counts["explained"]:
        lines.append(f"For a report: chunkwise export {done.folder} --format html")
    return lines
