"""Many inputs through one server: in batches of a size that it takes, a few at once."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from threading import Event

from chunkwise.errors import ModelError
from chunkwise.models.base import Receive
from chunkwise.models.http.client import PERHAPS_TOO_LARGE, Refusal
from chunkwise.models.outputs import CountCalls, Outputs
from chunkwise.text.document import ModelInput

_REQUESTS_BEFORE_GROWING = 16


class Service(ABC):
    """This is what answers at a URL: a classifier, or a language model with its prompt."""

    largest_batch = 1
    is_settled = False  # until it is known how to ask it, requests go one at a time

    @abstractmethod
    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        """Ask about one batch. Once ``abandoned`` is set, no request is tried again."""


class Sender:
    def __init__(self, service: Service, concurrency: int, batch_size: int) -> None:
        self._service, self._concurrency, self._batch_size = service, concurrency, batch_size
        self._taken = 0  # requests, since the size last changed

    def send(self, inputs: Sequence[ModelInput], tally: CountCalls, receive: Receive) -> None:
        """Hand over each reply before the next request goes, so a kill loses those in flight."""
        waiting, abandoned, size = deque([range(len(inputs))]), Event(), self._batch_size
        in_flight: dict[Future[Outputs], range] = {}

        def deliver(future: Future[Outputs]) -> None:
            places = in_flight.pop(future)
            if self._is_too_large(future.exception(), len(places)):
                waiting.appendleft(places)
            else:
                receive(places.start, future.result())
                tally(len(places))

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                while waiting or in_flight:
                    most = self._concurrency if self._service.is_settled else 1
                    while waiting and len(in_flight) < most:
                        tally(0)
                        places = self._next(waiting)
                        batch = [inputs[at] for at in places]
                        asking = partial(self._service.answer, batch, abandoned)
                        in_flight[pool.submit(copy_context().run, asking)] = places
                    for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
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
            self._taken, self._batch_size = 0, min(self._batch_size, inputs // 2)
            return True
        self._taken += failure is None
        if (
            self._taken >= _REQUESTS_BEFORE_GROWING
            and self._batch_size < self._service.largest_batch
        ):
            self._taken, self._batch_size = 0, 2 * self._batch_size
        return False
