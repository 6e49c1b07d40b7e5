"""The compiled functions of a policy that is not learning: acting, and describing a state."""

from functools import cache, lru_cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.entries import GLOBAL_STATE
from surefoot.kit import Action, ContinuousModel, Memory, Seen, of_action
from surefoot.kit.maths.distributions import FORBIDDEN, squashed_log_prob
from surefoot.kit.maths.keys import as_key
from surefoot.kit.networks.proposals import as_correction, corrected
from surefoot.learning.acting import make_policy_step
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compute.devices import serving_device
from surefoot.learning.compute.packing import Packing
from surefoot.native.policy_step import PolicyStep
from surefoot.rollout.runner import PolicyPlayer, new_player


class _Choice(eqx.Module):
    action: Action


def acting_device() -> Any:
    """Where a policy that is made now acts: a GPU only within a run."""
    return jax.default_device.value or serving_device()


class PolicyPrograms:
    """An algorithm's functions for evaluation. Get them from `programs_of`."""

    def __init__(self, bound: BoundAlgorithm) -> None:
        self._bound, self._seen = bound, Packing(bound.spaces.blank_seen())
        self.memory_shapes = jax.eval_shape(
            lambda weights: bound.model(weights).blank_memory(), bound.weight_shapes
        )
        self.policy_step, self._facts = cache(self._policy_step), jax.jit(self._compute_facts)

    def player(self, weights: Weights, n_envs: int, greedy: bool) -> PolicyPlayer:
        """A player of these weights in `n_envs` envs."""
        step_for = partial(self.policy_step, acting_device(), n_envs)
        leaves = self._bound.weight_bundle.join(weights, np)
        return new_player(step_for, self._bound.spaces, leaves, greedy)

    def describe(self, player: PolicyPlayer, action: Any = None) -> dict[str, np.ndarray]:
        """Whichever of `value`, `q_values` and `probabilities` it has for what a player was shown.

        With the first env's `action`, whichever of that one's `log_prob` and `q_values` it has.
        """
        spaces = self._bound.spaces
        if action is not None:
            parts: Any = (part[None] for part in spaces.action.encode(action))
            action = Action(*parts)
        with jax.default_device(acting_device()):
            facts = self._facts(player.weights, player.memory, player.observations.arrays, action)
        unknown = ("value", "q_values") if GLOBAL_STATE in spaces.observation.extras else ()
        return {name: np.array(values) for name, values in facts.items() if name not in unknown}

    def _policy_step(self, device: Any, n_envs: int, greedy: bool) -> PolicyStep:
        def act(
            weights: Weights, draws: Array, memory: Memory, seen: Seen
        ) -> tuple[_Choice, Memory]:
            model, seen = self._bound.model(weights), weights.normaliser.seen(seen)
            outputs, memory = model.step(seen, memory)
            if greedy:
                action = model.choose(outputs, None)
            else:
                action = jax.vmap(model.choose)(outputs, as_key(draws))
            return _Choice(corrected(action, seen)), memory

        draws = (n_envs, 2), np.dtype(np.uint32)
        choice = _Choice(self._bound.spaces.action.blank())
        with jax.default_device(device):
            return make_policy_step(
                self._bound,
                f"greedy={greedy}",
                act,
                n_envs,
                draws,
                self.memory_shapes,
                choice,
                device,
            )

    def _compute_facts(
        self, leaves: list[Array], memory: list[Array], packed: list[Array], action: Action | None
    ) -> dict[str, Any]:
        weights = self._bound.weight_bundle.split(leaves)
        named = jax.tree.unflatten(jax.tree.structure(self.memory_shapes), memory)
        model, seen = self._bound.model(weights), weights.normaliser.seen(self._seen.unpack(packed))
        outputs, _ = model.step(seen, named)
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
        action, codec = as_correction(action, seen), self._bound.spaces.action
        if outputs.q_values is not None:
            number = jnp.ravel_multi_index(tuple(action.choices.T), codec.options, "clip")
            return {"q_values": of_action(facts["q_values"], number)}
        if isinstance(model, ContinuousModel):
            row = jax.tree.map(lambda x: x[None], seen)
            states, _ = model.critics(row, named)
            reals = jnp.clip(action.reals, -1, 1)  # Tiny shares of a total lie beyond its reach.
            facts = {"q_values": model.critics.score(states, reals[None])[:, 0].T * unit}
            if not model.stochastic:
                return facts
            log_prob = squashed_log_prob(outputs.distribution, action.reals)
        else:
            log_prob = outputs.distribution.log_prob(action)
        if seen.proposal:
            log_prob -= jnp.log(seen.proposal.unit_of_reals).sum(-1)
        log_prob = jnp.where(log_prob > FORBIDDEN / 2, log_prob, -jnp.inf)
        return facts | {"log_prob": log_prob - codec.log_volume}


programs_of = lru_cache(maxsize=16)(PolicyPrograms)
