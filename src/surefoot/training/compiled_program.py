"""Acting, stepping a JAX env and learning, as one compiled program that runs a chunk of steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.jax_batch import JaxEnvBatch, Worlds
from surefoot.experience.packing import Packing
from surefoot.kit import Clock, Episodes, Memory, Replay
from surefoot.maths.keys import counted_key
from surefoot.training.blueprint import Weights
from surefoot.training.compiling import program
from surefoot.training.learning import LearnerState, Learning


class Play(eqx.Module):
    """The state of collecting."""

    worlds: Worlds
    memory: Memory
    segment: list[Array]  # Packed `[rows, envs]` transitions, of which `row` are filled.
    row: Array
    active: Array  # In a round of whole episodes, the envs that are still playing.
    now: Array  # [step, episode]
    window_start: Array  # The same at the segment's start.


class Chunk(eqx.Module):
    """What one call logs."""

    ticks: Array  # [ticks, envs, ...], as `JaxEnvBatch.step` gives them.
    steps: Array  # The step count after each tick.
    n_ticks: Array
    faulted: Array


class CompiledProgram:
    """The length of a chunk is data, so logging and saving never change the program or its bits."""

    def __init__(self, learning: Learning, envs: JaxEnvBatch) -> None:
        self.learning, self.envs, self.blueprint = learning, envs, learning.blueprint
        self.rows = learning.segment_rows or envs.time_limit or 0
        self.most_ticks = max(min(2**16 // envs.size, 8192), 16)
        self.most_reports = min(self.most_ticks, 2048)
        self._packing = Packing(self.blueprint.row_shapes)
        self.start = program(self._start, "once")
        self.run = program(self._run, donate_argnums=0)

    def _start(self, key: Array) -> Play:
        size, counts = self.envs.size, jnp.zeros(2, jnp.int32)
        return Play(
            worlds=self.envs.start(key, 0),
            memory=self.blueprint.blank_memory(size),  # type: ignore[arg-type]
            segment=self._packing.zeros(self.rows, size, xp=jnp),
            row=jnp.zeros((), jnp.int32),
            active=jnp.ones(size, bool),
            now=counts,
            window_start=counts,
        )

    def _run(
        self, state: tuple[LearnerState, Play], bounds: Array, constants: Mapping[str, Array]
    ) -> tuple[tuple[LearnerState, Play], Chunk, Array, Array, Array]:
        """Go on until a bound: `[ticks, settled step, episode, reports]`.

        Gives the state, the chunk's log, its reports with their windows, and how many there are.
        """

        def may_go_on(play: Play, chunk: Chunk) -> Array:
            settled = (play.row == 0) | isinstance(self.learning.needs, Replay)
            at_bound = ((play.now[0] >= bounds[1]) & settled) | (play.now[1] >= bounds[2])
            return (chunk.n_ticks < bounds[0]) & ~chunk.faulted & ~(at_bound & (chunk.n_ticks > 0))

        learner, play = state
        report = jax.eval_shape(self._learn, learner, play, constants)[2]

        def collect_then_learn(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            learner, play, chunk, *log = loop
            play, chunk = jax.lax.while_loop(
                lambda inner: may_go_on(*inner) & ~self._is_due(inner[0]),
                lambda inner: self._tick(learner.weights, *inner, constants),
                (play, chunk),
            )

            def learn(inner: tuple[Any, ...]) -> tuple[Any, ...]:
                learner, play, reports, windows, n_reports, _ = inner
                window = jnp.concatenate([play.window_start, play.now])
                learner, play, report = self._learn(learner, play, constants)
                reports, windows = (
                    reports.at[n_reports].set(report),
                    windows.at[n_reports].set(window),
                )
                return learner, play, reports, windows, n_reports + 1, ~jnp.isfinite(report[0])

            # A loop of zero or one turns, since a `cond` would copy the whole replay.
            learner, play, *log = jax.lax.while_loop(
                lambda inner: self._is_due(inner[1]) & ~chunk.faulted, learn, (learner, play, *log)
            )
            return learner, play, chunk, *log

        zero, no = jnp.zeros((), jnp.int32), jnp.zeros((), bool)
        ticks = jnp.zeros((self.most_ticks, self.envs.size, self.envs.log_width), jnp.float32)
        chunk = Chunk(ticks, jnp.zeros(self.most_ticks, jnp.int32), zero, no)
        reports = jnp.zeros((self.most_reports, *report.shape), jnp.float32)
        windows = jnp.zeros((self.most_reports, 4), jnp.int32)
        learner, play, chunk, reports, windows, n_reports, _ = jax.lax.while_loop(
            lambda loop: may_go_on(loop[1], loop[2]) & (loop[5] < bounds[3]) & ~loop[6],
            collect_then_learn,
            (learner, play, chunk, reports, windows, zero, no),
        )
        return (learner, play), chunk, reports, windows, n_reports

    def _is_due(self, play: Play) -> Array:
        needs, is_full = self.learning.needs, play.row == self.rows
        if isinstance(needs, Replay):
            return is_full | (play.now[0] >= needs.next_due(play.window_start[0]))
        return ~play.active.any() if isinstance(needs, Episodes) else is_full

    def _tick(
        self, weights: Weights, play: Play, chunk: Chunk, constants: Mapping[str, Array]
    ) -> tuple[Play, Chunk]:
        """One step of every env."""
        totals, seen = constants["totals"], play.worlds.seen
        clock = Clock(play.now[0], play.now[1], totals[0], totals[1])
        act_key = counted_key(constants["act"], clock.step)
        decision, memory = self.blueprint.decide(weights, play.memory, seen, act_key, clock)
        in_rounds = isinstance(self.learning.needs, Episodes)
        worlds, result, log = self.envs.step(
            play.worlds,
            decision.action,
            constants["env"],
            clock.step + 1,
            play.active if in_rounds else None,
        )
        row = self.blueprint.batch(
            seen,
            decision,
            result.seen,
            result.reward,
            result.terminated,
            result.truncated,
            play.active,
        )
        segment = [
            jax.lax.dynamic_update_index_in_dim(stored, new, play.row, 0)
            for stored, new in zip(play.segment, self._packing.pack(row), strict=True)
        ]
        ended = row.ended & play.active
        now = play.now + jnp.stack([play.active, ended]).sum(1, dtype=jnp.int32)
        active = play.active & ~ended if in_rounds else play.active
        return Play(worlds, memory, segment, play.row + 1, active, now, play.window_start), Chunk(
            jax.lax.dynamic_update_index_in_dim(chunk.ticks, log, chunk.n_ticks, 0),
            jax.lax.dynamic_update_index_in_dim(chunk.steps, now[0], chunk.n_ticks, 0),
            chunk.n_ticks + 1,
            self.envs.has_fault(log),
        )

    def _learn(
        self, learner: LearnerState, play: Play, constants: Mapping[str, Array]
    ) -> tuple[LearnerState, Play, Array]:
        batch = self._packing.unpack(play.segment)
        batch = replace(batch, valid=batch.valid & (jnp.arange(self.rows) < play.row)[:, None])
        window = jnp.concatenate([play.window_start, play.now])
        learner, report = self.learning.learn(
            learner, batch, window, constants["totals"], constants["learn"]
        )
        active = jnp.ones_like(play.active)
        return (
            learner,
            replace(play, row=0 * play.row, active=active, window_start=play.now),
            report,
        )
