"""The models that value each discrete action: a network, and a table."""

import math
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.machine import check_fits_in_memory
from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.maths.distributions import Distribution, forbid
from surefoot.kit.networks.layers.feedforward import Dense
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.rows import RowHead, action_head, apply_head, refuse_naming_a_row
from surefoot.kit.networks.torso import Torso

_EPSILON_WHEN_SAMPLING = 0.05
_GAIN = 0.1


class Combinations(eqx.Module):
    """Numbers every combination of several discrete choices, so that each can have a value."""

    options: tuple[int, ...] = eqx.field(static=True)

    @property
    def count(self) -> int:
        """How many combinations there are."""
        return math.prod(self.options)

    def number(self, choices: Array) -> Array:
        """`[..., K]` choices as their combination's number; the last choice varies fastest."""
        number = choices[..., 0]
        for column, size in enumerate(self.options[1:], 1):
            number = number * size + choices[..., column]
        return number

    def action(self, number: Array) -> Action:
        """The inverse of `number`."""
        choices = [
            number // math.prod(self.options[column + 1 :]) % size
            for column, size in enumerate(self.options)
        ]
        no_reals = jnp.zeros((*number.shape, 0), jnp.float32)
        return Action(jnp.stack(choices, axis=-1).astype(jnp.int32), no_reals)

    def mask(self, flat: Array) -> Array:
        """A combination is allowed if each of its choices is."""
        joint, first = flat[..., : self.options[0]], self.options[0]
        for size in self.options[1:]:
            pairs = joint[..., :, None] & flat[..., None, first : first + size]
            joint, first = pairs.reshape(*flat.shape[:-1], -1), first + size
        return joint


class ActionValueModel(Model):
    """A model that acts on one value for each combination of choices."""

    actions: eqx.AbstractVar[Combinations]

    def outputs(self, q_values: Array, seen: Seen) -> Outputs:
        """The outputs for `[..., actions]` values, masked. Their distribution is ε-greedy."""
        allowed = self.actions.mask(seen.mask)
        q_values = forbid(q_values, allowed)
        greedy = jax.nn.one_hot(q_values.argmax(-1), self.actions.count, dtype=q_values.dtype)
        uniform = 1 / allowed.sum(-1, keepdims=True, dtype=q_values.dtype)
        chances = (1 - _EPSILON_WHEN_SAMPLING) * greedy + _EPSILON_WHEN_SAMPLING * uniform
        distribution = Distribution.categorical(forbid(jnp.log(chances), allowed))
        return Outputs(distribution, q_values.max(-1), q_values)

    def choose(self, outputs: Outputs, key: Array | None) -> Action:
        if key is None:
            return self.actions.action(outputs.q_values.argmax(-1))
        return self.actions.action(outputs.distribution.sample(key).choices[..., 0])


class QNetwork(ActionValueModel):
    """A Q-network, as DQN's: a torso, and a value for each combination of discrete choices."""

    torso: Torso
    """From what is seen to features."""
    head: Dense | RowHead
    """From features to values."""
    actions: Combinations
    """Numbers the actions: `number(choices)` gives `[...]`, and `action(number)` is its inverse."""
    dueling: bool = eqx.field(static=True)
    """Whether Q is V + A - mean A (Wang et al., 2016)."""
    quantiles: int | None = eqx.field(static=True)
    """How many quantiles of each action's return it gives, if any."""

    def __init__(
        self, setup: Setup, key: Array, *, dueling: bool = False, quantiles: int | None = None
    ) -> None:
        torso_key, head_key = jax.random.split(key)
        self.torso = Torso(setup.spaces, setup.network, "q", torso_key)
        self.actions = Combinations(setup.spaces.action.options)
        self.dueling, self.quantiles = dueling, quantiles
        each = quantiles or 1
        n_for_value = each if dueling else 0
        sizes = self.torso.size, n_for_value + self.actions.count * each
        if len(self.actions.options) > 1:  # A combination of choices belongs to no one row.
            refuse_naming_a_row(setup.spaces, setup.network)
            self.head = Dense(*sizes, head_key, _GAIN)
        else:
            layout = {"for_each_option": each, "n_before": n_for_value}
            self.head = action_head(setup.spaces, setup.network, *sizes, head_key, _GAIN, **layout)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        features, memories = self.torso(seen, memory)
        values, axis = apply_head(self.head, features, seen), features.ndim - 1
        if self.quantiles:
            values = values.reshape(*features.shape[:-1], -1, self.quantiles)
        if self.dueling:
            value, advantages = jnp.split(values, [1], axis)
            values = value + advantages - advantages.mean(axis, keepdims=True)
        if not self.quantiles:
            return self.outputs(values, seen), memories
        return replace(self.outputs(values.mean(-1), seen), quantiles=values), memories


class QTable(ActionValueModel):
    """A Q-table: a row for each combination of an observation's symbols, a column for an action."""

    table: Array
    """The values, `[states, actions]`."""
    states: Combinations
    """Numbers the observations."""
    actions: Combinations
    """Numbers the actions: `number(choices)` gives `[...]`, and `action(number)` is its inverse."""

    def __init__(self, setup: Setup, initial_value: float = 0.0) -> None:
        self.states = Combinations(setup.spaces.observation.symbol_options)
        self.actions = Combinations(setup.spaces.action.options)
        check_fits_in_memory(
            4 * self.states.count * (self.actions.count + 1),
            f"A table of {self.states.count:,} states by {self.actions.count:,} actions",
            "Use fewer bins or observation entries, or use dqn.",
        )
        self.table = jnp.full((self.states.count, self.actions.count), initial_value, jnp.float32)

    def row(self, seen: Seen) -> Array:
        """The number of each observation's row, as `[...]`."""
        return self.states.number(seen.observation.symbols)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        return self.outputs(self.table[self.row(seen)], seen), {}
