"""The drafts of one document's tokens: thinned, rounded, or both."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.thinning import Thinned, thinned, tokens_left
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.masker import Draft, Masked
from chunkwise.models.outputs import CountCalls, Outputs

if TYPE_CHECKING:  # ONNX models need no torch
    from chunkwise.models.huggingface.drafter import Drafter

# How far each usually moves DistilBERT's values, as the check of drafts reckons it.
_ERROR_OF_THINNING, _ERROR_OF_ROUNDING = 0.025, 0.007
_FIXED_COST = 8  # of a sequence, in tokens
_MOST_LEFT = 0.85  # of a typical coalition's tokens, or thinning does not pay for its checks


def token_drafts(
    drafter: "Drafter",
    readout: Readout,
    owned: list[tuple[Tokens, Indices]],
    hidden: Callable[[Tokens, Masks], Tokens],
    spans: int,
    keeps_places: bool,
) -> list[Draft]:
    """``owned`` has each token's span, or -1. ``hidden`` hides the tokens that do not stay."""

    def stays(masks: Masks, owner: Indices) -> Masks:
        return np.pad(masks, ((0, 0), (0, 1)), constant_values=True)[:, owner]

    def costs(masks: Masks) -> Floats:
        count = tokens_left if keeps_places else partial(np.sum, axis=1)
        each = [count(stays(masks, owner)) + _FIXED_COST for _, owner in owned]
        return np.asarray(np.sum(each, axis=0), np.float64)

    def score(inputs: list[list[Thinned]], tally: CountCalls) -> Outputs:
        *others, last = zip(*inputs, strict=True)
        logits = [drafter.logits(sequences, lambda _: tally(0)) for sequences in others]
        return readout.outputs(np.stack([*logits, drafter.logits(last, tally)], axis=1))

    def hide(thins: bool, masks: Masks) -> Masked:
        def sequence(tokens: Tokens, staying: Masks) -> Thinned:
            return thinned(hidden(tokens, staying), ~staying if thins else None)

        def as_bytes(sequences: list[Thinned]) -> bytes:
            # The prefix keeps a draft apart from the model's own score, in every cache.
            return f"draft {drafter.rounding}".encode() + b"".join(map(Thinned.as_bytes, sequences))

        inputs = ([sequence(it, stays(kept[None], at)[0]) for it, at in owned] for kept in masks)
        return Masked(inputs, as_bytes, score)

    drafts, rounded = [], f" in {drafter.rounding}" if drafter.rounding else ""
    of_every_size = np.random.default_rng(0).random((33, spans)) < np.linspace(0, 1, 33)[:, None]
    if keeps_places and (cost := costs(of_every_size)).mean() <= _MOST_LEFT * cost[-1]:
        name = f"draft passes{rounded} with runs of hidden tokens thinned"
        drafts.append(Draft(name, _ERROR_OF_THINNING, partial(hide, True), costs))
    if rounded:
        own = (lambda _: None) if keeps_places else costs
        drafts.append(
            Draft(f"draft passes{rounded}", _ERROR_OF_ROUNDING, partial(hide, False), own)
        )
    return drafts
