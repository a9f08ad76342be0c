"""How much arithmetic a game's calls are worth."""

from dataclasses import dataclass

# A round's arithmetic takes about a millisecond a player, and small rounds save about one call
# for every five players. So they pay only where a call takes longer than this.
_SECONDS_WORTH_SMALL_ROUNDS = 0.006


@dataclass(frozen=True)
class Effort:
    growth: tuple[float, float]  # the least and the most that the calls made grow by in a round
    calls_fitted: int  # by the kernel, whose fit is cubic in them
    steps: int  # of that fit


THOROUGH = Effort(growth=(1.15, 1.45), calls_fitted=400, steps=20)
LIGHT = Effort(growth=(1.5, 2.5), calls_fitted=256, steps=8)
# With many players a call tells little, so that small rounds save next to nothing.
_WIDE = Effort(growth=(1.3, 2.0), calls_fitted=300, steps=8)
_FEW_PLAYERS = 40


def effort_for(seconds: float | None, players: int) -> Effort:
    """A call of unknown cost is taken to be dear, since it may be paid for."""
    if seconds is not None and seconds < _SECONDS_WORTH_SMALL_ROUNDS:
        return LIGHT
    return THOROUGH if players <= _FEW_PLAYERS else _WIDE
