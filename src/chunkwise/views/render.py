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

    from chunkwise.views.blocks import Report

# The name of a result's class, and the module whose ``report(result, view)`` says what is shown.
REPORTS = {
    "Analysis": "chunkwise.views.reports.study",
    "AnswersOverview": "chunkwise.views.reports.run_answers",
    "AnswerExplanation": "chunkwise.views.reports.answer",
    "Audit": "chunkwise.views.reports.audit",
    "Comparison": "chunkwise.views.reports.comparison",
    "Drift": "chunkwise.views.reports.drift",
    "Explanation": "chunkwise.views.reports.explanation",
    "Portfolio": "chunkwise.views.reports.portfolio",
    "Reliance": "chunkwise.views.reports.reliance",
    "Run": "chunkwise.views.reports.run",
    "RunOverview": "chunkwise.views.reports.run",
    "Scorecard": "chunkwise.views.reports.scorecard",
    "Themes": "chunkwise.views.reports.themes",
}


class Drawn:
    """The base of a result that draws itself in a notebook, as its row of ``REPORTS`` says."""

    def _repr_html_(self) -> str:
        return to_html(self, whole_page=False)


def to_html(result: object, whole_page: bool = True, top: int = 4) -> str:
    """Return a self-contained page, or a fragment of one for a notebook, with ``top`` reasons."""
    from chunkwise.views.html import fragment, page

    report = _report(result, is_page=True, top=top, in_notebook=not whole_page)
    return "".join(page(report)) if whole_page else fragment(report)


def write_html(result: object, to: IO[bytes]) -> None:
    """Write a page piece by piece, which a page with a long list needs."""
    from chunkwise.views.html import page

    to.writelines(piece.encode() for piece in page(_report(result, is_page=True)))


def show(
    result: object, top: int = 5, console: "Console | None" = None, details: bool = False
) -> None:
    """Print a result in the terminal. ``top`` is how many of an explanation's chunks are listed."""
    from chunkwise.views import terminal

    terminal.print_report(_report(result, is_page=False, top=top, details=details), console)


def to_text(result: object) -> str:
    """Return what a terminal shows of a result, without colours or details."""
    from chunkwise.views import terminal

    return terminal.as_text(_report(result, is_page=False, details=None))


def summary(result: object) -> Any:
    """Return the gist of a result: a study's in a few lines, or a table's reasons as JSON data."""
    return _module_for(result).summary(result)


def plot(explanation: Any, count: int) -> "Figure":
    from chunkwise.views.plot import plot

    return plot(explanation, count)


def plot_dependence(dependence: Any) -> "Figure":
    from chunkwise.views.dependence_plot import plot

    return plot(dependence)


def sources(explanation: Any) -> list[str | None]:
    """Say which field, item or message each chunk is from, as a page does."""
    from chunkwise.views.segments import Names

    return list(map(Names(explanation).source, explanation.chunks))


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
    from chunkwise.views.reasons_table import write_table
    from chunkwise.views.reports.portfolio_rows import left_out

    if format != "html":
        return write_table(portfolio, to, format)
    write_html(portfolio, to)
    return left_out(portfolio)


def _report(result: object, **view: Any) -> "Report":
    from chunkwise.views.blocks import View

    report: Report = _module_for(result).report(result, View(**view))
    return report


def _module_for(result: object) -> ModuleType:
    for kind in type(result).__mro__:
        if kind.__name__ in REPORTS:
            return import_module(REPORTS[kind.__name__])
    raise TypeError(f"There is no report on a {type(result).__name__}; add one to REPORTS.")
