"""Passes of a fixed shape, which short documents can share without moving each other's scores.

A row's rounding depends on the shape of its pass. So a row always goes in the shape that its own
length decides, and where other documents do not fill the pass, copies do.
"""

from collections.abc import Sequence

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError
from chunkwise.models.huggingface.anatomy import positions_of
from chunkwise.models.huggingface.batches import Launcher
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.scheduler import together

_STEP, _WIDEST = 32, 128  # tokens; a longer document fills passes by itself


class Tiles:
    def __init__(self, network: Launcher) -> None:
        self._network = network
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def logits(self, sequences: Sequence[Tokens]) -> Floats | None:
        """Return None if these must have passes of their own."""
        widest = min(_WIDEST, positions_of(self._network.module) or _WIDEST)
        widths = set(map(_width, sequences))
        try:
            if max(widths) > widest or not all(map(self._ignores_company, widths)):
                return None
            try:
                return together(self._serve, sequences)
            except ModelError:  # it may be another document's fault
                return self._serve([sequences])[0]
        except ModelError:  # the usual way will either manage, or say what is wrong
            return None

    def _serve(self, requests: list[Sequence[Tokens]]) -> list[Floats]:
        sequences = [tokens for each in requests for tokens in each]
        found: dict[int, Floats] = {}
        for width in sorted(set(map(_width, sequences))):
            rows = [at for at, tokens in enumerate(sequences) if _width(tokens) == width]
            for start in range(0, len(rows), size := self._rows(width)):
                batch = rows[start : start + size]
                logits = self._pass([sequences[at] for at in batch], width)
                found.update(zip(batch, logits, strict=True))
        ends = np.cumsum(list(map(len, requests)))
        return np.split(np.array([found[at] for at in range(len(sequences))]), ends[:-1])

    def _rows(self, width: int) -> int:
        return min(self._network.policy.tile // width, self._network.rows_at_once(width))

    def _pass(self, batch: list[Tokens], width: int) -> Floats:
        full = batch + batch[:1] * (self._rows(width) - len(batch))
        return self._network.launch(full, width)()[: len(batch)]

    def _ignores_company(self, width: int) -> bool:
        """Try whether arbitrary rows keep every bit in other places, and among other rows."""
        module, count = self._network.module, self._rows(width)
        if (key := (width, count, module.device, module.dtype)) not in self._verdicts:
            rng = np.random.default_rng(0)
            lengths = rng.integers(max(width - _STEP, 1), width, size=count)
            rows = [Tokens(rng.integers(module.config.vocab_size, size=n), None) for n in lengths]
            first, turned = self._pass(rows, width), self._pass([*rows[1:], rows[0]], width)
            is_same = np.array_equal(np.roll(first, -1, axis=0), turned)
            self._verdicts[key] = is_same and np.array_equal(first[:1], self._pass(rows[:1], width))
        return self._verdicts[key]


def _width(tokens: Tokens) -> int:
    """Always leave some padding: transformers takes another kernel for a pass with none."""
    return (len(tokens.ids) // _STEP + 1) * _STEP
