"""A policy's greedy step as an ONNX model: its inputs, its outputs, and all that lies between."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from surefoot.errors import InputError
from surefoot.exporting.onnx.graph import Graph, Value
from surefoot.exporting.onnx.tracing import translate
from surefoot.kit import Memory, Seen
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.spaces.nesting import Path, assemble, leaves, pick
from surefoot.spaces.observations import MASK_KEY

MASK, MEMORY, NEXT_MEMORY = "mask", "memory", "next_memory"
MaskInput = Literal["required", "optional", "none"]


def action_names(space: gym.Space) -> dict[Path, str]:
    """The name of the output for each leaf of the action."""
    return {path: _dotted("action", *path) for path, _ in leaves(space, "action")}


def observation_names(space: gym.Space, action_space: gym.Space) -> dict[Path, str]:
    """The name of the input for each leaf. A Dict's keys stand alone, unless one is taken."""
    paths = [path for path, _ in leaves(space, "observation")]
    bare = {path: _dotted(*path) for path in paths}
    taken = {MASK, MEMORY, NEXT_MEMORY, "", *action_names(action_space).values()}
    if isinstance(space, gym.spaces.Dict) and taken.isdisjoint(bare.values()):
        return bare
    return {path: _dotted("obs", *path) for path in paths}


def policy_model(bound: BoundAlgorithm, weights: Weights, mask_input: MaskInput) -> Any:
    """The ONNX model of a policy, for batches of any size."""
    weights = jax.device_put(weights)  # NumPy's arrays cannot be indexed by traced ones.
    spaces, graph = bound.spaces, Graph(*jax.export.symbolic_shape("batch"))
    observation_space, action_space = spaces.observation.space, spaces.action.space
    names = observation_names(observation_space, action_space)
    inputs = _ports(graph, observation_space, names)
    outputs = _ports(graph, action_space, action_names(action_space))
    if len({port.name for port in inputs + outputs}) < len(inputs + outputs):
        raise InputError(
            "Two entries of a Dict space have the same name once nested keys are joined with "
            "dots. Rename one of them."
        )
    observation = [_as_jax_types(graph, port) for port in inputs]
    mask = Value(MASK, (graph.batch, spaces.action.mask_width), np.dtype(bool))
    if mask_input != "none":
        inputs.append(mask)
    if mask_input != "required":
        graph.constant(np.ones((1, spaces.action.mask_width)), bool, name=MASK)
    whole_mask = replace(mask, name=graph.add("Expand", mask, graph.sizes(mask.shape)))
    blank = jax.eval_shape(bound.model(weights).blank_memory)
    memory = {
        name: Value(f"/memory_{name}", (graph.batch, *x.shape), x.dtype)
        for name, x in sorted(blank.items())
    }

    arguments = (observation, whole_mask, memory)
    shapes = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), arguments)
    # Traced for one row and then mapped, so that no layer meets a size that is not a number.
    traced = jax.make_jaxpr(jax.vmap(lambda *row: _greedy_step(bound, weights, *row)))(*shapes)
    results = translate(graph, traced, jax.tree.leaves(arguments))
    actions, remembered = results[: len(outputs)], results[len(outputs) :]
    for port, action in zip(outputs, actions, strict=True):
        graph.name_output(port.name, action, port.dtype)
    changes = list(zip(memory.values(), remembered, strict=True))
    if port_in := _join_memory(graph, _memory_in_use(graph, actions, changes)):
        inputs.append(port_in)
        outputs.append(replace(port_in, name=NEXT_MEMORY))
    return graph.to_model(inputs, outputs)


def _greedy_step(
    bound: BoundAlgorithm, weights: Weights, parts: list[Any], mask: Any, memory: Memory
) -> tuple[list[Any], Memory]:
    codec, actions = bound.spaces.observation, bound.spaces.action
    paths = [path for path, _ in leaves(codec.space, "observation")]
    observation = assemble(codec.space, dict(zip(paths, parts, strict=True)))
    if codec.holds_mask and actions.options:
        mask &= actions.flat_mask(observation[MASK_KEY], jnp)
    seen = Seen(codec.encode(observation), mask, jnp.zeros((), bool))
    seen, memory = jax.tree.map(lambda x: x[None], (seen, memory))
    model = bound.model(weights)
    outputs, memory = model.step(weights.normaliser.seen(seen), memory)
    action, memory = jax.tree.map(lambda x: x[0], (model.choose(outputs, None), memory))
    decoded = actions.decode(action)
    return [pick(decoded, path) for path in action_names(actions.space)], memory


def _memory_in_use(
    graph: Graph, actions: Sequence[Value], changes: list[tuple[Value, Value]]
) -> list[tuple[Value, Value]]:
    """Of the memories before and after a step, those that an action will ever depend on."""
    used: list[tuple[Value, Value]] = []
    while True:
        needed = graph.needed_for([*actions, *(after for _, after in used)])
        reached = [(before, after) for before, after in changes if before.name in needed]
        if len(reached) == len(used):
            return used
        used = reached


def _join_memory(graph: Graph, changes: list[tuple[Value, Value]]) -> Value | None:
    """Let all the memories enter as one array, and leave as one. Gives that input."""
    width, pieces = 0, []
    for before, after in changes:
        start, width = width, width + math.prod(before.shape[1:])
        piece, shape = f"{before.name}_flat", [-1, *before.shape[1:]]
        graph.define(before.name, "Reshape", piece, graph.constant(shape))
        graph.define(piece, "Slice", MEMORY, *(graph.constant([n]) for n in (start, width, 1)))
        pieces.append(graph.add("Flatten", after))
    if not pieces:
        return None
    graph.name_output(NEXT_MEMORY, graph.add("Concat", *pieces, axis=1), np.float32)
    return Value(MEMORY, (graph.batch, width), np.dtype(np.float32))


def _ports(graph: Graph, space: gym.Space, names: dict[Path, str]) -> list[Value]:
    """Each leaf in its own shape and type, but for reals, which are always float32."""
    return [
        Value(
            names[path],
            (graph.batch, *map(int, leaf.shape)),
            np.dtype(np.float32) if leaf.dtype.kind == "f" else leaf.dtype,
        )
        for path, leaf in leaves(space, "space")
    ]


def _as_jax_types(graph: Graph, port: Value) -> Value:
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(port.dtype))
    return Value(graph.cast(port, dtype), port.shape, dtype)


def _dotted(*keys: str | int) -> str:
    return ".".join(map(str, keys))
