"""Learning from a segment of experience, as pure functions that every loop shares."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.config.machine import check_fits_in_memory
from surefoot.experience.frames import with_images
from surefoot.experience.replay import ReplayBuffer, ReplayState
from surefoot.kit import Batch, Clock, Episodes, Replay, Rollouts, Update
from surefoot.maths.keys import counted_key
from surefoot.networks.normaliser import Normaliser
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.training.blueprint import Blueprint, Weights, to_device, where_rows
from surefoot.training.reports import ReportLayout

_LONGEST_REPLAY_SEGMENT = 64


class LearnerState(eqx.Module):
    """All that learning changes."""

    algorithm: Any
    normaliser: Normaliser
    running_returns: Array  # [envs], discounted; the reward scale follows their size.
    replay: ReplayState | None
    target_updates: Array

    @property
    def weights(self) -> Weights:
        """The part that acting needs."""
        return Weights(self.algorithm.policy, self.normaliser)


class Learning:
    """An algorithm's learning for a number of envs. Get one from `learning_for`.

    A `window` is `[step, episode]` before a segment and then after it. `totals` is the run's
    length, `[steps, episodes]`. Both are data, so that neither ever causes a compile.
    """

    def __init__(self, blueprint: Blueprint, n_envs: int, envs_on_host: bool) -> None:
        self.blueprint, self.algorithm, self.n_envs = blueprint, blueprint.algorithm, n_envs
        self.needs = self.algorithm.experience()
        self.reports = ReportLayout()
        self.buffer: Any = None
        self.replay_bytes = 0
        has_frames = blueprint.spaces.observation.images and isinstance(self.needs, Replay)
        self.frames_on_host = bool(envs_on_host and has_frames)
        if isinstance(self.needs, Replay):
            row, burn_in = blueprint.row_shapes, blueprint.setup.network.burn_in
            if self.frames_on_host:
                images = blueprint.spaces.observation.images
                numbers = [np.zeros(image.shape[0], np.int32) for image in images]
                seen = with_images(row.seen, numbers)
                row = replace(row, seen=seen, next_seen=seen)
            self.buffer = ReplayBuffer(self.needs, row, n_envs, self.algorithm.gamma, burn_in)
            self._check_replay_fits()
        self.learn = jax.jit(self._learn)
        self._replay_once = jax.jit(self._sample_and_update)
        self.shapes: LearnerState = jax.eval_shape(
            self._with_room, blueprint.state_shapes, blueprint.weight_shapes.normaliser
        )

    def _check_replay_fits(self) -> None:
        capacity, row_bytes = self.buffer.capacity, self.buffer.packing.row_bytes + 16
        limit = None
        if self.frames_on_host:  # One new plane for each step; three if it may be in colour.
            for image in self.blueprint.spaces.observation.images:
                planes, height, width = image.shape
                row_bytes += (
                    height * width * np.dtype(image.dtype).itemsize * (1 if planes % 3 else 3)
                )
        else:
            device: Any = jax.default_device.value or jax.devices()[0]
            limit = (device.memory_stats() or {}).get("bytes_limit")
        subject = f"A replay buffer of {capacity:,} transitions"
        self.replay_bytes = capacity * row_bytes
        check_fits_in_memory(self.replay_bytes, subject, "Lower buffer_size.", limit)

    @property
    def segment_rows(self) -> int | None:
        """The most steps of each env between two calls of `learn`; None for whole episodes."""
        if isinstance(self.needs, Episodes):
            return None
        if isinstance(self.needs, Rollouts):
            return self.needs.n_steps
        return min(-(-self.needs.train_freq // self.n_envs), _LONGEST_REPLAY_SEGMENT)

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
        replay = self.buffer and self.buffer.empty()
        return LearnerState(algorithm, normaliser, returns, replay, count)

    def trace(self) -> tuple[LearnerState, Any]:
        """The shapes of what `learn` gives. Tracing it finds what JAX cannot differentiate."""
        rows = (self.segment_rows or 2, self.n_envs)
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(rows + x.shape, x.dtype), self.blueprint.row_shapes
        )
        constants = np.zeros(4, np.int32), np.zeros(2, np.float32), np.zeros(2, np.uint32)
        return jax.eval_shape(self.learn, self.shapes, batch, *constants)

    def _learn(
        self, state: LearnerState, batch: Batch, window: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """Take in a segment, and do all that fell due in it. Gives a packed report."""
        if isinstance(self.needs, Replay):
            return self.catch_up(self.remember(state, batch), window, totals, key)
        clock = Clock(window[0], window[1], totals[0], totals[1])
        batch = _without_garbage(batch)
        learned, update = self._update(state, batch, counted_key(key, window[0]), clock)
        # Only now may the normaliser change: the update had to see what the policy saw.
        state = self._observe(learned, batch, 0)
        return state, self.checked(state, self.reports.pack(update.statistics))

    def _update(
        self, state: LearnerState, batch: Batch, key: Array, clock: Clock
    ) -> tuple[LearnerState, Update]:
        dropout_key = jax.random.fold_in(key, 1) if self.buffer else None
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

    # Replay.

    def remember(self, state: LearnerState, batch: Batch, first_env: Any = 0) -> LearnerState:
        """Store a segment whose columns are the envs from `first_env` on."""
        state = self._observe(state, batch, first_env)
        return replace(state, replay=self.buffer.add(state.replay, batch, first_env))

    def catch_up(
        self, state: LearnerState, window: Array, totals: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """Run, in order, the updates and target copies of the steps in `window`."""
        needs: Any = self.needs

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
        state, update = self._update(state, batch, _moment_key(key, moment, 1), clock)
        if update.errors is not None:
            replay = self.buffer.prioritise(state.replay, slots, update.errors, batch.valid)
            state = replace(state, replay=replay)
        statistics = dict(update.statistics)
        if self.buffer.needs.target_update_interval is not None:
            statistics["target_updates"] = state.target_updates
        return state, self.reports.pack(statistics)

    # Saving.

    def to_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        """The state by name, without the replay slots that are still empty."""
        arrays = to_named(state)
        for name in filter(_is_replay_rows, arrays):
            arrays[name] = arrays[name][: int(arrays["replay.count"])]
        return arrays

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> LearnerState:
        """The inverse of `to_arrays`."""
        for name in filter(_is_replay_rows, arrays):
            rows = arrays[name]
            if (missing := self.buffer.capacity - len(rows)) > 0:
                arrays[name] = np.pad(rows, [(0, missing)] + [(0, 0)] * (rows.ndim - 1))
        return jax.device_put(from_named(self.shapes, arrays, "The checkpoint"))


learning_for = lru_cache(maxsize=16)(Learning)


def _is_replay_rows(name: str) -> bool:
    return name.startswith("replay.rows.")


def _moment_key(key: Array, moment: Array, purpose: int) -> Array:
    return counted_key(key, moment[0], 2 * moment[2] + purpose)


def _without_garbage(batch: Batch) -> Batch:
    """Zero the numbers in invalid rows, where even a NaN times 0 would spoil a gradient."""

    def clean(x: Array) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return where_rows(~batch.valid, jnp.zeros((), x.dtype), x) if is_float else x

    cleaned = jax.tree.map(clean, batch)
    padding = ~batch.valid
    seen = replace(cleaned.seen, mask=batch.seen.mask | padding[..., None])
    return replace(cleaned, seen=seen, terminated=batch.terminated | padding)
