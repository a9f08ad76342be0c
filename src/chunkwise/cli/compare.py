"""``chunkwise compare``."""

from pathlib import Path

from chunkwise.cli import options
from chunkwise.cli.messages import write_and_show
from chunkwise.cli.options import argument
from chunkwise.files.output import Work, output_files

_FOLDER = "the folder of chunkwise run --out, or of chunkwise reasons --work."


def compare(
    a: Path = argument(..., f"The earlier run: {_FOLDER}", "A"),
    b: Path = argument(..., "The later run, of the same texts or rows.", "B"),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    overwrite: bool = options.OVERWRITE,
) -> None:
    """Say which decisions changed between two runs, and why."""
    from chunkwise.runs.compare.run import compare as run
    from chunkwise.runs.compare.run import inputs_of
    from chunkwise.views.comparison import page, show

    inputs = [*inputs_of(a), *inputs_of(b)] if html else []
    [report] = output_files(Work.COMPARISON, (html, "html"), inputs=inputs, overwrite=overwrite)
    write_and_show(run(a, b), as_json, show, {report: page})
