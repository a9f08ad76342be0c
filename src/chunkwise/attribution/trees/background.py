"""A background as the trees see it, and what has been worked out from it so far."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees import leaf
from chunkwise.attribution.trees.bits import Bits, batches
from chunkwise.attribution.trees.ensemble import Bins, Ensemble
from chunkwise.attribution.trees.paths import Bundle, LeafBlock

T = TypeVar("T")

ROWS_AT_ONCE = 2**15
_BLOCK_CELLS = 2**27  # leaves × rows; the conditions on the way to those leaves then take 32 MB
_KEPT_BYTES = 2**27


class Store:
    """This keeps whatever is made first, for as long as there is room. The rest is made anew."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self.room = _KEPT_BYTES

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        found: Any = self._kept[key] if key in self._kept else make()
        if key not in self._kept and found.nbytes <= self.room:
            self._kept[key], self.room = found, self.room - found.nbytes
        result: T = found
        return result


class Background:
    def __init__(self, ensemble: Ensemble, bins: Bins) -> None:
        self.ensemble, self.bins, self.rows = ensemble, bins, int(bins.shape[1])
        self.blocks, self.tables = Store(), Store()

    def against(self, player_of: Indices, first: int = 0) -> Iterator["Against"]:
        """Go through the leaves a block at a time, for one way to share features among players."""
        each = max(self.rows, ROWS_AT_ONCE)
        for run in batches(len(self.ensemble.leaves), each, _BLOCK_CELLS):
            key = player_of.tobytes(), first, run.start
            block = self.blocks.get(key, partial(LeafBlock, self.ensemble, run, player_of, first))
            yield Against(block, self, key)


class Against:
    """A block of leaves against the background. The rows are read only if they are needed."""

    def __init__(self, block: LeafBlock, background: Background, key: Hashable) -> None:
        self.block, self._background, self._key = block, background, key
        self.rows, self.tables = background.rows, background.tables

    @cached_property
    def meeting(self) -> Bits:
        return self.block.meeting(self._background.bins)

    def key(self, kind: str, bundle: Bundle, part: slice) -> Hashable:
        return self._key, kind, bundle.slots, bundle.others, part.start

    def shares(self, bundle: Bundle, part: slice) -> Floats:
        return leaf.hidden_shares(self.meeting, bundle.conditions[:, part], self.rows)
