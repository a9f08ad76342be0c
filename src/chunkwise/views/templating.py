"""What every page shares: templates that escape all they are given, and an axis for bars."""

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.resources import files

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


def script_named(name: str) -> tuple[str, str]:
    """Return a script, and the digest by which a page's security policy allows it."""
    script = (files("chunkwise.views") / "templates" / name).read_text(encoding="utf-8")
    return script, b64encode(sha256(script.encode()).digest()).decode()


class Axis:
    """An axis gives places in per cent of a chart that just holds some values."""

    def __init__(self, values: Iterable[float]) -> None:
        ends = list(values)
        self._low, self._range = min(ends), (max(ends) - min(ends)) or 1.0

    def at(self, value: float) -> float:
        return round(100 * (value - self._low) / self._range, 2)

    def between(self, first: float, second: float) -> str:
        """Return the stretch between two values as CSS."""
        left, right = sorted([self.at(first), self.at(second)])
        return f"left: {left}%; width: {right - left:.2f}%"
