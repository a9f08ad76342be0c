"""``cw.interaction_strength``: Friedman's H, as R's iml computes it at its full grid.

With F the centred prediction and F_S the centred partial dependence on the columns S:

    chunk j     H² = Σ (F − F_j − F_rest)² / Σ F²
    pair j, k   H² = Σ (F_jk − F_j − F_k)² / Σ F_jk²
    total       H² = Σ (F − Σ_j F_j)² / Σ F²
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.cubes import players_in_each
from chunkwise.errors import InputError, brief, check_choice, check_whole, find_name
from chunkwise.files.groups import GivenGroups
from chunkwise.models.load import load_for_tables
from chunkwise.models.outputs import Outputs, index_of_label
from chunkwise.models.tabular.composites import is_composite
from chunkwise.models.tabular.decomposition import decomposed, no_closed_form_note
from chunkwise.models.tabular.imputation import BoundModel, group_numbers, predict_rows
from chunkwise.models.tabular.links import FAILED_CHECK
from chunkwise.models.tabular.structure import NoStructure, unsupported
from chunkwise.notes import Note
from chunkwise.tables.dependence import ByCalling, Dependences, FromTerms
from chunkwise.tables.options import SUMMARIES

# What the exact statistic may cost: in rows predicted, or in estimated nanoseconds from the terms.
_MOST_BY_DEFAULT, _MOST_IF_ASKED = (5_000_000, 6e10), (2_000_000_000, 4e12)
_NEGLIGIBLE_TIME = 1e9  # nanoseconds
_USUAL_SAMPLE = 2000
_SMALLEST_SAMPLE = 200
# Many small blocks see more rows for the same cost; the bias, of order 1 / rows, stays small.
_ROWS_A_BLOCK, _FEWEST_BLOCKS = 200, 10
_ROUNDING = 1e-12  # of the largest prediction

Pair = tuple[str, str]


@dataclass(frozen=True)
class InteractionStrength:
    """Friedman's H of a model: 0 without interaction, and possibly over 1 if columns correlate."""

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
            as it comes, which for a classifier is ``predict_proba``. Trees and linear models are
            quickest on the scale where they are sums.
        label: One output to measure. By default the sums of squares of all are pooled.
        sample: The most rows to use; ``len(X)`` is exact at any cost. By default all of them if
            that takes at most 5 million predictions or, for trees and linear models, about a
            minute; and otherwise 2,000.
        seed: Which rows are sampled.
    """
    check_choice("summary", summary, SUMMARIES)
    rng = np.random.default_rng(check_whole("seed", seed, 0))
    bound = BoundModel.of(load_for_tables(model, scale), X, groups, "X")
    if scale in (None, "score"):
        bound.model.take_as_scores()

    def read(outputs: Outputs) -> Floats:
        scores = outputs.on(outputs.resolve_scale(scale))
        return scores if label is None else scores[:, [index_of_label(label, outputs.labels)]]

    names, wanted = list(bound.chunks), _pairs(pairs, list(bound.chunks))
    paired = [bound.chunks[first] + bound.chunks[second] for first, second in wanted]
    calling = ByCalling(bound.model, list(bound.chunks.values()), paired, read)
    closed, notes = None, list(bound.notes)
    try:
        closed = _from_terms(bound, calling, scale, label)
    except NoStructure as refusal:
        if refusal.is_noteworthy:
            notes.append(no_closed_form_note(refusal.reason))
    blocks, route = _plan(bound.table, calling, closed, sample, rng)
    places = [(names.index(first), names.index(second)) for first, second in wanted]
    sums = np.array([_sums_of_squares(route(rows), places) for rows in blocks])
    rows = sum(map(len, blocks))
    *found, total, raw = _statistics(sums.sum(axis=0), len(names), summary).tolist()
    *errors, total_error, error = _standard_errors(sums, len(names), summary, rows).tolist()

    def by_pair(numbers: list[float]) -> dict[Pair, float]:
        forward = dict(zip(wanted, numbers[len(names) :], strict=True))
        return forward | {(second, first): h for (first, second), h in forward.items()}

    if len(blocks) > 1:
        text = f"Estimated from {rows:,} of the table's {len(bound.table):,} rows."
        notes.append(Note("h-from-sample", text))
    if (highest := max(*found[: len(names)], raw)) > 1:
        text = (
            f"H reaches {highest:.2f}. It can pass 1 where columns are correlated, since averaging "
            "then makes rows that never occur; in the score E it counts as 1."
        )
        notes.append(Note("h-above-1", text))
    return InteractionStrength(
        value=min(raw, 1.0),
        total=total,
        per_chunk=dict(zip(names, found, strict=False)),
        pairwise=by_pair(found),
        exact=len(blocks) == 1,
        rows=rows,
        predicted_rows=bound.model.rows_predicted,
        notes=tuple(notes),
        stderr=error,
        total_stderr=total_error,
        per_chunk_stderr=dict(zip(names, errors, strict=False)),
        pairwise_stderr=by_pair(errors),
    )


def _statistics(sums: Floats, chunks: int, summary: str) -> Floats:
    """Return the chunks' H, the pairs' H, the total H² and the summary. 0/0 is 0."""
    numerators, denominators = sums
    squares = numerators / np.where(denominators > 0, denominators, np.inf)
    strengths, total = np.sqrt(squares[:-1]), squares[-1]
    summaries = {"max": strengths[:chunks].max(), "mean": strengths[:chunks].mean(), "total": total}
    return np.append(strengths, [total, summaries[summary]])


def _standard_errors(sums: Floats, chunks: int, summary: str, rows: int) -> Floats:
    """Return the jackknife's errors of the statistics, leaving out one block's sums at a time."""
    left_out = np.array([_statistics(sums.sum(axis=0) - each, chunks, summary) for each in sums])
    stderr: Floats = np.sqrt((len(sums) - 1) * left_out.var(axis=0))
    if len(sums) == 1:
        return stderr
    # Blocks that all agree may have missed a rare row. One such row would add 1 / rows to an H².
    least = np.full(len(stderr), 1 / rows)
    least[:-2] **= 0.5
    if summary != "total":
        least[-1] **= 0.5
    return np.where(stderr > _ROUNDING, stderr, least / 2)


def _pairs(given: bool | Iterable[Pair], names: list[str]) -> list[Pair]:
    if isinstance(given, bool):
        return list(combinations(names, 2)) if given else []
    found: dict[Pair, None] = {}
    for pair in given if isinstance(given, Iterable) else [given]:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        sides = sorted({find_name("chunk", name, names) for name in pair}) if is_pair else []
        if len(sides) != 2:
            raise InputError(
                f"`pairs=` must be True or a list of pairs of different chunks, not {brief(given)}."
            )
        found[sides[0], sides[1]] = None
    return list(found)


def _from_terms(
    bound: BoundModel, calling: ByCalling, scale: str | None, label: str | int | None
) -> FromTerms:
    if is_composite(bound.model.estimator):
        raise unsupported("it is made of several models")
    parts = decomposed(bound.model, bound.table)
    [terms] = parts.sums
    if parts.obstacle:
        raise NoStructure(parts.obstacle)
    if (players_in_each(terms.sources, group_numbers(bound.chunks, bound.model.columns)) > 1).any():
        raise NoStructure("some of its features may combine columns of different groups")
    if not parts.agrees(bound.table, predict_rows(bound.model, bound.table)).all():
        raise NoStructure(FAILED_CHECK)
    return FromTerms(parts, calling, scale, label)


def _plan(
    table: pd.DataFrame,
    calling: ByCalling,
    closed: FromTerms | None,
    sample: int | None,
    rng: np.random.Generator,
) -> tuple[list[pd.DataFrame], ByCalling | FromTerms]:
    """Return the whole table or disjoint random parts of it, and the cheaper route through them."""
    rows = len(table)

    def route_for(part: pd.DataFrame, most: float, longest: float) -> ByCalling | FromTerms | None:
        calls = calling.predictions_for(part, most)
        if closed and (cost := closed.cost(part)) <= longest:
            is_slower = (
                calls <= most and cost > _NEGLIGIBLE_TIME + calls * closed.cost_of_a_prediction
            )
            # Only the terms give the margins of classes whose probabilities the model gives.
            if closed.is_a_sum or not is_slower:
                return closed
        return calling if calls <= most else None

    if sample is not None:
        sample = check_whole("sample", sample, min(_SMALLEST_SAMPLE, rows))
    if rows > _SMALLEST_SAMPLE and (sample is None or sample >= rows):
        if route := route_for(table, *(_MOST_BY_DEFAULT if sample is None else _MOST_IF_ASKED)):
            return [table], route
        if sample is not None:
            raise InputError(
                f"The exact statistic would take over {_MOST_IF_ASKED[0]:,} predictions; give a "
                f"`sample=` of fewer than the table's {rows:,} rows."
            )
    blocks = [table]
    if rows > _SMALLEST_SAMPLE:
        chosen = rng.choice(rows, min(sample or _USUAL_SAMPLE, rows), replace=False)
        parts = np.array_split(chosen, max(len(chosen) // _ROWS_A_BLOCK, _FEWEST_BLOCKS))
        blocks = [table.take(part) for part in parts]
    return blocks, route_for(blocks[0], np.inf, np.inf) or calling


def _sums_of_squares(dependences: Dependences, pairs: list[tuple[int, int]]) -> Floats:
    """Return numerators and denominators for chunks, pairs and the total: (2, statistics)."""
    whole = _centred(dependences.predictions)
    noise = whole.size * (_ROUNDING * abs(dependences.predictions).max()) ** 2

    def sums(residual: Floats, of: Floats) -> tuple[float, float]:
        unexplained, variance = float((residual**2).sum()), float((of**2).sum())
        if variance <= noise:
            return 0, 0
        return unexplained if unexplained > noise else 0, variance

    found, mains = [], []
    for own, rest in dependences.of_chunks:
        mains.append(_centred(own))
        found.append(sums(whole - mains[-1] - _centred(rest), whole))
    for both, (first, second) in zip(map(_centred, dependences.of_pairs), pairs, strict=True):
        found.append(sums(both - (mains[first] + mains[second]), both))
    return np.transpose([*found, sums(whole - sum(mains), whole)]).astype(np.float64)


def _centred(values: Floats) -> Floats:
    result: Floats = values - values.mean(axis=0)
    return result
