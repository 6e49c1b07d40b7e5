"""Means and variances over the rows that count."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def masked_mean(values: Array, valid: Array) -> Array:
    """The mean over `valid`'s axes of the rows where it is true; 0 if there are none."""
    if values.shape[: valid.ndim] != valid.shape:
        raise ValueError(f"Values of shape {values.shape} do not match rows of {valid.shape}")
    keep = valid.reshape(valid.shape + (1,) * (values.ndim - valid.ndim))
    total = jnp.where(keep, values, 0).sum(range(valid.ndim), dtype=jnp.float32)
    return total / jnp.maximum(valid.sum(dtype=jnp.float32), 1)


def masked_moments(values: Array, valid: Array) -> tuple[Array, Array]:
    """The mean and the variance of the valid rows."""
    mean = masked_mean(values, valid)
    return mean, masked_mean(jnp.square(values - jnp.broadcast_to(mean, values.shape)), valid)


def standardise(values: Array, valid: Array) -> Array:
    """Shift and scale to mean 0 and variance 1. A lone row has no spread, and is kept as it is."""
    mean, variance = masked_moments(values, valid)
    return jnp.where(valid.sum() > 1, (values - mean) / (jnp.sqrt(variance) + 1e-8), values)


def explained_variance(predicted: Array, actual: Array, valid: Array) -> Array:
    """1 - Var(actual - predicted) / Var(actual); 0 if `actual` is constant."""
    (_, residual), (_, total) = (masked_moments(x, valid) for x in (actual - predicted, actual))
    return jnp.where(total > 1e-20, 1 - residual / jnp.maximum(total, 1e-20), 0)


def huber(error: Array) -> Array:
    """Half the square up to ±1, and linear beyond."""
    capped = jnp.minimum(jnp.abs(error), 1)
    return 0.5 * capped**2 + jnp.abs(error) - capped


class RunningMoments(eqx.Module):
    """The mean and variance of all the rows seen so far (Chan et al., 1979)."""

    mean: Array
    variance: Array
    count: Array

    @classmethod
    def start(cls, shape: tuple[int, ...] = ()) -> "RunningMoments":
        """Mean 0 and variance 1, which the first rows replace."""
        ones = np.ones(shape, np.float32)
        return cls(*jax.device_put((np.zeros_like(ones), ones, np.zeros((), np.float32))))

    def including(self, values: Array, valid: Array) -> "RunningMoments":
        """These moments with the valid rows of `values` added."""
        mean, variance = masked_moments(values, valid)
        added = valid.sum(dtype=jnp.float32)
        share = added / jnp.maximum(self.count + added, 1)
        shift = mean - self.mean
        pooled = (1 - share) * self.variance + share * (variance + (1 - share) * shift**2)
        return RunningMoments(self.mean + share * shift, pooled, self.count + added)
