"""Which draft passes a network offers for a document, and running them in batches."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.counting import BatchCounter, StopsOnly
from chunkwise.models.huggingface.heads import Readout
from chunkwise.models.huggingface.matmul import low_precision
from chunkwise.models.huggingface.network import Network, as_floats
from chunkwise.models.huggingface.packed import (
    PackedPass,
    Thinned,
    check_packable,
    thinned,
    tokens_left,
)
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.masker import Draft, Masked
from chunkwise.models.outputs import Outputs
from chunkwise.models.shortcuts import Declined
from chunkwise.scheduler import pause

# The relative error that each usually adds to DistilBERT's values.
_ERROR_OF_THINNING, _ERROR_OF_ROUNDING = 0.025, 0.007
_FIXED_COST = 8  # of a sequence, in tokens
# Thinning pays for its checks only if it leaves at most this share of a typical coalition's tokens.
_MOST_LEFT = 0.85


class Drafter:
    """The runner of a network's draft passes.

    It keeps rounded copies of the weights, so a new one is made each time the network is borrowed:
    its owner may have trained it in between.
    """

    def __init__(self, network: Network, may_round: bool) -> None:
        self._network, self._may_round = network, may_round
        self._passes: dict[torch.dtype, PackedPass] = {}

    @cached_property
    def obstacle(self) -> str | None:
        """Why the network has no draft pass, if it has none."""
        try:
            check_packable(self._network.module)
        except Declined as declined:
            return str(declined)
        return None

    @cached_property
    def rounding(self) -> str | None:
        """The name of the type in which drafts multiply, if it is coarser than the model's."""
        module = self._network.module
        may_round = self._may_round and module.dtype == torch.float32
        dtype = low_precision(module.device) if may_round else None
        return str(dtype).removeprefix("torch.") if dtype else None

    def logits(self, sequences: Sequence[Thinned], counter: BatchCounter) -> Floats:
        lengths = np.array([len(each.places) for each in sequences])
        waiting, found = np.argsort(-lengths, kind="stable").tolist(), dict[int, Floats]()
        while waiting:
            counter.before_batch()
            pause()
            longest = int(lengths[waiting[0]])
            rows = waiting[: self._network.rows_at_once(longest)]
            work = partial(self._batch, [sequences[row] for row in rows])
            if (logits := self._network.within_memory(work, len(rows), longest)) is None:
                continue
            found.update(zip(rows, logits, strict=True))
            del waiting[: len(rows)]
            counter.count(len(rows))
        return np.array([found[row] for row in range(len(sequences))])

    def _batch(self, batch: list[Thinned]) -> Floats:
        if self.rounding:
            logits = as_floats(self._pass(getattr(torch, self.rounding)).logits(batch))
            if np.isfinite(logits).all():  # float16 can overflow
                return logits
        return as_floats(self._pass(self._network.module.dtype).logits(batch))

    def _pass(self, dtype: torch.dtype) -> PackedPass:
        if dtype not in self._passes:
            self._passes[dtype] = PackedPass(self._network.module, dtype)
        return self._passes[dtype]


def token_drafts(
    drafter: Drafter,
    readout: Readout,
    owned: list[tuple[Tokens, Indices]],
    hidden: Callable[[Tokens, Masks], Tokens],
    spans: int,
    keeps_places: bool,
) -> list[Draft]:
    """Return one document's drafts, thinned or rounded or both, or raise ``Declined``.

    Args:
        owned: Each sequence, with the span that each of its tokens belongs to, or -1.
        hidden: Hides those tokens of a sequence that do not stay.
        spans: How many spans there are.
        keeps_places: Hidden tokens are replaced and not deleted, so their runs can be thinned.
    """
    if drafter.obstacle:
        raise Declined(drafter.obstacle)

    def stays(masks: Masks, owner: Indices) -> Masks:
        return np.pad(masks, ((0, 0), (0, 1)), constant_values=True)[:, owner]

    def costs(masks: Masks) -> Floats:
        count = tokens_left if keeps_places else partial(np.sum, axis=1)
        each = [count(stays(masks, owner)) + _FIXED_COST for _, owner in owned]
        return np.asarray(np.sum(each, axis=0), np.float64)

    def score(inputs: list[list[Thinned]], counter: BatchCounter) -> Outputs:
        *others, last = zip(*inputs, strict=True)
        logits = [drafter.logits(sequences, StopsOnly(counter)) for sequences in others]
        return readout.outputs(np.stack([*logits, drafter.logits(last, counter)], axis=1))

    def hide(thins: bool, masks: Masks) -> Masked:
        def sequence(tokens: Tokens, staying: Masks) -> Thinned:
            return thinned(hidden(tokens, staying), ~staying if thins else None)

        def as_bytes(sequences: list[Thinned]) -> bytes:
            # The prefix keeps a draft apart from the model's own score, in every cache.
            return f"draft {drafter.rounding}".encode() + b"".join(map(Thinned.as_bytes, sequences))

        inputs = ([sequence(it, stays(kept[None], at)[0]) for it, at in owned] for kept in masks)
        return Masked(inputs, as_bytes, score)

    drafts = []
    rounded = f" in {drafter.rounding}" if drafter.rounding else ""
    of_every_size = np.random.default_rng(0).random((33, spans)) < np.linspace(0, 1, 33)[:, None]
    if keeps_places and (cost := costs(of_every_size)).mean() <= _MOST_LEFT * cost[-1]:
        name = f"draft passes{rounded} with runs of hidden tokens thinned"
        drafts.append(Draft(name, _ERROR_OF_THINNING, partial(hide, True), costs))
    if rounded:
        own = (lambda _: None) if keeps_places else costs
        drafts.append(
            Draft(f"draft passes{rounded}", _ERROR_OF_ROUNDING, partial(hide, False), own)
        )
    if not drafts:
        why = "would save too little" if keeps_places else "does not apply to deleted tokens"
        raise Declined(f"thinning {why}, and no faster precision is available or allowed")
    return drafts
