"""The one way into the views, for results and for commands.

Importing this module loads nothing else. Each function imports the view that it needs when it is
called, so a result can offer ``to_html()`` and still be imported without Jinja, Rich or matplotlib.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from chunkwise.errors import check_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from rich.console import Console

# The name of a result's class, and the module that reports on it.
REPORTS = {
    "Analysis": "chunkwise.views.study",
    "Audit": "chunkwise.views.audit",
    "Comparison": "chunkwise.views.comparison",
    "Explanation": "chunkwise.views.page",
    "ReasonsRun": "chunkwise.views.reasons",
    "Scorecard": "chunkwise.views.scorecard",
}


def to_html(result: object, whole_page: bool = True) -> str:
    """Return a self-contained page, or a fragment of one for a notebook."""
    module = _module_for(result)
    if hasattr(module, "render"):
        return str(module.render(result, whole_page))
    return str(module.page(result) if whole_page else module.page(result, whole_page=False))


def show(result: Any, top: int = 5, console: "Console | None" = None) -> None:
    """Print a result in the terminal. ``top`` is how many of an explanation's chunks are listed."""
    from chunkwise.views import tables, terminal

    if hasattr(module := _module_for(result), "show"):
        module.show(result)
    else:
        terminal.show(result, console or tables.console(), top)


def summary(result: object) -> Any:
    """Return the gist of a result: a study's in a few lines, or a table's reasons as JSON data."""
    return _module_for(result).summary(result)


def plot(explanation: Any, count: int) -> "Figure":
    from chunkwise.views.plot import plot

    return plot(explanation, count)


def check_picture(count: int) -> None:
    """Refuse a picture that could not be drawn, before any work is spent on its explanation."""
    from chunkwise.views.plot import MOST_BARS

    check_whole("top, for a picture,", count, 1, MOST_BARS)


def picture(explanation: Any, count: int, format: str) -> tuple[bytes, bool]:
    """Return a PNG or an SVG, and whether a PNG's font lacked some of the characters."""
    from chunkwise.views.plot import picture

    return picture(plot(explanation, count), format)


def export_format(to: Path | None, stated: str | None) -> str:
    """Return the format of a run's export: as stated, or else as the file's name ends."""
    from chunkwise.views.export import format_of

    return format_of(to, stated)


def export_run(
    folder: Path,
    to: Path | IO[bytes],
    format: str | None,
    limit: int | None,
    overwrite: bool,
    with_set_aside: bool,
) -> tuple[str, ...]:
    """Write a run as data or as a page, and return notes on anything left out."""
    from chunkwise.views.export import export

    return export(folder, to, format, limit, overwrite, with_set_aside)


def export_reasons(portfolio: Any, to: IO[bytes], format: str) -> list[str]:
    """Write a table's reasons as a page or a table, and return notes on anything left out."""
    from chunkwise.views.portfolio import write_report
    from chunkwise.views.reasons import write_table

    return write_report(portfolio, to) if format == "html" else write_table(portfolio, to, format)


def _module_for(result: object) -> ModuleType:
    for kind in type(result).__mro__:
        if kind.__name__ in REPORTS:
            return import_module(REPORTS[kind.__name__])
    raise TypeError(f"There is no report on a {type(result).__name__}; add one to REPORTS.")
