"""Ways to explore, and the spaces that they need."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.kit.maths.arrays import Scalar
from surefoot.kit.maths.distributions import FORBIDDEN, forbid

_MOST_ACTIONS = 100_000


def epsilon_greedy(q_values: Array, epsilon: Scalar, key: Array) -> Array:
    """The numbers of `[B]` actions, chosen by their `[B, actions]` values.

    With chance `epsilon` it is any allowed action, and otherwise a best one; ties fall at random.
    """
    draws = jax.random.uniform(key, (len(q_values), 1 + q_values.shape[1]))
    explores, ranks = draws[:, :1] < epsilon, draws[:, 1:]
    is_best = q_values == q_values.max(-1, keepdims=True)
    return jnp.where((q_values > FORBIDDEN) & (explores | is_best), ranks, -1).argmax(-1)


def boltzmann(q_values: Array, temperature: Scalar, key: Array) -> Array:
    """The numbers of `[B]` actions, drawn by their `[B, actions]` values.

    Each allowed action has a chance in proportion to exp(Q / temperature).
    """
    logits = (q_values - q_values.max(-1, keepdims=True)) / jnp.maximum(temperature, 1e-8)
    return jax.random.categorical(key, forbid(logits, q_values > FORBIDDEN))


def refuse_unless_discrete(spaces: Spaces) -> str | None:
    """A `refusal` for an algorithm that gives each action a value: a reason, or None."""
    if spaces.action.n_reals:
        return (
            f"it needs discrete actions, and these are {brief(spaces.action.space)}. "
            "The 'discretise_actions' wrapper would make them so"
        )
    if math.prod(spaces.action.options) > _MOST_ACTIONS:
        return f"it values every combination of choices, and there are over {_MOST_ACTIONS:,}"
    return None


def refuse_unless_bounded(spaces: Spaces) -> str | None:
    """A `refusal` for an algorithm that squashes reals into their bounds: a reason, or None."""
    if spaces.action.options:
        return f"it needs Box actions, and these are {brief(spaces.action.space)}"
    if unbounded := spaces.action.unbounded():
        return (
            f"it needs bounded actions, and {unbounded[0]} is unbounded. "
            "Give the env's action space a finite low and high"
        )
    return None
