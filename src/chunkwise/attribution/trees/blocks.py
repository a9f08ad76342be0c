"""1,024 rows of a set as one value in compiled code.

The walk does a few operations on short sets between branches. Written as loops over words, those
take several times as long as the work itself, so they are given to LLVM as vectors. It splits a
vector among whatever registers the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from chunkwise.attribution.trees.bits import Bits

WORDS = 16  # in a block
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, WORDS)


def padded(*sets: Bits) -> Bits:
    """Stack tables of sets, and add empty words to fill the last block."""
    found = np.zeros((sum(map(len, sets)), -(-sets[0].shape[1] // WORDS) * WORDS), np.uint64)
    np.concatenate(sets, out=found[:, : sets[0].shape[1]])
    return found


class _BlockType(types.Type):  # type: ignore[misc]
    pass


_BLOCK = _BlockType("chunkwise.Block")
register_model(_BlockType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, places: list[Any], of: Any) -> Any:
    made = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, made, places)
    return builder.bitcast(pointer, of.as_pointer())


def _call(builder: Any, name: str, result: Any, given: Any) -> Any:
    kind = ir.FunctionType(result, [given.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [given])


def _load(_: Any, sets: Any, row: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, sets, given[0], given[1:], _VECTOR), align=8)

    return _BLOCK(sets, types.intp, types.intp), build


def _store(_: Any, sets: Any, row: Any, word: Any, block: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, given: Any) -> None:
        builder.store(given[3], _address(context, builder, sets, given[0], given[1:3], _VECTOR), 8)

    return types.void(sets, types.intp, types.intp, _BLOCK), build


def _both(_: Any, block: Any, other: Any) -> Any:
    return _BLOCK(_BLOCK, _BLOCK), lambda _context, builder, _, given: builder.and_(*given)


def _either(_: Any, block: Any, other: Any) -> Any:
    return _BLOCK(_BLOCK, _BLOCK), lambda _context, builder, _, given: builder.or_(*given)


def _where(_: Any, block: Any, other: Any, is_in: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.and_(given[0], builder.select(given[2], given[1], builder.not_(given[1])))

    return _BLOCK(_BLOCK, _BLOCK, types.boolean), build


def _size(_: Any, block: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        counts = _call(builder, f"llvm.ctpop.v{WORDS}i64", _VECTOR, given[0])
        return _call(builder, f"llvm.vector.reduce.add.v{WORDS}i64", _WORD, counts)

    return types.intp(_BLOCK), build


def _filled_words(_: Any, block: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        flags = builder.icmp_unsigned("!=", given[0], _VECTOR(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(WORDS)), _WORD)

    return types.intp(_BLOCK), build


def _lowest_bit(_: Any, word: Any) -> Any:
    def build(_context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.cttz(given[0], cgutils.true_bit)

    return types.intp(types.uint64), build


load: Any = intrinsic(_load)  # (sets, row, first word), where the rows are padded and contiguous
store: Any = intrinsic(_store)  # the same, and then the block
both: Any = intrinsic(_both)
either: Any = intrinsic(_either)
where: Any = intrinsic(_where)  # the rows of a block that are in another, or that are not
size: Any = intrinsic(_size)  # the number of rows in a block
filled_words: Any = intrinsic(_filled_words)  # a bit for each word that has any row
lowest_bit: Any = intrinsic(_lowest_bit)  # the place of a word's lowest 1
