"""Running statistics that keep observations and rewards near unit scale."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Observation, Seen
from surefoot.kit.maths.moments import RunningMoments
from surefoot.kit.networks.model import Setup
from surefoot.kit.networks.rows import TableLayout, find_table

_CLIP = 10.0
# Early play is close to random. Later, always serving the head of a queue would look like a window.
_CHANGES_TO_BE_SURE = 200
_SHIFTS_OF_A_WINDOW = 0.9


class Normaliser(eqx.Module):
    """The running statistics that are saved with a policy. A part that is turned off is None."""

    observations: RunningMoments | None
    returns: RunningMoments | None
    table: TableLayout | None = eqx.field(static=True, default=None)  # Its rows are scaled alike.
    shifts: Array | None = None  # Of a table in doubt: the steps that shifted it, and changed it.

    @classmethod
    def start(cls, setup: Setup, *, observations: bool, rewards: bool) -> "Normaliser":
        """One that has seen nothing. The flags say what it scales."""
        n_reals, table = setup.spaces.observation.n_reals, find_table(setup.spaces, setup.network)
        return cls(
            RunningMoments.start((n_reals,)) if observations and n_reals else None,
            RunningMoments.start() if rewards else None,
            table,
            jnp.zeros(2, jnp.float32) if table and table.is_in_doubt else None,
        )

    def seen(self, seen: Seen) -> Seen:
        """Reals standardised and clipped to ±10; symbols and images as they are."""
        is_flat: Array | bool = bool(self.table and self.table.is_flat)
        if self.shifts is not None:
            is_flat = self.shifts[0] > _SHIFTS_OF_A_WINDOW * self.shifts[1]
            seen = replace(seen, is_window=jnp.broadcast_to(is_flat, seen.first.shape))
        if self.observations is None:
            return seen
        reals = seen.observation.reals
        mean, variance = self.observations.mean, self.observations.variance
        if self.table:
            pooled_mean, pooled_variance = self.table.pooled_moments(mean, variance)
            mean = jnp.where(is_flat, mean, pooled_mean)
            variance = jnp.where(is_flat, variance, pooled_variance)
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

    def with_observations(self, observation: Observation, counted: Array) -> "Normaliser":
        """These statistics with the counted rows of `[T, B]` observations added."""
        if self.observations is None:
            return self
        return replace(self, observations=self.observations.including(observation.reals, counted))

    def with_returns(self, returns: Array, counted: Array) -> "Normaliser":
        """These statistics with the counted rows of `[T, B]` running returns added."""
        if self.returns is None:
            return self
        return replace(self, returns=self.returns.including(returns, counted))

    def with_moves(self, before: Observation, after: Observation, valid: Array) -> "Normaliser":
        """These statistics with what some steps did to a table in doubt, until that is settled."""
        if self.table is None or self.shifts is None:
            return self
        changed, shifted = self.table.moves(before, after)
        counts = jnp.stack([(valid & own).sum(dtype=jnp.float32) for own in (shifted, changed)])
        is_open = self.shifts[1] < _CHANGES_TO_BE_SURE
        return replace(self, shifts=jnp.where(is_open, self.shifts + counts, self.shifts))
