"""A policy acting without learning, on a batch of envs."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.experience.packing import Packing
from surefoot.kit import Memory, Outputs, Seen
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compiling import program
from surefoot.learning.transfer import Bundle, Courier
from surefoot.maths.distributions import FORBIDDEN
from surefoot.maths.keys import as_key


class Programs:
    """A bound algorithm's compiled functions for evaluation."""

    def __init__(self, bound: BoundAlgorithm) -> None:
        self._bound = bound
        self.weights = Bundle(bound.weight_shapes)
        # Beside what is seen: the seed of the episode's draws, and the step within it.
        self.seen = Packing((bound.spaces.blank_seen(), np.zeros(2, np.uint32)))
        self.action = Packing(bound.spaces.action.blank())
        self.memory_shapes = jax.eval_shape(
            lambda weights: bound.model(weights).blank_memory(), bound.weight_shapes
        )
        self.act = program(self._act, "tiny" if bound.is_tiny else "usual", static_argnums=3)
        self.describe = jax.jit(self._describe)

    def _run(self, weights: Weights, memory: Memory, seen: Seen) -> tuple[Outputs, Memory]:
        return self._bound.model(weights).step(weights.normaliser.seen(seen), memory)

    def _act(
        self, leaves: list[Array], memory: Memory, packed: list[Array], greedy: bool
    ) -> tuple[list[Array], Memory]:
        weights, (seen, draws) = self.weights.split(leaves), self.seen.unpack(packed)
        outputs, memory = self._run(weights, memory, seen)
        model = self._bound.model(weights)
        if greedy:
            return self.action.pack(model.choose(outputs, None)), memory
        return self.action.pack(jax.vmap(model.choose)(outputs, as_key(draws))), memory

    def _describe(self, leaves: list[Array], memory: Memory, packed: list[Array]) -> dict[str, Any]:
        weights = self.weights.split(leaves)
        seen, _ = self.seen.unpack(packed)
        outputs, _ = self._run(weights, memory, seen)
        unit, facts = weights.normaliser.reward_unit, {}
        if outputs.value is not None:
            facts["value"] = outputs.value * unit
        if outputs.q_values is not None:
            is_allowed = outputs.q_values > FORBIDDEN
            facts["q_values"] = jnp.where(is_allowed, outputs.q_values * unit, -jnp.inf)
        elif outputs.distribution.options:
            facts["probabilities"] = outputs.distribution.probabilities()
        return facts


_programs = lru_cache(maxsize=16)(Programs)


class Performer:
    """The `Recorder` of evaluation: it keeps only what each env shows now."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights, n_envs: int) -> None:
        self._programs, self._spaces = _programs(bound), bound.spaces
        self._courier = Courier()
        self._leaves = self._programs.weights.to_device(weights)
        self._packed = self._programs.seen.zeros(n_envs)
        self._seen, self.draws = self._programs.seen.views(self._packed)
        self._write = self._spaces.observation.writer(self._seen.observation)
        self._decode = self._spaces.action.decoder()
        self._chosen = self._programs.action.zeros(n_envs)
        self._action = self._programs.action.views(self._chosen)
        self._memory = jax.tree.map(
            lambda x: np.zeros((n_envs, *x.shape), x.dtype), self._programs.memory_shapes
        )

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        self._write(env, observation)
        flat = self._spaces.read_mask(observation, mask, is_final)
        self._seen.mask[env] = True if flat is None else flat
        self._seen.first[env] = first

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self.show(env, observation, mask, first=False, is_final=terminated or truncated)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self.show(env, observation, mask)

    def hold(self, env: int) -> None:
        """An env that sits out keeps showing the same."""

    def act(self, greedy: bool) -> list[Any]:
        """Each env's action. Memory moves on by a step."""
        shown = self._courier.send(self._packed)
        chosen, self._memory = self._programs.act(self._leaves, self._memory, shown, greedy)
        for stored, new in zip(self._chosen, chosen, strict=True):
            stored[...] = self._courier.fetch(new)
        if not greedy:
            self.draws[:, 1] += 1
        return self._decode(self._action.choices, self._action.reals)

    def describe(self) -> dict[str, np.ndarray]:
        """Whichever of `value`, `q_values` and `probabilities` the model has. Memory stays."""
        facts = self._programs.describe(self._leaves, self._memory, self._packed)
        return {name: np.array(values) for name, values in facts.items()}
