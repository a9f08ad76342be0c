"""``chunkwise compare``."""

from pathlib import Path

from chunkwise.cli import options
from chunkwise.cli.messages import deliver
from chunkwise.cli.options import argument
from chunkwise.files.output import check_writable

_FOLDER = "the folder of chunkwise run --out, or of chunkwise reasons --work."


def compare(
    a: Path = argument(..., f"The earlier run: {_FOLDER}", "A"),
    b: Path = argument(..., "The later run, of the same texts or rows.", "B"),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
) -> None:
    """Say which decisions changed between two runs, and why."""
    from chunkwise.comparing.run import compare as run
    from chunkwise.comparing.run import inputs_of
    from chunkwise.views.comparison import page, show

    if html is not None:
        check_writable(html, *inputs_of(a), *inputs_of(b))
    deliver(run(a, b), as_json, show, html, page)
