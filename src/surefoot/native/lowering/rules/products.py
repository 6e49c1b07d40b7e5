"""Matrix products and convolutions, each as `matmul`'s one kind of product."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, along, loops, reshaped, sliced, transposed
from surefoot.native.lowering.code import Code
from surefoot.native.lowering.matmul import multiply, multiply_into
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.layout import pad, windows
from surefoot.native.lowering.rules.operation import Operation, Rule

# A result's layout sets the order of later sums over it, so it must not depend on the processor.
_SHORTEST_ROW = 8
_PIXELS_AT_ONCE = 96  # In a transposed convolution, whose sums then stay in the cache.


def _grouped(code: Code, x: Array, shared: Sequence[int], *groups: Sequence[int]) -> Array:
    """`x` with its `shared` axes first, and then one axis for each group of its axes."""
    # Once transposed, a formula could be computed only one entry at a time.
    ordered = transposed(arrays.stored(code, x), [*shared, *chain(*groups)])
    sizes = (math.prod(x.shape[axis] for axis in group) for group in groups)
    return reshaped(code, ordered, [*ordered.shape[: len(shared)], *sizes])


def _flipped(x: Array) -> Array:
    """Each of its matrices transposed."""
    return transposed(x, [*range(len(x.shape) - 2), -1, -2])


def _product(op: Operation, left: Array, right: Array) -> Array:
    (left_summed, right_summed), (left_shared, right_shared) = op.params["dimension_numbers"]

    def free(x: Array, *taken: int) -> list[int]:
        return [axis for axis in range(len(x.shape)) if axis not in taken]

    code, n_shared = op.code, len(left_shared)
    rows = _grouped(code, left, left_shared, free(left, *left_shared, *left_summed), left_summed)
    others = free(right, *right_shared, *right_summed)
    columns = _grouped(code, right, right_shared, right_summed, others)
    # AB = (BᵀAᵀ)ᵀ. Vectors run along the result's rows, which should be long, and end up in order.
    height, width = rows.shape[-2], columns.shape[-1]
    shortest = _SHORTEST_ROW if code.lanes > 1 else 1
    is_tall = width < shortest <= height and arrays.in_order(_flipped(rows))
    if is_tall or (op.is_transposed_next and height >= min(width, shortest)):
        result = _flipped(multiply(code, op.dtype, _flipped(columns), _flipped(rows), n_shared))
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
