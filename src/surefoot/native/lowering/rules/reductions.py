"""The JAX operations that sum or search along axes: reductions, pooling and running totals.

The order of a sum depends neither on the batch's size nor on the width of the processor's vectors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, entry, loops, reshaped, transposed
from surefoot.native.lowering.code import BOOL, Number
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.arithmetic import larger, smaller
from surefoot.native.lowering.rules.layout import pad, windows
from surefoot.native.lowering.rules.operation import Operation, Rule

_TILE_VECTORS = 4  # Of results that are computed side by side.
_PARTIAL_SUMS = 16
_FEWEST_TERMS_TO_SPLIT = 4096  # Into parts, which threads can share.


def _extreme(dtype: np.dtype, sign: int) -> Any:
    if dtype == BOOL or dtype.kind == "f":
        return sign > 0 if dtype == BOOL else sign * math.inf
    return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min


_FOLDS: dict[str, tuple[Callable[[Number, Number], Number], Callable[[np.dtype], Any]]] = {
    "sum": (operator.add, lambda _: 0),
    "prod": (operator.mul, lambda _: 1),
    "max": (larger, partial(_extreme, sign=-1)),
    "min": (smaller, partial(_extreme, sign=1)),
    "or": (operator.or_, lambda _: 0),
    "and": (operator.and_, lambda dtype: np.array(-1).astype(dtype).item()),
}


def _axes_last(x: Array, axes: Sequence[int]) -> Array:
    return transposed(x, [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes])


def _fold_last(name: str, op: Operation, x: Array) -> Array:
    """Reduce the axes of `x` that follow those of the result."""
    code, (combine, identity), rank = op.code, _FOLDS[name], len(op.shape)
    reduced = x.shape[rank:]
    if math.prod(reduced) == 1:
        return reshaped(code, x, op.shape)
    if code.lanes > 1 and reduced[-1] >= 2 * _PARTIAL_SUMS and arrays.in_order(x):
        return _fold_long_rows(name, op, x)
    # The results that lie side by side are computed side by side.
    shape = op.shape or (1,)
    result, x = arrays.empty(code, shape, op.dtype), reshaped(code, x, (*shape, *reduced))
    x = _axes_last(x, [len(shape) - 1])
    width = _TILE_VECTORS * code.lanes if code.lanes > 1 and arrays.in_order(x) else 1
    work = arrays.WORK_OF_AN_ENTRY * math.prod(x.shape)
    for outer in loops(code, shape[:-1], work):
        for start, lanes in code.vector_tiles(shape[-1], width, work):
            read, write = code.variable(code.constant(identity(op.dtype), op.dtype), lanes)
            for inner in loops(code, reduced):
                write(combine(read(), entry(code, x, (*outer, *inner, start), lanes)))
            code.store(result.buffer, result.place((*outer, start)), read(), lanes)
    return reshaped(code, result, op.shape)


def _fold_long_rows(name: str, op: Operation, x: Array) -> Array:
    """Each row as a few partial results, which are then reduced."""
    code, (combine, identity) = op.code, _FOLDS[name]
    start = arrays.constant(code, identity(op.dtype), op.dtype)
    parts = arrays.copied(code, arrays.broadcast(code, start, (*op.shape, _PARTIAL_SUMS)))
    *middle, length = x.shape[len(op.shape) :]
    n_whole, rest = divmod(length, _PARTIAL_SUMS)
    for outer in loops(code, op.shape, arrays.WORK_OF_AN_ENTRY * math.prod(x.shape)):
        place = parts.place((*outer, 0))
        for inner in loops(code, middle):
            for first, times, lanes in ((0, n_whole, _PARTIAL_SUMS), (length - rest, 1, rest)):
                if lanes:
                    read, write = code.variable(code.load(parts.buffer, place, lanes), lanes)
                    for turn in code.loop(times):
                        term = entry(code, x, (*outer, *inner, first + turn * lanes), lanes)
                        write(combine(read(), term))
                    code.store(parts.buffer, place, read(), lanes)
    return _fold_last(name, op, parts)


def _reduce(name: str, op: Operation, x: Array) -> Array:
    x, rank = _axes_last(x, op.params["axes"]), len(op.shape)
    terms = [size for size in x.shape[rank:] if size != 1]
    if math.prod(terms) < _FEWEST_TERMS_TO_SPLIT:
        return _fold_last(name, op, x)
    # In a bias's gradient, each thread then reads the part of the batch that is in its own cache.
    first, *others = terms if rank else [math.prod(terms)]
    n_parts = math.gcd(first, _PARTIAL_SUMS)
    x = reshaped(op.code, x, (*op.shape, n_parts, first // n_parts, *others))
    x = transposed(x, [rank, *range(rank), *range(rank + 1, len(x.shape))])
    parts = _fold_last(name, replace(op, shape=(n_parts, *op.shape)), x)
    return _fold_last(name, op, _axes_last(parts, [0]))


def _pool(name: str, op: Operation, x: Array) -> Array:
    code, params, (_, identity) = op.code, op.params, _FOLDS[name]
    if max(params["base_dilation"]) > 1:
        raise UnsupportedError("with a dilated base")
    x = pad(code, x, arrays.constant(code, identity(op.dtype), op.dtype), params["padding"])
    geometry = (params[key] for key in ("window_dimensions", "window_strides", "window_dilation"))
    return _fold_last(name, op, windows(code, x, op.shape, *geometry))


def _position(is_better: Callable[[Number, Number], Number], op: Operation, x: Array) -> Array:
    # The search takes one entry at a time, so a formula is first computed with vectors.
    code = op.code
    x = _axes_last(arrays.stored(code, x) if code.lanes > 1 else x, op.params["axes"])
    result = arrays.empty(code, op.shape, op.dtype)
    for outer in loops(code, op.shape):
        best, set_best = code.variable(entry(code, x, (*outer, 0)))
        where, set_where = code.variable(code.index(0))
        for index in code.loop(x.shape[-1]):
            value = entry(code, x, (*outer, index))
            wins = is_better(value, best())
            set_best(best().unless(wins, value))
            set_where(where().unless(wins, index))
        code.store(result.buffer, result.place(outer), where().to(op.dtype))
    return result


def _accumulate(name: str, op: Operation, x: Array) -> Array:
    combine, identity = _FOLDS[name]
    code, axes, result = op.code, [op.params["axis"]], arrays.empty(op.code, op.shape, op.dtype)
    x, target = _axes_last(x, axes), arrays.stored(code, _axes_last(result, axes))
    *others, length = x.shape
    for outer in loops(code, others):
        total, set_total = code.variable(code.constant(identity(op.dtype), op.dtype))
        for turn in code.loop(length):
            indices = (*outer, length - 1 - turn if op.params["reverse"] else turn)
            set_total(combine(total(), entry(code, x, indices)))
            code.store(target.buffer, target.place(indices), total())
    return result


REDUCTION_RULES: dict[str, Rule] = {
    **{f"reduce_{name}": partial(_reduce, name) for name in _FOLDS},
    **{f"reduce_window_{name}": partial(_pool, name) for name in ("sum", "max", "min")},
    **{f"cum{name}": partial(_accumulate, name) for name in ("sum", "prod", "max", "min")},
    "argmax": partial(_position, operator.gt),
    "argmin": partial(_position, operator.lt),
}
