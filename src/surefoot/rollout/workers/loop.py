"""The learner's side of a run with workers.

The policy gets a new version each time that the learner has taken as many segments as there are
workers. A segment's lag is the number of versions since the oldest one that acted in it.
"""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.envs.goals import Goals
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.source import EnvSource
from surefoot.kit import Replay, Rollouts
from surefoot.kit.experience import group_size_of
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.segment import segment_layout
from surefoot.native.machine_function import NativeFunction
from surefoot.native.policy_step import Segment
from surefoot.rollout.history import History
from surefoot.rollout.loop import Loop, StopAt
from surefoot.rollout.workers.messages import CollectRequest, Rollout
from surefoot.rollout.workers.planning import shard_envs
from surefoot.rollout.workers.pool import WorkerPool
from surefoot.rollout.workers.segments import invalidated, side_by_side, steps_by_row
from surefoot.rollout.workers.shipping import Job, pack
from surefoot.runs.checkpoints import Snapshot
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")


class WorkerLoop(Loop):
    """A loop whose workers collect. Steps count once their rollout is taken, so it is settled.

    A synchronous one learns from a segment of each worker, in their order, so timing never changes
    the bits. With replay, or an algorithm that tolerates lag, it takes whichever come first, so a
    slow worker holds nobody up. Workers get requests only while the learner lacks segments, so
    under two for each are held.
    """

    kind = "workers"

    def __init__(
        self,
        bound: BoundAlgorithm,
        source: EnvSource,
        settings: RunSettings,
        history: History,
        goals: Goals | None,
        mapping: PolicyMapping | None,
    ) -> None:
        self._history, self._settings, self._bound = history, settings, bound
        self._shards = shard_envs(settings)
        self._n_agents = mapping.n_agents if mapping else 1
        needs, n_envs = bound.algorithm.experience(), settings.env.n_envs
        self._replays = isinstance(needs, Replay)
        self._is_synchronous, self._width = not self._replays, 0
        if isinstance(needs, Rollouts) and needs.tolerates_lag:
            # Any worker's segment may stand in any place, so each is padded to the widest.
            self._is_synchronous, self._width = False, self._shards[0].n_envs * self._n_agents
            n_envs = len(self._shards) * self._shards[0].n_envs
        self._learning = learning_for(bound, n_envs * self._n_agents, True)
        self._device_state = DeviceState(self._learning, settings.seed, goals, history.totals[0])
        self._device_state.set_totals(history.totals_array())
        self._layout = segment_layout(bound)
        self._workers = self._make_workers(self._describe_job(source, mapping))
        self.n_workers = len(self._shards)
        self._saved_workers: dict[str, Any] | None = None  # Once their envs are closed.
        self._version = self._dropped = 0
        self._taken = 0  # Segments for replay, since the last version.
        self._has_gap = [False] * self.n_workers  # Whether each one's last segment was dropped.
        self._published_version, self._published = -1, list[np.ndarray]()

    def _make_workers(self, job: Job) -> WorkerPool:
        return WorkerPool(self._settings, pack(job))

    def _widths(self) -> set[int]:
        """The numbers of envs that workers run the policy for."""
        return {shard.n_envs for shard in self._shards}

    def _describe_job(self, source: EnvSource, mapping: PolicyMapping | None) -> Job:
        settings, bound = self._settings, self._bound
        steps = {width: self._layout.policy_step(width) for width in self._widths()}
        is_native = all(isinstance(step.function, NativeFunction) for step in steps.values())
        engine = "jax" if bound.weight_bundle.joins else "native"  # So that the weights will fit.
        return Job(
            policy_steps=steps if is_native else None,
            model=None if is_native else (bound.algorithm, bound.setup.network, engine),
            spaces=bound.spaces.to_data(),
            source=source,
            mapping=mapping,
            reductions=settings.log.info,
            signals=bound.guidance.signals,
            seed=settings.seed,
            group_size=group_size_of(bound.algorithm.experience()),
            rows=settings.parallel.segment_steps if self._replays else self._learning.segment_rows,
            uses_x64=bool(jax.config.read("jax_enable_x64")),
        )

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        self._workers.launch(self._shards)
        self._device_state.start(weights, data)
        self._workers.open(self._collect_request(), None)

    def restore(self, snapshot: Snapshot) -> str | None:
        self._workers.launch(self._shards)
        self._device_state.restore(snapshot)
        self._version = snapshot.tree["version"]
        if not self._is_synchronous:
            self._dropped = snapshot.tree["dropped"]
        if self._replays:
            self._has_gap = snapshot.tree["has_gap"]
        return self._reopen(_converted(snapshot.tree["crew"], self._layout.collector_from_stored))

    def _reopen(self, saved: dict[str, Any]) -> str | None:
        if self.replay_obstacle:
            saved["states"] = [state and state | {"envs": None} for state in saved["states"]]
        why_afresh = self._workers.open(self._collect_request(), saved)
        return self.replay_obstacle or why_afresh

    def keep_output_in(self, folder: Path) -> None:
        self._workers.output.release(folder / "workers")

    def _collect_request(self) -> CollectRequest:
        if self._published_version != self._version:
            self._published = [np.array(x) for x in self._device_state.weight_leaves]
            self._published_version = self._version
        history = self._history
        return CollectRequest(
            history.step, history.episode, history.spans, self._version, self._published
        )

    def _assign(self) -> None:
        delivered = {rollout.worker for rollout in self._workers.rollouts}
        for index in self._workers.idle():
            if not (self._is_synchronous and index in delivered):
                self._workers.assign(index, self._collect_request())

    def advance(self, limit: StopAt) -> None:
        history, deadline = self._history, time.monotonic() + limit.seconds
        self._workers.output.release(None)
        if history.follow_clock():
            self._device_state.set_totals(history.totals_array())
        take = self._take_for_replay if self._replays else self._take_for_update
        while True:
            if not take():
                self._workers.replace_failed(self._collect_request)
                self._assign()
                self._workers.poll()
                self._assign()  # Before learning, so that those who may collect meanwhile do.
            if (
                history.step >= limit.settled_step
                or history.episode >= limit.episode
                or history.updates >= limit.update
                or time.monotonic() > deadline
            ):
                return

    def _take_for_update(self) -> bool:
        """Learn from as many segments as there are workers. False if too few have come."""
        waiting, count = self._workers.rollouts, len(self._shards)
        for position, rollout in enumerate(waiting):
            if self._drops(rollout):
                self._count([waiting.pop(position)])
                return True
        if len(waiting) < count:
            return False
        taken = sorted(waiting[:count], key=lambda rollout: rollout.worker)
        del waiting[:count]
        segment = side_by_side([rollout.segment for rollout in taken], self._width)
        self._learn(segment, self._count(taken), max(map(self._lag, taken)))
        self._version += 1
        return True

    def _take_for_replay(self) -> bool:
        """Learn from one segment, if any has come. Its updates all run, which holds their ratio."""
        if not self._workers.rollouts:
            return False
        rollout = self._workers.rollouts.pop(0)
        segment, worker, lag = rollout.segment, rollout.worker, self._lag(rollout)
        window = self._count([rollout])
        if self._has_gap[worker]:  # No return or sequence may run across what was dropped.
            self._layout.seen.views(segment["seen"]).first[0] = True
        self._has_gap[worker] = self._drops(rollout)
        if self._has_gap[worker]:
            segment, lag = invalidated(segment), self._settings.parallel.max_lag
        first_env = self._shards[worker].first_env * self._n_agents
        self._learn(segment, window._replace(first_env=first_env), lag)
        self._taken = (self._taken + 1) % len(self._shards)
        if self._taken == 0:
            self._version += 1
        return True

    def _lag(self, rollout: Rollout) -> int:
        return self._version - rollout.version

    def _drops(self, rollout: Rollout) -> bool:
        """Whether it is too old to learn from. If so, it is counted as dropped."""
        if self._lag(rollout) <= self._settings.parallel.max_lag:
            return False
        if not self._dropped:
            logger.warning(
                "Worker %d is so far behind the others that a segment of it was dropped. If "
                "dropped_segments keeps growing in the statistics, raise parallel.max_lag.",
                rollout.worker,
            )
        self._dropped += 1
        return True

    def _count(self, rollouts: Sequence[Rollout]) -> Window:
        """Add their steps and episodes to the history. Gives their window."""
        history, steps = self._history, steps_by_row(rollouts)
        before = history.step, history.episode
        episodes = (episode for rollout in rollouts for episode in rollout.episodes)
        for row, _, reward, length, info in sorted(episodes, key=lambda episode: episode[:2]):
            history.add_episode(history.step + steps[row], reward, length, info)
        history.step += steps[-1]
        history.has_masks |= any(rollout.has_masks for rollout in rollouts)
        return Window(*before, history.step, history.episode)

    def _learn(self, segment: Segment, window: Window, lag: int) -> None:
        """Learn from a segment that has been counted."""
        if window.step == window.start_step:  # A vector env may have only been resetting.
            return
        self.is_sound = False
        report = self._device_state.learn(segment, window)
        moment = self._learning.moment_of(window)
        extra = self._statistics(lag)
        self._history.add_report(window.step, report, self._learning.reports, moment, extra)
        self.is_sound = True

    def _statistics(self, lag: int) -> dict[str, float]:
        restarts: dict[str, float] = {"worker_restarts": self._workers.restarts}
        if self._is_synchronous:
            return restarts
        return {"policy_lag": lag, "dropped_segments": self._dropped, **restarts}

    def set_envs(self, name: str, value: Any) -> None:
        self._workers.call_envs("set_envs", name, value)

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        shards = self._workers.call_envs("call_envs", name, arguments)
        return [result for shard in shards for result in shard]

    def weights(self) -> Weights:
        return self._device_state.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self._device_state.snapshot()
        saved = self._saved_workers or self._workers.snapshot()
        snapshot.tree |= self._stored(saved) | {"version": self._version}
        if not self._is_synchronous:
            snapshot.tree["dropped"] = self._dropped
        if self._replays:
            snapshot.tree["has_gap"] = self._has_gap
        return snapshot

    def _stored(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {"crew": _converted(saved, self._layout.collector_to_stored)}

    def close_envs(self) -> None:
        if self._workers.are_running:
            self._saved_workers = self._workers.snapshot()
            self._workers.close(self._settings.parallel.timeout)

    def close(self) -> None:
        self._workers.close()


def _converted(saved: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """The worker pool's snapshot, with each collector converted to or from its stored form."""
    states = [each and each | {"collector": convert(each["collector"])} for each in saved["states"]]
    return saved | {"states": states}
