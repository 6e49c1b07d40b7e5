"""Making transitions from an env's own observations and actions, one step at a time."""

from typing import Any

import numpy as np

from surefoot.envs.spaces.writers import BadValueError
from surefoot.kit import Spaces
from surefoot.learning.datasets.transitions import Rows, Transitions, first_forbidden


class Recording:
    """Transitions in the making. Call `begin` for each episode, and `add` for each step."""

    def __init__(self, spaces: Spaces, block_size: int = 256) -> None:
        self._spaces, self._block_size = spaces, block_size
        self._blocks: list[Rows] = []
        self._starts, self._acts, self._ends = list[bool](), list[bool](), list[bool]()

    def __len__(self) -> int:
        return len(self._starts)

    def begin(self, observation: Any, mask: Any) -> None:
        """Take an episode's first observation."""
        self._show(observation, mask, starts=True, is_final=False)

    def add(
        self,
        action: Any,
        reward: float,
        observation: Any,
        mask: Any,
        terminated: bool,
        ended: bool,
        duration: float = 1.0,
    ) -> None:
        """Take the action at the last observation, and what it led to."""
        self.act(action, reward, terminated, duration)
        self._show(observation, mask, starts=False, is_final=ended)

    def act(self, action: Any, reward: float, terminated: bool, duration: float) -> None:
        """Take an episode's last action, where nothing shows what it led to."""
        rows, row = self._blocks[-1], (len(self) - 1) % self._block_size
        choices, reals = self._spaces.action.encode(action)
        rows.action.choices[row], rows.action.reals[row], rows.reward[row] = choices, reals, reward
        rows.duration[row] = duration
        if choices.size and first_forbidden(rows, np.array([row]), self._spaces) is not None:
            raise BadValueError(f"The action {action!s:.80} is one that its mask forbids")
        self._acts[-1], self._ends[-1] = True, terminated

    def _show(self, observation: Any, mask: Any, starts: bool, is_final: bool) -> None:
        if not (row := len(self) % self._block_size):
            self._blocks.append(Rows.blank(self._spaces, self._block_size))
            self._write = self._spaces.observation.writer(self._blocks[-1].observation)
        self._write(row, observation)
        if (flat := self._spaces.read_mask(observation, mask, is_final)) is not None:
            self._blocks[-1].mask[row] = flat
        self._starts.append(starts)
        self._acts.append(False)
        self._ends.append(False)

    def finish(self) -> Transitions:
        """All that was recorded. An unfinished episode is cut."""
        flags = (np.array(values, bool) for values in (self._starts, self._acts, self._ends))
        return Transitions.linked(Rows.joined(*self._blocks), np.arange(len(self)), *flags)
