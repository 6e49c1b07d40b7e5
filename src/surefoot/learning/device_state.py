"""The learner's state on its device, driven from the host with whole segments."""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array

from surefoot.envs.goals import Goals
from surefoot.kit import Batch
from surefoot.kit.maths.keys import key_data
from surefoot.kit.maths.looping import python_while_loop
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.compute.engines import InPlace, is_native
from surefoot.learning.compute.transfer import Bundle
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.guidance.hindsight import Hindsight
from surefoot.learning.learners.base import LearnerState, Learning, Window
from surefoot.learning.learners.off_policy import GradientStep, OffPolicyLearning, follow_schedule
from surefoot.learning.learners.replay_capacity import replay_capacity_for
from surefoot.learning.programs import programs_for
from surefoot.learning.replay.frames import Frames, FrameStore
from surefoot.learning.segment import segment_layout
from surefoot.native.function import zeros
from surefoot.native.policy_step import Segment, arrays_of
from surefoot.runs.checkpoints import Snapshot

_ROWS_AT_ONCE, _LOGGED_ROWS_AT_ONCE = 256, 4096


class DeviceState:
    """A learner's live state: its `LearnerState`, and any frames that its replay points to."""

    def __init__(
        self, learning: Learning, seed: int, goals: Goals | None = None, steps: float = math.inf
    ) -> None:
        """`steps` is the run's length, if that is known."""
        self.learning, self._seed, self._key = learning, seed, key_data(seed, "learn")
        self._capacities = replay_capacity_for(learning, steps, goals is not None)
        self._last_runner: Callable[..., Any] | None = None
        self._layout = segment_layout(learning.bound)
        self._hindsight = goals and Hindsight(goals, self._layout, learning.n_envs, seed)
        self._frames = None
        if isinstance(learning, OffPolicyLearning) and learning.frames_on_host:
            images = learning.bound.spaces.observation.images
            self._frames = Frames(images, learning.n_envs, learning.buffer.needs.buffer_size)

    @property
    def state(self) -> LearnerState:
        """The present state, with its large arrays on the device. The next `learn` ends it."""
        return self._programs.unbundle(self._leaves, Bundle.to_host)

    def _take_over(self, state: LearnerState) -> None:
        """Hold a state whose replay has a capacity of its own, and so programs of its own."""
        capacity = state.replay.capacity if state.replay else None
        self._programs = programs_for(self.learning, capacity)
        # By the first argument's shape too: workers may have unequal numbers of envs.
        self._runners: dict[tuple[InPlace, tuple[int, ...]], Callable[..., Any]] = {}
        may_grow = self._capacities and state.replay.capacity < self._capacities.buffer_size
        self._free_slots = 0 if may_grow else math.inf  # There are at least so many.
        self._hold(self._programs.bundle(state, Bundle.to_device))
        for store in self._frames.stores if self._frames else ():
            store.capacity = state.replay.capacity

    def _grow_replay(self, more: int) -> None:
        """Let replay grow, if it can and `more` transitions would wrap it."""
        if more > self._free_slots and self._capacities:
            state = self.state
            count, capacity = int(state.replay.count), self._capacities.to_add(state.replay, more)
            if capacity > state.replay.capacity:
                self._take_over(self.learning.from_arrays(self.learning.to_arrays(state), capacity))
            self._free_slots = capacity - count if count <= capacity else math.inf
        self._free_slots -= more

    def _hold(self, leaves: list[Array]) -> None:
        self._leaves = leaves
        self.weight_leaves = leaves[: self._programs.n_weights]

    def set_totals(self, totals: np.ndarray) -> None:
        """Learn with the run's length and the traced settings that these hold."""
        self._constants = totals, self._key

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        """Make the first state."""
        capacity = self._capacities.capacity(len(data or ())) if self._capacities else None
        self._take_over(self.learning.init(key_data(self._seed, "init"), weights, capacity))
        if data is not None:
            self.remember(data)

    def remember(self, data: Transitions) -> None:
        """Add logged steps to replay."""
        rows = 1 if len(data) == 1 else _LOGGED_ROWS_AT_ONCE
        rows = min(rows, _ROWS_AT_ONCE) if self.learning.bound.spaces.observation.images else rows
        for batch in data.batches(self.learning.bound.row_shapes, rows):
            self._store(batch, rows)

    def _store(self, batch: Batch, rows: int) -> None:
        """Add up to `rows` steps that none of the envs took."""
        self._grow_replay(len(batch.valid))
        programs, (totals, _) = self._programs, self._constants
        batch = self._frames.put(batch) if self._frames else batch
        self._run(programs.store, *programs.packing.pack_on_host(batch, rows, 1), totals)

    def _run(self, program: InPlace, *arguments: np.ndarray) -> list[np.ndarray]:
        """Advance the state by one of its programs. The results hold until its next call."""
        runner = self._runner(program, arguments)
        leaves, results = runner(self._leaves, arguments)
        if leaves is not self._leaves or runner is not self._last_runner:
            self._hold(leaves)
        self._last_runner = runner
        return results

    def _runner(self, program: InPlace, arguments: Sequence[np.ndarray]) -> Callable[..., Any]:
        if (key := (program, arguments[0].shape if arguments else ())) not in self._runners:
            obstacle = self.learning.bound.why_learning_needs_jax()
            learning = self._programs.update if self._frames else self._programs.learn
            if program is not learning:
                # They must agree, or the state would be copied from one to the other every time.
                learner = self._runner(learning, self._usual_arguments())
                obstacle = None if is_native(learner) else "learning does"
            self._runners[key] = program.runner(self._leaves, arguments, obstacle)
        return self._runners[key]

    def _usual_arguments(self) -> list[Any]:
        """Arrays of the shapes that the program which learns will be given."""
        if self._frames:
            drawn = self._programs.drawn
            batch, slots = drawn.split(zeros(drawn.ports))
            when = np.array(GradientStep(0, 0, 0), np.int32), *self._constants
            return [*jax.tree.leaves((self._frames.get(batch, FrameStore.blank), slots)), *when]
        blank = self._layout.blank(self.learning.segment_rows or 1, self.learning.n_envs)
        return self._arguments(blank, Window(0, 0, 0, 0))

    def weights(self) -> Weights:
        """A NumPy copy of the policy."""
        return jax.tree.map(np.array, self._programs.weights.to_host(self.weight_leaves))

    def learn(self, segment: Segment, window: Window) -> list[float]:
        """Take in a segment. Gives the report."""
        rows, columns, _ = segment["outcome"].shape
        self._grow_replay(rows * columns)
        if self._frames is None:
            (report,) = self._run(self._programs.learn, *self._arguments(segment, window))
        else:
            report = self._learn_from_frames(self._frames, segment, window)
        if self._hindsight:
            for copies in self._hindsight.take(segment, window.first_env, window.step):
                for start in range(0, len(copies.valid), _ROWS_AT_ONCE):
                    part = itemgetter(slice(start, start + _ROWS_AT_ONCE))
                    self._store(jax.tree.map(part, copies), _ROWS_AT_ONCE)
        return report.tolist()

    def _arguments(self, segment: Segment, window: Window) -> list[Any]:
        return [*arrays_of(segment), np.array(window, np.int32), *self._constants]

    def _learn_from_frames(self, frames: Frames, segment: Segment, window: Window) -> np.ndarray:
        """`learn` in steps, returning to the host for each minibatch's images."""
        programs, (totals, _) = self._programs, self._constants

        def update(reports: list[np.ndarray], at: GradientStep) -> list[np.ndarray]:
            when = np.array(at, np.int32), *self._constants
            batch, slots = programs.drawn.split(self._run(programs.sample, *when))
            leaves = jax.tree.leaves((frames.get(batch), slots))
            (report,) = self._run(programs.update, *leaves, *when)
            reports.append(report.copy())
            return reports

        def sync(reports: list[np.ndarray]) -> list[np.ndarray]:
            self._run(programs.sync)
            return reports

        batch = frames.put(self._layout.batch(segment), window.first_env)
        packed = programs.packing.pack_on_host(batch, *batch.valid.shape)
        self._run(programs.remember, *packed, np.array(window, np.int32), totals)
        needs, none = self.learning.needs, list[np.ndarray]()
        if not (reports := follow_schedule(needs, window, none, update, sync, python_while_loop)):
            return np.zeros(1)
        (report,) = self._run(programs.summarise, np.sum(reports, axis=0))
        return report

    def snapshot(self) -> Snapshot:
        """The state, and the frames: full blocks apart, so that each is written only once."""
        snapshot = Snapshot({"state": self.learning.to_arrays(self.state), "frames": []})
        if self._hindsight:
            snapshot.tree["hindsight"] = self._hindsight.snapshot()
        if self._frames:
            snapshot.tree["frames"], full_blocks = self._frames.snapshot()
            snapshot.blocks.update(full_blocks)
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """The inverse of `snapshot`."""
        arrays = snapshot.tree["state"]
        capacity = self._capacities.to_restore(arrays) if self._capacities else None
        self._take_over(self.learning.from_arrays(arrays, capacity))
        if self._hindsight:
            self._hindsight.restore(snapshot.tree["hindsight"])
        if self._frames:
            self._frames.restore(snapshot.tree["frames"], snapshot.blocks)
