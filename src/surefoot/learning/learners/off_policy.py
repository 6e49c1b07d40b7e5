"""Learning from replay: storing each segment, and running the updates that fell due in it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit import Batch, Replay, State
from surefoot.kit.maths.arrays import Integer
from surefoot.kit.maths.keys import counted_key
from surefoot.kit.maths.looping import while_loop
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.compute.compiling import program
from surefoot.learning.compute.devices import CPU
from surefoot.learning.compute.packing import Packing
from surefoot.learning.compute.stored_shapes import LONGEST_SEGMENT
from surefoot.learning.learners.base import LearnerState, Learning, Window, clock_at
from surefoot.learning.learners.reports import COUNT
from surefoot.learning.replay.buffer import ReplayBuffer, ReplayState
from surefoot.learning.replay.frames import with_images
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import pieces

T = TypeVar("T")


class GradientStep(NamedTuple):
    """One gradient step's place in a run."""

    step: Integer
    episode: Integer
    number: Integer  # Among the gradient steps that fall due at `step`.

    def key(self, key: Array, purpose: int) -> Array:
        """A key of its own, for purpose 0 or 1."""
        return counted_key(key, self.step, 2 * self.number + purpose)


def follow_schedule(
    needs: Replay,
    window: Window,
    carry: T,
    update: Callable[[T, GradientStep], T],
    sync: Callable[[T], T],
    loop: Callable[..., Any] = while_loop,
) -> T:
    """Call, in order, the updates and target copies that fall due at the steps of `window`.

    It runs inside a compiled program, or in Python if given a Python `loop`.
    """

    def repeat(times: Integer, body: Callable[[T, Integer], T], carry: T) -> T:
        _, carry = loop(lambda n, _: n < times, lambda n, x: (n + 1, body(x, n)), (0, carry))
        return carry

    def attend(step: Integer, carry: T) -> tuple[Integer, T]:
        at = partial(GradientStep, step, window.episode)
        carry = repeat(needs.updates_at(step), lambda x, number: update(x, at(number)), carry)
        if needs.target_update_interval is not None:
            # A loop of at most one pass, since a `cond` would copy the whole state.
            carry = repeat(needs.syncs_at(step), lambda x, _: sync(x), carry)
        return needs.next_due(step), carry

    start = needs.next_due(window.start_step), carry
    _, carry = loop(lambda step, _: step <= window.step, attend, start)
    return carry


class OffPolicyLearning(Learning):
    """Learning for `Replay`: each segment is stored, and updates draw on the buffer.

    With envs on the host, images stay there too, and the buffer holds their frames' numbers.
    """

    def __init__(
        self, bound: BoundAlgorithm, n_envs: int, envs_on_host: bool, capacity: int | None
    ) -> None:
        needs = bound.algorithm.experience()
        assert isinstance(needs, Replay)
        needs = replace(needs, buffer_size=capacity) if capacity else needs
        row, images = bound.row_shapes, bound.spaces.observation.images
        self.frames_on_host = bool(envs_on_host and images)
        frame_bytes = 0
        if self.frames_on_host:
            seen = with_images(row.seen, (np.zeros(image.shape[0], np.int32) for image in images))
            row = replace(row, seen=seen, next_seen=seen)
            frame_bytes = sum(image.frame_bytes for image in images)
        self.buffer = ReplayBuffer(needs, row, n_envs, bound.setup.network.burn_in)
        self.row_packing, self.bytes_each = Packing(row), self.buffer.bytes_each + frame_bytes
        self._replay_once = jax.jit(self._sample_and_update)
        super().__init__(bound, n_envs)

    @property
    def segment_rows(self) -> int:
        return min(-(-self.needs.train_freq // self.n_envs), LONGEST_SEGMENT)

    def moment_of(self, window: Window) -> list[int]:
        return [window.step, window.episode]

    def _new_state(
        self, algorithm: State, normaliser: Normaliser, capacity: int | None, xp: ModuleType = jnp
    ) -> LearnerState:
        state = super()._new_state(algorithm, normaliser, capacity)
        return replace(state, replay=self.buffer.empty(capacity, xp))

    def trace(self) -> tuple[LearnerState, Any]:
        if not self.frames_on_host:
            return super().trace()

        def update(state: LearnerState, batch: Batch, _: Window, *rest: Array) -> Any:
            """`learn` has no images to trace with, as the host fills them in."""
            return self.update_from_replay(
                state, batch, jnp.zeros(1, jnp.int32), GradientStep(0, 0, 0), *rest
            )

        return self._trace(update, (self.buffer.length, 1))

    def _learn(
        self, state: LearnerState, batch: Batch, window: Window, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        def update(
            carry: tuple[LearnerState, Array], at: GradientStep
        ) -> tuple[LearnerState, Array]:
            state, total = carry
            state, report = self._replay_once(state, at, totals, key)
            return state, total + report

        def sync(carry: tuple[LearnerState, Array]) -> tuple[LearnerState, Array]:
            state, total = carry
            return self.sync(state), total

        state = self.remember(state, batch, window, totals)
        at = GradientStep(window.step, window.episode, 0)
        _, report = jax.eval_shape(self._replay_once, state, at, totals, key)
        start = state, jnp.zeros_like(report)
        state, total = follow_schedule(self.needs, window, start, update, sync)
        return state, self.summarise(state, total)

    def remember(
        self, state: LearnerState, batch: Batch, window: Window | None, totals: Array
    ) -> LearnerState:
        """Store a segment. With no window, its steps were not taken by the run's envs."""
        first_env = window and window.first_env
        if window:
            state, batch = self._take_in(state, batch, window, totals)
        state = self._observe(state, batch, first_env, totals)
        return replace(state, replay=self.buffer.add(state.replay, batch, first_env))

    def summarise(self, state: LearnerState, total: Array) -> Array:
        """One report from the sum of several."""
        report = (total / jnp.maximum(total[COUNT], 1)).at[COUNT].set(total[COUNT])
        return self.checked(state, report)

    def sync(self, state: LearnerState) -> LearnerState:
        """Make a hard target copy."""
        synced = self.algorithm.sync_targets(self.bound.whole_state(state.algorithm))
        algorithm = self.bound.state_arrays(synced)
        return replace(state, algorithm=algorithm, target_updates=state.target_updates + 1)

    def _sample_and_update(
        self, state: LearnerState, at: GradientStep, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        batch, slots = self.sample(state, at, totals, key)
        return self.update_from_replay(state, batch, slots, at, totals, key)

    def sample(
        self, state: LearnerState, at: GradientStep, totals: Array, key: Array
    ) -> tuple[Batch, Array]:
        """The minibatch of a gradient step, and its slots."""
        clock = clock_at(at.step, at.episode, totals)
        gamma = self._algorithm_with(totals).gamma
        return self.buffer.sample(state.replay, at.key(key, 0), clock, gamma)

    def update_from_replay(
        self,
        state: LearnerState,
        batch: Batch,
        slots: Array,
        at: GradientStep,
        totals: Array,
        key: Array,
    ) -> tuple[LearnerState, Array]:
        """One gradient step on what `sample` gave."""
        clock = clock_at(at.step, at.episode, totals)
        key = at.key(key, 1)
        state, update = self._update(state, batch, key, clock, totals, jax.random.fold_in(key, 1))
        if update.errors is not None:
            replay = self.buffer.prioritise(state.replay, slots, update.errors, batch.valid)
            state = replace(state, replay=replay)
        statistics = dict(update.statistics)
        if self.needs.target_update_interval is not None:
            statistics["target_updates"] = state.target_updates
        return state, self.reports.pack(statistics)

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state by name, without the rows of replay that are still empty."""
        replay = state.replay
        rows = [self._first_rows(x, int(replay.count)) for x in replay.rows]
        memories = []
        if replay.memories:
            memories = [
                self._first_rows(x, int(replay.memories.count)) for x in replay.memories.rows
            ]
        return to_named(replace(state, replay=_with_rows(replay, rows, memories)))

    def _first_rows(self, array: Array | np.ndarray, count: int) -> np.ndarray:
        """On the CPU, a view. From a GPU, a copy that is made a piece at a time."""
        if self.bound.devices == CPU:
            return np.asarray(array)[:count]
        rows = np.empty((min(count, len(array)), *array.shape[1:]), array.dtype)
        for piece in pieces(len(rows), array.nbytes // len(array)):
            rows[piece] = np.asarray(array[piece])[: len(rows) - piece.start]
        return rows

    def from_arrays(
        self, arrays: dict[str, np.ndarray], capacity: int | None = None
    ) -> LearnerState:
        """The inverse of `to_arrays`. Replay may have had another capacity, unless it wrapped."""
        packing, ring = self.buffer.packing, self.buffer.memories
        capacity = capacity or self.buffer.needs.buffer_size
        rows, memories = (
            [array for name, array in arrays.items() if name.startswith(prefix)]
            for prefix in ("replay.rows.", "replay.memories.rows.")
        )
        # With no rows, only their width is left to check.
        no_rows = packing.zeros(0), ring.packing.zeros(0) if ring else []
        blank = _with_rows(self.buffer.empty(capacity, np), *no_rows)
        outline = dict(arrays)
        for name, empty in to_named({"replay": blank}).items():
            if name in arrays and empty.ndim:
                outline[name] = _with_length_of(empty, arrays[name])
        state = from_named(replace(self.shapes, replay=blank), outline, "The checkpoint")
        rows = self._filled(packing, capacity, rows)
        if ring:
            memories = self._filled(ring.packing, ring.size(capacity), memories)
        state = jax.device_put(state)
        return replace(state, replay=_with_rows(state.replay, rows, memories))

    def _filled(self, packing: Packing, size: int, stored: list[Any]) -> list[Any]:
        """`size` rows that begin with those stored, read in pieces so as to make no second copy."""
        rows = packing.zeros(size, xp=self._xp)
        write = _fill_rows if self._xp is np else program(_write_rows, "once", donate_argnums=0)
        for piece in pieces(len(stored[0]), packing.row_bytes):
            new = [array[piece] for array in stored]
            rows = jax.block_until_ready(write(rows, new, np.int32(piece.start)))
        return rows


def _with_length_of(blank: np.ndarray, stored: Any) -> np.ndarray:
    """`stored`, cut short, or filled out with the rest of `blank`."""
    if not len(blank):
        return np.zeros((0, *stored.shape[1:]))
    return np.concatenate([stored[: len(blank)], blank[len(stored) :]])


def _fill_rows(rows: list[np.ndarray], new: list[np.ndarray], start: Integer) -> list[np.ndarray]:
    for array, part in zip(rows, new, strict=True):
        array[start : start + len(part)] = part
    return rows


def _write_rows(rows: list[Array], new: list[Array], start: Array) -> list[Array]:
    return [
        jax.lax.dynamic_update_slice_in_dim(*pair, start, 0) for pair in zip(rows, new, strict=True)
    ]


def _with_rows(replay: ReplayState, rows: list[Any], memories: list[Any]) -> ReplayState:
    kept = replace(replay.memories, rows=memories) if replay.memories else None
    return replace(replay, rows=rows, memories=kept)
