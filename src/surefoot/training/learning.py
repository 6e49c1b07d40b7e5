"""Learning from a segment of experience, as pure functions that every loop shares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit import Batch, Clock, Rollouts, Update
from surefoot.maths.keys import counted_key
from surefoot.networks.normaliser import Normaliser
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.training.blueprint import Blueprint, Weights, to_device, where_rows
from surefoot.training.reports import ReportLayout


class LearnerState(eqx.Module):
    """All that learning changes."""

    algorithm: Any
    normaliser: Normaliser
    running_returns: Array  # [envs], discounted; the reward scale follows their size.
    replay: Any  # A `ReplayState`, or None.
    target_updates: Array

    @property
    def weights(self) -> Weights:
        """The part that acting needs."""
        return Weights(self.algorithm.policy, self.normaliser)


class Learning:
    """One update on each fresh segment from a number of envs. Get one from `learning_for`.

    A `window` is `[step, episode]` before a segment and then after it; a fifth entry says which env
    its first column is. `totals` is the run's length, `[steps, episodes]`. Both are data, so that
    neither ever causes a compile.
    """

    frames_on_host = False
    replay_bytes = 0

    def __init__(self, blueprint: Blueprint, n_envs: int) -> None:
        self.blueprint, self.algorithm, self.n_envs = blueprint, blueprint.algorithm, n_envs
        self.needs: Any = self.algorithm.experience()
        self.reports = ReportLayout()
        self.learn = jax.jit(self._learn)
        self.shapes: LearnerState = jax.eval_shape(
            self._with_room, blueprint.state_shapes, blueprint.weight_shapes.normaliser
        )

    @property
    def segment_rows(self) -> int | None:
        """The most steps of each env between two calls of `learn`; None for whole episodes."""
        return self.needs.n_steps if isinstance(self.needs, Rollouts) else None

    def moment_of(self, window: list[int]) -> list[int]:
        """The step and the episode at which the window's last update read its rates."""
        return window[:2]

    def init(self, key: np.ndarray, weights: Weights | None = None) -> LearnerState:
        """The first state; with `weights`, one that starts from that saved policy."""
        algorithm, normaliser = self.blueprint.init(key)
        if weights is not None:
            algorithm = eqx.tree_at(lambda state: state.policy, algorithm, weights.policy)
            synced = self.algorithm.sync_targets(self.blueprint.whole_state(algorithm))
            algorithm, normaliser = self.blueprint.state_arrays(synced), weights.normaliser
        return self._with_room(*to_device((algorithm, normaliser)))

    def _with_room(self, algorithm: Any, normaliser: Normaliser) -> LearnerState:
        returns, count = to_device((np.zeros(self.n_envs, np.float32), np.int32(0)))
        return LearnerState(algorithm, normaliser, returns, None, count)

    def trace(self) -> tuple[LearnerState, Any]:
        """The shapes of what `learn` gives. Tracing it finds what JAX cannot differentiate."""
        return self._trace(self.learn, (self.segment_rows or 2, self.n_envs))

    def _trace(self, function: Callable[..., Any], rows: tuple[int, int]) -> Any:
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(rows + x.shape, x.dtype), self.blueprint.row_shapes
        )
        constants = np.zeros(4, np.int32), np.zeros(2, np.float32), np.zeros(2, np.uint32)
        return jax.eval_shape(function, self.shapes, batch, *constants)

    def _learn(
        self, state: LearnerState, batch: Batch, window: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """Take in a segment, and do all that fell due in it. Gives a packed report."""
        clock = Clock(window[0], window[1], totals[0], totals[1])
        batch = _without_garbage(batch)
        learned, update = self._update(state, batch, counted_key(key, window[0]), clock)
        # Only now may the normaliser change: the update had to see what the policy saw.
        state = self._observe(learned, batch, 0)
        return state, self.checked(state, self.reports.pack(update.statistics))

    def _update(
        self, state: LearnerState, batch: Batch, key: Array, clock: Clock, dropout_key: Any = None
    ) -> tuple[LearnerState, Update]:
        batch = self.blueprint.prepare(state.normaliser, batch, dropout_key)
        whole = self.blueprint.whole_state(state.algorithm)
        update = self.algorithm.update(whole, batch, key, clock)
        return replace(state, algorithm=self.blueprint.state_arrays(update.state)), update

    def _observe(self, state: LearnerState, batch: Batch, first_env: Any) -> LearnerState:
        """Add a segment to the normaliser's statistics."""
        running, returns = state.running_returns, batch.reward
        if state.normaliser.returns is not None:

            def discount(so_far: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
                reward, ended, valid = row
                total = jnp.where(valid, self.algorithm.gamma * so_far + reward, so_far)
                return jnp.where(ended & valid, 0, total), total

            start = jax.lax.dynamic_slice_in_dim(running, first_env, batch.valid.shape[1])
            end, returns = jax.lax.scan(discount, start, (batch.reward, batch.ended, batch.valid))
            running = jax.lax.dynamic_update_slice_in_dim(running, end, first_env, 0)
        normaliser = state.normaliser.including(batch.seen.observation.reals, returns, batch.valid)
        return replace(state, normaliser=normaliser, running_returns=running)

    def checked(self, state: LearnerState, report: Array) -> Array:
        """`report`, made NaN if the weights are no longer finite."""
        if self.blueprint.is_table:  # Its loss shows every new value, and it is too large to sum.
            return report
        floats = jax.tree.leaves(eqx.filter(state.weights, eqx.is_inexact_array))
        return jnp.where(jnp.isfinite(sum(leaf.sum() for leaf in floats)), report, jnp.nan)

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state by name."""
        return to_named(state)

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> LearnerState:
        """The inverse of `to_arrays`."""
        return jax.device_put(from_named(self.shapes, arrays, "The checkpoint"))


def _without_garbage(batch: Batch) -> Batch:
    """Zero the numbers in invalid rows, where even a NaN times 0 would spoil a gradient."""

    def clean(x: Array) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return where_rows(~batch.valid, jnp.zeros((), x.dtype), x) if is_float else x

    cleaned = jax.tree.map(clean, batch)
    padding = ~batch.valid
    seen = replace(cleaned.seen, mask=batch.seen.mask | padding[..., None])
    return replace(cleaned, seen=seen, terminated=batch.terminated | padding)
