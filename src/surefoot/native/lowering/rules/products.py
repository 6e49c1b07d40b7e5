"""Matrix products and convolutions, each as `matmul`'s one kind of product."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import (
    Array,
    View,
    along,
    flipped,
    loops,
    reshaped,
    sliced,
    transposed,
)
from surefoot.native.lowering.code import PAIRS_AT_ONCE, Code
from surefoot.native.lowering.matmul import multiply, multiply_into
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.bfloat16 import paired
from surefoot.native.lowering.rules.layout import pad, windows
from surefoot.native.lowering.rules.operation import Operation, Rule

# A result's layout sets the order of later sums over it, so it must not depend on the processor.
_SHORTEST_ROW = 8
_PIXELS_AT_ONCE = 96  # In a transposed convolution, whose sums then stay in the cache.
_FEWEST_ROWS_TO_PAIR, _LEAST_WORK_TO_PAIR = 16, 1_000_000


def _grouped(code: Code, x: Array, shared: Sequence[int], *groups: Sequence[int]) -> Array:
    """`x` with its `shared` axes first, and then one axis for each group of its axes."""
    ordered = transposed(x, [*shared, *chain(*groups)])
    sizes = (math.prod(x.shape[axis] for axis in group) for group in groups)
    return reshaped(code, ordered, [*ordered.shape[: len(shared)], *sizes])


def _of_results_type(op: Operation, x: Array) -> Array:
    if x.dtype == op.dtype:
        return x
    return arrays.elementwise(op.code, lambda number: number.to(op.dtype), x.shape, op.dtype, x)


def _takes_pairs(op: Operation, n_rows: int, n_terms: int, n_columns: int) -> bool:
    """Whether its factors are bfloat16, and would be read often enough to repay packing them."""
    fits = op.code.lanes > 1 and n_terms % 2 == 0 and n_columns % PAIRS_AT_ONCE == 0
    return fits and n_rows >= _FEWEST_ROWS_TO_PAIR and op.bfloat16_work >= _LEAST_WORK_TO_PAIR


def _product(op: Operation, left: Array, right: Array) -> Array:
    (left_summed, right_summed), (left_shared, right_shared) = op.params["dimension_numbers"]
    left, right = _of_results_type(op, left), _of_results_type(op, right)

    def free(x: Array, *taken: int) -> list[int]:
        return [axis for axis in range(len(x.shape)) if axis not in taken]

    code, n_shared = op.code, len(left_shared)
    row_axes = free(left, *left_shared, *left_summed)
    column_axes = free(right, *right_shared, *right_summed)
    height = math.prod(left.shape[axis] for axis in row_axes)
    width = math.prod(right.shape[axis] for axis in column_axes)
    n_terms = left.shape[left_summed[-1]] if left_summed else 1
    # Either factor may give the result's rows, as below.
    if _takes_pairs(op, height, n_terms, width) and _takes_pairs(op, width, n_terms, height):
        left, right = paired(code, left, left_summed[-1]), paired(code, right, right_summed[-1])
    # A formula is stored in its own order. But for a few rows, as in acting, weights are rounded
    # to bfloat16 as they are read, which spares a pass over them all.
    left = arrays.stored(code, left)
    if not (op.bfloat16_work and height < _FEWEST_ROWS_TO_PAIR and code.lanes > 1):
        right = arrays.stored(code, right)
    rows = _grouped(code, left, left_shared, row_axes, left_summed)
    columns = _grouped(code, right, right_shared, right_summed, column_axes)
    # AB = (BᵀAᵀ)ᵀ. Vectors run along the result's rows, which should be long, and end up in order.
    shortest = _SHORTEST_ROW if code.lanes > 1 else 1
    is_tall = width < shortest <= height and arrays.in_order(flipped(rows))
    if is_tall or (op.is_transposed_next and height >= min(width, shortest)):
        result = flipped(multiply(code, op.dtype, flipped(columns), flipped(rows), n_shared))
    else:
        result = multiply(code, op.dtype, rows, columns, n_shared)
    return reshaped(code, result, op.shape)


def _convolve(op: Operation, images: Array, weight: Array) -> Array:
    """Within, images are `[groups, N, *pixels, C]` and weights `[groups, *window, C, filters]`."""
    code, params, n_groups = op.code, op.params, op.params["feature_group_count"]
    image_order, weight_order, result_order = params["dimension_numbers"]
    is_spread, is_strided = max(params["lhs_dilation"]) > 1, max(params["window_strides"]) > 1
    if (is_spread and is_strided) or params["batch_group_count"] > 1:
        raise UnsupportedError("with strides on both sides, or with groups of images")
    images, weight = _of_results_type(op, images), _of_results_type(op, weight)
    n_filters, channels, *_ = (weight.shape[axis] for axis in weight_order)
    if _takes_pairs(op, math.prod(op.shape) // n_filters, channels, n_filters // n_groups):
        images, weight = paired(code, images, image_order[1]), paired(code, weight, weight_order[1])
    images = transposed(arrays.stored(code, images), image_order)
    weight = transposed(arrays.stored(code, weight), weight_order)
    (count, _, *pixels), (n_filters, channels, *window) = images.shape, weight.shape
    _, _, *places = [op.shape[axis] for axis in result_order]
    spatial = range(3, 3 + len(pixels))
    images = reshaped(code, images, (count, n_groups, channels, *pixels))
    weight = reshaped(code, weight, (n_groups, n_filters // n_groups, channels, *window))
    images, weight = (
        transposed(images, (1, 0, *spatial, 2)),
        transposed(weight, (0, *spatial, 2, 1)),
    )
    spreads = is_spread or (not is_strided and math.prod(pixels) < math.prod(places))
    result = (_spread_pixels if spreads else _sum_windows)(op, images, weight, places)
    result = transposed(result, (1, 0, 2 + len(places), *range(2, 2 + len(places))))
    result = reshaped(code, result, (count, n_filters, *places))
    return transposed(result, np.argsort(result_order).tolist())


def _sum_windows(op: Operation, images: View, weight: View, places: Sequence[int]) -> Array:
    """Each place of the result is a row of the product, and its window holds the terms."""
    code, params, (n_groups, *window, channels, _) = op.code, op.params, weight.shape
    zero = arrays.constant(code, 0, images.dtype)
    padded = pad(code, images, zero, [(0, 0), (0, 0), *params["padding"], (0, 0)])
    steps, dilation = (1, 1, *params["window_strides"], 1), (1, 1, *params["rhs_dilation"], 1)
    count = images.shape[1]
    seen = windows(
        code, padded, (n_groups, count, *places, 1), (1, 1, *window, channels), steps, dilation
    )
    seen = reshaped(code, seen, (n_groups, count, *places, *window, channels))
    # Rows run in the result's own order, and terms in the weight's, which suits their memory.
    _, (_, channel_axis, *window_axes), (count_axis, _, *place_axes) = params["dimension_numbers"]
    rows = 1 + np.argsort([count_axis, *place_axes])
    terms = 1 + np.argsort([*window_axes, channel_axis])
    left = transposed(seen, (0, *rows, *(len(rows) + terms)))
    result = multiply(code, op.dtype, left, transposed(weight, (0, *terms, -1)))
    return transposed(result, (0, *(1 + np.argsort(rows)), -1))


def _spread_pixels(op: Operation, images: View, weight: View, places: Sequence[int]) -> Array:
    """A transposed convolution: each pixel adds to a window of the result, so no zero is read."""
    code, params = op.code, op.params
    (n_groups, count, *pixels, channels), (_, *window, _, filters) = images.shape, weight.shape
    steps, dilation = params["lhs_dilation"], params["rhs_dilation"]
    reach = (np.subtract(window, 1) * dilation).tolist()
    size = (np.subtract(pixels, 1) * steps + reach + 1).tolist()
    result = arrays.empty(code, (n_groups, count, *size, filters), op.dtype)
    weight = arrays.copied(code, weight)
    at_once = math.ceil(_PIXELS_AT_ONCE / math.prod(pixels))
    for some in code.tiles(count, at_once, math.prod((count, *pixels, *weight.shape))):
        left, sums = along(images, 1, *some), along(result, 1, *some)
        arrays.fill(code, sums, 0)
        for place in loops(code, window):
            starts = [end - at * gap for end, at, gap in zip(reach, place, dilation, strict=True)]
            target = sliced(
                sums, (0, 0, *starts, 0), (*left.shape[:-1], filters), (1, 1, *steps, 1)
            )
            right = sliced(
                weight, (0, *place, 0, 0), (n_groups, *[1] * len(place), channels, filters)
            )
            right = reshaped(code, right, (n_groups, channels, filters))
            multiply_into(code, target, left, right, adds=True)
    before = np.array(params["padding"])[:, 0] - reach
    margins = zip(before, np.subtract(places, size) - before, strict=True)
    return pad(code, result, arrays.constant(code, 0, op.dtype), [(0, 0), (0, 0), *margins, (0, 0)])


PRODUCT_RULES: dict[str, Rule] = {"conv_general_dilated": _convolve, "dot_general": _product}
