"""Sets of rows as bits, 64 rows to a word, with the words along the last axis."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Indices, Masks
from chunkwise.compiled import compiled

Bits = NDArray[np.uint64]
Flags = NDArray[np.uint8]  # 0 or 1

_AT_ONCE = 2**17  # numbers in a working array, which then stays in the processor's cache


def batches(count: int, each: int, most: int = _AT_ONCE) -> Iterator[slice]:
    """Split ``count`` items of ``each`` numbers into slices of at most ``most`` numbers."""
    step = max(most // max(each, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def words_for(rows: int) -> int:
    return -(-rows // 64)


def packed(flags: Masks) -> Bits:
    octets = np.zeros((*flags.shape[:-1], 8 * words_for(flags.shape[-1])), np.uint8)
    octets[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1, bitorder="little")
    return octets.view(np.uint64)


def unpacked(bits: Bits, rows: int) -> Flags:
    octets = np.ascontiguousarray(bits).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=rows, bitorder="little")


def everyone(rows: int) -> Bits:
    """Return the set of all rows."""
    return packed(np.ones(rows, bool))


def sizes(bits: Bits) -> Indices:
    """Count the rows in each set."""
    counts: Indices = np.bitwise_count(bits).sum(axis=-1, dtype=np.uint32).astype(np.intp)
    return counts


def members(sets: Bits) -> Iterator[tuple[Indices, Indices]]:
    """Yield every (set, row) membership, as arrays. Each pass takes each word's lowest bit."""
    cells = np.flatnonzero(sets != 0)
    words, (place, word) = sets.take(cells), np.divmod(cells, sets.shape[1])
    while len(words):
        less = words - np.uint64(1)
        yield place, 64 * word + np.bitwise_count(less & ~words)
        going = np.flatnonzero((words := words & less) != 0)
        words, place, word = words.take(going), place.take(going), word.take(going)


@compiled
def count_of(word: int | np.uint64) -> int:
    """Count the bits of one word. The compiler knows this sum, and makes it one instruction."""
    bits = np.uint64(word)
    bits -= bits >> np.uint64(1) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    bits = (bits & pairs) + (bits >> np.uint64(2) & pairs)
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.intp(bits * np.uint64(0x0101010101010101) >> np.uint64(56)))
