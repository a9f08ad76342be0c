"""Erasing from a job's folder the documents that have left its corpus."""

from pathlib import Path
from typing import NamedTuple

from chunkwise.errors import InputError, listed
from chunkwise.files.output import OutputKind, Work, output_kind
from chunkwise.notes import Note
from chunkwise.runs.jobs.store import FILE_NAME, reading, writing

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
