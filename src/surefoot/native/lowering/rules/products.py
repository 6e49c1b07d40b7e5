"""Matrix products and convolutions.

Each result sums its terms in order, so no choice of tiles changes a bit of it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, along, entry, reshaped, transposed
from surefoot.native.lowering.code import Code, Index
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.layout import pad, windows
from surefoot.native.lowering.rules.operation import Operation, Rule

# A panel's width in vectors. Each takes a register that could hold a sum, and AVX2 has only 16.
_PACKED_VECTORS = {4: 4, 8: 2, 16: 4}  # By the lanes of a vector.
_PLAIN_VECTORS = {1: 1, 4: 8, 8: 4, 16: 4}  # A few rows need more, to keep the processor busy.
# A result's layout sets the order of later sums over it, so it must not depend on the processor.
_SHORTEST_ROW = 8
_TALLEST_TILE = 8
_TERMS_IN_A_BLOCK = 256  # So that a panel of the right factor stays in the fastest cache.
_FEWEST_ROWS_TO_PACK = 32


def _multiply(code: Code, dtype: np.dtype, left: Array, right: Array) -> View:
    """`[B, M, K]` by `[B, K, N]`."""
    (batch, n_rows, n_terms), n_columns = left.shape, right.shape[-1]
    left, right = arrays.stored(code, left), arrays.stored(code, right)
    if code.lanes > 1 and n_columns > 1 and right.strides[-1] != 1:
        right = arrays.copied(code, right)
    result = arrays.empty(code, (batch, n_rows, n_columns), dtype)
    is_blocked = _is_worth_packing(code, n_rows) and n_terms > _TERMS_IN_A_BLOCK
    if is_blocked:
        zero = arrays.constant(code, 0, dtype)
        arrays.assign(code, result, arrays.broadcast(code, zero, result.shape))
    for matrix in code.loop(batch):
        rows, columns, sums = (arrays.row(code, x, matrix) for x in (left, right, result))
        for block in code.tiles(n_terms, _TERMS_IN_A_BLOCK) if is_blocked else [(0, n_terms)]:
            factors = along(rows, 1, *block), along(columns, 0, *block)
            _multiply_block(code, *factors, sums, adds=is_blocked)
    return result


def _is_worth_packing(code: Code, n_rows: int) -> bool:
    return code.lanes > 1 and n_rows >= _FEWEST_ROWS_TO_PACK


def _multiply_block(code: Code, left: Array, right: Array, result: View, adds: bool) -> None:
    """One narrow panel of `right` at a time. Packed, its rows do not evict one another."""
    (n_rows, _), (_, n_columns) = left.shape, right.shape
    packs = _is_worth_packing(code, n_rows)
    width = code.lanes * (_PACKED_VECTORS if packs else _PLAIN_VECTORS)[code.lanes]
    for columns in _panels(code, n_columns, width):
        panel = along(right, 1, *columns)
        if packs and n_columns > width:
            panel = arrays.copied(code, panel)
        _multiply_panel(code, left, panel, arrays.stored(code, along(result, 1, *columns)), adds)


def _panels(code: Code, n_columns: int, width: int) -> Iterator[tuple[Index, int]]:
    """Each panel's start and width. LLVM is slow with a vector and a part of one more."""
    for column, lanes in code.tiles(n_columns, width):
        rest = lanes % code.lanes if lanes > code.lanes else 0
        yield column, lanes - rest
        if rest:
            yield column + lanes - rest, rest


def _multiply_panel(code: Code, left: Array, panel: Array, result: View, adds: bool) -> None:
    """A few rows at a time, whose sums all stay in registers."""
    (n_rows, n_terms), (_, lanes), dtype = left.shape, panel.shape, result.dtype
    height = min(code.accumulators // -(-lanes // code.lanes), _TALLEST_TILE)
    for top, count in code.tiles(n_rows, height):
        rows = [top + row if row else top for row in range(count)]
        zero = code.constant(0, dtype)
        starts = [entry(code, result, (row, 0), lanes) if adds else zero for row in rows]
        sums = [code.variable(start, lanes) for start in starts]
        for term in code.loop(n_terms):
            weights = entry(code, panel, (term, 0), lanes).to(dtype)
            for row, (read, write) in zip(rows, sums, strict=True):
                value = entry(code, left, (row, term)).to(dtype)
                write(code.multiply_add(value, weights, read()))
        for row, (read, _) in zip(rows, sums, strict=True):
            code.store(result.buffer, result.place((row, 0)), read(), lanes)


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
    shortest = _SHORTEST_ROW if code.lanes > 1 else 1
    is_tall = width < shortest <= height and arrays.in_order(transposed(rows, (0, 2, 1)))
    if is_tall or (op.is_transposed_next and height >= min(width, shortest)):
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


PRODUCT_RULES: dict[str, Rule] = {"conv_general_dilated": _convolve, "dot_general": _product}
