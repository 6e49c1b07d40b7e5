"""The loop for pure-JAX envs: it returns to Python only between chunks, to log and to save."""

import time
from functools import lru_cache

import jax
import numpy as np

from surefoot.envs.jax_batch import FAULT, FAULTS, LENGTH, REWARD, JaxEnvBatch
from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.twins import TWINS
from surefoot.errors import TrainingError
from surefoot.kit import Replay
from surefoot.maths.keys import key_data
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.training.blueprint import Blueprint, Weights
from surefoot.training.compiled_program import Chunk, CompiledProgram
from surefoot.training.history import History
from surefoot.training.loop import Limit, Loop, Snapshot
from surefoot.training.replay_learning import learning_for


def _program(
    blueprint: Blueprint,
    env: JaxEnv,
    n_envs: int,
    time_limit: int | None,
    reductions: tuple[tuple[str, str], ...],
) -> CompiledProgram:
    envs = JaxEnvBatch(env, blueprint.spaces, n_envs, time_limit, dict(reductions))
    return CompiledProgram(learning_for(blueprint, n_envs, False), envs)


# A user's env may be changed between runs, so only the twins' programs are kept.
_twin_program = lru_cache(maxsize=16)(_program)


class CompiledLoop(Loop):
    """Drives a `CompiledProgram`."""

    kind = "compiled"

    def __init__(self, blueprint: Blueprint, env: JaxEnv, history: History) -> None:
        self._history, settings = history, history.settings
        build = _twin_program if any(env is twin for twin in TWINS.values()) else _program
        time_limit = settings.env.max_episode_steps or env.max_episode_steps
        reductions = tuple(settings.log.info.items())
        self._program = build(blueprint, env, settings.env.n_envs, time_limit, reductions)
        self._learning = self._program.learning
        self._is_off_policy = isinstance(self._learning.needs, Replay)
        keys = {name: key_data(settings.seed, name) for name in ("act", "env", "learn")}
        self._constants = jax.device_put(keys | {"totals": history.totals_array()})
        self._ticks = 1

    @property
    def settled(self) -> bool:
        return self._is_off_policy or not np.asarray(self._state[1].row)

    def start(self, weights: Weights | None) -> None:
        learner = self._learning.init(key_data(self._history.settings.seed, "init"), weights)
        self._state = learner, self._program.start(self._constants["env"])

    def restore(self, snapshot: Snapshot) -> str | None:
        shapes = jax.eval_shape(self._program.start, self._constants["env"])
        play = jax.device_put(from_named(shapes, snapshot.tree["play"], "The checkpoint"))
        self._state = self._learning.from_arrays(snapshot.tree["state"]), play
        return None

    def advance(self, limit: Limit) -> None:
        program, history = self._program, self._history
        most_reports = max(min(limit.update - history.updates, program.most_reports), 1)
        bounds = np.array([self._ticks, limit.settled_step, limit.episode, most_reports], np.int32)
        self.is_sound, began = False, time.monotonic()
        self._state, *logs = program.run(self._state, bounds, self._constants)
        chunk, reports, windows, n_reports = jax.tree.map(np.asarray, logs)
        pace = chunk.n_ticks / max(time.monotonic() - began, 1e-6)
        self._ticks = int(max(min(pace * limit.seconds, 8 * self._ticks, program.most_ticks), 1))

        self._log_episodes(chunk)
        for report, window in zip(
            reports[:n_reports].tolist(), windows[:n_reports].tolist(), strict=True
        ):
            moment = self._learning.moment_of(window)
            history.add_report(window[2], report, self._learning.reports, moment)
        if chunk.faulted:
            raise self._fault(chunk)
        self.is_sound = True

    def _log_episodes(self, chunk: Chunk) -> None:
        ticks, names = chunk.ticks[: chunk.n_ticks - chunk.faulted], self._program.envs.reductions
        ended = ticks[..., LENGTH].nonzero()
        for step, row in zip(chunk.steps[ended[0]].tolist(), ticks[ended].tolist(), strict=True):
            info = dict(zip(names, row[REWARD + 1 :], strict=True))
            self._history.add_episode(step, row[REWARD], int(row[LENGTH]), info)
        if len(ticks):
            self._history.step = int(chunk.steps[len(ticks) - 1])

    def _fault(self, chunk: Chunk) -> TrainingError:
        faults = chunk.ticks[chunk.n_ticks - 1, :, FAULT]
        env = int(faults.nonzero()[0][0])
        where = f"env {env} at step {self._history.step + env + 1}"
        return TrainingError(f"{FAULTS[int(faults[env])]} (in {where}). Mend the env.")

    def weights(self) -> Weights:
        return jax.tree.map(np.array, self._state[0].weights)

    def snapshot(self) -> Snapshot:
        learner, play = self._state
        return Snapshot({"state": self._learning.to_arrays(learner), "play": to_named(play)})
