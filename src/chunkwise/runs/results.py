"""``cw.Run``: what a corpus run has stored so far, and erasing what has left its corpus."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from chunkwise.errors import InputError, listed, warn_user
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.record import Explanation
from chunkwise.files.output import OutputKind, Work, output_kind
from chunkwise.metrics.intervals import Interval
from chunkwise.models.outputs import written_labels
from chunkwise.notes import Note
from chunkwise.runs.corpus.payloads import text_and_notes
from chunkwise.runs.jobs.store import FILE_NAME, STATUSES, StoredEntry, reading, writing
from chunkwise.runs.themes.places import FieldImportance
from chunkwise.runs.themes.record import Themes
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import encodable
from chunkwise.views import render

# What chunkwise export writes in a run's folder when it is given no other name.
EXPORT_NAMES = {"parquet": "chunks.parquet", "xlsx": "chunks.xlsx", "html": "report.html"}


class Purged(NamedTuple):
    """What a purge erased, and what it could not."""

    documents: int
    removed: list[Path]  # exports, which can be made again
    left: list[Path]  # outputs that the user named, and that may be of other work

    def notes(self) -> list[str]:
        names = listed(path.name for path in self.left)
        note = f"Earlier outputs may still hold the erased texts: {names}. Write them again."
        return [Note("outputs-left", note)] if self.left else []


def purge(folder: Path) -> Purged:
    with reading(folder, None):  # so that a mistyped folder is refused, and not created
        pass
    with writing(folder, None) as store:
        documents, inputs = store.purge(), store.fact("files") or []
        files = [it for it in folder.iterdir() if it.is_file() and str(it.resolve()) not in inputs]
        # The store is not opened as a file, since closing it would drop SQLite's locks.
        kinds = {it: output_kind(it) for it in sorted(files) if not it.name.startswith(FILE_NAME)}
        ours = {
            folder / name: OutputKind(Work.RUN, format) for format, name in EXPORT_NAMES.items()
        }
        removed = [path for path, kind in ours.items() if kinds.get(path) == kind]
        try:
            for path in removed:
                path.unlink()
        except OSError as error:
            raise InputError(
                f"Could not remove {error.filename} ({error.strerror}), which may hold the erased "
                "texts; close it, and purge again."
            ) from error
    # An audit's report has figures, and no texts.
    others = [path for path, kind in kinds.items() if kind and kind.work is not Work.AUDIT]
    return Purged(documents, removed, [path for path in others if path not in removed])


if TYPE_CHECKING:
    import pandas

# The columns of a run as a table.
COLUMNS: dict[str, type] = {
    **{"id": str, "document": int, "status": str, "truth": str, "predicted": str, "label": str},
    **{"probability": float, "base": float, "score": float, "converged": bool, "chunk": int},
    **{"start": int, "end": int, "text": str, "value": float, "stderr": float, "notes": str},
    **{"kind": str, "speaker": str, "rival": str, "field": str, "item": int, "role": str},
}
_DTYPES = {int: "Int64", float: "float64", bool: "boolean", str: "string"}
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Result:
    """What became of one document of a run."""

    id: str
    truth: str | None  # the corpus's own label
    status: str  # "explained", "failed", "skipped" or "waiting"
    reason: str | None  # why it failed or was skipped
    text: ModelInput | None  # the text, the pair, the dict of fields or the messages
    explanation: Explanation | None

    @classmethod
    def of(cls, stored: StoredEntry) -> "Result":
        explanation = None if stored.json is None else Explanation.from_json(stored.json)
        text = None if stored.payload is None else text_and_notes(stored.payload)[0]
        return cls(stored.id, stored.truth, stored.status, stored.reason, text, explanation)


class Run:
    """The folder of a corpus run, finished or not. Iterating streams its documents in order.

    The documents are those of the corpus as it was last given. Others that were explained earlier
    are set aside: see ``export`` and ``purge``.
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
        counts = []
        for e in filter(None, (result.explanation for result in self._results("explained"))):
            if "prompt" not in dict(e.model.details):
                break  # no other model counts tokens, so the rest need not be read
            if e.tokens is not None:
                counts.append(e.tokens)
        return sum(counts) if counts else None

    @property
    def notes(self) -> tuple[str, ...]:
        """Return what was inferred or passed over when the corpus was read."""
        with reading(self.folder) as store:
            return (*store.notes(), *store.notes_on_set_aside())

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

    def field_importance(self) -> dict[str, Interval]:
        """Return the mean size of each explained field's total value, the largest first."""
        fields, seen = FieldImportance(), set()
        with reading(self.folder) as store:
            for stored in store.entries(["explained"]):
                if stored.json is None or stored.number in seen:  # copies count once
                    continue
                if (e := Explanation.from_json(stored.json)).form is None:
                    break
                seen.add(stored.number)
                fields.add(e)
        return fields.summary()

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each chunk, and one for each document that has none."""
        import pandas

        def frame_of(rows: list[list[Any]]) -> "pandas.DataFrame":
            dtypes = {name: _DTYPES[kind] for name, kind in COLUMNS.items()}
            return pandas.DataFrame(rows, columns=list(COLUMNS)).astype(dtypes)

        # In batches, since a typed frame is far smaller than its rows as Python objects.
        rows, parts = chunk_rows(self), []
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            parts.append(frame_of(batch))
        frame = pandas.concat(parts or [frame_of([])], ignore_index=True)
        margin = Z_95 * frame["stderr"]
        return frame.assign(low=frame["value"] - margin, high=frame["value"] + margin)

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
        target = Path(os.path.expanduser(to))
        return render.export_run(self.folder, target, format, limit, overwrite, with_set_aside)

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


def chunk_rows(results: Iterable[Result]) -> Iterator[list[Any]]:
    """Yield the cells of ``COLUMNS`` for each chunk, and for each document that has none."""
    for number, result in enumerate(results, 1):
        of_document: dict[str, Any] = {**vars(result), "document": number, "text": None}
        of_chunks: list[dict[str, Any]] = [{"notes": result.reason}]
        if (e := result.explanation) is not None:
            names = ("label", "base", "score", "converged", "rival")
            of_document |= {name: getattr(e, name) for name in names}
            labels = e.predicted_labels
            of_document["predicted"] = e.predicted if labels is None else written_labels(labels)
            of_document["probability"] = e.own_probability
            of_chunks = [{**vars(chunk), "chunk": at} for at, chunk in enumerate(e.chunks, 1)]
            of_chunks[0]["notes"] = " ".join(e.notes) or None
        for of_chunk in of_chunks:
            cells = map((of_document | of_chunk).get, COLUMNS)
            yield [encodable(cell) if isinstance(cell, str) else cell for cell in cells]
