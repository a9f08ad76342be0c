"""Which draft passes a network has, and running them in batches."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.models.huggingface.network import Network, as_floats
from chunkwise.models.huggingface.packed import PackedPass, can_pack
from chunkwise.models.huggingface.products import low_precision
from chunkwise.models.huggingface.thinning import Thinned
from chunkwise.models.outputs import CountCalls
from chunkwise.scheduler import pause


class Drafter:
    """Make one each time a network is borrowed, since its owner may have trained it meanwhile."""

    def __init__(self, network: Network, may_round: bool) -> None:
        self._network, self._may_round = network, may_round
        self._passes: dict[torch.dtype, PackedPass] = {}

    @cached_property
    def is_possible(self) -> bool:
        return can_pack(self._network.module)

    @cached_property
    def rounding(self) -> str | None:
        """This names the precision of the drafts' products, if it is lower than the model's."""
        module = self._network.module
        may_round = self._may_round and module.dtype == torch.float32
        dtype = low_precision(module.device) if may_round else None
        return str(dtype).removeprefix("torch.") if dtype else None

    def logits(self, sequences: Sequence[Thinned], tally: CountCalls) -> Floats:
        lengths = np.array([len(each.places) for each in sequences])
        waiting, found = np.argsort(-lengths, kind="stable").tolist(), dict[int, Floats]()
        while waiting:
            tally(0)
            pause()
            longest = int(lengths[waiting[0]])
            rows = waiting[: self._network.rows_at_once(longest)]
            work = partial(self._batch, [sequences[row] for row in rows])
            if (logits := self._network.within_memory(work, len(rows), longest)) is None:
                continue
            found.update(zip(rows, logits, strict=True))
            del waiting[: len(rows)]
            tally(len(rows))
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
