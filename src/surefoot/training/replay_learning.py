"""Learning from replay: storing each segment, and running the updates that fell due in it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.config.machine import check_fits_in_memory
from surefoot.experience.frames import with_images
from surefoot.experience.replay import ReplayBuffer
from surefoot.kit import Batch, Clock, Replay
from surefoot.maths.keys import counted_key
from surefoot.networks.normaliser import Normaliser
from surefoot.training.blueprint import Blueprint
from surefoot.training.learning import LearnerState, Learning

_LONGEST_SEGMENT = 64
_BYTES_BESIDE_A_ROW = 16  # Its links and its priority.


@lru_cache(maxsize=16)
def learning_for(blueprint: Blueprint, n_envs: int, envs_on_host: bool) -> Learning:
    """The learning that a blueprint's algorithm asks for. Equal runs share one."""
    if not isinstance(blueprint.algorithm.experience(), Replay):
        return Learning(blueprint, n_envs)
    return ReplayLearning(blueprint, n_envs, envs_on_host)


class ReplayLearning(Learning):
    """With envs on the host, images stay there too, and the buffer holds their frames' numbers."""

    def __init__(self, blueprint: Blueprint, n_envs: int, envs_on_host: bool) -> None:
        needs: Any = blueprint.algorithm.experience()
        row, images = blueprint.row_shapes, blueprint.spaces.observation.images
        self.frames_on_host = bool(envs_on_host and images)
        bytes_outside = _BYTES_BESIDE_A_ROW
        if self.frames_on_host:
            seen = with_images(row.seen, (np.zeros(image.shape[0], np.int32) for image in images))
            row = replace(row, seen=seen, next_seen=seen)
            bytes_outside += sum(image.frame_bytes for image in images)
        gamma, burn_in = blueprint.algorithm.gamma, blueprint.setup.network.burn_in
        self.buffer = ReplayBuffer(needs, row, n_envs, gamma, burn_in)
        self.replay_bytes = needs.buffer_size * (self.buffer.packing.row_bytes + bytes_outside)
        self._check_fits()
        self._replay_once = jax.jit(self._sample_and_update)
        super().__init__(blueprint, n_envs)

    def _check_fits(self) -> None:
        device: Any = jax.default_device.value or jax.devices()[0]
        limit = None if self.frames_on_host else (device.memory_stats() or {}).get("bytes_limit")
        subject = f"A replay buffer of {self.buffer.capacity:,} transitions"
        check_fits_in_memory(self.replay_bytes, subject, "Lower buffer_size.", limit)

    @property
    def segment_rows(self) -> int:
        return min(-(-self.needs.train_freq // self.n_envs), _LONGEST_SEGMENT)

    def moment_of(self, window: list[int]) -> list[int]:
        return window[2:]

    def _with_room(self, algorithm: Any, normaliser: Normaliser) -> LearnerState:
        return replace(super()._with_room(algorithm, normaliser), replay=self.buffer.empty())

    def trace(self) -> tuple[LearnerState, Any]:
        if not self.frames_on_host:
            return super().trace()

        def update(state: LearnerState, batch: Batch, *rest: Array) -> Any:
            """`learn` has no images to trace with, as the host fills them in."""
            return self.update_from_replay(state, batch, jnp.zeros(1, jnp.int32), *rest)

        return self._trace(update, (self.buffer.length, 1))

    def _learn(
        self, state: LearnerState, batch: Batch, window: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        first_env = window[4] if len(window) > 4 else 0
        return self.catch_up(self.remember(state, batch, first_env), window, totals, key)

    def remember(self, state: LearnerState, batch: Batch, first_env: Any) -> LearnerState:
        """Store a segment whose columns are the envs from `first_env` on."""
        state = self._observe(state, batch, first_env)
        return replace(state, replay=self.buffer.add(state.replay, batch, first_env))

    def catch_up(
        self, state: LearnerState, window: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """Run, in order, the updates and target copies of the steps in `window`."""
        needs = self.needs

        def attend(loop: tuple[Array, LearnerState, Array]) -> tuple[Array, LearnerState, Array]:
            step, state, total = loop

            def update(number: Array, inner: tuple[LearnerState, Array]) -> tuple[Any, Array]:
                moment = jnp.stack([step, window[3], number])
                state, report = self._replay_once(inner[0], moment, totals, key)
                return state, inner[1] + report

            state, total = jax.lax.fori_loop(0, needs.updates_at(step), update, (state, total))
            if needs.target_update_interval is not None:
                # A loop of zero or one turns, since a `cond` would copy the whole state.
                turns = needs.syncs_at(step).astype(jnp.int32)
                state = jax.lax.fori_loop(0, turns, lambda _, state: self.sync(state), state)
            return needs.next_due(step), state, total

        report = jax.eval_shape(self._replay_once, state, window[:3], totals, key)[1]
        start = (needs.next_due(window[0]), state, jnp.zeros_like(report))
        _, state, total = jax.lax.while_loop(lambda loop: loop[0] <= window[2], attend, start)
        return state, self.summarise(state, total)

    def summarise(self, state: LearnerState, total: Array) -> Array:
        """One report from the sum of several."""
        report = (total / jnp.maximum(total[0], 1)).at[0].set(total[0])
        return self.checked(state, report)

    def sync(self, state: LearnerState) -> LearnerState:
        """Make a hard target copy."""
        synced = self.algorithm.sync_targets(self.blueprint.whole_state(state.algorithm))
        algorithm = self.blueprint.state_arrays(synced)
        return replace(state, algorithm=algorithm, target_updates=state.target_updates + 1)

    def _sample_and_update(
        self, state: LearnerState, moment: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        batch, slots = self.sample(state, moment, totals, key)
        return self.update_from_replay(state, batch, slots, moment, totals, key)

    def sample(
        self, state: LearnerState, moment: Array, totals: Array, key: Array
    ) -> tuple[Batch, Array]:
        """The minibatch of a `moment`: `[step, episode, number among that step's updates]`."""
        clock = Clock(moment[0], moment[1], totals[0], totals[1])
        return self.buffer.sample(state.replay, _moment_key(key, moment, 0), clock)

    def update_from_replay(
        self,
        state: LearnerState,
        batch: Batch,
        slots: Array,
        moment: Array,
        totals: Array,
        key: Array,
    ) -> tuple[LearnerState, Array]:
        """One gradient step on what `sample` gave."""
        clock = Clock(moment[0], moment[1], totals[0], totals[1])
        key = _moment_key(key, moment, 1)
        state, update = self._update(state, batch, key, clock, jax.random.fold_in(key, 1))
        if update.errors is not None:
            replay = self.buffer.prioritise(state.replay, slots, update.errors, batch.valid)
            state = replace(state, replay=replay)
        statistics = dict(update.statistics)
        if self.needs.target_update_interval is not None:
            statistics["target_updates"] = state.target_updates
        return state, self.reports.pack(statistics)

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state by name, without the replay slots that are still empty."""
        arrays = super().to_arrays(state)
        for name in filter(_is_replay_rows, arrays):
            arrays[name] = arrays[name][: int(arrays["replay.count"])]
        return arrays

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> LearnerState:
        for name in filter(_is_replay_rows, arrays):
            rows = arrays[name]
            if (missing := self.buffer.capacity - len(rows)) > 0:
                arrays[name] = np.pad(rows, [(0, missing)] + [(0, 0)] * (rows.ndim - 1))
        return super().from_arrays(arrays)


def _is_replay_rows(name: str) -> bool:
    return name.startswith("replay.rows.")


def _moment_key(key: Array, moment: Array, purpose: int) -> Array:
    return counted_key(key, moment[0], 2 * moment[2] + purpose)
