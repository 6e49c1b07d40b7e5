"""What on-policy and off-policy learning share: the state, and a step of the algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit import Algorithm, Batch, Clock, Dataset, State, Update
from surefoot.kit.batch import discount_over, of_envs, with_envs
from surefoot.kit.maths.arrays import Integer, PyTree, sharded
from surefoot.kit.maths.keys import counted_key, key_data
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.learners.reports import ReportLayout
from surefoot.learning.learners.symptoms import symptoms
from surefoot.learning.shaping import UpdateContext
from surefoot.learning.traced_settings import split_numbers, with_numbers
from surefoot.runs.named_arrays import from_named, to_named


class LearnerState(eqx.Module):
    """All that learning changes."""

    algorithm: State
    normaliser: Normaliser
    running_returns: Array  # [envs], discounted; the reward scale follows their size.
    replay: Any  # A `ReplayState`, or None.
    target_updates: Array
    shaping: dict[str, PyTree] = eqx.field(default_factory=dict)  # Each one's state, by its name.

    @property
    def weights(self) -> Weights:
        """The part that acting needs."""
        return Weights(self.algorithm.policy, self.normaliser)


class Window(NamedTuple):
    """A segment's place in a run: the counts before and after it, and its first column's env."""

    start_step: Integer
    start_episode: Integer
    step: Integer
    episode: Integer
    first_env: Integer = 0


def clock_at(step: Integer, episode: Integer, totals: Array) -> Clock:
    """The clock of a run with these `totals`."""
    return Clock(step, episode, *totals[:2])


class Learning(ABC):
    """How an algorithm learns, as pure functions from a segment to a new state.

    Get one from `learning_for`. `totals` is the run's length in steps and in episodes, and then the
    algorithm's traced settings. It and the window are data, so that neither causes a compile.
    """

    frames_on_host = False

    def __init__(self, bound: BoundAlgorithm, n_envs: int) -> None:
        self.bound, self.algorithm, self.n_envs = bound, bound.algorithm, n_envs
        self.needs: Any = self.algorithm.experience()
        self.reports = ReportLayout()
        # Native code works in NumPy's memory, so what is large is made there, and never copied.
        self._xp: ModuleType = jnp if bound.why_learning_needs_jax() else np
        self.learn = jax.jit(self._learn)
        self.shapes = self.shapes_at(None)

    @property
    def trace_key(self) -> str | None:
        """Names the trace of `learn`, as `BoundAlgorithm.trace_key` does."""
        sizes = [leaf.shape for leaf in jax.tree.leaves(self.shapes)]
        return self.bound.trace_key(self.n_envs, self.frames_on_host, sizes)

    def shapes_at(self, capacity: int | None) -> LearnerState:
        """The state's shapes. Here and below, `capacity` is replay's, by default its largest."""
        return jax.eval_shape(
            lambda algorithm, normaliser: self._with_shaping(
                self._new_state(algorithm, normaliser, capacity), key_data(0)
            ),
            self.bound.state_shapes,
            self.bound.weight_shapes.normaliser,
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

    def init(
        self, key: np.ndarray, weights: Weights | None = None, capacity: int | None = None
    ) -> LearnerState:
        """The first state; with `weights`, one that starts from that saved policy."""
        algorithm, normaliser = self.bound.init(key)
        if weights is not None:
            algorithm = eqx.tree_at(lambda state: state.policy, algorithm, weights.policy)
            synced = self.algorithm.sync_targets(self.bound.whole_state(algorithm))
            algorithm, normaliser = self.bound.state_arrays(synced), weights.normaliser
        algorithm, normaliser = _to_device((algorithm, normaliser))
        state = self._with_shaping(self._new_state(algorithm, normaliser, capacity, self._xp), key)
        return replace(state, shaping=_to_device(state.shaping))

    def _with_shaping(self, state: LearnerState, key: np.ndarray) -> LearnerState:
        arguments = self.bound.setup, state.weights, self.n_envs
        states = {
            shaping.name: shaping.init(*arguments, counted_key(key, number))
            for number, shaping in enumerate(self.bound.guidance.shapings)
        }
        return replace(state, shaping=states)

    def _new_state(
        self, algorithm: State, normaliser: Normaliser, capacity: int | None, xp: ModuleType = jnp
    ) -> LearnerState:
        returns, count = _to_device((np.zeros(self.n_envs, np.float32), np.int32(0)))
        return LearnerState(algorithm, normaliser, returns, None, count)

    def trace(self) -> tuple[LearnerState, Any]:
        """The shapes of what `learn` gives. Tracing it finds what JAX cannot differentiate."""
        return self._trace(self.learn, (self.segment_rows or 2, self.n_envs))

    def _trace(self, function: Callable[..., Any], rows: tuple[int, int]) -> Any:
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(rows + x.shape, x.dtype), self.bound.row_shapes
        )
        _, numbers = split_numbers(self.algorithm)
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
        dropout_key: Array | None = None,
    ) -> tuple[LearnerState, Update]:
        """Normalise and shape a batch, and have the algorithm learn from it."""
        batch = sharded(batch, axis=1)
        algorithm, states = self._algorithm_with(totals), dict(state.shaping)
        greedy, unit = partial(self.bound.greedy_actions, batch=batch), state.normaliser.reward_unit
        context = UpdateContext(greedy, unit, algorithm.gamma, clock, key, states)
        batch = self.bound.prepare(state.normaliser, batch, dropout_key)
        statistics = symptoms(batch, self.bound.spaces, algorithm.normalize_observations)
        for shaping in self.bound.guidance.shapings:
            states[shaping.name], batch, figures = shaping.shape(
                states[shaping.name], batch, context
            )
            statistics |= figures
        update = self.bound.frozen.update(
            lambda whole: algorithm.update(whole, batch, key, clock),
            self.bound.whole_state(state.algorithm),
        )
        state = replace(state, algorithm=self.bound.state_arrays(update.state), shaping=states)
        return state, Update(update.state, statistics | update.statistics, update.errors)

    def _take_in(
        self, state: LearnerState, batch: Batch, window: Window, totals: Array
    ) -> tuple[LearnerState, Batch]:
        """Show a fresh segment to each shaping."""
        states, gamma = dict(state.shaping), self._algorithm_with(totals).gamma
        for shaping in self.bound.guidance.shapings:
            clock = clock_at(window.step, window.episode, totals)
            states[shaping.name], batch = shaping.take_in(
                states[shaping.name], batch, window.first_env, gamma, clock
            )
        return replace(state, shaping=states), batch

    def _observe(
        self, state: LearnerState, batch: Batch, first_env: Integer | None, totals: Array
    ) -> LearnerState:
        """Add a segment to the normaliser's statistics."""
        running, returns = state.running_returns, batch.reward
        if state.normaliser.returns is not None:
            gamma = self._algorithm_with(totals).gamma

            def discount(so_far: Array, row: PyTree) -> tuple[Array, Array]:
                reward, span, ended, valid = row
                total = jnp.where(valid, discount_over(span, gamma) * so_far + reward, so_far)
                return jnp.where(ended & valid, 0, total), total

            start = of_envs(running, first_env, batch.valid.shape[1])
            rows = batch.reward, batch.span, batch.ended, batch.valid
            end, returns = jax.lax.scan(discount, start, rows)
            running = with_envs(running, end, first_env)
        before, after = batch.seen.observation, batch.next_seen.observation
        counted = batch.valid
        if isinstance(self.needs, Dataset):
            # A log's poor episodes may stray so far that, on their scale, good states look alike.
            counted = counted & (batch.extras.get(Dataset.SHORTFALL, 0) < 1)
        normaliser = state.normaliser.with_observations(before, counted)
        normaliser = normaliser.with_returns(returns, batch.valid)
        normaliser = normaliser.with_moves(before, after, batch.valid)
        normaliser = normaliser.with_rows(before, batch.valid)
        normaliser = normaliser.with_proposals(before, batch.valid)
        normaliser = self.bound.frozen.kept(normaliser, state.normaliser)
        return replace(state, normaliser=normaliser, running_returns=running)

    def checked(self, state: LearnerState, report: Array) -> Array:
        """`report`, made NaN if the weights are no longer finite."""
        if self.bound.is_table:  # Its loss shows every new value, and it is too large to sum.
            return report
        floats = jax.tree.leaves(eqx.filter(state.weights, eqx.is_inexact_array))
        return jnp.where(jnp.isfinite(sum(leaf.sum() for leaf in floats)), report, jnp.nan)

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state as arrays by name, for a checkpoint."""
        return to_named(state)

    def from_arrays(
        self, arrays: dict[str, np.ndarray], capacity: int | None = None
    ) -> LearnerState:
        """The inverse of `to_arrays`."""
        return jax.device_put(from_named(self.shapes, arrays, "The checkpoint"))


def _to_device(tree: PyTree) -> PyTree:
    """Each leaf in a buffer of its own, which a compiled program may then overwrite."""
    return jax.device_put(jax.tree.map(np.array, tree))
