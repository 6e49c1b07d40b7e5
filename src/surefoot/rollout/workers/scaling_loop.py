"""The host loop of a run whose envs may move to workers, and whether they repay that."""

import copy
import logging
import math
import time
from collections import deque
from contextlib import suppress
from typing import Any

from surefoot.core import machine
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.pools.action_log import private_copy
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.source import EnvSource
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.rollout.history import History
from surefoot.rollout.host.loop import SegmentLoop
from surefoot.rollout.loop import Loop, StopAt
from surefoot.runs.checkpoints import Snapshot
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")
_STEPS_TO_TIME = 8
_SECONDS_TO_TIME = 0.05
_COSTLY_STEP_SECONDS = 3e-5
# What workers must save: in the run, to repay their start, and in a segment, to repay its messages.
_LEAST_SAVING, _LEAST_SAVING_PER_SEGMENT = 3.0, 0.01
_ROWS_OF_AN_EPISODE = 20  # A guess on the short side.


def processes_for(step_seconds: float, steps: float, rows: int, n_envs: int, most: int) -> int:
    """How many processes, this one included, should step the envs for so many more `steps`."""
    widest = math.ceil(n_envs / most)
    saving = step_seconds * (1 - widest / n_envs)
    is_worth_it = (
        step_seconds >= _COSTLY_STEP_SECONDS
        and saving * steps >= _LEAST_SAVING
        and saving * rows * n_envs >= _LEAST_SAVING_PER_SEGMENT
    )
    return math.ceil(n_envs / widest) if is_worth_it else 1


class ScalingLoop(SegmentLoop):
    """A host loop that times one env's first steps, and has workers take over if they are costly.

    Those are the run's own steps, taken early. The envs that move have taken none.
    """

    _pool: EnvList
    _helped: Loop | None = None  # The loop that has taken over, if workers have started.
    _step_seconds = 0.0

    def __init__(
        self,
        bound: BoundAlgorithm,
        pool: EnvList,
        source: EnvSource,
        settings: RunSettings,
        history: History,
        code: list[str],
    ) -> None:
        """`code` has the `facts` of the env's `EnvCode`."""
        super().__init__(bound, pool, settings.seed, history)
        self._source, self._settings, self._code = source, settings, code

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        super().start(weights, data)
        draws = self._pool.global_draws
        with suppress(Exception), self._pool.locating_faults(lambda: 1):  # The step will meet it.
            self._step_seconds = self._time_first_steps()
        if draws and draws.has_told:
            self._step_seconds = 0.0
        self._start_workers(None)

    def _time_first_steps(self) -> float:
        """The quickest of the last env's first steps. The collector is put back as it was."""
        pool, collector, index = self._pool, self._collector, self._n_envs - 1
        saved, infos, times = copy.deepcopy(collector.snapshot()), [*pool.infos], list[float]()
        early = _EarlySteps(pool.envs[index])
        try:
            for row in range(min(_STEPS_TO_TIME, collector.rows or _STEPS_TO_TIME)):
                action = collector.act(row if self.draws_by_row else row * self._n_envs, 0)[index]
                began = time.perf_counter()
                observation, mask, reward, terminated, truncated, info = early.take(action)
                times.append(time.perf_counter() - began)
                if terminated or truncated or sum(times[1:]) > _SECONDS_TO_TIME:
                    break
                early.copy_last()
                pool.infos[index] = info
                collector.record(index, observation, mask, reward, False, False)
                collector.commit(())
        finally:
            collector.restore(saved)
            pool.infos[:] = infos
        return min(times)

    def restore(self, snapshot: Snapshot) -> str | None:
        self._step_seconds = snapshot.tree.get("step_seconds", 0.0)
        why_afresh = self._start_workers(snapshot)
        return why_afresh if self._helped else super().restore(snapshot)

    def _processes(self) -> int:
        settings, history, seconds = self._settings, self._history, self._step_seconds
        if seconds < _COSTLY_STEP_SECONDS:
            return 1
        import psutil

        # A worker holds less than this process does.
        room = psutil.virtual_memory().available // psutil.Process().memory_info().rss
        steps = min(history.totals[0] - history.step, (settings.max_seconds or math.inf) / seconds)
        rows = self._collector.rows or _ROWS_OF_AN_EPISODE
        most = min(machine.usable_cores(), 1 + room)
        return processes_for(seconds, steps, rows, self._n_envs, most)

    def _start_workers(self, snapshot: Snapshot | None) -> str | None:
        """Start any workers, from a snapshot or from here. Gives what `restore` does."""
        if (count := self._processes()) == 1:
            return None
        from surefoot.rollout.workers.helping import HelpedLoop

        settings = self._settings.changed(workers=count)
        shared = self._history, self._pool, self.device_state
        try:
            loop = HelpedLoop(self._bound, self._source, settings, *shared, self._code)
            self._helped = loop
            loop.replay_obstacle = self.replay_obstacle
            if snapshot:
                problem = loop.restore(snapshot)
            else:
                problem = loop.take_over(self._collector_snapshot())
            if snapshot or not problem:
                self.n_workers, self.settled = loop.n_workers, loop.settled
                return problem
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        logger.debug("The envs stay in this process, since workers could not start: %s", problem)
        self.close()
        self._helped = None
        return None

    def advance(self, limit: StopAt) -> None:
        if not self._helped:
            super().advance(limit)
            return
        try:
            self._helped.advance(limit)
        finally:
            self.settled, self.is_sound = self._helped.settled, self._helped.is_sound

    def snapshot(self) -> Snapshot:
        snapshot = self._helped.snapshot() if self._helped else super().snapshot()
        snapshot.tree["step_seconds"] = self._step_seconds
        return snapshot

    def close_envs(self) -> None:
        if self._helped:
            self._helped.close_envs()

    def close(self) -> None:
        if self._helped:
            self._helped.close()


class _EarlySteps:
    """An env's steps, taken ahead of time. Its `advance` hands them out when they are due."""

    def __init__(self, env: EnvReader) -> None:
        self._env, self._results = env, deque[Any]()

    def take(self, action: Any) -> Any:
        """Step the env now."""
        vars(self._env)["advance"] = self._hand_out
        try:
            self._results.append(EnvReader.advance(self._env, private_copy(action)))
        except (Exception, SystemExit) as error:
            self._results.append(error)
            raise
        return self._results[-1]

    def copy_last(self) -> None:
        """Keep the latest result from an env that writes each observation into the same array."""
        self._results[-1] = copy.deepcopy(self._results[-1])

    def _hand_out(self, action: Any) -> Any:
        result = self._results.popleft()
        if not self._results:
            del vars(self._env)["advance"]
        if isinstance(result, BaseException):
            raise result
        return result
