"""Compiling a `PolicyStep`: as machine code where that can be done, or else on JAX."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.stages import Wrapped

from surefoot.kit import Memory, Seen
from surefoot.kit.networks.layers.feedforward import runs_on_cpu
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compute.compiling import program
from surefoot.learning.compute.engines import LITTLE_WORK, native_source, on_jax, unless_cached
from surefoot.learning.compute.packing import Packing
from surefoot.learning.compute.transfer import HostTransfer
from surefoot.native.function import Call, Function, Port, WeightArrays
from surefoot.native.lowering.program import Program
from surefoot.native.machine_function import NativeFunction
from surefoot.native.policy_step import ObservationLayout, PolicyStep

Step = Callable[[Weights, jax.Array, Memory, Seen], tuple[Any, Memory]]
"""From the weights, some constants, the memory and what is seen, to a decision and a memory."""


def make_policy_step(
    bound: BoundAlgorithm,
    name: str,
    step: Step,
    n_envs: int,
    constants: Port,
    memory: Memory,
    decision: Any,
    device: Any = None,
) -> PolicyStep:
    """`step`, compiled for `n_envs` envs. `name` tells it from the algorithm's other steps.

    `memory` and `decision` have the shapes of one env's, and the decision holds an `action`. On JAX
    it runs on `device`, or else on the default device at the time that it is bound.
    """
    bundle = bound.weight_bundle
    seen, decided = Packing(bound.spaces.blank_seen()), Packing(decision)
    memory_shapes, memory_tree = jax.tree.flatten(memory)
    memory_ports = [(x.shape, x.dtype) for x in memory_shapes]

    def act(weights: list[Any], arguments: Iterable[Any]) -> list[Any]:
        constants, *arrays = arguments
        before, shown = arrays[: len(memory_ports)], arrays[len(memory_ports) :]
        decision, after = step(
            bundle.split(weights),
            constants,
            jax.tree.unflatten(memory_tree, before),
            seen.unpack(shown),
        )
        return [*decided.pack(decision), *jax.tree.leaves(after)]

    inputs = [
        constants,
        *(((n_envs, *shape), dtype) for shape, dtype in (*memory_ports, *seen.ports)),
    ]
    jitted = program(act, "tiny" if bound.is_tiny else "usual")
    key = bound.trace_key(name, n_envs, runs_on_cpu()) if bound.is_native else None
    native = unless_cached("Acting", key, partial(_lowered, bound, jitted, bundle.ports, inputs))
    function = native or _JaxFunction(jitted, device)
    where, action = seen.columns, decided.columns.action
    parts = where.observation
    layout = ObservationLayout(parts.reals, parts.symbols, parts.images, where.mask, where.first)
    return PolicyStep(
        function,
        n_envs,
        constants,
        seen.ports,
        decided.ports,
        memory_ports,
        layout,
        action.choices,
        action.reals,
    )


def _lowered(
    bound: BoundAlgorithm, jitted: Wrapped, weights: list[Port], inputs: list[Port]
) -> Function | None:
    """The step as native code, or None if it is to run on JAX."""
    if not bound.is_native:
        on_jax("Acting", "the setting 'engine' is 'jax'")
        return None
    shapes = [jax.ShapeDtypeStruct(*port) for port in (*weights, *inputs)]
    traced = jitted.trace(shapes[: len(weights)], shapes[len(weights) :]).jaxpr
    if not runs_on_cpu() and Program.of(traced).work > LITTLE_WORK:
        on_jax("Acting", "a GPU is faster at this size")
        return None
    if not (native := native_source("Acting", traced)):
        return None
    flat, source = native
    needed = flat.needed_for(flat.outputs)
    read = [
        port if slot in needed else None for port, slot in zip(weights, flat.inputs, strict=False)
    ]
    return NativeFunction(source, read, [*inputs, *((x.shape, x.dtype) for x in flat.outputs)])


@dataclass(frozen=True)
class _JaxFunction(Function):
    jitted: Wrapped
    device: Any

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
        return _JaxCall(self.jitted, self.device or jax.default_device.value, inputs, outputs)


class _JaxCall(Call):
    def __init__(
        self,
        jitted: Wrapped,
        device: Any,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> None:
        self._jitted, self._inputs, self._outputs = jitted, inputs, outputs
        with jax.default_device(device):
            self._transfer, self._device = HostTransfer(runs_on_cpu()), device

    def set_weights(self, weights: WeightArrays) -> None:
        # A learner on several devices has a copy on each, and acting takes the first.
        with jax.default_device(self._device):
            self._weights = [
                x.addressable_data(0) if isinstance(x, jax.Array) else jax.device_put(x)
                for x in weights
            ]

    def __call__(self, row: int) -> None:
        with jax.default_device(self._device):
            arrays = self._transfer.send([x[row] for x in self._inputs])
            results = self._jitted(self._weights, arrays)
        for output, result in zip(self._outputs, results, strict=True):
            output[row] = self._transfer.fetch(result)
