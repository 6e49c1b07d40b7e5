"""The loop for Python envs, which also serves an `Agent`."""

import math
import time
from abc import abstractmethod
from typing import Any, Protocol

from surefoot.core.errors import TrainingError
from surefoot.core.seeds import derive_seed, derive_words
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.goals import Goals
from surefoot.envs.pools.pool import Pool, Restorable
from surefoot.kit import Replay
from surefoot.kit.experience import group_size_of
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.segment import segment_layout
from surefoot.rollout.history import History
from surefoot.rollout.host.collector import Collector
from surefoot.rollout.host.turn_collector import TurnCollector
from surefoot.rollout.loop import Loop, StopAt
from surefoot.runs.checkpoints import Snapshot


def env_seed(seed: int, step: int, env: int) -> int:
    """What an env is seeded with, if it starts afresh at that step of a run."""
    return derive_seed(seed, "env", step, env)


class TrainingRecorder(Restorable, Protocol):
    """A recorder that an `Agent` can use too, whose user gives it each observation anew."""

    was_given_masks: bool  # Since it was made.

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        """Set what the coming action is chosen for."""


class HostLoop(Loop):
    """A loop in this process. A step is: `act`, tell `recorder` the result, and `finish_step`.

    `advance` does that with a pool of envs. An `Agent` has no pool, and its user steps one env.
    """

    kind = "host"
    recorder: TrainingRecorder
    draws_by_row = False
    """Whether a round of episodes counts rows for its draws, as workers can, and not steps."""

    def __init__(
        self,
        bound: BoundAlgorithm,
        pool: Pool | None,
        seed: int,
        history: History,
        goals: Goals | None = None,
    ) -> None:
        self._bound, self._pool, self._seed = bound, pool, seed
        self._history, self._goals = history, goals
        self._n_envs = pool.size if pool else 1
        self._build()
        self.follow_totals()

    @abstractmethod
    def _build(self) -> None:
        """Make `recorder`, and whatever learns."""

    @abstractmethod
    def follow_totals(self) -> None:
        """Let schedules span the run's length as the history now gives it."""

    @abstractmethod
    def act(self) -> list[Any]:
        """Each env's action."""

    @abstractmethod
    def finish_step(self, n_steps: int, finished: list[Finished]) -> None:
        """Count the step that was recorded, and learn if that is due."""

    @property
    def active(self) -> list[bool] | None:
        """In a round of whole episodes, the envs that are still playing; otherwise None."""
        return None

    def remember(self, data: Transitions) -> None:
        """Add steps that it did not take to its replay."""
        raise NotImplementedError

    def _seeds(self) -> list[int]:
        size, step = group_size_of(self._bound.algorithm.experience()), self._history.step
        return [env_seed(self._seed, step, env // size) for env in range(self._n_envs)]

    def _start_envs(self) -> None:
        if self._pool:
            with self._pool.locating_faults(lambda: 0):
                self._pool.start(self.recorder, self._seeds())
            self._history.has_masks |= self.recorder.was_given_masks

    def _envs_snapshot(self) -> dict[str, Any]:
        return {"envs": self._pool.snapshot()} if self._pool else {}

    def _restore_envs(self, snapshot: Snapshot) -> str | None:
        if self._pool is None:
            return None
        saved = None if self.replay_obstacle else snapshot.tree["envs"]
        with self._pool.locating_faults(lambda: 0):
            afresh = self._pool.restore(saved, self.recorder, self._seeds())
        return self.replay_obstacle or afresh

    def advance(self, limit: StopAt) -> None:
        assert self._pool is not None
        history, pool = self._history, self._pool
        recorder, deadline = self.recorder, time.monotonic() + limit.seconds
        if history.follow_clock():
            self.follow_totals()
        with pool.locating_faults(lambda: history.step + 1):
            while True:
                actions, active = self.act(), self.active
                n_steps, finished = pool.step(actions, recorder, active)
                pool.current = None
                self.finish_step(n_steps, finished)
                if active is not None and self.settled:
                    pool.start_round(recorder)
                if (
                    (history.step >= limit.settled_step and self.settled)
                    or history.episode >= limit.episode
                    or history.updates >= limit.update
                    or time.monotonic() > deadline
                ):
                    history.has_masks |= recorder.was_given_masks
                    return

    def set_envs(self, name: str, value: Any) -> None:
        assert self._pool is not None
        self._pool.set_envs(name, value)

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        assert self._pool is not None
        return self._pool.call_envs(name, arguments)

    def _log(self, finished: list[Finished]) -> list[int]:
        """Add episodes that have just ended to the history. Gives their envs."""
        history = self._history
        for episode in finished:
            history.add_episode(history.step, episode.reward, episode.length, episode.info)
        return [episode.env for episode in finished]


class SegmentLoop(HostLoop):
    """Fills segments with one call of the policy a step, and learns from each in one call."""

    _team = ""  # The one that it learns for, in a `TeamLoop`.

    def _build(self) -> None:
        bound, pool, seed, n_envs = self._bound, self._pool, self._seed, self._n_envs
        n_agents = pool.n_agents(self._team) if pool else 1
        self._layout = segment_layout(bound)
        self._learning = learning_for(bound, n_envs * n_agents, True)
        steps = self._history.totals[0] if pool else math.inf  # An `Agent` never stops.
        self.device_state = DeviceState(self._learning, seed, self._goals, steps)
        rows, key = self._learning.segment_rows, derive_words(seed, "act")
        collector = TurnCollector if pool and pool.mapping else Collector
        step, signals = self._layout.policy_step(n_envs), bound.guidance.signals
        self.recorder = self._collector = collector(
            step, bound.spaces, rows, key, pool, signals, team=self._team
        )
        needs = self._learning.needs
        self._replay = needs if isinstance(needs, Replay) else None
        self._last_step = 2**31 - 1 - n_envs
        if replay := self._replay:  # Its schedule looks ahead, and must not overflow either.
            self._last_step -= max(replay.train_freq, replay.target_update_interval or 0)
        self._begin_window(0, 0)

    def _begin_window(self, step: int, episode: int) -> None:
        self._window_start = step, episode
        self._next_due = self._replay.next_due(step) if self._replay else math.inf

    @property
    def active(self) -> list[bool] | None:
        return self._collector.active

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        self._start_envs()
        self.device_state.start(weights, data)
        self._collector.runner.set_weights(self.device_state.weight_leaves)

    def remember(self, data: Transitions) -> None:
        self.device_state.remember(data)
        self._collector.runner.set_weights(self.device_state.weight_leaves)

    def follow_totals(self) -> None:
        totals = self._history.totals_array()
        self.device_state.set_totals(totals)
        self._collector.set_totals(totals)

    def act(self) -> list[Any]:
        history = self._history
        if history.step >= self._last_step:
            raise TrainingError(
                f"Step {history.step:,} is the last that Surefoot's 32-bit counters allow. Save "
                "the policy, and start a new run from it with load= (--load)."
            )
        step = self._window_start[0] + self._collector.row if self.draws_by_row else history.step
        return self._collector.act(step, history.episode)

    def finish_step(self, n_steps: int, finished: list[Finished]) -> None:
        history = self._history
        history.step += n_steps
        is_complete = self._collector.commit(self._log(finished) if finished else ())
        self.settled = is_complete or self._replay is not None
        if is_complete or (history.step >= self._next_due and self._collector.has_transitions):
            window = Window(*self._window_start, history.step, history.episode)
            self.is_sound = False
            # A vector env may have only been resetting, and a team may have had no turn.
            has_rows = window.step > window.start_step and self._collector.has_transitions
            segment = self._collector.take_segment()
            if has_rows:
                report = self.device_state.learn(segment, window)
                self._collector.runner.set_weights(self.device_state.weight_leaves)
                layout, moment = self._learning.reports, self._learning.moment_of(window)
                history.add_report(window.step, report, layout, moment, team=self._team)
            self.is_sound = True
            self._begin_window(window.step, window.episode)

    def weights(self) -> Weights:
        return self.device_state.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self.device_state.snapshot()
        snapshot.tree |= self._collector_snapshot()
        return snapshot

    def _collector_snapshot(self) -> dict[str, Any]:
        collector = self._layout.collector_to_stored(self._collector.snapshot())
        return {"collector": collector, "window": self._window_start, **self._envs_snapshot()}

    def restore(self, snapshot: Snapshot) -> str | None:
        self.device_state.restore(snapshot)
        self._collector.restore(self._layout.collector_from_stored(snapshot.tree["collector"]))
        self._collector.runner.set_weights(self.device_state.weight_leaves)
        self._begin_window(*snapshot.tree["window"])
        self.settled = self._replay is not None or self._collector.row == 0
        return self._restore_envs(snapshot)
