"""One question's part of a cache on disk."""

from functools import cached_property

from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, Stored
from chunkwise.models.identity import code_of, digest
from chunkwise.models.outputs import Outputs
from chunkwise.models.visit import Visit


def repeat_key(key: bytes, number: int) -> bytes:
    """A call that is repeated to measure noise is kept apart from the first."""
    return digest(key, number)


def is_failure(answer: Outputs) -> bool:
    """An empty or filtered reply may not come again, and its message may quote the user's text."""
    return any(aside.refusal for aside in answer.asides)


class DiskCache:
    """An endpoint's answers are filed under its address and options.

    Any other model's are filed under the question's first input, the whole text, as well.
    """

    def __init__(self, model: TextModel, visit: Visit) -> None:
        self._model, self._visit = model, visit
        self._scopes = [model.identity()] if model.is_remote else []  # new answers go to the first

    def get(self, key: bytes) -> list[Stored]:
        """Return an input's answer in each series that has one."""
        self._scopes = self._scopes or [digest(each, key) for each in self._identities()]
        found = (each for scope in self._scopes for each in self._file.get(scope, key))
        return [each for each in found if not is_failure(each.answer)]

    def put(self, answers: dict[bytes, Outputs]) -> None:
        scope, series = self._scopes[0], self._visit.series
        answers = {key: answer for key, answer in answers.items() if not is_failure(answer)}
        self._file.put(scope, series, answers)
        if job := self._visit.job:
            job.unchecked += [(scope, key, series) for key in answers]

    def _identities(self) -> list[bytes]:
        """Release 0.1 knew a model's files by their names, sizes and times."""
        model, provenance = self._model, self._model.provenance
        if provenance.files is None:
            return [model.identity()]
        code = None if provenance.is_fixed else (model.info.name, code_of(model.code))
        by_content = digest(provenance.files, model.info.details, provenance.options, code)
        return [by_content, model.identity()]

    @cached_property
    def _file(self) -> CacheFile:
        assert self._model.cache
        return CacheFile(self._model.cache)
