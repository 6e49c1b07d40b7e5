"""Returns and advantages of time-major arrays, `[T, ...]`.

Each function takes `discount`, which is γ, or 0 where the episode terminated, and `ended`, which
is true where it terminated or was cut short. `next_value[t]` is the value of the state that step
t really led to, so a time limit bootstraps from the final state and never from the reset one.
"""

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit.maths.arrays import Scalar


def accumulate(terms: Array, carried: Array) -> Array:
    """x[t] = terms[t] + carried[t] · x[t + 1], with x[T] = 0."""
    _check_same_shape(terms, carried)

    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        term, share = row
        total = term + share * later
        return total, total

    _, totals = jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, carried), reverse=True)
    return totals


def discounted_returns(reward: Array, discount: Array, ended: Array) -> Array:
    """`[T, B]` returns G[t] = r[t] + γ G[t + 1], to the episode's end and with no bootstrap."""
    _check_same_shape(reward, discount, ended)
    return accumulate(reward, discount * ~ended)


def generalised_advantages(
    reward: Array,
    discount: Array,
    ended: Array,
    value: Array,
    next_value: Array,
    lambda_: Scalar,
) -> Array:
    """`[T, B]` advantages by GAE (Schulman et al., 2016), from `[T, B]` arrays.

    A[t] = δ[t] + γλ A[t + 1], with δ = r + γ V(s') - V(s).
    """
    _check_same_shape(reward, discount, ended, value, next_value)
    td_error = reward + discount * next_value - value
    return accumulate(td_error, lambda_ * discount * ~ended)


def n_step_returns(
    reward: Array, discount: Array, ended: Array, next_value: Array, n: int
) -> Array:
    """`[T, B]` returns of n rewards and then a value; of fewer at an ending, or the last row."""
    _check_same_shape(reward, discount, ended, next_value)
    stops = ended.at[-1].set(True)
    returns = reward + discount * next_value
    for _ in range(min(n, len(reward)) - 1):
        returns = reward + discount * jnp.where(stops, next_value, jnp.roll(returns, -1, axis=0))
    return returns


def vtrace(
    reward: Array,
    discount: Array,
    ended: Array,
    value: Array,
    next_value: Array,
    ratio: Array,
    *,
    lambda_: float = 1.0,
    max_rho: float = 1.0,
    max_c: float = 1.0,
) -> tuple[Array, Array]:
    """V-trace's `[T, B]` value targets and policy advantages (Espeholt et al., 2018).

    v[t] - V[t] = ρ[t] δ[t] + γ c[t] (v[t + 1] - V[t + 1]), and A[t] = ρ[t] (r + γ v[t + 1] - V[t]),
    where ρ and c / λ are `ratio`, π(a) / μ(a), capped at `max_rho` and `max_c`.
    """
    _check_same_shape(reward, discount, ended, value, next_value, ratio)
    rho, c = jnp.minimum(ratio, max_rho), lambda_ * jnp.minimum(ratio, max_c)
    td_error = reward + discount * next_value - value
    correction = accumulate(rho * td_error, c * discount * ~ended)
    next_correction = jnp.roll(correction, -1, axis=0).at[-1].set(0) * ~ended
    return value + correction, rho * (td_error + discount * next_correction)


def _check_same_shape(*arrays: Array) -> None:
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"Expected arrays of one shape, got {[array.shape for array in arrays]}")
