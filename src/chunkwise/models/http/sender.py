"""Sending many inputs to one service."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Protocol

from chunkwise.errors import ModelError
from chunkwise.models.base import Receive, Streaming
from chunkwise.models.http.client import PERHAPS_TOO_LARGE, Refusal
from chunkwise.models.masker import BatchCounter
from chunkwise.models.outputs import Outputs, check_same_labels, joined
from chunkwise.text.document import ModelInput

CONCURRENCY = 4
_REQUESTS_BEFORE_GROWING = 16
_SECONDS_ASLEEP = 0.5  # at a time, since a server can interrupt a thread only while it is awake


class Service(Protocol):
    """What answers at a URL: a classifier, or a language model with its prompt."""

    largest_batch: int

    @property
    def is_settled(self) -> bool:
        """Whether it is known how the server must be asked. Until then, requests go one by one."""

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        """Ask about one batch. Once ``abandoned`` is set, no request is tried again."""


@dataclass
class OneByOne:
    """A service that takes one input a request, from a server that is known already."""

    ask: Callable[[ModelInput, Event], Outputs]
    is_settled = True
    largest_batch = 1

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        return self.ask(batch[0], abandoned)


class Sender:
    """Many inputs through one service: in batches of a size that it takes, a few at once."""

    def __init__(self, service: Service, concurrency: int, batch_size: int) -> None:
        self._service, self._concurrency, self._batch_size = service, concurrency, batch_size
        self._accepted = 0  # requests, since the batch size last changed

    def send(self, inputs: Sequence[ModelInput], counter: BatchCounter, receive: Receive) -> None:
        """Hand over each reply before the next request, so a kill loses only those in flight."""
        waiting, abandoned, size = deque([range(len(inputs))]), Event(), self._batch_size
        in_flight: dict[Future[Outputs], range] = {}

        def deliver(future: Future[Outputs]) -> None:
            places = in_flight.pop(future)
            if self._is_too_large(future.exception(), len(places)):
                waiting.appendleft(places)
            else:
                receive(places.start, future.result())
                counter.count(len(places))

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                while waiting or in_flight:
                    most = self._concurrency if self._service.is_settled else 1
                    while waiting and len(in_flight) < most:
                        counter.before_batch()
                        places = self._next(waiting)
                        batch = [inputs[at] for at in places]
                        asking = partial(self._service.answer, batch, abandoned)
                        in_flight[pool.submit(copy_context().run, asking)] = places
                    for future in wait(in_flight, _SECONDS_ASLEEP, FIRST_COMPLETED).done:
                        deliver(future)
            except ModelError:
                self._batch_size = size  # smaller batches did not help, so size was not the trouble
                raise
            finally:
                abandoned.set()  # or Ctrl-C would have to sit out the others' retries
                for future in list(in_flight):  # they are paid for, whatever has gone wrong
                    if future.exception() is None:
                        deliver(future)

    def _next(self, waiting: deque[range]) -> range:
        places, size = waiting.popleft(), min(self._batch_size, self._service.largest_batch)
        if len(places) > size:
            waiting.appendleft(places[size:])
        return places[:size]

    def _is_too_large(self, failure: BaseException | None, inputs: int) -> bool:
        """Halve the batches after a refusal that their size may have caused, and let them grow."""
        if isinstance(failure, Refusal) and failure.status in PERHAPS_TOO_LARGE and inputs > 1:
            self._accepted, self._batch_size = 0, min(self._batch_size, inputs // 2)
            return True
        if failure is None:
            self._accepted += 1
        may_grow = self._batch_size < self._service.largest_batch
        if may_grow and self._accepted >= _REQUESTS_BEFORE_GROWING:
            self._accepted, self._batch_size = 0, 2 * self._batch_size
        return False


class Served(Streaming):
    """A model whose calls go through a ``Sender``."""

    _sender: Sender

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        batches: dict[int, Outputs] = {}
        self.send(inputs, counter, batches.__setitem__)
        for batch in batches.values():
            check_same_labels(batches[0], batch)
        in_order = (batch for _, batch in sorted(batches.items()))
        return joined([(batch, at) for batch in in_order for at in range(len(batch.values))])

    def send(self, inputs: Sequence[ModelInput], counter: BatchCounter, receive: Receive) -> None:
        self._sender.send(inputs, counter, receive)
