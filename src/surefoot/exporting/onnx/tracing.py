"""Translating a traced JAX function into an ONNX graph, one operation after another."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from surefoot.exporting.onnx.arithmetic import ARITHMETIC_RULES
from surefoot.exporting.onnx.graph import Graph, UnsupportedError, Value
from surefoot.exporting.onnx.layout import LAYOUT_RULES, Operation

_RULES = ARITHMETIC_RULES | LAYOUT_RULES
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")


def translate(graph: Graph, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    """Add the operations of a jaxpr, closed or not, to `graph`, and give its results."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        values[variable] = _constant(graph, constant, variable.aval)

    def read(atom: Any) -> Value:
        return _constant(graph, atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        names = _translate_one(graph, equation, [read(atom) for atom in equation.invars])
        for variable, name in zip(equation.outvars, names, strict=True):
            values[variable] = Value(name, variable.aval.shape, variable.aval.dtype)
    return [read(atom) for atom in jaxpr.outvars]


def _constant(graph: Graph, value: Any, like: Any) -> Value:
    if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
        return Value(graph.unsupported("'random key'"), like.shape, like.dtype)
    return Value(graph.constant(value, like.dtype), like.shape, like.dtype)


def _translate_one(graph: Graph, equation: Any, inputs: list[Value]) -> list[str]:
    name, params = equation.primitive.name, equation.params
    results = [variable.aval for variable in equation.outvars]
    if name in _CALLS:
        called = params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"]
        return [value.name for value in translate(graph, called, inputs)]
    if name == "scan":
        return _unroll(graph, equation, inputs)
    if name not in _RULES or not all(isinstance(x.dtype, np.dtype) for x in (*inputs, *results)):
        return [graph.unsupported(f"'{name}'") for _ in results]
    try:
        names = _RULES[name](Operation(graph, params, results), *inputs)
    except UnsupportedError as error:
        return [graph.unsupported(f"'{name}' {error}") for _ in results]
    return [names] if isinstance(names, str) else names


def _scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's inputs are fixed, and how many are carried. The rest are scanned.

    JAX's versions record this differently, but in each only what is scanned has an extra axis.
    """
    body = equation.params["jaxpr"]

    def n_whole(atoms: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == each.ndim for atom, each in zip(atoms, inner, strict=True))

    n_carried = n_whole(equation.outvars, body.out_avals)
    return n_whole(equation.invars, body.in_avals) - n_carried, n_carried


def _unroll(graph: Graph, equation: Any, inputs: list[Value]) -> list[str]:
    """A scan has a fixed length, so its body can be written out for each step."""
    params, (n_fixed, n_carried) = equation.params, _scan_counts(equation)
    fixed, carried = inputs[:n_fixed], inputs[n_fixed : n_fixed + n_carried]
    rows: dict[int, list[Value]] = {}
    for step in range(params["length"])[:: -1 if params["reverse"] else 1]:
        scanned = [
            Value(graph.add("Gather", x, graph.constant(step)), x.shape[1:], x.dtype)
            for x in inputs[n_fixed + n_carried :]
        ]
        results = translate(graph, params["jaxpr"], [*fixed, *carried, *scanned])
        carried, rows[step] = results[:n_carried], results[n_carried:]
    stacked = [
        graph.add("Concat", *(graph.reshape(x, (1, *x.shape)) for x in column), axis=0)
        for column in zip(*(rows[step] for step in sorted(rows)), strict=True)
    ]
    return [*(value.name for value in carried), *stacked]
