"""The JAX operations that move numbers about without changing them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, View, along, assign, broadcast, reshaped, sliced
from surefoot.native.lowering.code import Code
from surefoot.native.lowering.rules.operation import Operation, Rule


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
    starts = [size - 1 if flips else 0 for size, flips in zip(x.shape, flipped, strict=True)]
    return sliced(x, starts, x.shape, [-1 if flips else 1 for flips in flipped])


def _tile(op: Operation, x: Array) -> Array:
    pairs = tuple(n for pair in zip(op.params["reps"], x.shape, strict=True) for n in pair)
    return reshaped(op.code, broadcast(op.code, x, pairs, range(1, len(pairs), 2)), op.shape)


def pad(code: Code, x: Array, fill: Array, margins: Sequence[Sequence[int]]) -> Array:
    """`x` with `(before, after)` entries of `fill` along each axis. Negative ones crop it."""
    before, after = np.array(margins, int).reshape(-1, 2).T
    kept = np.maximum(x.shape + np.minimum(before, 0) + np.minimum(after, 0), 0).tolist()
    inner = sliced(x, np.maximum(-before, 0).tolist(), kept)
    shape = (x.shape + before + after).tolist()
    if shape == kept:
        return inner
    padded = arrays.copied(code, broadcast(code, fill, tuple(shape)))
    assign(code, sliced(padded, np.maximum(before, 0).tolist(), kept), inner)
    return padded


def _pad(op: Operation, x: Array, fill: Array) -> Array:
    """The gradient of a slice with steps, as in pooling, has padding between its entries too."""
    steps = [between + 1 for *_, between in op.params["padding_config"]]
    if max(steps, default=1) > 1:
        shape = [max((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)]
        spread = arrays.copied(op.code, broadcast(op.code, fill, tuple(shape)))
        assign(op.code, sliced(spread, [0] * len(shape), x.shape, steps), x)
        x = spread
    return pad(op.code, x, fill, [margins for *margins, _ in op.params["padding_config"]])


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
