"""Keeping the host's warning filters safe from the libraries that we call on its threads."""

import warnings
from threading import Lock


class _WarningFilterGuard:
    """A guard that keeps the host's warning filters as they were when threads explain rows at once.

    pandas and scikit-learn use ``warnings.catch_warnings`` inside ordinary calls. It swaps the one
    list of filters for a copy and later swaps back, so two threads that interleave can leave one
    thread's copy in place for good. We make those calls on the user's threads, so we undo that.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._overlapped = Lock(), 0, False
        self._filters = warnings.filters

    def __enter__(self) -> None:
        with self._lock:
            self._overlapped = self._inside > 0
            if not self._inside:
                self._filters = warnings.filters
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            # The list itself is put back, and not a copy, so filters added to it meanwhile stay.
            if self._overlapped and not self._inside:
                warnings.filters = self._filters


warning_filters_kept = _WarningFilterGuard()
