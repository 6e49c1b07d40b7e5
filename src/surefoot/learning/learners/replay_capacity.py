"""How much of `buffer_size` a run sets aside: what its steps need, and more as it goes on."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import jax

from surefoot.core.machine import check_fits_in_memory, total_memory
from surefoot.kit import Dataset
from surefoot.learning.compute.stored_shapes import LONGEST_SEGMENT
from surefoot.learning.guidance.hindsight import COPIES
from surefoot.learning.learners.base import Learning
from surefoot.learning.learners.off_policy import OffPolicyLearning
from surefoot.learning.replay.buffer import ReplayState

logger = logging.getLogger("surefoot")

# Each capacity is compiled for, so short runs share one, and a long run takes few.
_LEAST_BYTES, _GROWTH = 32 * 2**20, 4
_MOST_OF_MEMORY = 0.7  # While it grows, the old arrays take a quarter as much again.


class ReplayCapacity:
    """Chooses a run's capacities. Replay wraps only at the last, so they change no result."""

    def __init__(self, learning: OffPolicyLearning, steps: float, has_hindsight: bool) -> None:
        """Refuses a run whose `steps` cannot fit. They are infinite where they are not known."""
        self.buffer_size = learning.buffer.needs.buffer_size
        device: Any = jax.default_device.value or next(iter(jax.devices()))
        figures = None if learning.frames_on_host else device.memory_stats()
        memory, each = (figures or {}).get("bytes_limit") or total_memory(), learning.bytes_each
        self._most = min(max(int(_MOST_OF_MEMORY * memory / each), 1), self.buffer_size)
        self._least = min(max(_LEAST_BYTES // learning.buffer.bytes_each, 1), self._most)
        self._has_warned = False

        planned, remedy = 0, "Lower buffer_size."
        if isinstance(learning.needs, Dataset):
            planned, remedy = self.buffer_size, "Keep fewer episodes of the data."
        elif math.isfinite(steps):
            stored = int(steps) + 4 * LONGEST_SEGMENT * learning.n_envs  # The last may overshoot.
            planned = min(stored * (1 + COPIES if has_hindsight else 1), self.buffer_size)
        subject = f"A replay buffer of {planned:,} transitions"
        check_fits_in_memory(planned * each, subject, remedy, memory)
        self._planned = planned
        self.most_bytes = (planned or self._most) * each

    def capacity(self, count: int = 0) -> int:
        """The capacity to hold `count` transitions, as far as that can be done."""
        if self._planned > 0 and count <= self._planned:
            return max(self._planned, self._least)
        capacity = self._most
        while capacity // _GROWTH >= max(count, self._least):
            capacity //= _GROWTH
        return max(capacity, self._planned)

    def to_restore(self, arrays: Mapping[str, Any]) -> int:
        """The capacity for a stored replay. If it has wrapped, its slots depend on its size."""
        count, held = int(arrays["replay.count"]), len(arrays["replay.rows.0"])
        return held if count > held else max(self.capacity(count), held)

    def to_add(self, replay: ReplayState, more: int) -> int:
        """The capacity for a replay that is about to take `more` transitions."""
        count, capacity = int(replay.count), replay.capacity
        if count + more <= capacity:
            return capacity
        if count <= capacity < (larger := self.capacity(count + more)):
            return larger
        if capacity < self.buffer_size and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Replay keeps the last %s transitions, and not buffer_size's %s, which would not "
                "fit in memory.",
                f"{capacity:,}",
                f"{self.buffer_size:,}",
            )
        return capacity


def replay_capacity_for(
    learning: Learning, steps: float, has_hindsight: bool = False
) -> ReplayCapacity | None:
    """What chooses the capacities of a run's replay; None if it has none."""
    if not isinstance(learning, OffPolicyLearning):
        return None
    return ReplayCapacity(learning, steps, has_hindsight)
