"""Learning step by step on the host, for the host loop and for `Agent`."""

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

from surefoot.core.errors import TrainingError
from surefoot.core.seeds import derive_words
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.goals import Goals
from surefoot.envs.pools.pool import Pool, Restorable
from surefoot.kit import Replay
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.segment import segment_layout
from surefoot.rollout.history import History
from surefoot.rollout.host.turn_collector import collector_for
from surefoot.runs.checkpoints import Snapshot


class TrainingRecorder(Restorable, Protocol):
    """A recorder that an `Agent` can use too, whose user gives it each observation anew."""

    was_given_masks: bool  # Since it was made.

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        """Set what the coming action is chosen for."""


class HostLearner(ABC):
    """An algorithm as a Python loop drives it: `act`, tell `recorder` the result, `advance`."""

    history: History
    recorder: TrainingRecorder
    settled: bool = True  # Whether it is between rollouts.
    is_sound: bool = True  # False once learning has failed.

    @property
    def active(self) -> list[bool] | None:
        """In a round of whole episodes, the envs that are still playing; otherwise None."""
        return None

    @abstractmethod
    def start(self, weights: Weights | None) -> None:
        """Make the first state, from a saved policy if one is given."""

    @abstractmethod
    def follow_totals(self) -> None:
        """Let schedules span the run's length as the history now gives it."""

    @abstractmethod
    def act(self) -> list[Any]:
        """Each env's action."""

    @abstractmethod
    def advance(self, n_steps: int, finished: list[Finished]) -> None:
        """Count the step that was recorded, and learn if that is due."""

    @abstractmethod
    def weights(self) -> Weights:
        """A NumPy copy of the policy."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """All of its state."""

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None:
        """The inverse of `snapshot`."""

    def report(self) -> None:  # noqa: B027
        """Hand the history any updates that it has held back."""

    def remember(self, data: Transitions) -> None:
        """Add steps that it did not take to its replay."""
        raise NotImplementedError

    def _log(self, finished: list[Finished]) -> list[int]:
        """Add episodes that have just ended to the history. Gives their envs."""
        history = self.history
        for episode in finished:
            history.add_episode(history.step, episode.reward, episode.length, episode.info)
        return [episode.env for episode in finished]


class SegmentLearner(HostLearner):
    """Fills segments with one call of the policy a step, and learns from each in one call."""

    def __init__(
        self,
        bound: BoundAlgorithm,
        pool: Pool | None,
        seed: int,
        history: History,
        goals: Goals | None,
    ) -> None:
        n_envs = pool.size if pool else 1
        self.history, self._layout = history, segment_layout(bound)
        self._learning = learning_for(bound, n_envs * (pool.n_agents if pool else 1), True)
        steps = history.totals[0] if pool else math.inf  # An `Agent` never stops.
        self.device_state = DeviceState(self._learning, seed, goals, steps)
        rows, key = self._learning.segment_rows, derive_words(seed, "act")
        self.recorder = self._collector = collector_for(
            pool, self._layout.policy_step(n_envs), bound.spaces, rows, key, bound.guidance.signals
        )
        self.follow_totals()
        needs = self._learning.needs
        self._replay = needs if isinstance(needs, Replay) else None
        # A replay schedule looks ahead, and must not count past the end either.
        ahead = self._replay and (self._replay.train_freq, self._replay.target_update_interval or 0)
        self._last_step = 2**31 - 1 - n_envs - max(ahead or (0,))
        self._begin_window(0, 0)

    def _begin_window(self, step: int, episode: int) -> None:
        self._window_start = step, episode
        self._next_due = self._replay.next_due(step) if self._replay else float("inf")

    @property
    def active(self) -> list[bool] | None:
        return self._collector.active

    def start(self, weights: Weights | None) -> None:
        self.device_state.start(weights)
        self._collector.runner.set_weights(self.device_state.weight_leaves)

    def remember(self, data: Transitions) -> None:
        self.device_state.remember(data)
        self._collector.runner.set_weights(self.device_state.weight_leaves)

    def follow_totals(self) -> None:
        totals = self.history.totals_array()
        self.device_state.set_totals(totals)
        self._collector.set_totals(totals)

    def act(self) -> list[Any]:
        history = self.history
        if history.step >= self._last_step:
            raise TrainingError(
                f"Step {history.step:,} is the last that Surefoot's 32-bit counters allow. Save "
                "the policy, and start a new run from it with load= (--load)."
            )
        return self._collector.act(history.step, history.episode)

    def advance(self, n_steps: int, finished: list[Finished]) -> None:
        history = self.history
        history.step += n_steps
        is_complete = self._collector.commit(self._log(finished) if finished else ())
        self.settled = is_complete or self._replay is not None
        if is_complete or (history.step >= self._next_due and self._collector.has_transitions):
            window = Window(*self._window_start, history.step, history.episode)
            self.is_sound = False
            segment = self._collector.take_segment()
            if window.step > window.start_step:  # A vector env may have only been resetting.
                report = self.device_state.learn(segment, window)
                self._collector.runner.set_weights(self.device_state.weight_leaves)
                moment = self._learning.moment_of(window)
                history.add_report(window.step, report, self._learning.reports, moment)
            self.is_sound = True
            self._begin_window(window.step, window.episode)

    def weights(self) -> Weights:
        return self.device_state.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self.device_state.snapshot()
        collector = self._layout.collector_to_stored(self._collector.snapshot())
        snapshot.tree |= {"collector": collector, "window": self._window_start}
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        self.device_state.restore(snapshot)
        self._collector.restore(self._layout.collector_from_stored(snapshot.tree["collector"]))
        self._collector.runner.set_weights(self.device_state.weight_leaves)
        self._begin_window(*snapshot.tree["window"])
        self.settled = self._replay is not None or self._collector.row == 0
