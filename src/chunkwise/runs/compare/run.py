"""``cw.compare``: two runs in, what changed out."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from chunkwise.errors import InputError, brief
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.runs.compare.differences import refusal
from chunkwise.runs.compare.record import Comparison
from chunkwise.runs.compare.rows import compare_rows
from chunkwise.runs.compare.texts import compare_texts
from chunkwise.runs.jobs.store import FILE_NAME, reading
from chunkwise.runs.reasons.stored import VERB as REASONS
from chunkwise.runs.reasons.stored import read_portfolio
from chunkwise.runs.results import Run

Comparable: TypeAlias = Run | Portfolio | str | os.PathLike[str]


def compare(a: Comparable, b: Comparable) -> Comparison:
    """Say what changed from one run to another of the same texts or rows. No model is called.

    Args:
        a: The earlier run: what ``cw.explain_corpus`` or ``cw.explain_rows`` returned, or the
            folder of ``chunkwise run`` or of ``chunkwise reasons --work``.
        b: The later one, of the same kind.
    """
    first, second = _opened(a), _opened(b)
    if isinstance(first, Run) and isinstance(second, Run):
        return compare_texts(first, second)
    if isinstance(first, Portfolio) and isinstance(second, Portfolio):
        return compare_rows(first, second)
    raise refusal("one explains texts, and the other a table's rows. Give two of one kind.")


def inputs_of(folder: Path) -> list[Path]:
    """Return the files that a run was made from, which no output may replace."""
    with reading(folder, _job_in(folder)) as store:
        return list(map(Path, store.fact("files") or ()))


def _opened(given: object) -> Run | Portfolio:
    if isinstance(given, Run | Portfolio):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "compare takes what explain_corpus or explain_rows returned, or a run's folder, not "
            f"{brief(given)}."
        )
    folder = Path(os.path.expanduser(given))
    return read_portfolio(folder) if _job_in(folder) == REASONS else Run(folder)


def _job_in(folder: Path) -> str:
    if not os.path.isfile(folder / FILE_NAME):
        raise InputError(
            f"There is no run in {folder}; give the folder of chunkwise run --out, or of "
            "chunkwise reasons --work."
        )
    # Whatever else is wrong with the folder comes up again when it is opened as a run of texts.
    with suppress(InputError), reading(folder, REASONS) as store:
        if store.fact("job"):
            return REASONS
    return "explain"
