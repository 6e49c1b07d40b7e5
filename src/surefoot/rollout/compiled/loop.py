"""The loop for pure-JAX envs: it returns to Python only between chunks, to log and to save."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import starmap
from typing import Any

import jax
import numpy as np

from surefoot.core.errors import DivergedError, InputError, TrainingError
from surefoot.envs.arguments import Arguments
from surefoot.envs.compiled.protocol import JaxEnv
from surefoot.envs.compiled.twins import TWINS
from surefoot.envs.compiled.wrappers import unwrapped, wrapped
from surefoot.envs.pools.reaching import call_attribute, copy_down_to, owner, set_attributes
from surefoot.envs.spaces.actions.runaway import RUNAWAY_ACTION
from surefoot.envs.wrappers.base import BuiltInWrapper
from surefoot.envs.wrappers.chain import as_built_in
from surefoot.kit.experience import group_size_of
from surefoot.kit.maths.keys import key_data
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import LearnerState, Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.learners.replay_capacity import replay_capacity_for
from surefoot.rollout.compiled.env_batch import FAULT, FAULTS, LENGTH, REWARD, JaxEnvBatch
from surefoot.rollout.compiled.program import (
    Bounds,
    Chunk,
    CollectorState,
    CompiledProgram,
    Reports,
)
from surefoot.rollout.history import History
from surefoot.rollout.loop import Loop, StopAt
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.settings.schema import RunSettings


def _twin_name(env: JaxEnv) -> str | None:
    return next((name for name, twin in TWINS.items() if twin is env), None)


def _program(
    bound: BoundAlgorithm,
    env: JaxEnv,
    n_envs: int,
    time_limit: int | None,
    reductions: tuple[tuple[str, str], ...],
    wrappers: tuple[BuiltInWrapper, ...],
) -> CompiledProgram:
    step_time = bound.guidance.signals[-1] if bound.guidance.has_step_time else None
    size = group_size_of(bound.algorithm.experience())
    shown = wrapped(env, wrappers, time_limit, dict(reductions))
    envs = JaxEnvBatch(shown, bound.spaces, n_envs, time_limit, dict(reductions), step_time, size)
    twin = _twin_name(env)
    env_key = twin and f"{twin} {time_limit} {reductions} {wrappers}"
    return CompiledProgram(learning_for(bound, n_envs, False), envs, env_key)


# A user's env may be changed between runs, so only the twins' programs are kept.
_twin_program = lru_cache(maxsize=16)(_program)


def _is_same(value: object, other: object) -> bool:
    """Whether an attribute is unchanged: the same object, or equal plain data or arrays."""
    if value is other or type(value) is not type(other):
        return value is other
    is_data = Arguments({"": value}).types.get("") != ["object"]
    return is_data and Arguments({"": value}) == {"": other}


class CompiledLoop(Loop):
    """The loop that runs a `CompiledProgram`, a chunk of steps at a time."""

    kind = "compiled"

    def __init__(
        self, bound: BoundAlgorithm, env: JaxEnv, settings: RunSettings, history: History
    ) -> None:
        self._history, self._seed = history, settings.seed
        self._env = env = unwrapped(env)
        self._is_twin = _twin_name(env) is not None
        self._build = partial(
            _twin_program if self._is_twin else _program,
            bound,
            n_envs=settings.env.n_envs,
            time_limit=settings.env.max_episode_steps or env.max_episode_steps,
            reductions=tuple(settings.log.info.items()),
            wrappers=tuple(map(as_built_in, settings.env.wrappers)),
        )
        self._program = self._build(env)
        self._learning = self._program.learning
        self._replay_capacity = replay_capacity_for(self._learning, history.totals[0])
        self._keys = {name: key_data(settings.seed, name) for name in ("act", "env", "learn")}
        self._ticks = 1  # The next chunk's length. A tick is one step of every env.
        self._run: Callable[..., Any] | None = None

    @property
    def _state(self) -> tuple[LearnerState, CollectorState]:
        return self._program.state_tree.unflatten(self._leaves)

    @property
    def settled(self) -> bool:  # type: ignore[override]
        _, collector = self._state
        return self._replay_capacity is not None or not np.asarray(collector.row)

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        self._history.has_masks |= self._program.envs.has_masks
        if data is None:
            capacity = self._replay_capacity.capacity() if self._replay_capacity else None
            learner = self._learning.init(key_data(self._seed, "init"), weights, capacity)
        else:
            filling = DeviceState(self._learning, self._seed, steps=self._history.totals[0])
            filling.set_totals(self._history.totals_array())
            filling.start(weights, data)
            learner = filling.state
        self._leaves = [*jax.tree.leaves(learner), *self._program.start(self._keys["env"])]

    def restore(self, snapshot: Snapshot) -> str | None:
        program = self._program
        self._history.has_masks |= program.envs.has_masks
        collector = from_named(program.collector_shapes, snapshot.tree["play"], "The checkpoint")
        arrays = snapshot.tree["state"]
        capacity = self._replay_capacity.to_restore(arrays) if self._replay_capacity else None
        learner = self._learning.from_arrays(arrays, capacity)
        self._leaves = jax.tree.leaves((learner, jax.device_put(collector)))
        return None

    def advance(self, limit: StopAt) -> None:
        program, history = self._program, self._history
        history.follow_clock()
        most_reports = max(min(limit.update - history.updates, program.most_reports), 1)
        bounds = Bounds(self._ticks, limit.settled_step, limit.episode, most_reports)
        arguments = [np.array(bounds, np.int32), history.totals_array(), *self._keys.values()]
        self._grow_replay(min(self._ticks * program.envs.size, limit.settled_step - history.step))
        if self._run is None:
            obstacle = program.bound.why_learning_needs_jax()
            self._run = program.run.runner(self._leaves, arguments, obstacle)
        self.is_sound, began = False, time.monotonic()
        self._leaves, logs = self._run(self._leaves, arguments)
        chunk, reports = Chunk(*logs[: len(Chunk._fields)]), Reports(*logs[len(Chunk._fields) :])
        pace = int(chunk.n_ticks) / max(time.monotonic() - began, 1e-6)
        self._ticks = int(max(min(pace * limit.seconds, 8 * self._ticks, program.most_ticks), 1))

        self._log_episodes(chunk)
        windows = starmap(Window, reports.windows[: reports.size].tolist())
        for window, report in zip(windows, reports.packed[: reports.size].tolist(), strict=True):
            moment = self._learning.moment_of(window)
            history.add_report(window.step, report, self._learning.reports, moment)
        if chunk.faulted:
            raise self._fault(chunk)
        self.is_sound = True

    def _grow_replay(self, steps: int) -> None:
        """Let replay grow, if it can and so many more steps would wrap it."""
        if self._replay_capacity is None:
            return
        learning, program, (learner, collector) = self._learning, self._program, self._state
        waiting = (program.rows + 1) * program.envs.size
        capacity = self._replay_capacity.to_add(learner.replay, max(steps, 0) + waiting)
        if capacity > learner.replay.capacity:
            learner = learning.from_arrays(learning.to_arrays(learner), capacity)
            self._leaves, self._run = jax.tree.leaves((learner, collector)), None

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
        message = FAULTS[int(faults[env]) - 1]
        kind = DivergedError if message == RUNAWAY_ACTION else TrainingError
        return kind(message.format(where, key=self._program.envs.step_time))

    def set_envs(self, name: str, value: Any) -> None:
        self._reach(name, lambda env: set_attributes(env, {name: value}))

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        return [self._reach(name, lambda env: call_attribute(env, name, arguments))]

    def _reach(self, name: str, use: Callable[[JaxEnv], Any]) -> Any:
        """An env's attributes are constants of the program, so a change compiles it again."""
        if self._is_twin:
            raise InputError(
                "This run steps a compiled twin of the env, which has none of its attributes. "
                "To reach the real env, train with backend='gymnasium'."
            )
        env = copy_down_to(self._env, name)
        result = use(env)
        before, after = vars(owner(self._env, name)), vars(owner(env, name))
        if not all(_is_same(value, before.get(key)) for key, value in after.items()):
            self._env, self._program, self._run = env, self._build(env), None
        return result

    def weights(self) -> Weights:
        learner, _ = self._state
        return jax.tree.map(np.array, learner.weights)

    def snapshot(self) -> Snapshot:
        learner, collector = self._state
        return Snapshot({"state": self._learning.to_arrays(learner), "play": to_named(collector)})
