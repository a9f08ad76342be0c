"""``cw.interaction_strength``: Friedman's H, as R's iml computes it at its full grid.

With F the centred prediction and F_S the centred partial dependence on the columns S:

    chunk j     H² = Σ (F − F_j − F_rest)² / Σ F²
    pair j, k   H² = Σ (F_jk − F_j − F_k)² / Σ F_jk²
    total       H² = Σ (F − Σ_j F_j)² / Σ F²

The matrix M[u, k] = f(the u-th distinct value in S, row k elsewhere) has F_S as its row means
and F_rest as its weighted column means. It is summed as it is predicted, and never held.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from chunkwise.attribution.game import Floats, Indices
from chunkwise.errors import InputError, brief, check_choice, check_whole, find_name
from chunkwise.models.outputs import Outputs, index_of_label
from chunkwise.tables.groups import GivenGroups
from chunkwise.tables.imputation import Modelled, predict_mixed, predict_rows

SUMMARIES = ("max", "mean", "total")
_MOST_ROWS_FOR_EXACT = 5_000_000  # predicted
_MOST_ROWS_PREDICTED = 2_000_000_000
_USUAL_SAMPLE = 2000
_SMALLEST_SAMPLE = 200
# Many small blocks see more rows for the same cost; the bias, of order 1 / rows, stays small.
_ROWS_A_BLOCK, _FEWEST_BLOCKS = 200, 10
_ROUNDING = 1e-12  # of the largest prediction

Pair = tuple[str, str]


@dataclass(frozen=True)
class InteractionStrength:
    """H is 0 without interaction. It can pass 1 where columns are correlated."""

    value: float  # I: the summary of the Hs, clipped to [0, 1]
    total: float  # H²
    per_chunk: dict[str, float]  # H of each chunk against the rest
    pairwise: dict[Pair, float]  # H of the pairs asked for, each in both orders
    exact: bool
    rows: int  # of the table, that the statistic is over
    predicted_rows: int
    notes: tuple[str, ...]
    # Standard errors, which are 0 when exact.
    stderr: float
    total_stderr: float = field(repr=False)
    per_chunk_stderr: dict[str, float] = field(repr=False)
    pairwise_stderr: dict[Pair, float] = field(repr=False)


def interaction_strength(
    model: object,
    X: object,
    groups: GivenGroups = None,
    *,
    pairs: bool | Iterable[Pair] = False,
    summary: str = "max",
    scale: str | None = None,
    label: str | int | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> InteractionStrength:
    """Measure how much of a model's behaviour on a table lies in chunks acting together.

    Args:
        model: A fitted scikit-learn model, a function of a DataFrame, or what ``cw.load_model``
            makes of either.
        X: The table, as a DataFrame or an array.
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name. A
            group moves as one, and any other column is a chunk of its own.
        pairs: True for the H of every pair of chunks, or a list of the pairs wanted.
        summary: What ``value`` is: the ``"max"`` or ``"mean"`` H, or the ``"total"`` H².
        scale: ``"probability"``, ``"log-odds"`` or ``"logit"``. By default, the model's output
            as it comes, which for a classifier is ``predict_proba``.
        label: One output to measure. By default the sums of squares of all are pooled.
        sample: The most rows to use; ``len(X)`` is exact at any cost. By default all of them if
            that takes at most 5 million predictions, and otherwise 2,000.
        seed: Which rows are sampled.
    """
    check_choice("summary", summary, SUMMARIES)
    rng = np.random.default_rng(check_whole("seed", seed, 0))
    modelled = Modelled.of(model, X, groups, "X")
    if scale in (None, "score"):
        modelled.model.take_as_scores()

    def read(outputs: Outputs) -> Floats:
        scores = outputs.on(outputs.resolve_scale(scale))
        return scores if label is None else scores[:, [index_of_label(label, outputs.labels)]]

    names, wanted = list(modelled.chunks), _pairs(pairs, list(modelled.chunks))
    sets = list(modelled.chunks.values())
    sets += [modelled.chunks[first] + modelled.chunks[second] for first, second in wanted]
    blocks = _blocks(modelled.table, sets, sample, rng)
    places = [(names.index(first), names.index(second)) for first, second in wanted]
    sums = np.array([_sums_of_squares(modelled, rows, sets, places, read) for rows in blocks])

    def statistics(of: Floats) -> Floats:
        """Return the chunks' H, the pairs' H, the total H² and the summary. 0/0 is 0."""
        squares = of[0] / np.where(of[1] > 0, of[1], np.inf)
        strengths, total = np.sqrt(squares[:-1]), squares[-1]
        of_chunks = strengths[: len(names)]
        one = {"max": of_chunks.max(), "mean": of_chunks.mean(), "total": total}[summary]
        return np.append(strengths, [total, one])

    *found, total, raw = statistics(sums.sum(axis=0)).tolist()
    # The jackknife, leaving out a block at a time.
    left_out = np.array([statistics(sums.sum(axis=0) - each) for each in sums])
    *errors, total_error, error = np.sqrt((len(sums) - 1) * left_out.var(axis=0)).tolist()

    def by_pair(numbers: list[float]) -> dict[Pair, float]:
        forward = dict(zip(wanted, numbers[len(names) :], strict=True))
        return forward | {(second, first): h for (first, second), h in forward.items()}

    rows, notes = sum(map(len, blocks)), list(modelled.notes)
    if len(blocks) > 1:
        notes.append(f"Estimated from {rows:,} of the table's {len(modelled.table):,} rows.")
    if (highest := max(*found[: len(names)], raw)) > 1:
        notes.append(
            f"H reaches {highest:.2f}. It can pass 1 where columns are correlated, since averaging "
            "then makes rows that never occur; in the score E it counts as 1."
        )
    return InteractionStrength(
        value=min(raw, 1.0),
        total=total,
        per_chunk=dict(zip(names, found, strict=False)),
        pairwise=by_pair(found),
        exact=len(blocks) == 1,
        rows=rows,
        predicted_rows=modelled.model.rows_predicted,
        notes=tuple(notes),
        stderr=error,
        total_stderr=total_error,
        per_chunk_stderr=dict(zip(names, errors, strict=False)),
        pairwise_stderr=by_pair(errors),
    )


def _pairs(given: bool | Iterable[Pair], names: list[str]) -> list[Pair]:
    if isinstance(given, bool):
        return list(combinations(names, 2)) if given else []
    found: dict[Pair, None] = {}
    for pair in given if isinstance(given, Iterable) else [given]:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        sides = sorted({find_name("chunk", name, names) for name in pair}) if is_pair else []
        if len(sides) != 2:
            raise InputError(
                f"pairs must be True or a list of pairs of different chunks, not {brief(given)}."
            )
        found[sides[0], sides[1]] = None
    return list(found)


def _blocks(
    table: pd.DataFrame, sets: list[list[Hashable]], sample: int | None, rng: np.random.Generator
) -> list[pd.DataFrame]:
    """Return the whole table, or disjoint random parts of it."""
    rows = len(table)
    if sample is not None:
        sample = check_whole("sample", sample, min(_SMALLEST_SAMPLE, rows))
    if sample is None or sample >= rows:
        most = _MOST_ROWS_FOR_EXACT if sample is None else _MOST_ROWS_PREDICTED
        cost = 0
        for columns in sets:
            if (cost := cost + rows * len(_distinct(table, columns)[0])) > most:
                break
        if cost <= most or rows <= _SMALLEST_SAMPLE:
            return [table]
        if sample is not None:
            raise InputError(
                f"The exact statistic would take over {most:,} predictions; give a sample of "
                f"fewer than the table's {rows:,} rows."
            )
    chosen = rng.choice(rows, min(sample or _USUAL_SAMPLE, rows), replace=False)
    parts = np.array_split(chosen, max(len(chosen) // _ROWS_A_BLOCK, _FEWEST_BLOCKS))
    return [table.take(part) for part in parts]


def _sums_of_squares(
    modelled: Modelled,
    table: pd.DataFrame,
    sets: list[list[Hashable]],
    pairs: list[tuple[int, int]],
    read: Callable[[Outputs], Floats],
) -> Floats:
    """Return numerators and denominators for chunks, pairs and the total: (2, statistics)."""
    predictions = read(predict_rows(modelled.model, table))
    whole = _centred(predictions)
    noise = whole.size * (_ROUNDING * abs(predictions).max()) ** 2

    def sums(residual: Floats, of: Floats) -> tuple[float, float]:
        unexplained, variance = float((residual**2).sum()), float((of**2).sum())
        return (unexplained * (unexplained > noise), variance) if variance > noise else (0, 0)

    found, mains = [], []
    for columns in sets[: len(modelled.chunks)]:
        own, rest = _dependence(modelled, table, columns, read, whole.shape[1])
        found.append(sums(whole - own - rest, whole))
        mains.append(own)
    for columns, (first, second) in zip(sets[len(mains) :], pairs, strict=True):
        both, _ = _dependence(modelled, table, columns, read, whole.shape[1])
        found.append(sums(both - (mains[first] + mains[second]), both))
    return np.transpose([*found, sums(whole - sum(mains), whole)]).astype(np.float64)


def _dependence(
    modelled: Modelled,
    table: pd.DataFrame,
    columns: Sequence[Hashable],
    read: Callable[[Outputs], Floats],
    outputs: int,
) -> tuple[Floats, Floats]:
    """Return the centred partial dependence on some columns, and on all others, at each row."""
    examples, kind_of_row = _distinct(table, columns)
    counts, rows = np.bincount(kind_of_row), len(table)

    def sources_of(cells: Indices) -> dict[Hashable, Indices]:
        return dict.fromkeys(table, cells % rows) | dict.fromkeys(columns, examples[cells // rows])

    own, rest = np.zeros((len(examples), outputs)), np.zeros((rows, outputs))
    for cells, answer in predict_mixed(modelled.model, table, len(examples) * rows, sources_of):
        kind, row = np.divmod(cells, rows)
        for output, scores in enumerate(read(answer).T):
            own[:, output] += np.bincount(kind, scores, len(examples))
            rest[:, output] += np.bincount(row, scores * counts[kind], rows)
    return _centred(own[kind_of_row] / rows), _centred(rest / rows)


def _distinct(table: pd.DataFrame, columns: Sequence[Hashable]) -> tuple[Indices, Indices]:
    """Return a row for each distinct value of some columns, and which of them each row equals."""
    kinds = np.zeros(len(table), np.intp)
    for column in columns:
        try:
            codes = pd.factorize(table[column], use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # cells such as lists, which cannot be compared
            codes = np.arange(len(table))
        kinds = pd.factorize(kinds * len(table) + codes)[0]
    return np.unique(kinds, return_index=True)[1], kinds


def _centred(values: Floats) -> Floats:
    result: Floats = values - values.mean(axis=0)
    return result
