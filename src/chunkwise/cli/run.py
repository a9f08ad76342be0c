"""``chunkwise run``."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, say
from chunkwise.cli.options import flag, option
from chunkwise.errors import counted
from chunkwise.text.printable import one_line

if TYPE_CHECKING:
    from chunkwise.corpus.results import Run

SOME_NOT_EXPLAINED = 3  # the exit status
_PROBLEMS_SHOWN = 5

_Corpus = Annotated[
    Path, typer.Argument(help="A table file, or a folder of .txt files.", metavar="CORPUS")
]
_Model = Annotated[str, option(options.MODEL_HELP, "NAME")]
_Out = Annotated[Path, option("The folder for the results; the same one again resumes.", "DIR")]
_TextColumn = Annotated[str | None, option("The column of texts, if it is not clear.", "NAME")]
_IdColumn = Annotated[str | None, option("The column of ids.", "NAME")]
_LabelColumn = Annotated[str | None, option("The column of true labels.", "NAME")]
_PairColumn = Annotated[str | None, option("The second text, for a model of pairs.", "NAME")]
_MaxCalls = Annotated[
    int | None, option("Stop within this many model calls; 0 only estimates.", "N")
]
_Retry = Annotated[bool, flag("--retry-failed", "Try the documents that failed again.")]
_Executor = Annotated[str, option("local or ray.", "NAME")]
_Address = Annotated[str | None, option("A Ray cluster to join; by default a local one.", "HOST")]
_Workers = Annotated[int | None, option("Ray workers; by default as many as fit.", "N")]
_Cpus = Annotated[float | None, option("CPUs for each Ray worker; by default 1.", "N")]
_Gpus = Annotated[float | None, option("GPUs for each Ray worker; may be a fraction.", "N")]


@options.with_option_groups
def run(
    corpus: _Corpus,
    model: _Model,
    out: _Out,
    text_column: _TextColumn = None,
    id_column: _IdColumn = None,
    label_column: _LabelColumn = None,
    pair_column: _PairColumn = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    limit: options.Limit = None,
    max_calls: _MaxCalls = None,
    retry_failed: _Retry = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    executor: _Executor = "local",
    address: _Address = None,
    workers: _Workers = None,
    cpus_per_worker: _Cpus = None,
    gpus_per_worker: _Gpus = None,
    label: options.Label = None,
    *,
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Explain every document of a corpus, saving each as it is finished."""
    from chunkwise.corpus.run import explain_corpus

    try:
        with results_only():
            done = explain_corpus(
                model,
                corpus,
                out,
                text_column=text_column,
                id_column=id_column,
                label_column=label_column,
                pair_column=pair_column,
                encoding=encoding,
                sheet=sheet,
                limit=limit,
                max_calls=max_calls,
                retry_failed=retry_failed,
                executor=executor,
                address=address,
                workers=workers,
                cpus_per_worker=cpus_per_worker,
                gpus_per_worker=gpus_per_worker,
                progress=not quiet,
                label=label,
                **vars(explaining),
                **loading.arguments(),
            )
    except KeyboardInterrupt:
        say(f"Interrupted. What was finished is in {out}, and the same command will resume.")
        raise
    counts = done.counts
    for note in done.notes if quiet else ():
        say(f"Note: {note}")
    if as_json:
        print(json.dumps({**counts, "calls": done.calls}))
    else:
        print(*map(one_line, _summary(done, counts)), sep="\n")
    if counts["failed"] or counts["skipped"]:
        raise typer.Exit(SOME_NOT_EXPLAINED)


def _summary(done: "Run", counts: dict[str, int]) -> list[str]:
    told = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    total, calls = counted(sum(counts.values()), "document"), counted(done.calls, "model call")
    lines = [f"{total}: {told}. {calls}."]
    problems = islice(done.problems(), _PROBLEMS_SHOWN)
    lines += [
        f"{each.status.capitalize()}: {one_line(each.id, 40)} ({each.reason})" for each in problems
    ]
    if (more := counts["failed"] + counts["skipped"] - _PROBLEMS_SHOWN) > 0:
        lines.append(f"Any export has the reasons for these and {more:,} more.")
    if counts["failed"]:
        lines.append("To try the failed ones again, add --retry-failed.")
    if counts["waiting"]:
        lines.append("Stopped at --max-calls. To go on, run again.")
    if counts["explained"]:
        lines.append(f"For a report: chunkwise export {done.folder} --format html")
    return lines
