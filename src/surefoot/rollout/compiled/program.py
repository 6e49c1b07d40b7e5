"""Acting, stepping a JAX env and learning, as one compiled program that runs a chunk of steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit import Episodes, Memory, Replay
from surefoot.kit.maths.arrays import sharded
from surefoot.kit.maths.keys import counted_key
from surefoot.kit.maths.looping import while_loop
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.compute.compiling import program
from surefoot.learning.compute.engines import InPlace, is_native
from surefoot.learning.compute.packing import Packing
from surefoot.learning.learners.base import LearnerState, Learning, Window, clock_at
from surefoot.learning.learners.reports import COUNT
from surefoot.rollout.compiled.env_batch import FAULT, EnvStates, JaxEnvBatch


class CollectorState(eqx.Module):
    """The state of collecting."""

    env_states: EnvStates
    memory: Memory
    segment: list[Array]  # Packed `[rows, envs]` transitions, of which `row` are filled.
    row: Array
    active: Array  # In a round of whole episodes, the envs that are still playing.
    now: Array  # [step, episode]
    window_start: Array  # The same at the segment's start.


class Bounds(NamedTuple):
    """Where a chunk ends: at whichever of these comes first."""

    ticks: int | Array
    settled_step: int | Array
    episode: int | Array
    reports: int | Array


class Chunk(NamedTuple):
    """What one call logs of its steps."""

    ticks: Array  # [ticks, envs, ...], as `JaxEnvBatch.step` gives them.
    steps: Array  # The step count after each tick.
    n_ticks: Array
    faulted: Array


class Reports(NamedTuple):
    """What one call logs of its updates."""

    packed: Array
    windows: Array
    size: Array
    diverged: Array


class CompiledProgram:
    """The program that collects and learns for a chunk of steps.

    The length of a chunk is data, so logging and saving never change the program or its bits.
    """

    def __init__(self, learning: Learning, envs: JaxEnvBatch, env_key: str | None = None) -> None:
        """`env_key` names the envs, if no code of the user's has a part in them."""
        self.learning, self.envs, self.bound = learning, envs, learning.bound
        self.rows = learning.segment_rows or envs.time_limit or 0
        self.most_ticks = max(min(2**16 // envs.size, 8192), 16)
        self.most_reports = min(self.most_ticks, 2048)
        self.packing = Packing(self.bound.row_shapes)
        self._start_on_jax = program(self._start, "once")
        key = f"{env_key} {learning.trace_key}" if env_key and learning.trace_key else None
        notes, devices = vars(learning.reports), self.bound.devices
        self.run = InPlace("The compiled loop", self._run_flat, key, notes, devices)
        self._start_natively = InPlace("The envs' first reset", self._start_flat, key)
        self.collector_shapes = jax.eval_shape(self._start_on_jax, np.zeros(2, np.uint32))
        self.state_tree: Any = jax.tree.structure((learning.shapes, self.collector_shapes))

    def start(self, key: np.ndarray) -> list[Array]:
        """The first `CollectorState`'s leaves. Native code gives the same ones on any machine."""
        runner = self._start_natively.runner([], [key], self.bound.why_learning_needs_jax())
        if not is_native(runner):
            return jax.tree.leaves(self._start_on_jax(key))
        _, leaves = runner([], [key])
        return leaves

    def _start_flat(self, state: list[Array], keys: list[Array]) -> tuple[list[Array], list[Array]]:
        return state, jax.tree.leaves(self._start(*keys))

    def _start(self, key: Array) -> CollectorState:
        size, counts = self.envs.size, jnp.zeros(2, jnp.int32)
        return CollectorState(
            env_states=self.envs.start(key, 0),
            memory=self.bound.blank_memory(size),  # type: ignore[arg-type]
            segment=self.packing.zeros(self.rows, size, xp=jnp),
            row=jnp.zeros((), jnp.int32),
            active=jnp.ones(size, bool),
            now=counts,
            window_start=counts,
        )

    def _run_flat(
        self, state: list[Array], arguments: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """`arguments` are the `Bounds`, the run's totals, and the keys to act, step and learn."""
        bounds, *constants = arguments
        named = dict(zip(("totals", "act", "env", "learn"), constants, strict=True))
        after, *logs = self._run(self.state_tree.unflatten(state), bounds, named)
        return jax.tree.leaves(after), jax.tree.leaves(logs)

    def _run(
        self,
        state: tuple[LearnerState, CollectorState],
        bounds: Array,
        constants: Mapping[str, Array],
    ) -> tuple[tuple[LearnerState, CollectorState], Chunk, Reports]:
        """Go on until one of the `Bounds`."""
        limit = Bounds(*bounds)

        def may_go_on(collector: CollectorState, chunk: Chunk) -> Array:
            step, episode = collector.now
            settled = (collector.row == 0) | isinstance(self.learning.needs, Replay)
            at_bound = ((step >= limit.settled_step) & settled) | (episode >= limit.episode)
            return (
                (chunk.n_ticks < limit.ticks) & ~chunk.faulted & ~(at_bound & (chunk.n_ticks > 0))
            )

        def learn(
            learner: LearnerState, collector: CollectorState, reports: Reports
        ) -> tuple[Any, ...]:
            window = jnp.concatenate([collector.window_start, collector.now])
            learner, collector, report = self._learn(learner, collector, constants)
            reports = Reports(
                reports.packed.at[reports.size].set(report),
                reports.windows.at[reports.size].set(window),
                reports.size + 1,
                ~jnp.isfinite(report[COUNT]),
            )
            return learner, collector, reports

        def collect_then_learn(
            learner: LearnerState, collector: CollectorState, chunk: Chunk, reports: Reports
        ) -> tuple[Any, ...]:
            collector, chunk = while_loop(
                lambda collector, chunk: may_go_on(collector, chunk) & ~self._is_due(collector),
                lambda collector, chunk: self._tick(learner.weights, collector, chunk, constants),
                (collector, chunk),
            )
            # A loop of zero or one turns, since a `cond` would copy the whole replay.
            learner, collector, reports = while_loop(
                lambda _, collector, __: self._is_due(collector) & ~chunk.faulted,
                learn,
                (learner, collector, reports),
            )
            return learner, collector, chunk, reports

        zero, no = jnp.zeros((), jnp.int32), jnp.zeros((), bool)
        ticks = jnp.zeros((self.most_ticks, self.envs.size, self.envs.log_width), jnp.float32)
        chunk = Chunk(ticks, jnp.zeros(self.most_ticks, jnp.int32), zero, no)
        *_, report = jax.eval_shape(self._learn, *state, constants)
        packed = jnp.zeros((self.most_reports, *report.shape), jnp.float32)
        reports = Reports(packed, jnp.zeros((self.most_reports, 4), jnp.int32), zero, no)
        learner, collector, chunk, reports = while_loop(
            lambda _, collector, chunk, reports: (
                may_go_on(collector, chunk) & (reports.size < limit.reports) & ~reports.diverged
            ),
            collect_then_learn,
            (*state, chunk, reports),
        )
        return (learner, collector), chunk, reports

    def _is_due(self, collector: CollectorState) -> Array:
        needs, is_full = self.learning.needs, collector.row == self.rows
        if isinstance(needs, Replay):
            window = Window(*collector.window_start, *collector.now)
            return is_full | (window.step >= needs.next_due(window.start_step))
        return ~collector.active.any() if isinstance(needs, Episodes) else is_full

    def _tick(
        self,
        weights: Weights,
        collector: CollectorState,
        chunk: Chunk,
        constants: Mapping[str, Array],
    ) -> tuple[CollectorState, Chunk]:
        """One step of every env."""
        step, episode = collector.now
        env_states, memory = sharded((collector.env_states, collector.memory))
        seen, clock = env_states.seen, clock_at(step, episode, constants["totals"])
        act_key = counted_key(constants["act"], clock.step)
        decision, memory = self.bound.decide(weights, memory, seen, act_key, clock)
        in_rounds = isinstance(self.learning.needs, Episodes)
        env_states, result, log = self.envs.step(
            env_states,
            decision.action,
            constants["env"],
            clock.step + 1,
            collector.active if in_rounds else None,
        )
        keys = self.bound.guidance.signals
        row = self.bound.batch(
            seen,
            decision,
            result.seen,
            result.reward,
            result.terminated,
            result.truncated,
            collector.active,
            jnp.stack([result.measures[key] for key in keys], -1) if keys else None,
        )
        segment = [
            jax.lax.dynamic_update_index_in_dim(stored, new, collector.row, 0)
            for stored, new in zip(collector.segment, self.packing.pack(row), strict=True)
        ]
        ended = row.ended & collector.active
        now = collector.now + jnp.stack([collector.active, ended]).sum(1, dtype=jnp.int32)
        step, _ = now
        active = collector.active & ~ended if in_rounds else collector.active
        collector = CollectorState(
            env_states, memory, segment, collector.row + 1, active, now, collector.window_start
        )
        return collector, Chunk(
            jax.lax.dynamic_update_index_in_dim(chunk.ticks, log, chunk.n_ticks, 0),
            jax.lax.dynamic_update_index_in_dim(chunk.steps, step, chunk.n_ticks, 0),
            chunk.n_ticks + 1,
            (log[:, FAULT] != 0).any(),
        )

    def _learn(
        self, learner: LearnerState, collector: CollectorState, constants: Mapping[str, Array]
    ) -> tuple[LearnerState, CollectorState, Array]:
        batch = self.packing.unpack(collector.segment)
        batch = replace(batch, valid=batch.valid & (jnp.arange(self.rows) < collector.row)[:, None])
        window = Window(*collector.window_start, *collector.now)
        learner, report = self.learning.learn(
            learner, batch, window, constants["totals"], constants["learn"]
        )
        row, active = jnp.zeros_like(collector.row), jnp.ones_like(collector.active)
        collector = replace(collector, row=row, active=active, window_start=collector.now)
        return learner, collector, report
