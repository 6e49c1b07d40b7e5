"""The JAX operations whose places are known only as the code runs. Updates are made in place."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, assign, entry, loops, reshaped, sliced
from surefoot.native.lowering.code import Code, Index, Number
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.arithmetic import larger, smaller
from surefoot.native.lowering.rules.operation import Operation, Rule


def _within(code: Code, start: Number, last: int) -> Number:
    """JAX moves a window that would stick out back inside."""
    return start.to(code.index_type).at_least(0).at_most(last)


def _window(code: Code, x: Array, starts: Sequence[Array], shape: Sequence[int]) -> Array:
    lasts = (whole - size for whole, size in zip(x.shape, shape, strict=True))
    pairs = zip(starts, lasts, strict=True)
    return sliced(
        x, [_within(code, entry(code, at, ()), last) if last else 0 for at, last in pairs], shape
    )


def _update_slice(op: Operation, x: Array, update: Array, *starts: Array) -> Array:
    assign(op.code, _window(op.code, x, starts, update.shape), update)
    return x


def _each_window(
    code: Code,
    x: Array,
    indices: Array,
    other: Array,
    sizes: Sequence[int],
    dims: Sequence[Any],
    work: int = 0,
) -> Iterator[tuple[Array, Array, Number]]:
    """A loop over a gather's or a scatter's indices. `dims` are JAX's dimension numbers.

    Gives a window of `x`, the part of `other` that goes with it, and whether it lay within `x`.
    For `work`, see `Code.loop`.
    """
    window_axes, _, indexed_axes, batch_axes, index_batch_axes = dims
    index_axes = [axis for axis in range(len(other.shape)) if axis not in window_axes]
    other = arrays.transposed(other, [*index_axes, *window_axes])
    window_shape = other.shape[len(index_axes) :]
    for place in loops(code, indices.shape[:-1], work):
        starts: list[Index] = [0] * len(x.shape)
        fits = [code.constant(True, np.dtype(bool))]
        for column, axis in enumerate(indexed_axes):
            start = entry(code, indices, (*place, column)).to(code.index_type)
            starts[axis] = _within(code, start, x.shape[axis] - sizes[axis])
            fits.append(start.equals(starts[axis]))
        for axis, index_axis in zip(batch_axes, index_batch_axes, strict=True):
            starts[axis] = place[index_axis]
        part = sliced(other, [*place, *[0] * len(window_shape)], [*[1] * len(place), *window_shape])
        window = reshaped(code, sliced(x, starts, sizes), window_shape)
        yield window, reshaped(code, part, window_shape), reduce(operator.and_, fits)


def _gather(op: Operation, x: Array, indices: Array) -> Array:
    code, params, result = op.code, op.params, arrays.empty(op.code, op.shape, op.dtype)
    x, dims = arrays.stored(code, x), params["dimension_numbers"]
    sizes, work = params["slice_sizes"], arrays.WORK_OF_AN_ENTRY * math.prod(op.shape)
    for window, part, fits in _each_window(code, x, indices, result, sizes, dims, work):
        if params["mode"].name == "FILL_OR_DROP":
            fill = partial(
                code.select, fits, if_false=code.constant(params["fill_value"], op.dtype)
            )
            window = arrays.elementwise(code, fill, window.shape, op.dtype, window)
        assign(code, part, window)
    return result


def _scatter(
    combine: Callable[..., Number] | None, op: Operation, x: Array, indices: Array, updates: Array
) -> Array:
    code, dims = op.code, op.params["dimension_numbers"]
    if combine is None and op.params["update_jaxpr"] is not None:
        raise UnsupportedError("with a function of its own")
    single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
    window_sizes = (updates.shape[axis] for axis in dims.update_window_dims)
    sizes = [1 if axis in single else next(window_sizes) for axis in range(len(x.shape))]
    for window, part, fits in _each_window(code, x, indices, updates, sizes, dims):
        if combine:
            part = arrays.elementwise(code, combine, window.shape, op.dtype, window, part)
        for _ in [None] if op.params["mode"].name == "CLIP" else code.branch(fits):
            assign(code, window, part)
    return x


def _merge_sort(code: Code, keys: Array, room: View) -> View:
    """The places in rising order of their keys, stably. Passes use `room`'s halves by turns."""
    (length,) = keys.shape
    for place in code.loop(length):
        code.store(room.buffer, place, code.index(place))
    passes = math.ceil(math.log2(length))
    (left, set_left), (right, set_right) = (code.variable(code.index(0)) for _ in range(2))
    for number in map(code.index, code.loop(passes)):
        run, source = code.index(1) << number, (number & 1) * length
        for place in map(code.index, code.loop(length)):
            start = place & (0 - 2 * run)
            i = left().unless(place.equals(start), start)
            j = right().unless(place.equals(start), start + run)
            a, b = (code.load(room.buffer, source + at.at_most(length - 1)) for at in (i, j))
            key_a, key_b = entry(code, keys, [a]), entry(code, keys, [b])
            b_is_less = (key_b < key_a) | (key_a.is_nan > key_b.is_nan)
            takes_b = (j < (start + 2 * run).at_most(length)) & (b_is_less | i.equals(start + run))
            code.store(room.buffer, length - source + place, a.unless(takes_b, b))
            set_left((i + 1).unless(takes_b, i))
            set_right(j.unless(takes_b, j + 1))
    return View(room.buffer, (length,), (1,), passes % 2 * length)


def _sort(op: Operation, *operands: Array) -> list[Array]:
    code, axis = op.code, op.params["dimension"]
    if op.params["num_keys"] != 1:
        raise UnsupportedError("by several keys")
    order = [*(other for other in range(len(op.shape)) if other != axis), axis]
    sources = [arrays.transposed(arrays.stored(code, x), order) for x in operands]
    (keys, *_), results = sources, [arrays.empty(code, x.shape, x.dtype) for x in sources]
    *others, length = keys.shape
    room = arrays.empty(code, (2 * length,), code.index_type)
    for outer in loops(code, others):
        places = _merge_sort(code, reduce(partial(arrays.row, code), outer, keys), room)
        for index in code.loop(length):
            place = entry(code, places, (index,))
            for source, result in zip(sources, results, strict=True):
                value = entry(code, source, (*outer, place))
                code.store(result.buffer, result.place((*outer, index)), value)
    return [arrays.transposed(result, np.argsort(order).tolist()) for result in results]


_SCATTERS = {"": None, "-add": operator.add, "-mul": operator.mul, "-max": larger, "-min": smaller}
UPDATE_RULES: dict[str, Rule] = {
    **{f"scatter{name}": partial(_scatter, combine) for name, combine in _SCATTERS.items()},
    "dynamic_update_slice": _update_slice,
}
"""These overwrite their first input."""
INDEXING_RULES: dict[str, Rule] = {
    **UPDATE_RULES,
    "dynamic_slice": lambda op, x, *starts: _window(op.code, x, starts, op.shape),
    "gather": _gather,
    "sort": _sort,
}
