"""What every page shares: templates that escape all they are given, and an axis for bars."""

from collections.abc import Iterable
from functools import cache

import jinja2

from chunkwise.text.printable import one_line, printable
from chunkwise.views.wording import percent


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chunkwise.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(one_line=one_line, printable=printable, percent=percent)
    return environment


class Axis:
    """Places in per cent of a chart that just holds some values."""

    def __init__(self, values: Iterable[float]) -> None:
        ends = list(values)
        self._low, self._range = min(ends), (max(ends) - min(ends)) or 1.0

    def at(self, value: float) -> float:
        return round(100 * (value - self._low) / self._range, 2)

    def between(self, first: float, second: float) -> str:
        """As CSS."""
        left, right = sorted([self.at(first), self.at(second)])
        return f"left: {left}%; width: {right - left:.2f}%"
