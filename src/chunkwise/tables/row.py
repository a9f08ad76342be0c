"""``cw.explain_row``: one decision on a table's row, in groups of columns."""

import warnings
from dataclasses import replace

import numpy as np

from chunkwise.attribution import interplay
from chunkwise.attribution.game import Floats, relative_error
from chunkwise.attribution.shapley import (
    MOST_CALLS,
    budget_advice,
    check_tolerance,
    solve,
)
from chunkwise.errors import ChunkwiseWarning, check_whole
from chunkwise.explanation import notes
from chunkwise.explanation.local_score import scored
from chunkwise.explanation.outcomes import chunks_of
from chunkwise.explanation.record import Chunk, Explanation, Outcome
from chunkwise.explanation.selfcheck import difference_between, noise_warning
from chunkwise.explanation.settings import RowSettings
from chunkwise.models.base import TextModel
from chunkwise.models.outputs import index_of_label, probabilities_of
from chunkwise.tables.cells import shown, with_row, written_out
from chunkwise.tables.groups import GivenGroups
from chunkwise.tables.mixing import Modelled, as_frame, predict_rows
from chunkwise.tables.row_game import PARTS_OF_SAMPLE, RowGame, RowPlan
from chunkwise.text.spans import Span


def explain_row(
    model: object,
    row: object,
    background: object,
    groups: GivenGroups = None,
    *,
    scale: str | None = None,
    label: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int = 1000,
    seed: int = 0,
) -> Explanation:
    """Share a model's score for one row among groups of its columns.

    Args:
        model: A fitted scikit-learn model, a function of a DataFrame, or what ``cw.load_model``
            makes of either.
        row: A Series, a dict, a DataFrame of one row, or an array.
        background: The rows to compare with. A hidden group takes each one's values in turn,
            and the scores are averaged.
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name. A
            group is one player, and any other column is a player of its own.
        scale: ``"log-odds"`` (the default), ``"probability"`` or ``"logit"``; or ``"score"``,
            which takes the model's output as it comes.
        label: The label to explain, by name or index; by default the predicted one.
        estimator: ``"auto"`` is exact for up to 8 groups; ``"exact"``; ``"kernel"``.
        tolerance: Stop at this estimated relative error; 0 spends the whole budget.
        budget: The most calls in all, each of which scores the whole background.
        sample: The most background rows to use. Sampling widens the standard errors.
        seed: The same seed gives the same result.
    """
    check_tolerance(tolerance)
    seed = check_whole("seed", seed, 0)
    budget = None if budget is None else check_whole("budget", budget, 1, MOST_CALLS)
    rng = np.random.default_rng(seed)
    modelled = Modelled.of(model, background, groups, "background")
    if scale == "score":
        modelled.model.take_as_scores()
    rows, available = modelled.table, len(modelled.table)
    if available > check_whole("sample", sample, min(available, 2 * PARTS_OF_SAMPLE)):
        rows = rows.take(rng.choice(available, sample, replace=False))
    table = with_row(rows, row, as_frame(background, "background").columns)
    chunks = list(modelled.chunks.values())
    plan = RowPlan(chunks, len(rows), estimator, tolerance, budget)

    whole, again = (predict_rows(modelled.model, table.tail(1)) for _ in range(2))
    scale = whole.resolve_scale(scale)
    predicted = int(whole.on(scale)[0].argmax())
    focus = predicted if label is None else index_of_label(label, whole.labels)
    game = RowGame(modelled.model, table, whole, scale, len(rows) / available)
    of_groups = game.among(chunks)
    found, stand_in = solve(
        of_groups, len(chunks), plan.for_values, tolerance, seed, plan.estimator, focus
    )
    if found.exact:
        parts = interplay.enumerated_interplay(stand_in or of_groups, len(chunks))
    else:
        calls = None if stand_in else plan.for_score
        parts = interplay.sampled_interplay(
            stand_in or of_groups, found.values[:, focus], calls, rng
        )
    of_columns = [
        game.within(chunks, at, (found.values[at], found.stderr[at]), calls, rng)
        for at, calls in enumerate(plan.for_columns)
    ]

    cells = {str(name): shown(column.iloc[-1]) for name, column in table.items()}
    text, names, columns = written_out(modelled.chunks, cells)
    of_chunks = game.summarised(found.values, found.stderr)
    bases, scores = found.base[: len(whole.labels)], found.score[: len(whole.labels)]
    before, after = (probabilities_of(each, scale, whole.exclusive) for each in (bases, scores))
    outcomes = []
    for at, (name, strength) in enumerate(zip(whole.labels, parts.strength(), strict=False)):
        children = [_chunks(text, *each, at) for each in zip(columns, of_columns, strict=True)]
        top_level = zip(_chunks(text, names, of_chunks, at), children, strict=True)
        outcome = Outcome(
            label=name,
            base=float(bases[at]),
            score=float(scores[at]),
            base_probability=None if before is None else float(before[at]),
            probability=None if after is None else float(after[at]),
            error=relative_error(of_chunks[0][:, at], of_chunks[1][:, at] ** 2),
            chunks=tuple(replace(chunk, children=finer) for chunk, finer in top_level),
        )
        outcomes.append(scored(outcome, table.shape[1], strength))

    by = "group" if any(list(map(str, c)) != [n] for n, c in modelled.chunks.items()) else "column"
    remarks: list[str | None] = [*modelled.notes, notes.too_many_chunks(outcomes[focus], by)]
    if (difference := difference_between(whole, again)) > TextModel.precision:
        remarks.insert(0, noise_warning(difference, "row"))
        warnings.warn(str(remarks[0]), ChunkwiseWarning, stacklevel=2)
    if found.advice:
        remarks.append(budget_advice(plan.budget, found.error, tolerance))
    if len(rows) < available:
        remarks.append(
            f"The background is {len(rows):,} of the {available:,} rows given, drawn at random. "
            "The intervals allow for that; raise sample to narrow them."
        )
    if scale == "log-odds" and modelled.model.hit_floor:
        remarks.append(notes.HIT_FLOOR)
    return Explanation(
        text=text,
        label=whole.labels[focus],
        predicted=whole.labels[predicted],
        outcomes=tuple(outcomes),
        exclusive=whole.exclusive,
        calls=game.calls,
        exact=found.exact and len(rows) == available,
        converged=found.converged,
        flip=None,
        parts=(Span(0, len(text)),),
        unread=(),
        windows=(),
        notes=tuple(filter(None, remarks)),
        model=modelled.model.info,
        settings=RowSettings(by, estimator, scale, float(tolerance), budget, len(rows), seed),
        row=tuple(cells.items()),
    )


def _chunks(
    text: str, spans: list[Span], numbers: tuple[Floats, Floats], label: int
) -> tuple[Chunk, ...]:
    return chunks_of(text, spans, numbers[0][:, label], numbers[1][:, label])
