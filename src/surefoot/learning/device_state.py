"""The learner's state on its device, driven from the host with whole segments."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from surefoot.acting.layout import Segment, arrays_of
from surefoot.datasets.transitions import Transitions
from surefoot.envs.goals import Goals
from surefoot.experience.frames import Frames
from surefoot.kit import Batch
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.compute.compiling import program
from surefoot.learning.compute.engines import InPlace, is_native
from surefoot.learning.compute.transfer import Bundle
from surefoot.learning.guidance.hindsight import Hindsight
from surefoot.learning.learner import LearnerState, Learning, Window
from surefoot.learning.off_policy import OffPolicyLearning, Turn, follow_schedule
from surefoot.learning.segment import segment_layout
from surefoot.maths.keys import key_data
from surefoot.maths.looping import python_while_loop
from surefoot.networks.normaliser import Normaliser
from surefoot.runs.checkpoints import Snapshot

_ROWS_AT_ONCE, _LOGGED_ROWS_AT_ONCE = 256, 4096


class Programs:
    """A `Learning`'s functions, compiled to take and give the state bundled, in place."""

    def __init__(self, learning: Learning) -> None:
        self.weights = learning.bound.weight_bundle
        self._rest = Bundle(_without_weights(learning.shapes), self.weights.joins)
        self.n_weights = len(self.weights)
        layout = segment_layout(learning.bound)

        def learn(leaves: list[Array], arrays: list[Array]) -> Any:
            *packed, outcome, window, totals, key = arrays
            split = len(layout.seen.ports)
            seen, decision, next_seen = packed[:split], packed[split:-split], packed[-split:]
            batch = layout.batch(
                {"seen": seen, "decision": decision, "next_seen": next_seen, "outcome": outcome}
            )
            state, report = learning.learn(
                self.unbundle(leaves), batch, Window(*window), totals, key
            )
            return self.bundle(state), [report]

        self.learn = InPlace("Learning", learn, isinstance(learning, OffPolicyLearning))
        if isinstance(learning, OffPolicyLearning):  # The steps of `learn`, for frames on the host.
            self.remember = self._in_place(lambda *args: (learning.remember(*args), None))
            self.packing = learning.buffer.packing

            def store(leaves: list[Array], arrays: list[Array]) -> Any:
                *packed, totals = arrays
                state, batch = self.unbundle(leaves), self.packing.unpack(packed)
                return self.bundle(learning.remember(state, batch, None, totals)), []

            self.store = InPlace("Filling replay", store)
            self.update = self._in_place(learning.update_from_replay)
            self.sync = self._in_place(lambda state: (learning.sync(state), None))
            self.sample = self._reading(learning.sample)
            self.summarise = self._reading(learning.summarise)

    def bundle(
        self, state: LearnerState, join: Callable[..., list[Any]] = Bundle.join
    ) -> list[Any]:
        """The state as a few arrays. The first `n_weights` are those that acting needs."""
        return join(self.weights, state.weights) + join(self._rest, _without_weights(state))

    def unbundle(self, arrays: list[Any], split: Callable[..., Any] = Bundle.split) -> LearnerState:
        """The inverse of `bundle`."""
        weights = split(self.weights, arrays[: self.n_weights])
        return _with_weights(split(self._rest, arrays[self.n_weights :]), weights)

    def _reading(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(lambda arrays, *args: function(self.unbundle(arrays), *args))

    def _in_place(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def bundled(arrays: list[Array], *args: Any) -> tuple[list[Array], Any]:
            state, result = function(self.unbundle(arrays), *args)
            return self.bundle(state), result

        return program(bundled, donate_argnums=0)


def _with_weights(state: LearnerState, weights: Any) -> LearnerState:
    algorithm = eqx.tree_at(lambda s: s.policy, state.algorithm, weights.policy, is_leaf=_is_none)
    return replace(state, algorithm=algorithm, normaliser=weights.normaliser)


def _without_weights(state: LearnerState) -> LearnerState:
    return _with_weights(state, Weights(None, Normaliser(None, None)))


def _is_none(node: Any) -> bool:
    return node is None


_programs = lru_cache(maxsize=16)(Programs)


class DeviceState:
    """Owns a `LearnerState` and, for images, the frames that its replay points to."""

    def __init__(self, learning: Learning, seed: int, goals: Goals | None = None) -> None:
        self.learning, self._seed, self._programs = learning, seed, _programs(learning)
        self._key = key_data(seed, "learn")
        # By the segment's rows and columns: workers may have unequal shares of the envs.
        self._runners: dict[tuple[int, ...], Callable[..., Any]] = {}
        self._last_runner: Callable[..., Any] | None = None
        self._stores: dict[int, Callable[..., Any]] = {}
        self._layout = segment_layout(learning.bound)
        self._hindsight = goals and Hindsight(goals, self._layout, learning.n_envs, seed)
        self._frames = None
        if isinstance(learning, OffPolicyLearning) and learning.frames_on_host:
            images = learning.bound.spaces.observation.images
            self._frames = Frames(images, learning.n_envs, learning.buffer.capacity)

    @property
    def state(self) -> LearnerState:
        """The present state in NumPy. Let it go before the next `learn`, or that must copy."""
        return self._programs.unbundle(self._leaves, Bundle.to_host)

    def _hold(self, leaves: list[Array]) -> None:
        self._leaves = leaves
        self.weight_leaves = leaves[: self._programs.n_weights]

    def set_totals(self, totals: np.ndarray) -> None:
        """Learn with the run's length and the traced settings that these hold."""
        self._constants = totals, self._key

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        """Make the first state."""
        state = self.learning.init(key_data(self._seed, "init"), weights)
        self._hold(self._programs.bundle(state, Bundle.to_device))
        if data is not None:
            self.remember(data)

    def remember(self, data: Transitions) -> None:
        """Add logged steps to replay."""
        rows = 1 if len(data) == 1 else _LOGGED_ROWS_AT_ONCE
        rows = min(rows, _ROWS_AT_ONCE) if self._layout.bound.spaces.observation.images else rows
        for batch in data.batches(self.learning.bound.row_shapes, rows):
            self._store(batch, rows)

    def _store(self, batch: Batch, rows: int) -> None:
        """Add up to `rows` steps that none of the envs took."""
        programs, (totals, _) = self._programs, self._constants
        if self._frames is not None:
            leaves, _ = programs.remember(self._leaves, self._frames.put(batch), None, totals)
        else:
            arrays = [*programs.packing.pack_on_host(batch, rows, 1), totals]
            if rows not in self._stores:
                # The two must agree, or replay would be copied from one to the other at each turn.
                blank = self._layout.blank(self.learning.segment_rows or 1, self.learning.n_envs)
                learner = self._runner(self._arguments(blank, Window(0, 0, 0, 0)))
                obstacle = None if is_native(learner) else "learning does"
                self._stores[rows] = programs.store.runner(self._leaves, arrays, obstacle)
            leaves, _ = self._stores[rows](self._leaves, arrays)
        self._hold(leaves)

    def weights(self) -> Weights:
        """A NumPy copy of the policy."""
        return jax.tree.map(np.array, self._programs.weights.to_host(self.weight_leaves))

    def learn(self, segment: Segment, window: Window) -> list[float]:
        """Take in a segment. Gives the report."""
        if self._frames is not None:
            return self._learn_from_frames(self._frames, segment, window)
        arrays = self._arguments(segment, window)
        runner = self._runner(arrays)
        leaves, (report,) = runner(self._leaves, arrays)
        if leaves is not self._leaves or runner is not self._last_runner:
            self._hold(leaves)
        self._last_runner = runner
        if self._hindsight:
            for copies in self._hindsight.take(segment, window.first_env, window.step):
                for start in range(0, len(copies.valid), _ROWS_AT_ONCE):
                    part = itemgetter(slice(start, start + _ROWS_AT_ONCE))
                    self._store(jax.tree.map(part, copies), _ROWS_AT_ONCE)
        return report.tolist()

    def _arguments(self, segment: Segment, window: Window) -> list[Any]:
        return [*arrays_of(segment), np.array(window, np.int32), *self._constants]

    def _runner(self, arguments: list[Any]) -> Callable[..., Any]:
        if (size := arguments[0].shape[:2]) not in self._runners:
            obstacle = self.learning.bound.why_learning_needs_jax()
            self._runners[size] = self._programs.learn.runner(self._leaves, arguments, obstacle)
        return self._runners[size]

    def _learn_from_frames(self, frames: Frames, segment: Segment, window: Window) -> list[float]:
        """`learn` in steps, returning to the host for each minibatch's images."""
        programs, reports = self._programs, []

        def update(leaves: list[Array], turn: Turn) -> list[Array]:
            when = Turn(*map(np.int32, turn)), *self._constants
            batch, slots = programs.sample(leaves, *when)
            leaves, report = programs.update(leaves, frames.get(batch), slots, *when)
            reports.append(report)
            return leaves

        def sync(leaves: list[Array]) -> list[Array]:
            leaves, _ = programs.sync(leaves)
            return leaves

        batch = frames.put(self._layout.batch(segment), window.first_env)
        totals, _ = self._constants
        leaves, _ = programs.remember(self._leaves, batch, Window(*map(np.int32, window)), totals)
        self._hold(
            follow_schedule(self.learning.needs, window, leaves, update, sync, python_while_loop)
        )
        if not reports:
            return [0.0]
        return np.asarray(programs.summarise(self._leaves, np.sum(reports, axis=0))).tolist()

    def snapshot(self) -> Snapshot:
        """The state, and the frames: full blocks apart, so that each is written only once."""
        snapshot = Snapshot({"state": self.learning.to_arrays(self.state), "frames": []})
        if self._hindsight:
            snapshot.tree["hindsight"] = self._hindsight.snapshot()
        for image, store in enumerate(self._frames.stores if self._frames else ()):
            filling = {}
            for number, block in store.blocks.items():
                if store.is_full(number):
                    snapshot.blocks[f"image{image}-{number}"] = block
                else:
                    filling[str(number)] = block[: store.n_planes % store.block_size]
            snapshot.tree["frames"].append({"counters": store.counters(), "filling": filling})
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """The inverse of `snapshot`."""
        state = self.learning.from_arrays(snapshot.tree["state"])
        self._hold(self._programs.bundle(state, Bundle.to_device))
        if self._hindsight:
            self._hindsight.restore(snapshot.tree["hindsight"])
        for image, store in enumerate(self._frames.stores if self._frames else ()):
            saved = snapshot.tree["frames"][image]
            blocks = {
                int(name.removeprefix(f"image{image}-")): block
                for name, block in snapshot.blocks.items()
                if name.startswith(f"image{image}-")
            }
            for number, block in saved["filling"].items():
                blocks[int(number)] = np.pad(
                    block, [(0, store.block_size - len(block)), (0, 0), (0, 0)]
                )
            store.restore(saved["counters"], blocks)
