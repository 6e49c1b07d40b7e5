"""The learner's state on its device, driven from the host with whole segments."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from surefoot.acting.layout import Segment, arrays_of
from surefoot.experience.frames import Frames
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.compiling import program
from surefoot.learning.engines import InPlace
from surefoot.learning.learner import LearnerState, Learning, Window
from surefoot.learning.off_policy import OffPolicyLearning, Turn, follow_schedule
from surefoot.learning.segment import segment_layout
from surefoot.learning.transfer import Bundle
from surefoot.maths.keys import key_data
from surefoot.maths.looping import python_while_loop
from surefoot.networks.normaliser import Normaliser
from surefoot.runs.checkpoints import Snapshot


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

        self.learn = InPlace("Learning", learn)
        if isinstance(learning, OffPolicyLearning):  # The steps of `learn`, for frames on the host.
            self.remember = self._in_place(lambda *args: (learning.remember(*args), None))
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

    def __init__(self, learning: Learning, seed: int) -> None:
        self.learning, self._seed, self._programs = learning, seed, _programs(learning)
        self._key = key_data(seed, "learn")
        self._runners: dict[int, Callable[..., Any]] = {}  # By the segment's number of rows.
        self._frames, self._last_rows = None, 0
        if learning.frames_on_host:
            images = learning.bound.spaces.observation.images
            self._frames = Frames(images, learning.n_envs, learning.needs.buffer_size)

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

    def start(self, weights: Weights | None) -> None:
        """Make the first state."""
        state = self.learning.init(key_data(self._seed, "init"), weights)
        self._hold(self._programs.bundle(state, Bundle.to_device))

    def weights(self) -> Weights:
        """A NumPy copy of the policy."""
        return jax.tree.map(np.array, self._programs.weights.to_host(self.weight_leaves))

    def learn(self, segment: Segment, window: Window) -> list[float]:
        """Take in a segment. Gives the report."""
        if self._frames is not None:
            return self._learn_from_frames(self._frames, segment, window)
        arrays = [*arrays_of(segment), np.array(window, np.int32), *self._constants]
        if (rows := len(segment["outcome"])) not in self._runners:
            obstacle = self.learning.bound.why_learning_needs_jax()
            self._runners[rows] = self._programs.learn.runner(self._leaves, arrays, obstacle)
        leaves, (report,) = self._runners[rows](self._leaves, arrays)
        if leaves is not self._leaves or rows != self._last_rows:
            self._hold(leaves)
        self._last_rows = rows
        return report.tolist()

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

        batch = frames.put(segment_layout(self.learning.bound).batch(segment), window.first_env)
        totals, _ = self._constants
        leaves, _ = programs.remember(self._leaves, batch, window.first_env, totals)
        self._hold(
            follow_schedule(self.learning.needs, window, leaves, update, sync, python_while_loop)
        )
        if not reports:
            return [0.0]
        return np.asarray(programs.summarise(self._leaves, np.sum(reports, axis=0))).tolist()

    def snapshot(self) -> Snapshot:
        """The state, and the frames: full blocks apart, so that each is written only once."""
        snapshot = Snapshot({"state": self.learning.to_arrays(self.state), "frames": []})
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
