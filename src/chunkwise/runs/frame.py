"""A run as a table, with a row for each chunk."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from chunkwise.explanation.parts import Z_95
from chunkwise.models.outputs import written_labels
from chunkwise.runs.result import Result
from chunkwise.text.spans import encodable

if TYPE_CHECKING:
    import pandas

COLUMNS: dict[str, type] = {
    **{"id": str, "document": int, "status": str, "truth": str, "predicted": str, "label": str},
    **{"probability": float, "base": float, "score": float, "converged": bool, "chunk": int},
    **{"start": int, "end": int, "text": str, "value": float, "stderr": float, "notes": str},
    **{"kind": str, "speaker": str, "rival": str},
}
_DTYPES = {int: "Int64", float: "float64", bool: "boolean", str: "string"}
_ROWS_AT_ONCE = 20_000


def chunk_rows(results: Iterable[Result]) -> Iterator[list[Any]]:
    """Yield a row for each chunk, and one for each document that has none."""
    for number, result in enumerate(results, 1):
        shared: dict[str, Any] = {**vars(result), "document": number, "text": None}
        own: list[dict[str, Any]] = [{"notes": result.reason}]
        if (e := result.explanation) is not None:
            names = ("label", "base", "score", "converged", "rival")
            shared |= {name: getattr(e, name) for name in names}
            labels, shared["probability"] = e.predicted_labels, e.own_probability
            shared["predicted"] = e.predicted if labels is None else written_labels(labels)
            own = [{**vars(chunk), "chunk": at} for at, chunk in enumerate(e.chunks, 1)]
            own[0]["notes"] = " ".join(e.notes) or None
        for cells in (map((shared | each).get, COLUMNS) for each in own):
            yield [encodable(cell) if isinstance(cell, str) else cell for cell in cells]


def frame_of(results: Iterable[Result]) -> "pandas.DataFrame":
    import pandas

    rows, dtypes = chunk_rows(results), {name: _DTYPES[kind] for name, kind in COLUMNS.items()}
    batches = iter(lambda: list(islice(rows, _ROWS_AT_ONCE)), [])
    parts = [pandas.DataFrame(each, columns=list(COLUMNS)).astype(dtypes) for each in batches]
    empty = [pandas.DataFrame(columns=list(COLUMNS)).astype(dtypes)]
    frame = pandas.concat(parts or empty, ignore_index=True)
    margin = Z_95 * frame["stderr"]
    return frame.assign(low=frame["value"] - margin, high=frame["value"] + margin)
