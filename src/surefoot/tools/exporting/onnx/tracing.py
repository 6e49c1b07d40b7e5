"""Translating a program into an ONNX graph, one step after another."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from surefoot.native.lowering.program import Program, Slot, Step, UnsupportedError
from surefoot.tools.exporting.onnx.arithmetic import ARITHMETIC_RULES
from surefoot.tools.exporting.onnx.graph import Graph, Value
from surefoot.tools.exporting.onnx.layout import LAYOUT_RULES, OnnxOperation

_RULES = ARITHMETIC_RULES | LAYOUT_RULES


def translate(graph: Graph, program: Program, arguments: Sequence[Value]) -> list[Value]:
    """Add a program's steps to `graph`, and give its results."""
    values = dict(zip(program.inputs, arguments, strict=True))

    def read(slot: Slot) -> Value:
        if slot not in values:
            values[slot] = _value(graph.constant(slot.value, _dtype(slot)), slot)
        return values[slot]

    for step in program.steps:
        names = _translate_step(graph, step, [*map(read, step.inputs)])
        for slot, name in zip(step.outputs, names, strict=True):
            values[slot] = _value(name, slot)
    return [*map(read, program.outputs)]


def _value(name: str, slot: Slot) -> Value:
    return Value(name, slot.shape, _dtype(slot))


def _dtype(slot: Slot) -> np.dtype:
    """Few runtimes compute in bfloat16, so such numbers are held as float32."""
    if not isinstance(slot.dtype, np.dtype):
        raise UnsupportedError("'random key'")
    return np.dtype(np.float32) if slot.dtype == jax.dtypes.bfloat16 else slot.dtype


def _translate_step(graph: Graph, step: Step, inputs: list[Value]) -> list[str]:
    if step.name == "scan":
        return _unroll(graph, step, inputs)
    if step.name == "cond":
        return _choose(graph, step, inputs)
    if step.name not in _RULES:
        raise UnsupportedError(f"'{step.name}'")
    results = [_value("", slot) for slot in step.outputs]
    try:
        made = _RULES[step.name](OnnxOperation(graph, step.params, results), *inputs)
    except UnsupportedError as error:
        raise UnsupportedError(f"'{step.name}' {error}") from None
    names = [made] if isinstance(made, str) else made
    if step.name not in LAYOUT_RULES and step.outputs[0].dtype == jax.dtypes.bfloat16:
        return [graph.cast(graph.cast(name, jax.dtypes.bfloat16), np.float32) for name in names]
    return names


def _choose(graph: Graph, step: Step, inputs: list[Value]) -> list[str]:
    """Every branch is computed, and the results of one are selected."""
    which, *operands = inputs
    branches = [translate(graph, branch, operands) for branch in step.params["programs"]]
    return [
        name
        for slot, *cases in zip(step.outputs, *branches, strict=True)
        for name in _translate_step(
            graph, replace(step, name="select_n", outputs=[slot]), [which, *cases]
        )
    ]


def _unroll(graph: Graph, step: Step, inputs: list[Value]) -> list[str]:
    """A scan has a fixed length, so its body can be written out for each step."""
    params, (body,) = step.params, step.params["programs"]
    n_fixed, n_carried = params["n_fixed"], params["n_carried"]
    fixed, carried = inputs[:n_fixed], inputs[n_fixed : n_fixed + n_carried]
    rows: dict[int, list[Value]] = {}
    for index in range(params["length"])[:: -1 if params["reverse"] else 1]:
        scanned = [
            Value(graph.add("Gather", x, graph.constant(index)), x.shape[1:], x.dtype)
            for x in inputs[n_fixed + n_carried :]
        ]
        results = translate(graph, body, [*fixed, *carried, *scanned])
        carried, rows[index] = results[:n_carried], results[n_carried:]
    stacked = [
        graph.add("Concat", *(graph.reshape(x, (1, *x.shape)) for x in column), axis=0)
        for column in zip(*(rows[index] for index in sorted(rows)), strict=True)
    ]
    return [*(value.name for value in carried), *stacked]
