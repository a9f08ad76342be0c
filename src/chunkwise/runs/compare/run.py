"""``cw.compare``: two runs in, what changed out."""

import os
from pathlib import Path
from typing import Any, TypeAlias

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
    first, second = opened(a), opened(b)
    if any(isinstance(each, Run) and each.holds_answers for each in (first, second)):
        raise refusal(
            "a comparison is of decisions, and a run of answers has none. Join their exports on "
            "id and statement_text instead."
        )
    if isinstance(first, Run) and isinstance(second, Run):
        return compare_texts(first, second)
    if isinstance(first, Portfolio) and isinstance(second, Portfolio):
        return compare_rows(first, second)
    raise refusal("one explains texts, and the other a table's rows. Give two of one kind.")


def inputs_of(folder: Path) -> list[Path]:
    """Return the files that a run was made from, which no output may replace."""
    return list(map(Path, _fact(folder, "files") or ()))


def opened(given: object, verb: str = "compare") -> Run | Portfolio:
    if isinstance(given, Run | Portfolio):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"{verb} takes what explain_corpus or explain_rows returned, or a run's folder, not "
            f"{brief(given)}."
        )
    folder = Path(os.path.expanduser(given))
    return read_portfolio(folder) if _fact(folder, "job") == REASONS else Run(folder)


def _fact(folder: Path, name: str) -> Any:
    if not os.path.isfile(folder / FILE_NAME):
        raise InputError(
            f"There is no run in {folder}; give the folder of chunkwise run --out, or of "
            "chunkwise reasons --work."
        )
    with reading(folder, None) as store:
        return store.fact(name)
