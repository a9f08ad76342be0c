"""From each window's shares to each label's chunks."""

from dataclasses import replace

import numpy as np

from chunkwise.attribution.game import Floats, relative_error
from chunkwise.explanation.layout import Layout
from chunkwise.explanation.methods import Shares, Target
from chunkwise.explanation.record import Chunk, Outcome
from chunkwise.explanation.refine import Children
from chunkwise.models.outputs import Outputs, probabilities_of
from chunkwise.text.spans import Span


def summarise(
    layout: Layout, shares: list[Shares], target: Target, outputs: Outputs, scores: Floats
) -> dict[int, Outcome]:
    """By label index. Values are linear in the game, so those of a mean are the mean's."""
    values, variance = np.zeros((2, len(layout.chunks), len(target.explained)))
    for window, share in zip(layout.windows, shares, strict=True):
        chunks, group_of = np.unique(np.array(window.chunk_of, np.intp), return_inverse=True)
        more, more_variance = share.summed(group_of.tolist(), len(chunks))
        values[chunks] += more / len(shares)
        variance[chunks] += more_variance / len(shares) ** 2
    bases = np.mean([share.base for share in shares], axis=0)
    before, after = (
        probabilities_of(each, target.scale, outputs.exclusive) for each in (bases, scores)
    )
    text = layout.document.text
    return {
        label: Outcome(
            label=outputs.labels[label],
            base=float(bases[label]),
            score=float(scores[label]),
            base_probability=None if before is None else float(before[label]),
            probability=None if after is None else float(after[label]),
            error=relative_error(values[:, column], variance[:, column]),
            chunks=chunks_of(text, layout.chunks, values[:, column], np.sqrt(variance[:, column])),
        )
        for column, label in enumerate(target.explained)
    }


def with_children(
    outcomes: dict[int, Outcome], children: dict[int, Children], text: str
) -> dict[int, Outcome]:
    refined = {}
    for column, (label, outcome) in enumerate(outcomes.items()):
        chunks = list(outcome.chunks)
        for index, found in children.items():
            finer = chunks_of(text, found.spans, found.values[:, column], found.stderr[:, column])
            chunks[index] = replace(chunks[index], children=finer)
        refined[label] = replace(outcome, chunks=tuple(chunks))
    return refined


def chunks_of(text: str, spans: list[Span], values: Floats, stderr: Floats) -> tuple[Chunk, ...]:
    rows = zip(spans, (values + 0.0).tolist(), stderr.tolist(), strict=True)  # + 0.0: no −0
    return tuple(Chunk(*span, span.of(text), value, error) for span, value, error in rows)
