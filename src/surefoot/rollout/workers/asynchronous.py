"""Learning from whichever workers deliver first, so that a slow one holds nobody up.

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
    """Workers get orders only while the learner lacks segments: under two for each are held."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._dropped = 0

    def _workers_to_assign(self) -> list[int]:
        return self._crew.idle()

    def _lag(self, delivery: Rollout) -> int:
        return self._version - delivery.version

    def _is_stale(self, delivery: Rollout) -> bool:
        return self._lag(delivery) > self._settings.parallel.max_lag

    def _note_dropped(self, delivery: Rollout) -> None:
        if not self._dropped:
            logger.warning(
                "Worker %d is so far behind the others that a segment of it was dropped. If "
                "dropped_segments keeps growing in the statistics, raise parallel.max_lag.",
                delivery.worker,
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
    """An update has as many segments as there are workers, so its size is as without them."""

    def _columns(self) -> int:
        return len(self._shares) * self._shares[0].n_envs * self._seats

    def _take_deliveries(self) -> bool:
        waiting, count = self._crew.deliveries, len(self._shares)
        for position, delivery in enumerate(waiting):
            if self._is_stale(delivery):
                self._note_dropped(waiting.pop(position))
                self._count([delivery])
                return True
        if len(waiting) < count:
            return False
        taken = sorted(waiting[:count], key=lambda delivery: delivery.worker)
        del waiting[:count]
        segment = side_by_side([delivery.segment for delivery in taken], self._columns() // count)
        self._learn(segment, self._count(taken), self._figures(max(map(self._lag, taken))))
        self._version += 1
        return True


class ReplayLoop(AsynchronousLoop):
    """Every update that falls due in a segment runs before the next, which holds the ratio."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._taken = 0  # Segments, since the last version.
        self._has_gap = [False] * len(self._shares)

    def _take_deliveries(self) -> bool:
        if not self._crew.deliveries:
            return False
        delivery = self._crew.deliveries.pop(0)
        segment, worker, lag = delivery.segment, delivery.worker, self._lag(delivery)
        window = self._count([delivery])
        if self._has_gap[worker]:  # No return or sequence may run across what was dropped.
            segment_layout(self._bound).seen.views(segment["seen"]).first[0] = True
        self._has_gap[worker] = self._is_stale(delivery)
        if self._has_gap[worker]:
            self._note_dropped(delivery)
            segment, lag = invalidated(segment), self._settings.parallel.max_lag
        window = window._replace(first_env=self._shares[worker].first_env * self._seats)
        self._learn(segment, window, self._figures(lag))
        self._taken = (self._taken + 1) % len(self._shares)
        self._version += self._taken == 0
        return True

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        snapshot.tree["has_gap"] = self._has_gap
        return snapshot

    def restore(self, snapshot: Snapshot) -> str | None:
        self._has_gap = snapshot.tree["has_gap"]
        return super().restore(snapshot)
