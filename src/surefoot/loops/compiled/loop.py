"""The loop for pure-JAX envs: it returns to Python only between chunks, to log and to save."""

import time
from dataclasses import replace
from functools import lru_cache
from itertools import starmap

import jax
import numpy as np

from surefoot.envs.jax_batch import FAULT, FAULTS, LENGTH, REWARD, JaxEnvBatch
from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.twins import TWINS
from surefoot.errors import TrainingError
from surefoot.kit import Replay
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.choice import learning_for
from surefoot.learning.learner import Window
from surefoot.loops.compiled.program import Bounds, Chunk, CompiledProgram
from surefoot.loops.history import History
from surefoot.loops.loop import Limit, Loop
from surefoot.maths.keys import key_data
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.settings.schema import RunSettings


def _program(
    bound: BoundAlgorithm,
    env: JaxEnv,
    n_envs: int,
    time_limit: int | None,
    reductions: tuple[tuple[str, str], ...],
) -> CompiledProgram:
    envs = JaxEnvBatch(env, bound.spaces, n_envs, time_limit, dict(reductions))
    return CompiledProgram(learning_for(bound, n_envs, False), envs)


# A user's env may be changed between runs, so only the twins' programs are kept.
_twin_program = lru_cache(maxsize=16)(_program)


class CompiledLoop(Loop):
    """Drives a `CompiledProgram`."""

    kind = "compiled"

    def __init__(
        self, bound: BoundAlgorithm, env: JaxEnv, settings: RunSettings, history: History
    ) -> None:
        self._history, self._seed = history, settings.seed
        build = _twin_program if any(env is twin for twin in TWINS.values()) else _program
        time_limit = settings.env.max_episode_steps or env.max_episode_steps
        reductions = tuple(settings.log.info.items())
        self._program = build(bound, env, settings.env.n_envs, time_limit, reductions)
        self._learning = self._program.learning
        self._is_off_policy = isinstance(self._learning.needs, Replay)
        keys = {name: key_data(settings.seed, name) for name in ("act", "env", "learn")}
        self._constants = jax.device_put(keys | {"totals": history.totals_array()})
        self._ticks = 1

    @property
    def settled(self) -> bool:
        return self._is_off_policy or not np.asarray(self._play.row)

    def start(self, weights: Weights | None) -> None:
        self._learner = self._learning.init(key_data(self._seed, "init"), weights)
        self._play = self._program.start(self._constants["env"])

    def restore(self, snapshot: Snapshot) -> str | None:
        program, packing = self._program, self._program.packing
        shapes = jax.eval_shape(program.start, self._constants["env"])
        shapes = replace(shapes, segment=packing.stored.zeros(program.rows, program.envs.size))
        play = from_named(shapes, snapshot.tree["play"], "The checkpoint")
        segment = packing.repack(play.segment, packing.stored)
        self._play = jax.device_put(replace(play, segment=segment))
        self._learner = self._learning.from_arrays(snapshot.tree["state"])
        return None

    def advance(self, limit: Limit) -> None:
        program, history = self._program, self._history
        if history.follow_clock():
            self._constants["totals"] = jax.device_put(history.totals_array())
        most_reports = max(min(limit.update - history.updates, program.most_reports), 1)
        bounds = Bounds(self._ticks, limit.settled_step, limit.episode, most_reports)
        self.is_sound, began = False, time.monotonic()
        (self._learner, self._play), *logs = program.run(
            (self._learner, self._play), np.array(bounds, np.int32), self._constants
        )
        chunk, reports = jax.tree.map(np.asarray, logs)
        pace = chunk.n_ticks / max(time.monotonic() - began, 1e-6)
        self._ticks = int(max(min(pace * limit.seconds, 8 * self._ticks, program.most_ticks), 1))

        self._log_episodes(chunk)
        windows = starmap(Window, reports.windows[: reports.count].tolist())
        for window, report in zip(windows, reports.packed[: reports.count].tolist(), strict=True):
            moment = self._learning.moment_of(window)
            history.add_report(window.step, report, self._learning.reports, moment)
        if chunk.faulted:
            raise self._fault(chunk)
        self.is_sound = True

    def _log_episodes(self, chunk: Chunk) -> None:
        ticks, names = chunk.ticks[: chunk.n_ticks - chunk.faulted], self._program.envs.reductions
        when, envs = ticks[..., LENGTH].nonzero()
        for step, row in zip(chunk.steps[when].tolist(), ticks[when, envs].tolist(), strict=True):
            info = dict(zip(names, row[REWARD + 1 :], strict=True))
            self._history.add_episode(step, row[REWARD], int(row[LENGTH]), info)
        if len(ticks):
            self._history.step = int(chunk.steps[len(ticks) - 1])

    def _fault(self, chunk: Chunk) -> TrainingError:
        faults = chunk.ticks[chunk.n_ticks - 1, :, FAULT]
        env = int(np.argmax(faults != 0))
        where = f"env {env} at step {self._history.step + env + 1}"
        return TrainingError(FAULTS[int(faults[env])].format(where))

    def weights(self) -> Weights:
        return jax.tree.map(np.array, self._learner.weights)

    def snapshot(self) -> Snapshot:
        packing = self._program.packing
        play = replace(self._play, segment=packing.stored.repack(self._play.segment, packing))
        return Snapshot({"state": self._learning.to_arrays(self._learner), "play": to_named(play)})
