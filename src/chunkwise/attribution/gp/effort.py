"""How much computation to spend on choosing a game's calls. Importing this loads no SciPy."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# A round's arithmetic takes about a millisecond a player, and small rounds save about one call
# for every five players. So they pay only where a call takes longer than this.
_SECONDS_WORTH_SMALL_ROUNDS = 0.006


@dataclass(frozen=True)
class Effort:
    """How often the process is refitted, and how thoroughly."""

    growth: tuple[float, float]  # the least and greatest factor by which a round adds calls
    calls_fitted: int  # the most calls that the kernel is fitted to, since the cost is cubic
    steps: int  # of the optimiser in that fit


THOROUGH = Effort(growth=(1.15, 1.45), calls_fitted=400, steps=20)
LIGHT = Effort(growth=(1.5, 2.5), calls_fitted=256, steps=8)
# With many players a call tells little, so that small rounds save next to nothing.
_WIDE = Effort(growth=(1.3, 2.0), calls_fitted=300, steps=8)
_FEW_PLAYERS = 40


def effort_for(seconds: float | None, players: int) -> Effort:
    """Choose by the time of a call. An unknown time counts as slow, as calls may cost money."""
    if seconds is not None and seconds < _SECONDS_WORTH_SMALL_ROUNDS:
        return LIGHT
    return THOROUGH if players <= _FEW_PLAYERS else _WIDE


def one_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread. The matrices are small, and the model needs the other cores."""
    return _ONE_THREAD


class _OneThread:
    """A shared limit on BLAS. It is process-wide, so only the last thread to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


_ONE_THREAD = _OneThread()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
