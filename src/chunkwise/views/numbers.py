"""How every view writes a number: its decimals, its minus sign and its interval."""

from dataclasses import dataclass
from math import floor, log10


@dataclass(frozen=True)
class NumberFormat:
    """A way to write numbers that belong together. Call it with a number."""

    decimals: int
    signed: bool = False  # with a plus, unless the number rounds to zero
    factor: float = 1  # 100 writes a share as percentage points

    def __call__(self, value: float) -> str:
        rounded = round(self.factor * value, self.decimals)
        sign = "+" if self.signed and rounded else ""
        return _with_minus_sign(f"{rounded:{sign}z,.{self.decimals}f}")

    def interval(self, low: float, high: float) -> str:
        return f"{self(low)} to {self(high)}"


def decimals_for(largest: float, digits: int, least: int = 2, most: int = 6) -> int:
    """Return the decimals that show the largest of some numbers with so many significant digits."""
    magnitude = floor(log10(largest)) if largest > 0 else 0
    return min(max(digits - 1 - magnitude, least), most)


def significant(value: float, digits: int) -> str:
    """Write a number that stands alone, with no others to share its decimals."""
    return _with_minus_sign(f"{value:,.{digits}g}")


def percent(probability: float) -> str:
    """Write a probability, and never round it to certainty."""
    if 0 < probability < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < probability < 1 else f"{probability:.1%}"


def _with_minus_sign(written: str) -> str:
    return written.replace("-", "−")
