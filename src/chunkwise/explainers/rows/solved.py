"""Many rows' values with what they were about, from memory or from a folder, and with no model."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, check_format, folded
from chunkwise.explainers.rows.block import About, RowBlock
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.files.cells import ColumnType, spelling_key
from chunkwise.runs.jobs.store import reading, writing
from chunkwise.runs.reasons.job import FORMAT_VERSION, ReasonsJob, finished
from chunkwise.runs.reasons.source import typed


@dataclass(frozen=True)
class Solved:
    """Its frames are indexed by position. Columns go by their folded names."""

    about: About
    ids: list[str]
    cells: pd.DataFrame  # a hash of each cell that the model read
    background: dict[str, int]  # a hash of each of its columns, whatever the order of the rows
    found: RowBlock

    @classmethod
    def of(
        cls,
        about: About,
        ids: pd.Index,
        rows: pd.DataFrame,
        background: pd.DataFrame,
        found: RowBlock,
    ) -> "Solved":
        return cls(about, list(map(str, ids)), _hashed(rows), _sums(background), found)

    @classmethod
    def read(cls, folder: Path) -> "Solved":
        with reading(folder, ReasonsJob.verb) as store:
            described, settings = store.fact("described"), store.fact("settings")
            counts = store.counts()
        check_format(f"The run in {folder}", settings["format"], FORMAT_VERSION)
        if described is None or counts["waiting"] or not counts["explained"]:
            raise InputError(
                f"The run in {folder} is not complete; give the same chunkwise reasons command "
                "again, which resumes it."
            )
        stored = described["about"]
        rule = stored["rule"] and Rule(**stored["rule"])
        about = About(**stored | {"rule": rule, "notes": tuple(stored["notes"])})
        units = described.get("units", {})
        types = [
            ColumnType(name, kind, (), mark, units.get(name, ""), as_typed)
            for name, (kind, mark, as_typed) in zip(
                described["columns"], settings["reading"], strict=True
            )
        ]
        ids, cells, blocks = list[str](), [], []
        for payload, block, _, _ in finished(folder, about):
            rows = range(len(ids), len(ids) + len(payload["ids"]))
            blocks.append(RowBlock(*(it.set_axis(rows) for it in _frames(block))))
            cells.append(_hashed(typed(payload, types)[0]))
            ids += payload["ids"]
        hashes = pd.concat(cells, ignore_index=True)
        return cls(about, ids, hashes, described["background"], RowBlock.joined(blocks))


def describe(folder: Path, job: ReasonsJob) -> None:
    """Store what only the model and the background can tell, so that the folder stands alone."""
    described: dict[str, Any] = {"about": asdict(job.blocks.about)}
    described["columns"] = [own.name for own in job.types]
    described["units"] = dict(job.background.units)
    described["background"] = _sums(job.background.table)
    with writing(folder, job.verb) as store:
        store.set_facts(described=described)


def column_key(name: Hashable) -> str:
    return folded(str(name))


def _frames(block: RowBlock) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    return block.facts, block.values, block.stderr


def _hashed(table: pd.DataFrame) -> pd.DataFrame:
    """Two models may want one cell as 1 or 1.0, in single precision, or in another case."""
    hashes = {}
    for name, column in table.items():
        places, distinct = pd.factorize(column)  # a missing cell's place is -1
        cells = pd.Series(np.asarray(distinct))
        numbers = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(np.float64)
        with np.errstate(over="ignore"):
            found = pd.util.hash_array(numbers.astype(np.float32) + np.float32(0))
        words = [spelling_key(ascii(str(it))) for it in cells[np.isnan(numbers)]]
        found[np.isnan(numbers)] = pd.util.hash_array(np.array(words, object))
        hashes[column_key(name)] = np.append(found, np.uint64(0))[places]
    return pd.DataFrame(hashes)


def _sums(table: pd.DataFrame) -> dict[str, int]:
    return {str(name): int(column.to_numpy().sum()) for name, column in _hashed(table).items()}
