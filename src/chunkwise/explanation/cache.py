"""Caches of a model's answers: ``cw.Cache`` in memory, and one question's part of a file."""

from collections.abc import Hashable
from functools import cached_property

from chunkwise.errors import InputError, brief
from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, StoredAnswer
from chunkwise.models.identity import digest
from chunkwise.models.outputs import Outputs
from chunkwise.models.verification import Verification

# By an input's digest: the outputs of the batch that it was in, and its row there.
CacheEntries = dict[bytes, tuple[Outputs, int]]
NOISY = b"noisy"  # a key among the entries, once the model has been seen to be noisy


class Cache:
    """A cache in memory. Pass one as ``cache=``, and a second question costs only its new calls.

    It keeps answers separately for each model and each text or row. Each question asks
    about a few of them afresh, and if the model's answers have changed, the rest are dropped.
    """

    def __init__(self) -> None:
        self._inputs: dict[Hashable, tuple[object, CacheEntries]] = {}

    @classmethod
    def checked(cls, given: object) -> "Cache | None":
        if given is None or isinstance(given, Cache):
            return given
        raise InputError(f"`cache=` must be a cw.Cache() or a path, not {brief(given)}.")

    @property
    def size(self) -> int:
        """The number of answers held."""
        # A copy, since another of a server's threads may be adding an input.
        return sum(len(entries) for _, entries in list(self._inputs.values()))

    def __repr__(self) -> str:
        return f"<Cache of {self.size:,} scores>"


def kept_in(cache: object, model: object, given: Hashable) -> CacheEntries:
    """Return a cache's entries for one input and one model, the latter as the user passed it."""
    if not isinstance(cache, Cache):
        raise InputError(f"For a row, `cache=` must be a cw.Cache(), not {brief(cache)}.")
    # Holding the model keeps its id from passing to another.
    key = model if isinstance(model, Hashable) else id(model), given
    if key not in cache._inputs or NOISY in cache._inputs[key][1]:
        cache._inputs[key] = model, {}
    return cache._inputs[key][1]


def repeat_key(key: bytes, number: int) -> bytes:
    """A call that is repeated to measure noise is kept apart from the first."""
    return digest(key, number)


def is_failure(answer: Outputs) -> bool:
    """An empty or filtered reply may not come again, and its message may quote the user's text."""
    return any(metadata.refusal for metadata in answer.metadata)


class DiskCache:
    """One question's view of a cache file.

    An endpoint's answers are filed under its address and options. Any other model's are filed under
    the question's first input, the whole text, as well.
    """

    def __init__(self, model: TextModel, verification: Verification) -> None:
        self._model, self._verification = model, verification
        # New answers go to the first scope.
        self._scopes = model.cache_keys() if model.traits.is_remote else []

    def get(self, key: bytes) -> list[StoredAnswer]:
        """Return an input's answer in each series that has one."""
        self._scopes = self._scopes or [digest(each, key) for each in self._model.cache_keys()]
        found = (each for scope in self._scopes for each in self._file.get(scope, key))
        return [each for each in found if not is_failure(each.answer)]

    def put(self, answers: dict[bytes, Outputs]) -> None:
        scope, series = self._scopes[0], self._verification.series
        answers = {key: answer for key, answer in answers.items() if not is_failure(answer)}
        self._file.put(scope, series, answers)
        if job := self._verification.job:
            job.unchecked += [(scope, key, series) for key in answers]

    @cached_property
    def _file(self) -> CacheFile:
        assert self._model.cache
        return CacheFile(self._model.cache)
