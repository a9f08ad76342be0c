"""How a model reports its calls, and learns that the user has stopped the work."""

from typing import Protocol


class BatchCounter(Protocol):
    """What a model tells about each batch of inputs that it scores."""

    def before_batch(self) -> None:
        """Raise ``Stopped`` if the user has stopped the work, so that the batch is not started."""

    def count(self, calls: int) -> None:
        """Record that a batch of this many inputs has been scored."""


class StopsOnly:
    """A counter for passes that can be stopped like any other, but are not calls of their own."""

    def __init__(self, counter: BatchCounter) -> None:
        self.before_batch = counter.before_batch

    def count(self, calls: int) -> None:
        pass


class _NotCounted:
    def before_batch(self) -> None:
        pass

    def count(self, calls: int) -> None:
        pass


NOT_COUNTED: BatchCounter = _NotCounted()
