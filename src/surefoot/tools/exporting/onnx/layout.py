"""ONNX forms of the JAX operations that move numbers about without changing them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from surefoot.native.lowering.program import UnsupportedError
from surefoot.tools.exporting.onnx.graph import Graph, Value


@dataclass(frozen=True)
class OnnxOperation:
    """One use of a JAX operation: its parameters, and its results' shapes and types."""

    graph: Graph
    params: dict[str, Any]
    results: Sequence[Value]

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of its first result."""
        return self.results[0].shape

    @property
    def dtype(self) -> np.dtype:
        """The type of its first result."""
        return self.results[0].dtype


Rule = Callable[..., str | list[str]]
"""Takes an `OnnxOperation` and its inputs, and gives the names of its results."""


def _reshape(op: OnnxOperation, x: Value) -> str:
    ordered = op.graph.transpose(x, op.params.get("dimensions") or ())
    return op.graph.reshape(ordered, op.shape)


def _place(graph: Graph, x: Value | str, sizes: Sequence[Any], axes: Any, rank: int) -> str:
    """`x`, of these `sizes`, laid along `axes` of an array whose other sizes are 1."""
    size_along = dict(zip(axes, sizes, strict=True))
    return graph.reshape(x, [size_along.get(axis, 1) for axis in range(rank)])


def _broadcast(op: OnnxOperation, x: Value) -> str:
    placed = _place(op.graph, x, x.shape, op.params["broadcast_dimensions"], len(op.shape))
    return op.graph.add("Expand", placed, op.graph.sizes(op.shape))


def _concatenate(op: OnnxOperation, *parts: Value) -> str:
    axis = int(op.params["dimension"])
    filled = [part for part in parts if part.shape[axis] != 0]
    return op.graph.add("Concat", *(filled or parts), axis=axis)


def _stack(op: OnnxOperation, *parts: Value) -> str:
    graph, axis = op.graph, int(op.params["axis"])
    rows = (graph.add("Unsqueeze", part, graph.constant([axis])) for part in parts)
    return graph.add("Concat", *rows, axis=axis)


def _unstack(op: OnnxOperation, x: Value) -> list[str]:
    graph, axis = op.graph, int(op.params["axis"])
    return [graph.add("Gather", x, graph.constant(i), axis=axis) for i in range(len(op.results))]


def _split(op: OnnxOperation, x: Value) -> list[str]:
    ends = accumulate(op.params["sizes"], initial=0)
    return [op.graph.slice(x, op.params["axis"], start, stop) for start, stop in pairwise(ends)]


def _slice(op: OnnxOperation, x: Value) -> str:
    rank, params = len(x.shape), op.params
    bounds = params["start_indices"], params["limit_indices"], range(rank)
    return op.graph.add(
        "Slice", x, *map(op.graph.sizes, (*bounds, params["strides"] or [1] * rank))
    )


def _clamp_start(graph: Graph, start: str, size: Any, window: Any) -> str:
    """JAX moves a window that would stick out back inside."""
    last = graph.add("Sub", graph.sizes([size]), graph.sizes([window]))
    return graph.add("Min", graph.add("Max", start, graph.constant(0)), last)


def _dynamic_slice(op: OnnxOperation, x: Value, *starts: Value) -> str:
    graph = op.graph
    clamped = [
        _clamp_start(graph, graph.cast(start, np.int64), size, window)
        for start, size, window in zip(starts, x.shape, op.shape, strict=True)
    ]
    start = graph.add("Concat", *clamped, axis=0)
    return graph.add("Slice", x, start, graph.add("Add", start, graph.sizes(op.shape)))


def _reverse(op: OnnxOperation, x: Value) -> str:
    axes = op.params["dimensions"]
    last, before_first, backward = ([n] * len(axes) for n in (-1, -(2**62), -1))
    return op.graph.add("Slice", x, *map(op.graph.constant, (last, before_first, axes, backward)))


def _pad(op: OnnxOperation, x: Value, fill: Value) -> str:
    before, after, between = zip(*op.params["padding_config"], strict=True)
    if any(between):
        raise UnsupportedError("with padding between entries")
    graph = op.graph
    if min(before + after) >= 0:
        return graph.add("Pad", x, graph.sizes(before + after), fill)
    padded = graph.add("Pad", x, graph.sizes(max(n, 0) for n in before + after), fill)
    starts = [max(-n, 0) for n in before]
    stops = [start + size for start, size in zip(starts, op.shape, strict=True)]
    return graph.add("Slice", padded, graph.sizes(starts), graph.sizes(stops))


def _count_along(graph: Graph, shape: Sequence[Any], axis: int) -> str:
    """0, 1, 2 and so on along one axis of `shape`, with size 1 along the others."""
    stop = graph.reshape(graph.sizes([shape[axis]]), ())
    numbers = graph.add("Range", graph.constant(0), stop, graph.constant(1))
    return _place(graph, numbers, [shape[axis]], [axis], len(shape))


def _iota(op: OnnxOperation) -> str:
    numbers = op.graph.cast(_count_along(op.graph, op.shape, op.params["dimension"]), op.dtype)
    return op.graph.add("Expand", numbers, op.graph.sizes(op.shape))


def _gather(op: OnnxOperation, x: Value, indices: Value) -> str:
    """Works out where each entry of the result lies in the flattened operand."""
    graph, rank, dims = op.graph, len(op.shape), op.params["dimension_numbers"]
    index_axes = [axis for axis in range(rank) if axis not in dims.offset_dims]
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    kept = [axis for axis in range(len(x.shape)) if axis not in dropped]
    runs_along = dict(zip(kept, dims.offset_dims, strict=True))
    for own, theirs in zip(
        dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True
    ):
        runs_along[own] = index_axes[theirs]
    terms = [(axis, _count_along(graph, op.shape, along)) for axis, along in runs_along.items()]
    for column, axis in enumerate(dims.start_index_map):
        start = graph.add("Gather", graph.cast(indices, np.int64), graph.constant(column), axis=-1)
        start = _clamp_start(graph, start, x.shape[axis], op.params["slice_sizes"][axis])
        terms.append((axis, _place(graph, start, indices.shape[:-1], index_axes, rank)))
    position = graph.constant(0)
    for axis, term in terms:
        stride = graph.sizes([math.prod(x.shape[axis + 1 :])])
        position = graph.add("Add", position, graph.add("Mul", term, stride))
    picked = graph.add("Gather", graph.reshape(x, [-1]), position)
    return graph.reshape(picked, op.shape)


LAYOUT_RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda op, x: op.graph.reshape(x, op.shape),
    "stack": _stack,
    "tile": lambda op, x: op.graph.add("Tile", x, op.graph.sizes(op.params["reps"])),
    "transpose": lambda op, x: op.graph.transpose(x, op.params["permutation"]),
    "unstack": _unstack,
}
