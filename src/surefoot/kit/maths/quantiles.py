"""Learning a return's distribution as N quantiles, along a last axis."""

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit.maths.returns import n_step_returns


def quantile_loss(quantiles: Array, targets: Array) -> Array:
    """The mean over all pairs of (τ - 1[u < 0]) · u, where u = target - quantile.

    Quantile i of N has τ = (i + ½) / N (Dabney et al., 2018). `[..., N]` and `[..., M]` give
    `[...]`. It is the paper's loss with κ = 0: with Huber's square, returns that differ by less
    than κ would give expectiles, whose mean is not the return's.
    """
    count = quantiles.shape[-1]
    errors = targets[..., None, :] - quantiles[..., :, None]
    levels = (jax.lax.broadcasted_iota(errors.dtype, errors.shape, errors.ndim - 2) + 0.5) / count
    return (jnp.where(errors < 0, levels - 1, levels) * errors).mean((-2, -1))


def quantile_returns(
    reward: Array, discount: Array, ended: Array, next_quantiles: Array, n: int
) -> Array:
    """`n_step_returns` for each of the next state's `[T, B, N]` quantiles, as `[T, B, N]`."""
    each = jax.vmap(lambda value: n_step_returns(reward, discount, ended, value, n), -1, -1)
    return each(next_quantiles)
