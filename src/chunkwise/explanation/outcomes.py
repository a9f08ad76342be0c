"""From each game's shares to each label's chunks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.game import relative_error
from chunkwise.explanation.bounds import children_widened, chunks_widened
from chunkwise.explanation.instance import Subject
from chunkwise.explanation.methods import Attributions, Target
from chunkwise.explanation.parts import Chunk, Outcome
from chunkwise.explanation.refinement import Children
from chunkwise.explanation.selfcheck import Noise
from chunkwise.models.outputs import Outputs, probabilities_of
from chunkwise.text.spans import Span


def summarise(
    subject: Subject,
    shares: Sequence[Attributions],
    target: Target,
    whole: Outputs,
    scores: Floats,
    noise: Noise | None,
) -> tuple[dict[int, Outcome], float]:
    """Return outcomes by output, and the error that the method alone leaves in the focus."""
    # Values are linear in the game, so the values of a mean are the mean of the values.
    values, variance = np.zeros((2, len(subject.chunks), shares[0].values.shape[1]))
    for game, share in zip(subject.games, shares, strict=True):
        chunks, group_of = np.unique(np.array(game.chunk_of, np.intp), return_inverse=True)
        more, more_variance = share.summed(group_of.tolist(), len(chunks))
        values[chunks] += more / len(shares)
        variance[chunks] += more_variance / len(shares) ** 2
    focus = target.explained.index(target.focus)
    error = relative_error(values[:, focus], variance[:, focus])
    values, variance = subject.by_label(values, variance)
    for game in subject.games:
        if noise and game.players:
            added = noise.in_values(game.players)[target.explained] / len(shares) ** 2
            np.add.at(variance, game.chunk_of, added)
    variance = chunks_widened(variance, subject.games)
    places = list(map(subject.place_of, subject.chunks))
    bases = np.mean([share.base[: len(scores)] for share in shares], axis=0)
    labels, contrast = len(whole.labels), subject.games[0].contrast
    before, after = (
        probabilities_of(it[:labels], target.scale, whole.exclusive) for it in (bases, scores)
    )
    if whole.kind == "one-hot probabilities":  # a hard label does not say how sure the model is
        before = after = None
    outcomes = {}
    for column, at in enumerate(target.explained):
        label, rival = at, None
        if contrast and at == labels:
            label, rival = contrast.label, whole.labels[contrast.rival]
        outcomes[at] = Outcome(
            label=whole.labels[label],
            base=float(bases[at]),
            score=float(scores[at]),
            base_probability=None if before is None else float(before[label]),
            probability=None if after is None else float(after[label]),
            error=relative_error(values[:, column], variance[:, column]),
            chunks=_chunks(subject, subject.chunks, places, values[:, column], variance[:, column]),
            rival=rival,
        )
    return outcomes, error


def with_children(
    outcomes: dict[int, Outcome],
    children: dict[int, Children],
    subject: Subject,
    noise: Noise | None,
) -> dict[int, Outcome]:
    refined = {}
    for column, (label, outcome) in enumerate(outcomes.items()):
        chunks = list(outcome.chunks)
        for index, found in children.items():
            # Roughly: a child's value is a mean over the other chunks' coalitions.
            added = noise.in_values(len(found.spans))[label] if noise else 0.0
            variance = children_widened(found.variance, subject.games)[:, column]
            variance = variance + added / len(chunks)
            places = [subject.place_of(span, subject.chunks[index]) for span in found.spans]
            finer = _chunks(subject, found.spans, places, found.values[:, column], variance)
            chunks[index] = replace(chunks[index], children=finer)
        refined[label] = replace(outcome, chunks=tuple(chunks))
    return refined


def _chunks(
    subject: Subject,
    spans: list[Span],
    places: list[dict[str, Any]],
    values: Floats,
    variance: Floats,
) -> tuple[Chunk, ...]:
    # Adding 0.0 turns −0 into 0.
    rows = zip(spans, (values + 0.0).tolist(), np.sqrt(variance).tolist(), places, strict=True)
    return tuple(
        Chunk(*span, span.of(subject.text), value, error, **place)
        for span, value, error, place in rows
    )
