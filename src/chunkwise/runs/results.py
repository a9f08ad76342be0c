"""``cw.Run``: what a corpus run has stored so far, and erasing what has left its corpus."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from chunkwise.errors import InputError, listed, warn_user
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.record import Explanation
from chunkwise.files.output import OutputKind, Work, output_kind
from chunkwise.metrics.intervals import Interval
from chunkwise.models.outputs import written_labels
from chunkwise.notes import Note
from chunkwise.runs.corpus.payloads import answer_in, text_and_notes
from chunkwise.runs.jobs.store import FILE_NAME, STATUSES, Store, StoredEntry, reading, writing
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
# Those of a run of answers, where ``base``, ``score`` and ``value`` are the statement's.
ANSWER_COLUMNS: dict[str, type] = {
    **{"id": str, "document": int, "status": str, "answer": str, "leaning": float, "scale": str},
    **{"converged": bool, "statement": int, "statement_text": str, "origin": str, "unsourced": str},
    **{"base": float, "score": float, "chunk": int, "start": int, "end": int, "text": str},
    **{"value": float, "stderr": float, "is_source": bool, "notes": str, "kind": str},
    **{"speaker": str, "field": str, "item": int, "role": str},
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
    answer: str | None = None  # in a run of answers: the log's, or else the one that was written

    @classmethod
    def of(cls, stored: StoredEntry) -> "Result":
        explanation = None if stored.json is None else Explanation.from_json(stored.json)
        text = None if stored.payload is None else text_and_notes(stored.payload)[0]
        answer = getattr(explanation, "answer", None) or answer_in(stored.payload)
        return cls(stored.id, stored.truth, stored.status, stored.reason, text, explanation, answer)


class Run(render.Drawn):
    """The folder of a corpus run, finished or not. Iterating streams its documents in order.

    The documents are those of the corpus as it was last given. Others that were explained earlier
    are set aside: see ``export`` and ``purge``.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(os.path.expanduser(folder))
        with reading(self.folder):
            pass

    @property
    def holds_answers(self) -> bool:
        """Whether it explains a model's answers, and not its labels."""
        with reading(self.folder) as store:
            return holds_answers(store)

    @property
    def counts(self) -> dict[str, int]:
        """Return how many documents are explained, failed, skipped and waiting."""
        with reading(self.folder) as store:
            return store.counts()

    @property
    def checks_waiting(self) -> int:
        """Return how many checks of its top themes a cap or an interruption has left undone."""
        with reading(self.folder) as store:
            return store.follow_ups.work_left()[0]

    @property
    def calls(self) -> int:
        with reading(self.folder) as store:
            return store.calls()

    @property
    def tokens(self) -> int | None:
        """Return the tokens that a language model read and wrote for the results."""
        counts = []
        for e in filter(None, (result.explanation for result in self._results("explained"))):
            if "prompt" not in dict(e.model.details):
                break  # no other model counts tokens, so the rest need not be read
            if e.tokens is not None:
                counts.append(e.tokens)
        with reading(self.folder) as store:
            checks = (it.json for it in store.follow_ups.answers() if it.json) if counts else ()
            counts += [json.loads(answer)["tokens"] or 0 for answer in checks]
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

        if self.holds_answers:
            raise InputError(
                "Themes are what pushes towards a label, and this run explains answers. For the "
                "sources of each statement, see its to_frame() or its report."
            )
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
        """Return a row for each chunk, or each statement and chunk; or one for a document."""
        import pandas

        columns, rows = as_table(self, self.holds_answers)

        def frame_of(rows: list[list[Any]]) -> "pandas.DataFrame":
            dtypes = {name: _DTYPES[kind] for name, kind in columns.items()}
            return pandas.DataFrame(rows, columns=list(columns)).astype(dtypes)

        # In batches, since a typed frame is far smaller than its rows as Python objects.
        parts = []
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


def holds_answers(store: Store) -> bool:
    return "answers" in (store.fact("settings") or {})


def as_table(
    results: Iterable[Result], of_answers: bool
) -> tuple[dict[str, type], Iterator[list[Any]]]:
    """Return the columns, and the cells of each chunk and of each document that has none."""
    columns = ANSWER_COLUMNS if of_answers else COLUMNS

    def rows() -> Iterator[list[Any]]:
        for number, result in enumerate(results, 1):
            e, notes = result.explanation, result.reason
            records: Iterable[dict[str, Any]] = [{}]
            if e is not None:
                notes = " ".join(e.notes) or None
                records = _of_statements(e) if isinstance(e, AnswerExplanation) else _of_chunks(e)
            of_document = {**vars(result), "document": number, "text": None}
            for at, record in enumerate(records):
                cells = map((of_document | record | {"notes": None if at else notes}).get, columns)
                yield [encodable(cell) if isinstance(cell, str) else cell for cell in cells]

    return columns, rows()


def _of_chunks(e: Explanation) -> Iterator[dict[str, Any]]:
    own = {name: getattr(e, name) for name in ("label", "base", "score", "converged", "rival")}
    labels = e.predicted_labels
    own["predicted"] = e.predicted if labels is None else written_labels(labels)
    own["probability"] = e.own_probability
    return ({**own, **vars(chunk), "chunk": at} for at, chunk in enumerate(e.chunks, 1))


def _of_statements(e: AnswerExplanation) -> Iterator[dict[str, Any]]:
    of_answer = {"leaning": e.leaning, "scale": e.scale, "converged": e.converged}
    for number, it in enumerate(e.statements, 1):
        own = of_answer | {"statement": number, "statement_text": it.text, "origin": it.origin}
        unsourced = "; ".join(span.of(e.answer) for span in it.unsourced) or None
        own |= {"unsourced": unsourced, "base": it.base, "score": it.score}
        sources = it.sources
        for at, chunk in enumerate(it.chunks):
            yield {**own, **vars(chunk), "chunk": at + 1, "is_source": at in sources}
