"""ONNX forms of the JAX operations that compute."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from surefoot.native.lowering.program import UnsupportedError
from surefoot.tools.exporting.onnx.graph import Value
from surefoot.tools.exporting.onnx.layout import OnnxOperation, Rule

_SAME_NAME = (
    *("abs", "acos", "add", "asin", "atan", "ceil", "cos", "cosh", "div", "erf", "exp", "floor"),
    *("log", "max", "min", "mul", "neg", "pow", "sign", "sin", "sinh", "sqrt", "sub", "tan"),
    "tanh",
)
_DIRECT = {name: name.capitalize() for name in _SAME_NAME} | {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
}


def _direct(name: str, op: OnnxOperation, *inputs: Value) -> str:
    return op.graph.add(name, *inputs)


def _logical(name: str, op: OnnxOperation, *inputs: Value) -> str:
    return op.graph.add(name if op.dtype == bool else f"Bitwise{name}", *inputs)


def _number(op: OnnxOperation, number: float) -> str:
    return op.graph.constant(number, op.dtype)


def _round(op: OnnxOperation, x: Value) -> str:
    add = op.graph.add
    if op.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return add("Round", x)
    return add("Mul", add("Sign", x), add("Floor", add("Add", add("Abs", x), _number(op, 0.5))))


def _is_finite(op: OnnxOperation, x: Value) -> str:
    add = op.graph.add
    return add("Not", add("Or", add("IsNaN", x), add("IsInf", x)))


def _select(op: OnnxOperation, which: Value, *cases: Value) -> str:
    # Runtimes lack `Where` for booleans and narrow integers.
    graph, dtype = op.graph, op.dtype if op.dtype.kind == "f" else np.int64
    chosen, *later = (graph.cast(case, dtype) for case in cases)
    for number, case in enumerate(later, 1):
        is_it = graph.add("Equal", graph.cast(which, np.int64), graph.constant(number))
        chosen = graph.add("Where", which if which.dtype == bool else is_it, case, chosen)
    return graph.cast(chosen, op.dtype)


def _widened(op: OnnxOperation, x: Value) -> Value | str:
    return op.graph.cast(x, np.int32) if x.dtype.itemsize == 1 else x


def _reduce(name: str, op: OnnxOperation, x: Value) -> str:
    axes = op.graph.constant(op.params["axes"])
    reduced = op.graph.add(name, _widened(op, x), axes, keepdims=0, noop_with_empty_axes=1)
    return op.graph.cast(reduced, op.dtype)


def _position(name: str, op: OnnxOperation, x: Value) -> str:
    axis = int(op.params["axes"][0])
    return op.graph.cast(op.graph.add(name, _widened(op, x), axis=axis, keepdims=0), op.dtype)


def _cumulative_sum(op: OnnxOperation, x: Value) -> str:
    axis = op.graph.constant(op.params["axis"])
    return op.graph.add("CumSum", x, axis, reverse=int(op.params["reverse"]))


def _product(op: OnnxOperation, left: Value, right: Value) -> str:
    """Any contraction is a matrix product, once each operand's axes are sorted into groups."""
    graph = op.graph
    (left_summed, right_summed), (left_shared, right_shared) = op.params["dimension_numbers"]

    def grouped(x: Value, shared: Any, summed: Any, sums_last: bool) -> str:
        free = [axis for axis in range(len(x.shape)) if axis not in (*shared, *summed)]
        groups = [[axis] for axis in shared] + ([free, summed] if sums_last else [summed, free])
        order = [axis for group in groups for axis in group]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        typed = x if x.dtype == op.dtype else graph.cast(x, op.dtype)
        return graph.reshape(graph.transpose(typed, order), sizes)

    rows = grouped(left, left_shared, left_summed, sums_last=True)
    columns = grouped(right, right_shared, right_summed, sums_last=False)
    return graph.reshape(graph.add("MatMul", rows, columns), op.shape)


def _pads(pairs: Any) -> list[int]:
    return [int(size) for side in zip(*pairs, strict=True) for size in side]


def _convolve(op: OnnxOperation, images: Value, weight: Value) -> str:
    graph, params = op.graph, op.params
    if max(params["lhs_dilation"]) > 1 or params["batch_group_count"] > 1:
        raise UnsupportedError("as a transposed convolution")
    if min(_pads(params["padding"])) < 0:
        raise UnsupportedError("with negative padding")
    image_order, weight_order, result_order = params["dimension_numbers"]
    result = graph.add(
        "Conv",
        graph.transpose(images, image_order),
        graph.transpose(weight, weight_order),
        strides=list(params["window_strides"]),
        dilations=list(params["rhs_dilation"]),
        pads=_pads(params["padding"]),
        group=params["feature_group_count"],
    )
    return graph.transpose(result, np.argsort(result_order))


def _pool(takes_max: bool, op: OnnxOperation, x: Value) -> str:
    graph, params = op.graph, op.params
    window, strides = params["window_dimensions"], params["window_strides"]
    axes = range(len(x.shape))
    moving = [a for a in axes if window[a] > 1 or strides[a] > 1 or any(params["padding"][a])]
    if max(params["base_dilation"] + params["window_dilation"]) > 1 or not 1 <= len(moving) <= 3:
        raise UnsupportedError("with dilation, or over more than three axes")
    order = [*(axis for axis in axes if axis not in moving), *moving]
    planes = graph.reshape(graph.transpose(x, order), [-1, 1, *(x.shape[a] for a in moving)])
    geometry = {
        "kernel_shape": [window[axis] for axis in moving],
        "strides": [strides[axis] for axis in moving],
        "pads": _pads([params["padding"][axis] for axis in moving]),
    }
    if takes_max:
        pooled = graph.add("MaxPool", planes, **geometry)
    else:
        ones = graph.constant(np.ones((1, 1, *geometry["kernel_shape"])), op.dtype)
        pooled = graph.add("Conv", planes, ones, **geometry)
    return graph.transpose(graph.reshape(pooled, [op.shape[a] for a in order]), np.argsort(order))


ARITHMETIC_RULES: dict[str, Rule] = {
    **{name: partial(_direct, operation) for name, operation in _DIRECT.items()},
    **{name.lower(): partial(_logical, name) for name in ("And", "Not", "Or", "Xor")},
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "clamp": lambda op, low, x, high: op.graph.add("Min", op.graph.add("Max", x, low), high),
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda op, x: op.graph.cast(x, op.dtype),
    "cumsum": _cumulative_sum,
    "dot_general": _product,
    "erfc": lambda op, x: op.graph.add("Sub", _number(op, 1), op.graph.add("Erf", x)),
    "expm1": lambda op, x: op.graph.add("Sub", op.graph.add("Exp", x), _number(op, 1)),
    "integer_pow": lambda op, x: op.graph.add("Pow", x, _number(op, op.params["y"])),
    "is_finite": _is_finite,
    "log1p": lambda op, x: op.graph.add("Log", op.graph.add("Add", x, _number(op, 1))),
    "ne": lambda op, a, b: op.graph.add("Not", op.graph.add("Equal", a, b)),
    "reduce_and": partial(_reduce, "ReduceMin"),
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_or": partial(_reduce, "ReduceMax"),
    "reduce_prod": partial(_reduce, "ReduceProd"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reduce_window_max": partial(_pool, True),
    "reduce_window_sum": partial(_pool, False),
    "rem": lambda op, a, b: op.graph.add("Mod", a, b, fmod=1),
    "round": _round,
    "rsqrt": lambda op, x: op.graph.add("Reciprocal", op.graph.add("Sqrt", x)),
    "select_n": _select,
    "square": lambda op, x: op.graph.add("Mul", x, x),
}
