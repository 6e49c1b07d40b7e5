"""The JAX operations that move numbers about without changing them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from surefoot.lowering import arrays
from surefoot.lowering.arrays import Array, View, along, assign, broadcast, reshaped, sliced
from surefoot.lowering.code import Code, Number
from surefoot.lowering.operation import Operation, Rule
from surefoot.lowering.program import UnsupportedError


def _reshape(op: Operation, x: Array) -> Array:
    order = op.params.get("dimensions")
    return reshaped(op.code, x if order is None else arrays.transposed(x, order), op.shape)


def join(code: Code, parts: Sequence[Array], axis: int) -> Array:
    """The parts end to end along an axis."""
    first, *others = [part for part in parts if part.shape[axis]] or parts[:1]
    if not others:
        return first
    *starts, length = accumulate((part.shape[axis] for part in parts), initial=0)
    joined = arrays.empty(
        code, (*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype
    )
    for part, start in zip(parts, starts, strict=True):
        assign(code, along(joined, axis, start, part.shape[axis]), part)
    return joined


def stack(code: Code, parts: Sequence[Array], axis: int) -> Array:
    """The parts side by side along a new axis."""
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return join(code, [reshaped(code, part, shape) for part in parts], axis)


def unstack(code: Code, x: Array, axis: int) -> list[Array]:
    """The inverse of `stack`."""
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [reshaped(code, along(x, axis, index, 1), shape) for index in range(x.shape[axis])]


def _split(op: Operation, x: Array) -> list[Array]:
    sizes = [int(size) for size in op.params["sizes"]]
    starts = accumulate(sizes, initial=0)
    return [along(x, op.params["axis"], *span) for span in zip(starts, sizes, strict=False)]


def _reverse(op: Operation, x: Array) -> Array:
    flipped = [axis in op.params["dimensions"] for axis in range(len(x.shape))]
    starts = [(size - 1) * flips for size, flips in zip(x.shape, flipped, strict=True)]
    return sliced(x, starts, x.shape, [-1 if flips else 1 for flips in flipped])


def _tile(op: Operation, x: Array) -> Array:
    pairs = tuple(n for pair in zip(op.params["reps"], x.shape, strict=True) for n in pair)
    return reshaped(op.code, broadcast(op.code, x, pairs, range(1, len(pairs), 2)), op.shape)


def pad(code: Code, x: Array, fill: Array, margins: Sequence[Sequence[int]]) -> Array:
    """`x` with `(before, after)` entries of `fill` along each axis. Negative ones crop it."""
    before, after = np.array(margins, int).reshape(-1, 2).T
    kept = np.maximum(x.shape + np.minimum(before, 0) + np.minimum(after, 0), 0).tolist()
    inner, shape = (
        sliced(x, np.maximum(-before, 0).tolist(), kept),
        (x.shape + before + after).tolist(),
    )
    if shape == kept:
        return inner
    padded = arrays.copied(code, broadcast(code, fill, tuple(shape)))
    assign(code, sliced(padded, np.maximum(before, 0).tolist(), kept), inner)
    return padded


def _pad(op: Operation, x: Array, fill: Array) -> Array:
    if any(between for *_, between in op.params["padding_config"]):
        raise UnsupportedError("with padding between entries")
    return pad(op.code, x, fill, [margins for *margins, _ in op.params["padding_config"]])


def _look_up(op: Operation, x: Array, terms: Sequence[tuple[int, int, Array]]) -> Array:
    """Entries of `x`. Each term adds to the index on an axis, after it is held within a limit."""
    code, source = op.code, arrays.stored(op.code, x)

    def fetch(*numbers: Number) -> Number:
        indices: list[Any] = [0] * len(x.shape)
        for (axis, last, _), number in zip(terms, numbers, strict=True):
            indices[axis] += number.to(code.index_type).at_least(0).at_most(last)
        return code.load(source.buffer, source.place(indices))

    return op.map(fetch, *(numbers for *_, numbers in terms))


def _dynamic_slice(op: Operation, x: Array, *starts: Array) -> Array:
    terms = []
    for axis, start in enumerate(starts):
        terms.append((axis, x.shape[axis] - op.shape[axis], start))
        terms.append((axis, x.shape[axis], op.counter(axis, np.int32)))
    return _look_up(op, x, terms)


def _gather(op: Operation, x: Array, indices: Array) -> Array:
    code, dims, sizes = op.code, op.params["dimension_numbers"], op.params["slice_sizes"]
    index_axes = [axis for axis in range(len(op.shape)) if axis not in dims.offset_dims]
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    kept = [axis for axis in range(len(x.shape)) if axis not in dropped]
    batching = (index_axes[axis] for axis in dims.start_indices_batching_dims)
    counted = zip((*kept, *dims.operand_batching_dims), (*dims.offset_dims, *batching), strict=True)
    terms = [(axis, x.shape[axis], op.counter(where, np.int32)) for axis, where in counted]
    columns = unstack(code, arrays.stored(code, indices), len(indices.shape) - 1)
    starts = [broadcast(code, column, op.shape, index_axes) for column in columns]
    lasts = [x.shape[axis] - sizes[axis] for axis in dims.start_index_map]
    found = _look_up(op, x, [*terms, *zip(dims.start_index_map, lasts, starts, strict=True)])
    if op.params["mode"].name != "FILL_OR_DROP":
        return found

    def filled(number: Number, *starts: Number) -> Number:
        for start, last in zip(starts, lasts, strict=True):
            number = number.unless((start < 0) | (start > last), op.params["fill_value"])
        return number

    return op.map(filled, found, *starts)


def windows(code: Code, x: Array, shape: Any, window: Any, steps: Any, dilation: Any) -> Array:
    """`x` as `[*shape, *window]`: what a sliding window covers at each of its places."""

    def locate(view: View) -> Any:
        return view.offset, [
            *np.multiply(view.strides, steps),
            *np.multiply(view.strides, dilation),
        ]

    return arrays.restrided(arrays.stored(code, x), (*shape, *window), locate)


LAYOUT_RULES: dict[str, Rule] = {
    "broadcast_in_dim": lambda op, x: broadcast(
        op.code, x, op.shape, op.params["broadcast_dimensions"]
    ),
    "concatenate": lambda op, *parts: join(op.code, parts, op.params["dimension"]),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": lambda op: op.counter(op.params["dimension"], op.dtype),
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": lambda op, x: sliced(x, op.params["start_indices"], op.shape, op.params["strides"]),
    "split": _split,
    "squeeze": lambda op, x: reshaped(op.code, x, op.shape),
    "stack": lambda op, *parts: stack(op.code, parts, op.params["axis"]),
    "tile": _tile,
    "transpose": lambda op, x: arrays.transposed(x, op.params["permutation"]),
    "unstack": lambda op, x: unstack(op.code, x, op.params["axis"]),
}
