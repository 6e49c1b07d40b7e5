"""A policy acting without learning, on a batch of envs."""

from functools import cache, lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.multi_agent.pool import MultiAgentList
from surefoot.envs.spaces.runaway import guarded_decoder
from surefoot.kit import Action, ContinuousModel, Memory, Outputs, Seen, of_action
from surefoot.kit.maths.distributions import FORBIDDEN, squashed_log_prob
from surefoot.kit.maths.keys import as_key
from surefoot.learning.acting import make_actor
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compute.devices import serving_device
from surefoot.learning.compute.packing import Packing
from surefoot.native.actor import PolicyStep
from surefoot.native.function import Call, zeros


class _Choice(eqx.Module):
    action: Action


class PolicyPrograms:
    """An algorithm's functions for evaluation."""

    def __init__(self, bound: BoundAlgorithm) -> None:
        self._bound, self.seen = bound, Packing(bound.spaces.blank_seen())
        self.weights = bound.weight_bundle
        self.memory_shapes = jax.eval_shape(
            lambda weights: bound.model(weights).blank_memory(), bound.weight_shapes
        )
        self.actor, self.describe = cache(self._actor), jax.jit(self._describe)

    def _actor(self, n_envs: int, greedy: bool) -> PolicyStep:
        def act(
            weights: Weights, draws: Array, memory: Memory, seen: Seen
        ) -> tuple[_Choice, Memory]:
            outputs, memory = self._run(weights, memory, seen)
            model = self._bound.model(weights)
            if greedy:
                return _Choice(model.choose(outputs, None)), memory
            return _Choice(jax.vmap(model.choose)(outputs, as_key(draws))), memory

        draws, choice = (
            ((n_envs, 2), np.dtype(np.uint32)),
            _Choice(self._bound.spaces.action.blank()),
        )
        return make_actor(self._bound, act, n_envs, draws, self.memory_shapes, choice)

    def _run(self, weights: Weights, memory: Memory, seen: Seen) -> tuple[Outputs, Memory]:
        return self._bound.model(weights).step(weights.normaliser.seen(seen), memory)

    def _describe(
        self, leaves: list[Array], memory: list[Array], packed: list[Array], action: Action | None
    ) -> dict[str, Any]:
        weights, named = (
            self.weights.split(leaves),
            jax.tree.unflatten(jax.tree.structure(self.memory_shapes), memory),
        )
        outputs, _ = self._run(weights, named, seen := self.seen.unpack(packed))
        unit, facts = weights.normaliser.reward_unit, {}
        if outputs.value is not None:
            facts["value"] = outputs.value * unit
        if outputs.q_values is not None:
            is_allowed = outputs.q_values > FORBIDDEN
            facts["q_values"] = jnp.where(is_allowed, outputs.q_values * unit, -jnp.inf)
        elif outputs.distribution.options:
            facts["probabilities"] = outputs.distribution.probabilities()
        if action is None:
            return facts
        model, codec = self._bound.model(weights), self._bound.spaces.action
        if outputs.q_values is not None:
            number = jnp.ravel_multi_index(tuple(action.choices.T), codec.options, "clip")
            return {"q_values": of_action(facts["q_values"], number)}
        if isinstance(model, ContinuousModel):
            row = jax.tree.map(lambda x: x[None], weights.normaliser.seen(seen))
            states, _ = model.critics(row, named)
            facts = {"q_values": model.critics.score(states, action.reals[None])[:, 0].T * unit}
            if not model.stochastic:
                return facts
            log_prob = squashed_log_prob(outputs.distribution, action.reals)
        else:
            log_prob = outputs.distribution.log_prob(action)
        log_prob = jnp.where(log_prob > FORBIDDEN / 2, log_prob, -jnp.inf)
        return facts | {"log_prob": log_prob - codec.log_volume}


programs_of = lru_cache(maxsize=16)(PolicyPrograms)


class PolicyRunner:
    """The `Recorder` of evaluation: it keeps only what each env shows now."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights, n_envs: int) -> None:
        self._device = jax.default_device.value or serving_device()  # A GPU only within a run.
        self._programs, self._spaces, self._n_envs = programs_of(bound), bound.spaces, n_envs
        self._weights = self._programs.weights.join(weights, np)
        self.draws = np.zeros((n_envs, 2), np.uint32)
        """For each env: the seed of its episode's draws, and the step within it."""
        self._packed = self._programs.seen.zeros(n_envs)
        seen = self._programs.seen.views(self._packed)
        self._mask, self._first = seen.mask, seen.first  # A record's fields are slow.
        self._mask[...], self._has_masks = True, bound.spaces.observation.holds_mask
        self._write = self._spaces.observation.writer(seen.observation)
        self._decode = guarded_decoder(bound.spaces.action)
        shapes = jax.tree.leaves(self._programs.memory_shapes)
        self._memory = [np.zeros((n_envs, *x.shape), x.dtype) for x in shapes]
        self._next_memory = [memory.copy() for memory in self._memory]
        self._agents: list[Any] = [None] * n_envs  # Whose memory each env holds.
        self._set_aside: dict[tuple[int, Any], list[np.ndarray]] = {}
        self._calls: dict[bool, tuple[Call, np.ndarray, np.ndarray]] = {}

    def _bind(self, greedy: bool) -> tuple[Call, np.ndarray, np.ndarray]:
        with jax.default_device(self._device):
            actor = self._programs.actor(self._n_envs, greedy)
            chosen = zeros(actor.decision, self._n_envs)
            inputs = [x[None] for x in (self.draws, *self._memory, *self._packed)]
            call = actor.function.bind(inputs, [x[None] for x in (*chosen, *self._next_memory)])
            call.set_weights(self._weights)
        self._calls[greedy] = call, actor.choices.view(chosen), actor.reals.view(chosen)
        return self._calls[greedy]

    def reseed(self, env: int, seed: int) -> None:
        """Start an env's sampling afresh."""
        self.draws[env] = seed, 0

    def act_for(self, env: int, agent: Any) -> None:
        """Give an env the memory of one of its agents."""
        if self._memory and agent != self._agents[env]:
            self._set_aside[env, self._agents[env]] = [own[env].copy() for own in self._memory]
            kept = self._set_aside.get((env, agent), ())
            for memory, own in zip(self._memory, kept, strict=False):
                memory[env] = own
            self._agents[env] = agent

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        self._write(env, observation)
        if mask is not None or self._has_masks:
            flat, self._has_masks = self._spaces.read_mask(observation, mask, is_final), True
            self._mask[env] = True if flat is None else flat
        self._first[env] = first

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
        call, choices, reals = self._calls.get(greedy) or self._bind(greedy)
        call(0)
        if self._memory:
            for memory, next_memory in zip(self._memory, self._next_memory, strict=True):
                memory[...] = next_memory
        if not greedy:
            self.draws[:, 1] += 1
        return self._decode(choices, reals)

    def describe(self, action: Any = None) -> dict[str, np.ndarray]:
        """Whichever of `value`, `q_values` and `probabilities` the model has. Memory stays.

        With the first env's `action`, whichever of that one's `log_prob` and `q_values` it has.
        """
        if action is not None:
            parts: Any = (part[None] for part in self._spaces.action.encode(action))
            action = Action(*parts)
        with jax.default_device(self._device):
            facts = self._programs.describe(self._weights, self._memory, self._packed, action)
        unknown = ("value", "q_values") if self._spaces.observation.state_size else ()
        return {name: np.array(values) for name, values in facts.items() if name not in unknown}


class GamePolicyRunner(PolicyRunner):
    """Acts for whichever of its agents has the turn in each game."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights, pool: MultiAgentList) -> None:
        super().__init__(bound, weights, pool.size)
        self._games = pool.games

    def show(
        self, env: int, observation: Any, mask: Any, first: bool = True, is_final: bool = False
    ) -> None:
        now = self._games[env].now
        self.act_for(env, now.seat)
        super().show(env, observation, mask, now.is_first, is_final)
