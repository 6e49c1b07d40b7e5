"""When a run has reached its score: one rule for every library, in the standard library alone."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

Play = Callable[[int, int], Sequence[float]]
"""The greedy returns of the present policy, given a first seed and a number of episodes."""
_FIRST_EPISODES, _EPISODES = 5, 30
_FIRST_SEED = 1_000_000
_LEAST_GAP, _GAP_SHARE = 0.25, 0.1


class Referee:
    """A clock, which stops while a policy is judged. It looks after each tenth more of time."""

    def __init__(self, score: float, began: float) -> None:
        """`began` is when the process was started, by `time.time`."""
        self._score, self._began = score, began
        self._seed, self._next_look = _FIRST_SEED, 0.0
        self.result: dict[str, Any] = {"arrived": False}

    @property
    def seconds(self) -> float:
        return time.time() - self._began

    @property
    def is_due(self) -> bool:
        return self.seconds >= self._next_look

    def judge(self, play: Play, steps: int, seconds: float) -> bool:
        """Whether the policy that the run had at `seconds` averages the score on new episodes.

        The clock goes on from there. A few poor episodes spare playing the rest.
        """
        returns = [*play(self._seed, _FIRST_EPISODES)]
        if fmean(returns) >= self._score:
            returns += play(self._seed + _FIRST_EPISODES, _EPISODES - _FIRST_EPISODES)
        mean = fmean(returns)
        arrived = mean >= self._score
        self.result = {"arrived": arrived, "seconds": seconds, "steps": steps, "score": mean}
        self._seed += _EPISODES
        self._began = time.time() - seconds
        self._next_look = seconds + max(_LEAST_GAP, _GAP_SHARE * seconds)
        return arrived
