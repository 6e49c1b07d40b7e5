"""The loops of a matrix product, tiled for the caches and the registers.

The left factor is `[*batch, *rows, *terms]` and the right `[*batch, *terms, N]`. Each part may
have several axes, so a convolution's windows and attention's heads are read where they lie.

The order of a sum depends only on the shape of its terms, so neither the number of rows, the width
of the processor's vectors nor the number of threads changes a bit of it.
"""

import math
import operator
from functools import reduce
from typing import NamedTuple

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import A, Array, Shape, View, along, entry, loops, reshaped
from surefoot.native.lowering.code import Code, Index

# A panel's width in vectors. Each takes a register that could hold a sum, and AVX2 has only 16.
_PACKED_VECTORS = {4: 4, 8: 2, 16: 4}  # By the lanes of a vector.
_PLAIN_VECTORS = {1: 1, 4: 8, 8: 4, 16: 4}  # A few rows need more, to keep the processor busy.
_TALLEST_TILE = 8
_FEWEST_ROWS_TO_PACK, _COLUMNS_TO_PACK = 32, 128
_CACHE_LINE = 16  # In float32 numbers.
_TERMS_IN_A_BLOCK = 256  # So that a panel of the right factor stays in the fastest cache,
_ROWS_IN_A_BAND = 128  # and a block of the left in the next.
# A weight's gradient sums over a whole batch. Threads share such a sum as several partial ones.
_FEWEST_TERMS_TO_SPLIT, _PARTIAL_SUMS = 4096, 16


class _Band(NamedTuple):
    """Some rows of a product."""

    first: Index
    height: int
    is_tall: bool  # Whether they are enough to repay packing the right factor.


def multiply(code: Code, dtype: np.dtype, left: Array, right: Array, n_shared: int = 1) -> View:
    """The product, `[*batch, *rows, N]`, where the batch has `n_shared` axes.

    The factors are of the result's type, or are pairs of bfloat16 numbers. If `right` is a formula,
    it is computed again for each few rows.
    """
    left = arrays.stored(code, left)
    *terms, n_columns = right.shape[n_shared:]
    shape = (*left.shape[: -len(terms)], n_columns)
    if math.prod(terms) < _FEWEST_TERMS_TO_SPLIT:
        multiply_into(code, result := arrays.empty(code, shape, dtype), left, right, n_shared)
        return result
    width = math.ceil(terms[0] / _PARTIAL_SUMS)
    n_parts = math.ceil(terms[0] / width)
    parts = arrays.empty(code, (n_parts, *shape), dtype)
    each = [arrays.row(code, parts, number) for number in range(n_parts)]
    for start, count in code.tiles(terms[0], width, _work(each[0], left, right)):
        factors = along(left, -len(terms), start, count), along(right, n_shared, start, count)
        multiply_into(code, arrays.row(code, parts, start // width), *factors, n_shared)
    total = arrays.elementwise(code, lambda *sums: reduce(operator.add, sums), shape, dtype, *each)
    return arrays.copied(code, total)


def multiply_into(
    code: Code, result: View, left: View, right: Array, n_shared: int = 1, adds: bool = False
) -> None:
    """Write the product into `result`, or add it. Each row of `result` must be in one piece."""
    n_matrices = math.prod(result.shape[:n_shared])
    (*rows, n_columns), terms = result.shape[n_shared:], right.shape[n_shared:-1]
    n_rows, work = math.prod(rows), _work(result, left, right)
    is_tall = code.lanes > 1 and n_rows >= _FEWEST_ROWS_TO_PACK
    n_bands = _n_bands(n_rows, n_columns, code.shares(work)) if is_tall else 1
    if n_bands > 1 and not _is_in_rows(code, right):
        right = arrays.copied(code, right)  # Or each band would transpose it again.
    length = max(_TERMS_IN_A_BLOCK // math.prod(terms[1:]), 1) if is_tall else terms[0]
    if terms[0] > length and not adds:
        arrays.fill(code, result, 0)
        adds = True

    def write_band(matrix: Index, band: _Band) -> None:
        own_left, own_right = _matrix(left, n_shared, matrix), _matrix(right, n_shared, matrix)
        sums = _matrix(result, n_shared, matrix)
        for block in code.tiles(terms[0], length) if terms[0] else [(0, 0)]:
            factors = along(own_left, len(rows), *block), along(own_right, 0, *block)
            _multiply_block(code, sums, *factors, band, adds)

    height, n_left_over = divmod(n_rows, n_bands)
    for matrix, number in loops(code, (n_matrices, n_bands), work):
        write_band(matrix, _Band(number * height, height, is_tall))
    for matrix in code.loop(n_matrices if n_left_over else 0):
        write_band(matrix, _Band(n_rows - n_left_over, n_left_over, is_tall=False))


def _matrix(x: A, n_shared: int, number: Index) -> A:
    """One of a batch of matrices."""

    def locate(view: View) -> tuple[Index, Shape]:
        (own,) = arrays.flat_rows(view, n_shared, number, 1)
        return own.offset, own.strides

    return arrays.restrided(x, x.shape[n_shared:], locate)


def _is_in_rows(code: Code, right: Array) -> bool:
    """Whether vectors can be read along its rows."""
    return code.lanes == 1 or right.shape[-1] == 1 or arrays.in_order(right)


def _work(result: View, left: View, right: Array) -> int:
    """A thin product costs more to read and write than to multiply."""
    n_entries = sum(math.prod(x.shape) for x in (result, left, right))
    return max(math.prod(left.shape) * right.shape[-1], arrays.WORK_OF_AN_ENTRY * n_entries)


def _n_bands(n_rows: int, n_columns: int, is_shared: bool) -> int:
    """Into how many bands the rows are cut. If a number near the ideal divides them, it is that."""
    if not is_shared:
        step, fewest = 1, math.ceil(n_rows / _ROWS_IN_A_BAND / 2)
    elif n_rows < _ROWS_IN_A_BAND and n_columns >= 2 * _COLUMNS_TO_PACK:
        return 1  # Threads share the columns.
    else:
        step = 2 if n_rows <= 2 * _ROWS_IN_A_BAND else 4
        fewest = step * math.ceil(n_rows / _ROWS_IN_A_BAND / step)
    return next((n for n in range(fewest, 2 * fewest, step) if n_rows % n == 0), fewest)


def _multiply_block(
    code: Code, result: View, left: View, right: Array, band: _Band, adds: bool
) -> None:
    """One narrow panel of `right` at a time."""
    *terms, n_columns = right.shape
    width = code.lanes * (_PACKED_VECTORS if band.is_tall else _PLAIN_VECTORS)[code.lanes]
    work = max(band.height, arrays.WORK_OF_AN_ENTRY) * math.prod(right.shape)
    packs = (band.is_tall and n_columns > width) or not _is_in_rows(code, right)
    for start, count in code.tiles(n_columns, _COLUMNS_TO_PACK if packs else width, work):
        strip = along(right, -1, start, count)
        if packs:  # With an odd number of cache lines to a row, no rows evict one another.
            n_lines = math.ceil(count / _CACHE_LINE) | 1
            room = arrays.empty(code, (*terms, n_lines * _CACHE_LINE), right.dtype)
            arrays.assign(code, packed := along(room, -1, 0, count), strip)
            strip = packed
        for column, lanes in code.vector_tiles(count, width):
            sums, panel = along(result, -1, start + column, lanes), along(strip, -1, column, lanes)
            _multiply_panel(code, sums, left, panel, band, adds)


def _multiply_panel(
    code: Code, result: View, left: View, panel: Array, band: _Band, adds: bool
) -> None:
    """A few rows at a time, whose sums all stay in registers."""
    lanes, dtype = panel.shape[-1], result.dtype
    n_row_axes = len(result.shape) - 1
    (example,) = arrays.flat_rows(left, n_row_axes, 0, 1)
    terms = arrays.merged_shape(example, along(panel, -1, 0, 1))
    left = reshaped(code, left, (*result.shape[:-1], *terms))
    panel = reshaped(code, panel, (*terms, lanes))
    height = min(code.accumulators // math.ceil(lanes / code.lanes), _TALLEST_TILE)
    for top, count in code.tiles(band.height, height):
        rows = arrays.flat_rows(left, n_row_axes, band.first + top, count)
        targets = arrays.flat_rows(result, n_row_axes, band.first + top, count)
        zero = code.constant(0, dtype)
        sums = [code.variable(entry(code, x, [0], lanes) if adds else zero, lanes) for x in targets]
        for term in loops(code, terms):
            weights = entry(code, panel, (*term, 0), lanes)
            for row, (read, write) in zip(rows, sums, strict=True):
                write(code.multiply_add(entry(code, row, term), weights, read()))
        for target, (read, _) in zip(targets, sums, strict=True):
            code.store(target.buffer, target.offset, read(), lanes)
