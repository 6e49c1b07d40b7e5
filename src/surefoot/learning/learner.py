"""What on-policy and off-policy learning share: the state, and a step of the algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit import Algorithm, Batch, Clock, Update
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, to_device
from surefoot.learning.numbers import split_numbers, with_numbers
from surefoot.learning.reports import ReportLayout
from surefoot.learning.symptoms import symptoms
from surefoot.networks.normaliser import Normaliser
from surefoot.runs.named_arrays import from_named, to_named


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


class Window(NamedTuple):
    """The counts before a segment and after it, and the env of its first column."""

    start_step: Any
    start_episode: Any
    step: Any
    episode: Any
    first_env: Any = 0


def clock_at(step: Any, episode: Any, totals: Array) -> Clock:
    """The clock of a run with these `totals`."""
    return Clock(step, episode, *totals[:2])


class Learning(ABC):
    """Pure functions from a segment to a new state. Get one from `learning_for`.

    `totals` is the run's length in steps and in episodes, and then the algorithm's traced settings.
    It and the window are data, so that neither ever causes a compile.
    """

    frames_on_host = False
    replay_bytes = 0

    def __init__(self, bound: BoundAlgorithm, n_envs: int) -> None:
        self.bound, self.algorithm, self.n_envs = bound, bound.algorithm, n_envs
        self.needs: Any = self.algorithm.experience()
        self.reports = ReportLayout()
        # Native code works in NumPy's memory, so what is large is made there, and never copied.
        self._xp: Any = jnp if bound.why_learning_needs_jax() else np
        self.learn = jax.jit(self._learn)
        self.shapes: LearnerState = jax.eval_shape(
            self._with_room, bound.state_shapes, bound.weight_shapes.normaliser
        )

    @property
    @abstractmethod
    def segment_rows(self) -> int | None:
        """The most steps of each env between two calls of `learn`; None for whole episodes."""

    @abstractmethod
    def moment_of(self, window: Window) -> list[int]:
        """The step and the episode at which the window's last update read its rates."""

    @abstractmethod
    def _learn(
        self, state: LearnerState, batch: Batch, window: Window, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """Take in a segment, and do all that fell due in it. Gives a packed report."""

    def init(self, key: np.ndarray, weights: Weights | None = None) -> LearnerState:
        """The first state; with `weights`, one that starts from that saved policy."""
        algorithm, normaliser = self.bound.init(key)
        if weights is not None:
            algorithm = eqx.tree_at(lambda state: state.policy, algorithm, weights.policy)
            synced = self.algorithm.sync_targets(self.bound.whole_state(algorithm))
            algorithm, normaliser = self.bound.state_arrays(synced), weights.normaliser
        algorithm, normaliser = to_device((algorithm, normaliser))
        return self._with_room(algorithm, normaliser, self._xp)

    def _with_room(self, algorithm: Any, normaliser: Normaliser, xp: Any = jnp) -> LearnerState:
        returns, count = to_device((np.zeros(self.n_envs, np.float32), np.int32(0)))
        return LearnerState(algorithm, normaliser, returns, None, count)

    def trace(self) -> tuple[LearnerState, Any]:
        """The shapes of what `learn` gives. Tracing it finds what JAX cannot differentiate."""
        return self._trace(self.learn, (self.segment_rows or 2, self.n_envs))

    def _trace(self, function: Callable[..., Any], rows: tuple[int, int]) -> Any:
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(rows + x.shape, x.dtype), self.bound.row_shapes
        )
        _, numbers = split_numbers(self.algorithm, "native" if self.bound.is_native else "jax")
        totals = np.zeros(2 + len(numbers), np.float32)
        constants = Window(*np.zeros(5, np.int32)), totals, np.zeros(2, np.uint32)
        return jax.eval_shape(function, self.shapes, batch, *constants)

    def _algorithm_with(self, totals: Array) -> Algorithm:
        return with_numbers(self.algorithm, totals[2:])

    def _update(
        self,
        state: LearnerState,
        batch: Batch,
        key: Array,
        clock: Clock,
        totals: Array,
        dropout_key: Any = None,
    ) -> tuple[LearnerState, Update]:
        batch = self.bound.prepare(state.normaliser, batch, dropout_key)
        whole = self.bound.whole_state(state.algorithm)
        update = self._algorithm_with(totals).update(whole, batch, key, clock)
        shown = symptoms(batch, self.bound.spaces, self.algorithm.normalize_observations)
        state = replace(state, algorithm=self.bound.state_arrays(update.state))
        return state, Update(update.state, shown | update.statistics, update.errors)

    def _observe(
        self, state: LearnerState, batch: Batch, first_env: Any, totals: Array
    ) -> LearnerState:
        """Add a segment to the normaliser's statistics."""
        running, returns = state.running_returns, batch.reward
        if state.normaliser.returns is not None:
            gamma = self._algorithm_with(totals).gamma

            def discount(so_far: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
                reward, ended, valid = row
                total = jnp.where(valid, gamma * so_far + reward, so_far)
                return jnp.where(ended & valid, 0, total), total

            start = jax.lax.dynamic_slice_in_dim(running, first_env, batch.valid.shape[1])
            end, returns = jax.lax.scan(discount, start, (batch.reward, batch.ended, batch.valid))
            running = jax.lax.dynamic_update_slice_in_dim(running, end, first_env, 0)
        normaliser = state.normaliser.including(batch.seen.observation.reals, returns, batch.valid)
        return replace(state, normaliser=normaliser, running_returns=running)

    def checked(self, state: LearnerState, report: Array) -> Array:
        """`report`, made NaN if the weights are no longer finite."""
        if self.bound.is_table:  # Its loss shows every new value, and it is too large to sum.
            return report
        floats = jax.tree.leaves(eqx.filter(state.weights, eqx.is_inexact_array))
        return jnp.where(jnp.isfinite(sum(leaf.sum() for leaf in floats)), report, jnp.nan)

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state by name."""
        return to_named(state)

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> LearnerState:
        """The inverse of `to_arrays`."""
        return jax.device_put(from_named(self.shapes, arrays, "The checkpoint"))
