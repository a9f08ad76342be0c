"""``chunkwise export``."""

import sys
from pathlib import Path

from chunkwise.cli import options
from chunkwise.cli.messages import say_notes
from chunkwise.cli.options import argument, flag, option
from chunkwise.progress import say


def export(
    folder: Path = argument(..., "The folder that chunkwise run wrote.", "DIR"),
    format: str | None = option(
        None, "jsonl, csv, parquet, xlsx or html; by default as --to ends.", "NAME"
    ),
    to: Path | None = option(
        None,
        "The file to write; by default standard output, or for the last three, in DIR.",
        "FILE",
    ),
    limit: int | None = option(None, "Take only so many documents, the first.", "N"),
    overwrite: bool = options.OVERWRITE,
    with_set_aside: bool = flag("--with-set-aside", "Add the documents that have left the corpus."),
) -> None:
    """Write a run's explanations as data, or as an offline report."""
    from chunkwise.runs.purging import EXPORT_NAMES
    from chunkwise.runs.results import Run
    from chunkwise.views import export as exports

    folder = Run(folder).folder
    piped = to == Path("-")
    format = exports.format_of(None if piped else to, format)
    if to is None and format in EXPORT_NAMES:
        to = folder / EXPORT_NAMES[format]
    target = sys.stdout.buffer if to is None or piped else to
    say_notes(exports.export(folder, target, format, limit, overwrite, with_set_aside))
    if isinstance(target, Path):
        say(f"Wrote {target}")
