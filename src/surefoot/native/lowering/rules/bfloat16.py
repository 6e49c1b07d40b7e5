"""bfloat16, which native code holds as float32 numbers whose last 16 bits are 0.

A large product first packs each two neighbouring terms of its factors into one word, since some
processors multiply and add such a pair in one instruction.
"""

import math

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, entry, loops, reshaped, sliced, transposed
from surefoot.native.lowering.code import PAIR, Code, Number


def round_to_bfloat16(x: Number) -> Number:
    """The nearest float32 whose last 16 bits are 0, with ties to even."""
    bits = x.bits_as(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).bits_as(np.float32)


def paired(code: Code, x: Array, axis: int) -> View:
    """`x` as pairs along an axis of even length. They lie in memory in the order that `x` does."""
    strides = next((view.strides for view in arrays.views_in(x)), x.shape)
    order = sorted(range(len(x.shape)), key=lambda own: (x.shape[own] > 1, -abs(strides[own])))
    x, axis = transposed(x, order), order.index(axis)
    shape = (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])
    pairs = arrays.empty(code, shape, PAIR)
    if axis == len(shape) - 1 and arrays.in_order(x):
        _pair_neighbours(code, pairs, x)
    else:
        is_paired = np.arange(len(shape)) == axis
        halves = (sliced(x, (n * is_paired).tolist(), shape, [*1 + is_paired]) for n in (0, 1))
        arrays.assign(code, pairs, arrays.elementwise(code, _pair, shape, PAIR, *halves))
    return transposed(pairs, np.argsort(order).tolist())


def _pair(first: Number, second: Number) -> Number:
    """The upper half of a word is added first, so a sum keeps its order."""
    return first.bits_as(PAIR) | (second.bits_as(PAIR) >> 16)


def _pair_neighbours(code: Code, pairs: View, x: Array) -> None:
    """Each vector of pairs comes from a vector twice as long."""
    *rows, length = arrays.merged_shape(x)
    x, pairs = reshaped(code, x, (*rows, length)), reshaped(code, pairs, (*rows, length // 2))
    work = arrays.WORK_OF_AN_ENTRY * math.prod(x.shape)
    for row in loops(code, rows, work):
        for start, lanes in code.tiles(length // 2, code.lanes, work):
            both = entry(code, x, (*row, 2 * start), 2 * lanes)
            halves = (code.pick([both], range(n, 2 * lanes, 2)) for n in (0, 1))
            code.store(pairs.buffer, pairs.place((*row, start)), _pair(*halves), lanes)
