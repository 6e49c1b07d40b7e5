"""Learning from fresh experience: one update on each segment."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit import Batch, Rollouts
from surefoot.kit.maths.arrays import where_rows
from surefoot.kit.maths.keys import counted_key
from surefoot.learning.learners.base import LearnerState, Learning, Window, clock_at


class OnPolicyLearning(Learning):
    """Learning for `Rollouts` and `Episodes`: one update on each fresh segment."""

    @property
    def segment_rows(self) -> int | None:
        return self.needs.n_steps if isinstance(self.needs, Rollouts) else None

    def moment_of(self, window: Window) -> list[int]:
        return [window.start_step, window.start_episode]

    def _learn(
        self, state: LearnerState, batch: Batch, window: Window, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        clock = clock_at(window.start_step, window.start_episode, totals)
        state, batch = self._take_in(state, _without_garbage(batch), window, totals)
        key = counted_key(key, clock.step)
        # The update must see what the policy saw, but rewards take their new scale at once:
        # a critic that learned its first values unscaled would mislead the next few updates.
        observed = self._observe(state, batch, window.first_env, totals)
        as_seen = replace(state.normaliser, returns=observed.normaliser.returns)
        state = replace(observed, normaliser=as_seen)
        state, update = self._update(state, _cut_at_padding(batch), key, clock, totals)
        state = replace(state, normaliser=observed.normaliser)
        return state, self.checked(state, self.reports.pack(update.statistics))


def _without_garbage(batch: Batch) -> Batch:
    """Zero the numbers in invalid rows, where even a NaN times 0 would spoil a gradient."""

    def clean(x: Array) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return where_rows(~batch.valid, jnp.zeros((), x.dtype), x) if is_float else x

    cleaned = jax.tree.map(clean, batch)
    padding = ~batch.valid
    seen = replace(cleaned.seen, mask=batch.seen.mask | padding[..., None])
    return replace(cleaned, seen=seen, terminated=batch.terminated | padding)


def _cut_at_padding(batch: Batch) -> Batch:
    """An agent with fewer turns than others is valued where its rows stop, as at a time limit."""
    is_last = batch.valid & ~jnp.concatenate([batch.valid[1:], batch.valid[-1:]])
    return replace(batch, truncated=batch.truncated | (is_last & ~batch.terminated))
