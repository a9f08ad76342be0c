"""One question's part of a cache on disk, and whether that part can still be believed."""

from functools import cached_property
from math import inf

import numpy as np

from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile
from chunkwise.models.identity import digest
from chunkwise.models.outputs import Outputs


def repeat_key(key: bytes, number: int) -> bytes:
    """A call that is repeated to measure noise is kept apart from the first."""
    return digest(key, number)


class Shelf:
    """An endpoint is taken to be what its address says, since any call to see would be paid for.

    Any other model is first asked about the whole text afresh. Its answers are filed under that
    text, and dropped if it now says something else.
    """

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._scope = model.identity() if model.is_remote else None
        self.oldest = inf  # when the oldest answer that was taken had been stored

    def get(self, key: bytes) -> Outputs | None:
        if self._scope is None or (found := self._file.get(self._scope, key)) is None:
            return None
        self.oldest = min(self.oldest, found[1])
        return self._model.recalled(found[0])

    def put(self, answers: dict[bytes, Outputs]) -> None:
        if self._scope is None:
            key, now = next(iter(answers.items()))
            self._scope = digest(self._model.identity(), key)
            if (then := self.get(key)) and not self._agree(now, then, self.get(repeat_key(key, 1))):
                self._file.drop(self._scope)
        self._file.put(self._scope, answers)

    @cached_property
    def _file(self) -> CacheFile:
        assert self._model.cache
        return CacheFile(self._model.cache)

    def _agree(self, now: Outputs, then: Outputs, repeated: Outputs | None) -> bool:
        if (now.labels, now.kind) != (then.labels, then.kind):
            return False
        scale = now.resolve_scale(None)
        noise = abs(then.on(scale) - (repeated or then).on(scale)).max()
        size = abs(then.values).max() if scale == "score" else 1.0
        gap = np.abs(now.on(scale) - then.on(scale)).max()
        return bool(gap <= self._model.precision * size + 3 * noise)
