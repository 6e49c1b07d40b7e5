"""A policy's greedy step as a program with named inputs and outputs, for any form of export."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.entries import PROPOSAL
from surefoot.envs.spaces.nesting import Path, assemble, leaves, pick, without_keys
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.kit import Memory, Seen
from surefoot.kit.networks.proposals import corrected
from surefoot.native.lowering.program import Program, Slot, Step
from surefoot.policy.trained import Trained
from surefoot.tools.exporting.wrappers import Wrappers

OBSERVATION, ACTION, MASK = "obs", "action", "mask"
MaskInput = Literal["required", "optional", "none"]


@dataclass(frozen=True)
class TensorSpec:
    """An exported input or output: an entry of one observation or action, or the mask."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype  # Reals are always float32.
    path: Path = ()
    space: gym.Space | None = None
    is_optional: bool = False

    @property
    def jax_dtype(self) -> np.dtype:
        """Its type within the program, where 32 bits stand for 64."""
        return np.dtype(jax.dtypes.canonicalize_dtype(self.dtype))


@dataclass(frozen=True)
class GreedyStep:
    """A policy's traced step: from `inputs` and the memories, to `actions` and the next ones."""

    program: Program
    observations: list[TensorSpec]
    proposals: list[TensorSpec]  # The leaves of a rule's action, if the policy improves one.
    mask: TensorSpec | None
    actions: list[TensorSpec]

    @property
    def inputs(self) -> list[TensorSpec]:
        """The observation's leaves, any proposal's, and the mask if there is one."""
        return [*self.observations, *self.proposals, *filter(None, [self.mask])]

    @property
    def memories(self) -> list[Slot]:
        """The float32 arrays that pass from step to step. An episode starts with zeros."""
        return list(self.program.inputs[len(self.inputs) :])


def trace_step(
    trained: Trained, wrappers: Wrappers, mask_input: MaskInput, batch: Any = None
) -> GreedyStep:
    """The step for one observation, or for a `batch` of them, whose size may be a symbol."""
    bound = trained.bound
    weights = jax.device_put(trained.weights)  # NumPy's arrays cannot be indexed by traced ones.
    codec, action_codec = bound.spaces.observation, bound.spaces.action
    space = wrappers.observation_space
    observations = _specs(OBSERVATION, without_keys(space, bound.spaces.privileged))
    actions = _specs(ACTION, wrappers.action_space)
    proposals = _specs(PROPOSAL, action_codec.space) if bound.spaces.has_proposal else []
    width, is_optional = action_codec.mask_width, mask_input == "optional"
    mask = TensorSpec(MASK, action_codec.masks.shape, np.dtype(bool), is_optional=is_optional)
    masks = [] if mask_input == "none" else [mask]
    blank = jax.eval_shape(bound.model(weights).blank_memory)

    def step(
        parts: list[Array], proposed: list[Array], given: list[Array], memory: Memory
    ) -> tuple[list[Array], Memory]:
        values = {x.path: part for x, part in zip(observations, parts, strict=True)}
        for spec in _specs(OBSERVATION, space):
            if spec.path not in values:  # Only a critic reads it, so the program drops these zeros.
                values[spec.path] = jnp.zeros(spec.shape, spec.jax_dtype)
        observation = wrappers.observation(assemble(space, values))
        allowed = given[0].reshape(width) if given else jnp.ones(width, bool)
        if is_optional:  # So it may be left blank.
            allowed |= ~allowed.any()
        if codec.holds_mask and action_codec.options:
            allowed &= action_codec.masks.flatten(observation[MASK_KEY], jnp)
        extras = {}
        if proposals:
            by_path = {x.path: part for x, part in zip(proposals, proposed, strict=True)}
            extras[PROPOSAL] = action_codec.encode_traced(assemble(action_codec.space, by_path))
        seen = Seen(codec.encode(observation, extras), allowed, jnp.zeros((), bool))
        memory = jax.tree.map(lambda x, like: x.astype(like.dtype), memory, blank)
        seen, memory = jax.tree.map(lambda x: x[None], (seen, memory))
        model, seen = bound.model(weights), weights.normaliser.seen(seen)
        outputs, memory = model.step(seen, memory)
        action = corrected(model.choose(outputs, None), seen)
        action, memory = jax.tree.map(lambda x: x[0], (action, memory))
        decoded = wrappers.action(action_codec.decode(action))
        return (
            [pick(decoded, spec.path).astype(spec.jax_dtype) for spec in actions],
            jax.tree.map(lambda x: x.astype(np.float32), memory),
        )

    def like(shape: tuple[int, ...], dtype: np.dtype | type) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape if batch is None else (batch, *shape), dtype)

    inputs = observations, proposals, masks
    # Traced for one row and then mapped, so that no layer meets a size that is not a number.
    traced = jax.make_jaxpr(step if batch is None else jax.vmap(step))(
        *([like(spec.shape, spec.jax_dtype) for spec in specs] for specs in inputs),
        jax.tree.map(lambda x: like(x.shape, np.float32), blank),
    )
    program = _without_idle_memory(Program.of(traced), sum(map(len, inputs)), len(actions))
    return GreedyStep(
        _with_weights_prepared(program), observations, proposals, mask if masks else None, actions
    )


def _specs(role: str, space: gym.Space) -> list[TensorSpec]:
    return [
        TensorSpec(
            ".".join(map(str, (role, *path))),
            tuple(map(int, leaf.shape)),
            np.dtype(np.float32) if leaf.dtype.kind == "f" else leaf.dtype,
            path,
            leaf,
        )
        for path, leaf in leaves(space, role)
    ]


def _without_idle_memory(program: Program, n_inputs: int, n_actions: int) -> Program:
    """Keep the memories that an action will ever depend on. A critic's is not among them."""
    actions = program.outputs[:n_actions]
    changes = dict(zip(program.inputs[n_inputs:], program.outputs[n_actions:], strict=True))
    used: dict[Slot, Slot] = {}
    while True:
        needed = program.needed_for([*actions, *used.values()])
        reached = {before: after for before, after in changes.items() if before in needed}
        if len(reached) == len(used):
            kept = program.keeping([*actions, *used.values()])
            return replace(kept, inputs=[*program.inputs[:n_inputs], *used])
        used = reached


def _with_weights_prepared(program: Program) -> Program:
    """Round and rearrange weights now, or each step would need memory for a copy of them."""
    ready: dict[Slot, Slot] = {}
    steps = []
    for step in program.steps:
        step = replace(step, inputs=[ready.get(slot, slot) for slot in step.inputs])
        if (value := _prepared(step)) is None:
            steps.append(step)
        else:
            (result,) = step.outputs
            ready[result] = replace(result, value=value)
    return replace(program, steps=steps, outputs=[ready.get(x, x) for x in program.outputs])


def _prepared(step: Step) -> np.ndarray | None:
    if len(step.inputs) != 1 or len(step.outputs) != 1:
        return None
    (weight,), (result,) = step.inputs, step.outputs
    if weight.value is None or not jnp.issubdtype(weight.dtype, jnp.floating):
        return None
    values = np.asarray(weight.value, weight.dtype)
    if step.name == "convert_element_type" and result.dtype == jnp.bfloat16:
        return values.astype(result.dtype)
    if step.name == "transpose":
        return values.transpose(step.params["permutation"])
    if step.name == "reshape":
        order = step.params.get("dimensions") or range(values.ndim)
        return values.transpose(order).reshape(result.shape)
    return None
