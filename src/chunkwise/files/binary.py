"""Reads the table formats that store their columns' types: Parquet, Feather, Stata and SAS."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from chunkwise.errors import ChunkwiseError, InputError, counted, describe, listed
from chunkwise.files.rows import Block, Row, Table, frame_table
from chunkwise.files.source import Source

_ROWS_AT_ONCE = 2048
_STARTS = {
    "Parquet": rb"PAR1\x15",
    "Feather": rb"ARROW1\0\0",
    "Stata": rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_TRANSPORT_ZERO = 2.0**-260  # what pandas makes of a 0 in a SAS transport file


def binary_format(source: Source) -> str | None:
    return next((kind for kind, start in _STARTS.items() if re.match(start, source.start)), None)


def binary_table(source: Source, kind: str, encoding: str | None) -> Table:
    if kind in ("Parquet", "Feather"):
        return _arrow_file(source, kind)
    import pandas as pd

    with source.binary() as stream, reading(source.name, kind):
        if kind == "Stata":
            frame = pd.read_stata(stream)
        elif kind == "SAS":
            frame = pd.read_sas(stream, format="sas7bdat", encoding=encoding or "infer")
        else:
            frame = pd.read_sas(stream, format="xport", encoding=encoding or "utf-8")
            frame = frame.replace(_TRANSPORT_ZERO, 0.0)
    return frame_table(frame, source.name)


def is_parquet_folder(folder: Path) -> bool:
    """Say whether a folder is one table in Parquet files. One with any .txt file is a corpus."""
    return not any(folder.rglob("*.[tT][xX][tT]")) and any(_parts(folder))


def parts_table(folder: Path) -> Table:
    """Read a folder of Parquet files. A subfolder such as ``year=2024`` gives a column."""
    import pyarrow as arrow
    import pyarrow.dataset
    import pyarrow.parquet

    parts = sorted(_parts(folder))
    if not parts:
        raise InputError(f"{folder} is a folder with no .parquet files; give a saved table.")
    if (folder / "_delta_log").exists():
        raise InputError(
            f"{folder} is a Delta table, whose parts include deleted rows; save it as Parquet."
        )
    paths = list(map(str, parts))
    with reading(str(folder), "Parquet parts of one table"):
        # Left alone, pyarrow drops any column that the first part lacks.
        stored = arrow.unify_schemas(
            list(map(pyarrow.parquet.read_schema, paths)), promote_options="permissive"
        )
        # A subfolder's name has no type, so it is read as text is: 02134 keeps its zero.
        levels = (name for part in parts for name in part.relative_to(folder).parent.parts)
        named = dict.fromkeys(level.partition("=")[0] for level in levels if "=" in level)
        keys = arrow.schema([(key, arrow.string()) for key in named if key not in stored.names])
        schema = arrow.unify_schemas([stored, keys])
        layout = pyarrow.dataset.partitioning(keys, flavor="hive")
        whole = pyarrow.dataset.dataset(
            paths, schema, partitioning=layout, partition_base_dir=str(folder)
        )

    def batches() -> Iterator[Any]:
        with reading(str(folder), "Parquet parts of one table"):
            yield from whole.to_batches(batch_size=_ROWS_AT_ONCE, fragment_readahead=1)

    table = _arrow_table(str(folder), schema, batches, keys.names)
    names = listed((part.relative_to(folder).as_posix() for part in parts), 3)
    table.add_note(
        "parquet-parts", f"Read {counted(len(parts), 'file')} in {folder} as one table: {names}."
    )
    return table


def _parts(folder: Path) -> Iterator[Path]:
    """Yield a folder's Parquet files. Names that start with . or _ are Spark's bookkeeping."""
    for path in folder.rglob("*.parquet"):
        if path.is_file() and all(name[0] not in "._" for name in path.relative_to(folder).parts):
            yield path


def _arrow_file(source: Source, kind: str) -> Table:
    import pyarrow.ipc
    import pyarrow.parquet

    @contextmanager
    def opened() -> Iterator[tuple[Any, Iterator[Any]]]:
        with source.binary() as stream, reading(source.name, kind):
            if kind == "Parquet":
                file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
                yield file.schema_arrow, file.iter_batches(_ROWS_AT_ONCE)
            else:
                file = pyarrow.ipc.open_file(stream)
                yield file.schema, map(file.get_batch, range(file.num_record_batches))

    def batches() -> Iterator[Any]:
        with opened() as (_, each):
            yield from each

    with opened() as (schema, _):
        return _arrow_table(source.name, schema, batches)


def _arrow_table(
    name: str, schema: Any, batches: Callable[[], Iterator[Any]], untyped: Sequence[str] = ()
) -> Table:
    import pyarrow as arrow

    def rows() -> Iterator[Row]:
        number = 0
        with reading(name, "a table"):
            for batch in batches():
                for cells in zip(*map(_cells_of, batch.columns), strict=True):
                    yield Row(number := number + 1, cells)

    def blocks(size: int, places: Sequence[int]) -> Iterator[Block]:
        first = 1
        with reading(name, "a table"):
            for pieces in _in_pieces(batches(), size):
                count = sum(map(len, pieces))
                columns = [
                    list(chain.from_iterable(_cells_of(piece.column(at)) for piece in pieces))
                    for at in places
                ]
                yield Block(list(range(first, first + count)), [None] * count, columns)
                first += count

    def as_saved() -> Any:
        with reading(name, "a table"):
            return arrow.Table.from_batches(batches(), schema).drop_columns(untyped).to_pandas()

    categorical = frozenset(each.name for each in schema if arrow.types.is_dictionary(each.type))
    table = Table(name, list(schema.names), rows, "row", categorical=categorical, as_saved=as_saved)
    table.stored_blocks = blocks
    return table


def _in_pieces(batches: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """Regroup Arrow's batches into lists of slices that have ``size`` rows, but for the last."""
    pieces, room = [], size
    for batch in batches:
        start = 0
        while start < len(batch):
            pieces.append(piece := batch.slice(start, room))
            start, room = start + len(piece), room - len(piece)
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


def _cells_of(column: Any) -> list[Any]:
    """Return what ``to_pylist`` does, but for the usual types through NumPy, which is quicker."""
    from pyarrow import types

    kind = column.type
    if types.is_string(kind) or types.is_large_string(kind):
        cells = column.to_numpy(zero_copy_only=False)
    elif types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind):
        cells = column.fill_null(0).to_numpy() if column.null_count else column.to_numpy()
    elif types.is_dictionary(kind) and types.is_string(kind.value_type):
        return _cells_of(column.dictionary_decode())
    else:
        return list(column.to_pylist())
    if column.null_count:
        cells = cells.astype(object)
        cells[column.is_null().to_numpy(zero_copy_only=False)] = None
    return list(cells.tolist())


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Turn a library's failure to read a file into an error that gives its reason."""
    try:
        yield
    except ChunkwiseError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"Could not read the text in {name} ({describe(error)}); for SAS, give `encoding=`, "
            "and otherwise save it again as UTF-8."
        ) from error
    except Exception as error:  # each library raises many kinds of error
        raise InputError(
            f"Could not read {name} as {kind} ({describe(error)}); open it in its own "
            "program and save it again, without a password if it has one."
        ) from error
