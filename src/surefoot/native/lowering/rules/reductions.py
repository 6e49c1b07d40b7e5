"""The JAX operations that sum or search along axes: reductions, products and convolutions.

The order of a sum depends neither on the batch's size nor on the width of the processor's vectors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, entry, loops, reshaped, transposed
from surefoot.native.lowering.code import BOOL, Code, Number
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.arithmetic import larger, smaller
from surefoot.native.lowering.rules.layout import pad, windows
from surefoot.native.lowering.rules.operation import Operation, Rule

_TILE_VECTORS = 4  # The width of a tile of a product. Its sums all stay in registers.
_PARTIAL_SUMS = 16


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
    for outer in loops(code, shape[:-1]):
        for start, lanes in code.tiles(shape[-1], width):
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
    for outer in loops(code, op.shape):
        place = parts.place((*outer, 0))
        for inner in loops(code, middle):
            for column, lanes in code.tiles(length, _PARTIAL_SUMS):
                term = entry(code, x, (*outer, *inner, column), lanes)
                code.store(
                    parts.buffer, place, combine(code.load(parts.buffer, place, lanes), term), lanes
                )
    return _fold_last(name, op, parts)


def _reduce(name: str, op: Operation, x: Array) -> Array:
    return _fold_last(name, op, _axes_last(x, op.params["axes"]))


def _pool(name: str, op: Operation, x: Array) -> Array:
    code, params, (_, identity) = op.code, op.params, _FOLDS[name]
    if max(params["base_dilation"]) > 1:
        raise UnsupportedError("with a dilated base")
    x = pad(code, x, arrays.constant(code, identity(op.dtype), op.dtype), params["padding"])
    geometry = (params[key] for key in ("window_dimensions", "window_strides", "window_dilation"))
    return _fold_last(name, op, windows(code, x, op.shape, *geometry))


def _position(is_better: Callable[[Number, Number], Number], op: Operation, x: Array) -> Array:
    code, x = op.code, _axes_last(x, op.params["axes"])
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


def _multiply(code: Code, dtype: np.dtype, left: Array, right: Array) -> View:
    """`[B, M, K]` by `[B, K, N]`."""
    (batch, n_rows, n_terms), n_columns = left.shape, right.shape[-1]
    left, right = arrays.stored(code, left), arrays.stored(code, right)
    if code.lanes > 1 and n_columns > 1 and right.strides[-1] != 1:
        right = arrays.copied(code, right)
    result = arrays.empty(code, (batch, n_rows, n_columns), dtype)
    width = _TILE_VECTORS * code.lanes if code.lanes > 1 else 1
    height = min(code.accumulators // -(-min(width, n_columns) // code.lanes), 8)
    for matrix in code.loop(batch):
        for column, lanes in code.tiles(n_columns, width):
            for top, count in code.tiles(n_rows, height):
                rows = [top + row if row else top for row in range(count)]
                sums = [code.variable(code.constant(0, dtype), lanes) for _ in rows]
                for term in code.loop(n_terms):
                    weights = entry(code, right, (matrix, term, column), lanes).to(dtype)
                    for row, (read, write) in zip(rows, sums, strict=True):
                        value = entry(code, left, (matrix, row, term)).to(dtype)
                        write(code.multiply_add(value, weights, read()))
                for row, (read, _) in zip(rows, sums, strict=True):
                    code.store(result.buffer, result.place((matrix, row, column)), read(), lanes)
    return result


def _grouped(code: Code, x: Array, *groups: Sequence[int]) -> Array:
    """`x` with one axis for each group of its axes."""
    ordered = transposed(x, [axis for group in groups for axis in group])
    return reshaped(code, ordered, [math.prod(x.shape[axis] for axis in group) for group in groups])


def _product(op: Operation, left: Array, right: Array) -> Array:
    (left_summed, right_summed), (left_shared, right_shared) = op.params["dimension_numbers"]

    def free(x: Array, *taken: int) -> list[int]:
        return [axis for axis in range(len(x.shape)) if axis not in taken]

    code = op.code
    rows = _grouped(code, left, left_shared, free(left, *left_shared, *left_summed), left_summed)
    others = free(right, *right_shared, *right_summed)
    columns = _grouped(code, right, right_shared, right_summed, others)
    # AB = (BᵀAᵀ)ᵀ. Vectors run along the result's rows, which should be long, and end up in order.
    (_, height, _), (*_, width) = rows.shape, columns.shape
    is_tall = width < code.lanes <= height and arrays.in_order(transposed(rows, (0, 2, 1)))
    if is_tall or (op.is_transposed_next and height >= min(width, code.lanes)):
        swapped = [transposed(x, (0, 2, 1)) for x in (columns, rows)]
        return reshaped(code, transposed(_multiply(code, op.dtype, *swapped), (0, 2, 1)), op.shape)
    return reshaped(code, _multiply(code, op.dtype, rows, columns), op.shape)


def _convolve(op: Operation, images: Array, weight: Array) -> Array:
    """Every window is laid out as a row, and then it is a product for each group of channels."""
    code, params, groups = op.code, op.params, op.params["feature_group_count"]
    if max(params["lhs_dilation"]) > 1 or params["batch_group_count"] > 1:
        raise UnsupportedError("as a transposed convolution")
    image_order, weight_order, result_order = params["dimension_numbers"]
    images, weight = transposed(images, image_order), transposed(weight, weight_order)
    images = pad(
        code, images, arrays.constant(code, 0, images.dtype), [(0, 0), (0, 0), *params["padding"]]
    )
    count, _, *places = [op.shape[axis] for axis in result_order]
    filters, channels, *window = weight.shape
    steps, dilation = (1, channels, *params["window_strides"]), (1, 1, *params["rhs_dilation"])
    seen = windows(code, images, (count, groups, *places), (1, channels, *window), steps, dilation)
    rank = len(op.shape)
    rows = _grouped(code, seen, [1], [0, *range(2, rank)], range(rank, 2 * rank))
    by_group = reshaped(code, weight, (groups, filters // groups, rows.shape[-1]))
    product = _multiply(code, op.dtype, rows, transposed(by_group, (0, 2, 1)))
    product_by_place = reshaped(code, transposed(product, (1, 0, 2)), (count, *places, filters))
    standard = transposed(product_by_place, (0, rank - 1, *range(1, rank - 1)))
    return transposed(standard, np.argsort(result_order).tolist())


REDUCTION_RULES: dict[str, Rule] = {
    **{f"reduce_{name}": partial(_reduce, name) for name in _FOLDS},
    **{f"reduce_window_{name}": partial(_pool, name) for name in ("sum", "max", "min")},
    **{f"cum{name}": partial(_accumulate, name) for name in ("sum", "prod", "max", "min")},
    "argmax": partial(_position, operator.gt),
    "argmin": partial(_position, operator.lt),
    "conv_general_dilated": _convolve,
    "dot_general": _product,
}
