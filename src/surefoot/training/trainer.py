"""The learner's state on its device, driven from the host with whole segments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array

from surefoot.experience.frames import Frames
from surefoot.maths.keys import key_data
from surefoot.training.blueprint import Weights
from surefoot.training.collector import Segment, segment_layout
from surefoot.training.compiling import program
from surefoot.training.learning import LearnerState, Learning
from surefoot.training.loop import Snapshot


class Programs:
    """A `Learning`'s functions, compiled to take and give the state as a flat list, in place."""

    def __init__(self, learning: Learning) -> None:
        self.structure = jax.tree.structure(learning.shapes)
        positions = self.structure.unflatten(range(self.structure.num_leaves))
        self.weight_positions = jax.tree.leaves(positions.weights)
        layout = segment_layout(learning.blueprint)

        def learn(state: LearnerState, segment: Segment, window: Array, *rest: Array) -> Any:
            batch = layout.batch(segment)
            if learning.buffer is None:
                return learning.learn(state, batch, window[:4], *rest)
            return learning.catch_up(learning.remember(state, batch, window[4]), window[:4], *rest)

        self.learn = self._in_place(learn)
        self.remember = self._in_place(lambda *args: (learning.remember(*args), None))
        self.update = self._in_place(learning.update_from_replay)
        self.sync = self._in_place(lambda state: (learning.sync(state), None))
        self.sample = self._reading(learning.sample)
        self.summarise = self._reading(learning.summarise)

    def _reading(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(lambda leaves, *args: function(self.structure.unflatten(leaves), *args))

    def _in_place(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def flat(leaves: list[Array], *args: Any) -> tuple[list[Array], Any]:
            state, result = function(self.structure.unflatten(leaves), *args)
            return jax.tree.leaves(state), result

        return program(flat, donate_argnums=0)


_programs = lru_cache(maxsize=16)(Programs)


class Trainer:
    """Owns a `LearnerState` and, for images, the frames that its replay points to."""

    def __init__(self, learning: Learning, seed: int, totals: np.ndarray) -> None:
        self.learning, self._seed, self._programs = learning, seed, _programs(learning)
        self._constants = jax.device_put((totals, key_data(seed, "learn")))
        self._frames = None
        if learning.frames_on_host:
            images = learning.blueprint.spaces.observation.images
            self._frames = Frames(images, learning.n_envs, learning.buffer.capacity)

    @property
    def state(self) -> LearnerState:
        """The present state. Its arrays are overwritten by the next `learn`."""
        return self._programs.structure.unflatten(self._leaves)

    def _hold(self, leaves: list[Array]) -> None:
        self._leaves = leaves
        self.weight_leaves = [leaves[position] for position in self._programs.weight_positions]

    def start(self, weights: Weights | None) -> None:
        """Make the first state."""
        self._hold(jax.tree.leaves(self.learning.init(key_data(self._seed, "init"), weights)))

    def weights(self) -> Weights:
        """A NumPy copy of the policy."""
        return jax.tree.map(np.array, self.state.weights)

    def learn(self, segment: Segment, window: list[int], first_env: int = 0) -> list[float]:
        """Take in a segment whose columns are the envs from `first_env` on; gives the report."""
        if self._frames is not None:
            return self._learn_from_frames(self._frames, segment, window, first_env)
        bounds = np.array([*window, first_env], np.int32)
        leaves, report = self._programs.learn(self._leaves, segment, bounds, *self._constants)
        self._hold(leaves)
        return np.asarray(report).tolist()

    def _learn_from_frames(
        self, frames: Frames, segment: Segment, window: list[int], first_env: int
    ) -> list[float]:
        """`Learning.catch_up`, returning to the host for each minibatch's images."""
        programs, needs = self._programs, self.learning.buffer.needs
        batch = frames.put(segment_layout(self.learning.blueprint).batch(segment), first_env)
        self._hold(programs.remember(self._leaves, batch, first_env)[0])
        reports, step = [], window[0]
        while (step := needs.next_due(step)) <= window[2]:
            for number in range(needs.updates_at(step)):
                moment = np.array([step, window[3], number], np.int32), *self._constants
                batch, slots = programs.sample(self._leaves, *moment)
                leaves, report = programs.update(self._leaves, frames.get(batch), slots, *moment)
                self._hold(leaves)
                reports.append(report)
            if needs.syncs_at(step):
                self._hold(programs.sync(self._leaves)[0])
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
        self._hold(jax.tree.leaves(self.learning.from_arrays(snapshot.tree["state"])))
        for image, store in enumerate(self._frames.stores if self._frames else ()):
            saved = snapshot.tree["frames"][image]
            blocks = {
                int(name.partition("-")[2]): block
                for name, block in snapshot.blocks.items()
                if name.startswith(f"image{image}-")
            }
            for number, block in saved["filling"].items():
                blocks[int(number)] = np.pad(
                    block, [(0, store.block_size - len(block)), (0, 0), (0, 0)]
                )
            store.restore(saved["counters"], blocks)
