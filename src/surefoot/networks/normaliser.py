"""Running statistics that keep observations and rewards near unit scale."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.maths.moments import RunningMoments
from surefoot.networks.rows import Table
from surefoot.spaces.arrays import Seen

_CLIP = 10.0


class Normaliser(eqx.Module):
    """Saved with the policy. A part that is turned off is None."""

    observations: RunningMoments | None
    returns: RunningMoments | None
    table: Table | None = eqx.field(static=True, default=None)  # Its rows are all scaled alike.

    def seen(self, seen: Seen) -> Seen:
        """Reals standardised and clipped to ±10; symbols and images as they are."""
        if self.observations is None:
            return seen
        reals = seen.observation.reals
        mean, variance = self.observations.mean, self.observations.variance
        if self.table:
            mean, variance = self.table.pooled_moments(mean, variance)
        mean = jnp.broadcast_to(mean, reals.shape)
        scale = jnp.broadcast_to(jax.lax.rsqrt(variance + 1e-8), reals.shape)
        reals = jnp.clip((reals - mean) * scale, -_CLIP, _CLIP)
        return replace(seen, observation=replace(seen.observation, reals=reals))

    @property
    def reward_unit(self) -> Array | float:
        """What rewards are divided by: the root mean square of the running discounted return.

        The standard deviation would be 0 on an env whose return is constant.
        """
        if self.returns is None:
            return 1.0
        mean_square = self.returns.variance + self.returns.mean**2
        return jnp.where(mean_square > 1e-30, jnp.sqrt(mean_square), 1.0)

    def including(self, reals: Array, typical: Array, returns: Array, valid: Array) -> "Normaliser":
        """These statistics with the typical rows of reals, and the valid running returns, added."""
        return Normaliser(
            self.observations and self.observations.including(reals, typical),
            self.returns and self.returns.including(returns, valid),
            self.table,
        )
