"""The paper's Figure 1 for a scorecard: one row's prediction, shared among its chunks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, InputError, brief, check_whole
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.files.groups import Groups
from chunkwise.models.tabular.dataset import Dataset
from chunkwise.models.tabular.reader import shown
from chunkwise.notes import Note, code_of, has_code
from chunkwise.tables.options import ScoreOptions
from chunkwise.tables.scorecard import Breakdown, Contribution, Scorecard

_MOST_ROWS_PREDICTED = 500_000  # to take every row as the background, and not a sample


@dataclass(frozen=True, eq=False)
class Example:
    """The row whose prediction is to be broken down, with its model and background."""

    model: object
    background: pd.DataFrame
    row: pd.DataFrame
    position: int  # among the dataset's features
    groups: Groups
    setting: str
    learner: str
    rule: Rule | None
    target: str | None = None  # which of a regression's several outputs


def chosen_row(dataset: Dataset, options: ScoreOptions) -> int:
    """Return the position of the row to break down: as stated, or as in the paper, at random."""
    if options.row is None:
        return int(np.random.default_rng(options.seed).integers(len(dataset.features)))
    number = dataset.numbers[check_whole("row", options.row, 1, len(dataset.numbers)) - 1]
    if number not in dataset.features.index:
        raise InputError(
            f"Row {options.row:,} has no {brief(dataset.target_name)} and is left out; choose "
            "another."
        )
    return int(dataset.features.index.get_loc(number))


def with_breakdown(card: Scorecard, example: Example, dataset: Dataset, seed: int) -> Scorecard:
    """Add the breakdown. If the row cannot be explained, keep the scorecard and add a note."""
    try:
        return replace(card, breakdown=_breakdown(example, dataset, card.scale, seed))
    except ChunkwiseError as error:
        note = Note("no-breakdown", f"No row could be broken down. {error}")
        return replace(card, notes=(*card.notes, note))


def _breakdown(example: Example, dataset: Dataset, scale: str, seed: int) -> Breakdown:
    rule, position = example.rule, example.position
    rows, chunks = len(example.background), example.groups or example.background.columns
    is_cheap = rows * 2 ** len(chunks) <= _MOST_ROWS_PREDICTED
    explainer = RowExplainer(
        example.model,
        example.background,
        example.groups,
        as_typed=dataset.as_typed,
        scale=scale,
        seed=seed,
        sample=rows if is_cheap else None,
        refine=0,
    )
    e = explainer.explain(example.row, label=rule.label if rule else example.target, progress=False)
    decision = None
    if rule is not None and rule.cutoff is not None:
        level = e.score if e.probability is None else e.probability
        decision = rule.words(level, bool(rule.is_past(np.array(level))))

    def cells_of(chunk: str) -> dict[str, str]:
        """Quote the file, since the learners' categories are numbered."""
        columns = example.groups.get(chunk, [chunk])
        return {str(name): shown(dataset.features[name].iloc[position]) for name in columns}

    strongest = sorted(e.chunks, key=lambda chunk: -abs(chunk.value))
    number = dataset.features.index[position]
    return Breakdown(
        row=int(dataset.numbers.get_loc(number)) + 1,
        place=f"{dataset.unit} {number:,}",
        truth=None if dataset.target is None else dataset.target.iloc[position],
        setting=example.setting,
        learner=example.learner,
        label=e.label,
        scale=e.scale,
        background=getattr(e.settings, "background", rows),
        base=e.base,
        score=e.score,
        decision=decision,
        sign=1 if rule is None else rule.sign,
        contributions=tuple(
            Contribution(it.text, it.value, *it.interval, cells_of(it.text)) for it in strongest
        ),
        notes=_without_advice_on_sample(e.notes),
    )


def _without_advice_on_sample(notes: tuple[str, ...]) -> tuple[str, ...]:
    """That advice is about options of ``cw.explain_row``, which ``cw.score`` does not have."""
    unwanted = {"sampled-background"}
    if has_code(notes, "sampled-background") and not has_code(notes, "not-deterministic"):
        unwanted.add("irreducible-error")  # which the sample has then caused
    return tuple(note for note in notes if code_of(note) not in unwanted)
