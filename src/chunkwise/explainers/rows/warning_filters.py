"""Keeping the host's warning filters safe from the libraries that we call on its threads."""

import warnings
from threading import Lock
from typing import Any


class _WarningFilterGuard:
    """A guard that keeps the host's warning filters as they were when threads explain rows at once.

    pandas and scikit-learn use ``warnings.catch_warnings`` inside ordinary calls. It swaps the one
    list of filters for a copy and later swaps back, so two threads that interleave can leave one
    thread's copy in place for good, or make its changes to the original. We make those calls on the
    user's threads, so we undo both. As in any ``catch_warnings``, a filter added meanwhile is lost.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._overlapped = Lock(), 0, False
        self._filters: Any = warnings.filters
        self._contents = list(warnings.filters)

    def __enter__(self) -> None:
        with self._lock:
            self._overlapped = self._inside > 0
            if not self._inside:
                self._filters, self._contents = warnings.filters, list(warnings.filters)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._overlapped and not self._inside:
                self._filters[:] = self._contents
                warnings.filters = self._filters


warning_filters_kept = _WarningFilterGuard()
