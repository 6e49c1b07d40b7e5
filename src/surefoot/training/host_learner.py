"""Learning step by step on the host, for the host loop and for `Agent`."""

from abc import ABC, abstractmethod
from typing import Any

from surefoot.envs.pool import Restorable
from surefoot.envs.tally import Finished
from surefoot.kit import Replay
from surefoot.maths.keys import key_data
from surefoot.training.blueprint import Blueprint, Weights
from surefoot.training.collector import Collector
from surefoot.training.history import History
from surefoot.training.loop import Snapshot
from surefoot.training.replay_learning import learning_for
from surefoot.training.trainer import Trainer


class HostLearner(ABC):
    """Acts, has `recorder` told what happened, and then advances."""

    history: History
    recorder: Restorable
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

    def _count(self, n_steps: int, finished: list[Finished]) -> None:
        history = self.history
        history.step += n_steps
        for episode in finished:
            history.add_episode(history.step, episode.reward, episode.length, episode.info)


class SegmentLearner(HostLearner):
    """Fills segments with one compiled call a step, and learns from each with one more."""

    def __init__(self, blueprint: Blueprint, n_envs: int, seed: int, history: History) -> None:
        self.history, totals = history, history.totals_array()
        self._learning = learning_for(blueprint, n_envs, True)
        self.trainer = Trainer(self._learning, seed, totals)
        rows = self._learning.segment_rows
        self.recorder = self._collector = Collector(
            blueprint, n_envs, rows, key_data(seed, "act"), totals
        )
        needs = self._learning.needs
        self._replay = needs if isinstance(needs, Replay) else None
        self._begin_window([0, 0])

    def _begin_window(self, moment: list[int]) -> None:
        self._window_start = moment
        self._next_due = self._replay.next_due(moment[0]) if self._replay else float("inf")

    @property
    def active(self) -> list[bool] | None:
        return self._collector.active

    def start(self, weights: Weights | None) -> None:
        self.trainer.start(weights)

    def act(self) -> list[Any]:
        history = self.history
        return self._collector.act(self.trainer.weight_leaves, history.step, history.episode)

    def advance(self, n_steps: int, finished: list[Finished]) -> None:
        history = self.history
        self._count(n_steps, finished)
        is_complete = self._collector.commit([episode.env for episode in finished])
        self.settled = is_complete or self._replay is not None
        if is_complete or history.step >= self._next_due:
            start, now = self._window_start, [history.step, history.episode]
            self.is_sound = False
            segment = self._collector.take_segment()
            if now[0] > start[0]:  # A vector env may have spent a whole rollout on resetting.
                report = self.trainer.learn(segment, [*start, *now])
                moment = self._learning.moment_of([*start, *now])
                history.add_report(now[0], report, self._learning.reports, moment)
            self.is_sound = True
            self._begin_window(now)

    def weights(self) -> Weights:
        return self.trainer.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self.trainer.snapshot()
        snapshot.tree |= {"collector": self._collector.snapshot(), "window": self._window_start}
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        self.trainer.restore(snapshot)
        self._collector.restore(snapshot.tree["collector"])
        self._begin_window(snapshot.tree["window"])
        self.settled = self._replay is not None or self._collector.row == 0
