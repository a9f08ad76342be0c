"""The tokens that a served model has cost, and the cap on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition

from chunkwise.errors import Stopped


class Spending:
    def __init__(self, cap: int | None) -> None:
        self._cap, self._changed = cap, Condition()
        self._spent = self._reserved = 0

    def check(self, tokens: int) -> None:
        if not self._has_room(tokens):
            raise Stopped(
                f"Stopped after {self._spent:,} tokens, since going on might pass max_tokens, the "
                f"cap of {self._cap:,} on all calls together. Raise it to go on; with a cache, no "
                "answer is paid for twice."
            )

    @contextmanager
    def reserving(self, most: int) -> Iterator[None]:
        """Set aside the most that a request can cost, so that those in flight cannot overdraw."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_room(most) or not self._reserved)
            self.check(most)
            self._reserved += most
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= most
                self._changed.notify_all()

    def add(self, tokens: int) -> None:
        with self._changed:
            self._spent += tokens

    def _has_room(self, tokens: int) -> bool:
        return self._cap is None or self._spent + self._reserved + tokens <= self._cap
