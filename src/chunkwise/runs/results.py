"""``cw.Run``: what a corpus run has stored so far."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwise.errors import warn_user
from chunkwise.runs.frame import frame_of
from chunkwise.runs.jobs.store import STATUSES, reading
from chunkwise.runs.purging import purge
from chunkwise.runs.result import Result as Result
from chunkwise.runs.themes.record import Themes

if TYPE_CHECKING:
    import pandas


class Run:
    """A run is a folder, finished or not. Iterating streams its documents in order.

    They are those of the corpus as it was last given. Others that were explained earlier are set
    aside: see ``export`` and ``purge``.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(os.path.expanduser(folder))
        with reading(self.folder):
            pass

    @property
    def counts(self) -> dict[str, int]:
        """Return how many documents are explained, failed, skipped and waiting."""
        with reading(self.folder) as store:
            return store.counts()

    @property
    def calls(self) -> int:
        with reading(self.folder) as store:
            return store.calls()

    @property
    def tokens(self) -> int | None:
        """Return the tokens that a language model read and wrote for the explanations."""
        total = None
        for e in filter(None, (each.explanation for each in self._results("explained"))):
            if "prompt" not in dict(e.model.details):
                break
            total = total if e.tokens is None else (total or 0) + e.tokens
        return total

    @property
    def notes(self) -> tuple[str, ...]:
        """Return what was inferred or passed over when the corpus was read."""
        with reading(self.folder) as store:
            return (*(store.fact("notes") or ()), *store.notes_on_set_aside())

    def __iter__(self) -> Iterator[Result]:
        return self._results(*STATUSES)

    def problems(self) -> Iterator[Result]:
        """Return the documents that failed or were skipped."""
        return self._results("failed", "skipped")

    def themes(self) -> Themes:
        """Group the influential chunks by what they say, and measure each group's effect.

        It calls no model and downloads nothing, but reads the whole run each time.
        """
        from chunkwise.runs.themes.measuring import themes_in

        with reading(self.folder) as store:
            return themes_in(store)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each chunk, and one for each document that has none."""
        return frame_of(self)

    def export(
        self,
        to: str | os.PathLike[str],
        format: str | None = None,
        *,
        limit: int | None = None,
        overwrite: bool = False,
        with_set_aside: bool = False,
    ) -> tuple[str, ...]:
        """Write jsonl, csv, parquet, xlsx or html, by default as the name's ending says.

        ``limit`` takes only the first documents. A file that is not an earlier export in this
        format is replaced only with ``overwrite``. ``with_set_aside`` adds the documents that have
        left the corpus. Returns notes on anything left out.
        """
        from chunkwise.views.export import export

        return export(
            self.folder, Path(os.path.expanduser(to)), format, limit, overwrite, with_set_aside
        )

    def purge(self) -> int:
        """Erase for good the documents that have left the corpus, and return their number.

        The exports that ``chunkwise export`` wrote in the folder under its own names go too.
        """
        purged = purge(self.folder)
        for note in purged.notes():
            warn_user(note)
        return purged.documents

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        return f"<Run in {str(self.folder)!r}: {counts}>"

    def _results(self, *statuses: str) -> Iterator[Result]:
        with reading(self.folder) as store:
            yield from map(Result.of, store.entries(statuses))
