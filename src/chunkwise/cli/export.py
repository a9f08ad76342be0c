"""``chunkwise export``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from chunkwise.cli import options
from chunkwise.cli.options import option
from chunkwise.progress import say

_Folder = Annotated[Path, Argument(help="The folder that chunkwise run wrote.", metavar="DIR")]
_Format = Annotated[
    str | None, option("jsonl, csv, parquet, xlsx or html; by default as --to ends.", "NAME")
]
_To = Annotated[
    Path | None,
    option("The file to write; by default standard output, or for the last three, in DIR.", "FILE"),
]
_Limit = Annotated[int | None, option("Take only so many documents, the first.", "N")]
_NAMES = {"parquet": "chunks.parquet", "xlsx": "chunks.xlsx", "html": "report.html"}


@options.command
def export(folder: _Folder, format: _Format = None, to: _To = None, limit: _Limit = None) -> None:
    """Write a run's explanations as data, or as an offline report."""
    from chunkwise.corpus.results import Run
    from chunkwise.views import export as exports

    folder = Run(folder).folder
    piped = to == Path("-")
    format = exports.format_of(None if piped else to, format)
    if to is None and format in _NAMES:
        to = folder / _NAMES[format]
    target = sys.stdout.buffer if to is None or piped else to
    for note in exports.export(folder, target, format, limit):
        say(f"Note: {note}")
    if isinstance(target, Path):
        say(f"Wrote {target}")
