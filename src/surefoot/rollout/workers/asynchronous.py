"""Learning from whichever workers answer first, so that a slow one holds nobody up.

The policy gets a new version each time that the learner has taken as many segments as there are
workers. A segment's lag is the number of versions since the oldest one that acted in it.
"""

import logging
from typing import Any

from surefoot.learning.segment import segment_layout
from surefoot.rollout.workers.loop import WorkerLoop
from surefoot.rollout.workers.messages import Rollout
from surefoot.rollout.workers.segments import invalidated, side_by_side
from surefoot.runs.checkpoints import Snapshot

logger = logging.getLogger("surefoot")


class AsynchronousLoop(WorkerLoop):
    """A loop that does not wait for every worker.

    Workers get requests only while the learner lacks segments, so under two for each are held.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._dropped = 0

    def _workers_to_assign(self) -> list[int]:
        return self._workers.idle()

    def _lag(self, rollout: Rollout) -> int:
        return self._version - rollout.version

    def _is_stale(self, rollout: Rollout) -> bool:
        return self._lag(rollout) > self._settings.parallel.max_lag

    def _note_dropped(self, rollout: Rollout) -> None:
        if not self._dropped:
            logger.warning(
                "Worker %d is so far behind the others that a segment of it was dropped. If "
                "dropped_segments keeps growing in the statistics, raise parallel.max_lag.",
                rollout.worker,
            )
        self._dropped += 1

    def _figures(self, lag: int) -> dict[str, int]:
        return {"policy_lag": lag, "dropped_segments": self._dropped}

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        snapshot.tree["dropped"] = self._dropped
        return snapshot

    def restore(self, snapshot: Snapshot) -> str | None:
        self._dropped = snapshot.tree["dropped"]
        return super().restore(snapshot)


class LaggedRolloutLoop(AsynchronousLoop):
    """The loop for on-policy learning that tolerates lag. An update takes a segment per worker."""

    def _columns(self) -> int:
        return len(self._shards) * self._shards[0].n_envs * self._n_agents

    def _take_rollouts(self) -> bool:
        waiting, count = self._workers.rollouts, len(self._shards)
        for position, rollout in enumerate(waiting):
            if self._is_stale(rollout):
                self._note_dropped(waiting.pop(position))
                self._count([rollout])
                return True
        if len(waiting) < count:
            return False
        taken = sorted(waiting[:count], key=lambda rollout: rollout.worker)
        del waiting[:count]
        segment = side_by_side([rollout.segment for rollout in taken], self._columns() // count)
        self._learn(segment, self._count(taken), self._figures(max(map(self._lag, taken))))
        self._version += 1
        return True


class ReplayLoop(AsynchronousLoop):
    """The loop for replay. A segment's updates all run before the next, which holds their ratio."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._taken = 0  # Segments, since the last version.
        self._has_gap = [False] * len(self._shards)

    def _take_rollouts(self) -> bool:
        if not self._workers.rollouts:
            return False
        rollout = self._workers.rollouts.pop(0)
        segment, worker, lag = rollout.segment, rollout.worker, self._lag(rollout)
        window = self._count([rollout])
        if self._has_gap[worker]:  # No return or sequence may run across what was dropped.
            segment_layout(self._bound).seen.views(segment["seen"]).first[0] = True
        self._has_gap[worker] = self._is_stale(rollout)
        if self._has_gap[worker]:
            self._note_dropped(rollout)
            segment, lag = invalidated(segment), self._settings.parallel.max_lag
        window = window._replace(first_env=self._shards[worker].first_env * self._n_agents)
        self._learn(segment, window, self._figures(lag))
        self._taken = (self._taken + 1) % len(self._shards)
        if self._taken == 0:
            self._version += 1
        return True

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        snapshot.tree["has_gap"] = self._has_gap
        return snapshot

    def restore(self, snapshot: Snapshot) -> str | None:
        self._has_gap = snapshot.tree["has_gap"]
        return super().restore(snapshot)
