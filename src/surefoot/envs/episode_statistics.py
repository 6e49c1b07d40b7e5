"""Adding up an episode: its reward, its length, and the env's own measures from `info`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from surefoot.envs.compatibility.info import LOOKALIKE, dotted_keys, look_up, lookalikes
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.compatibility.values import read_number
from surefoot.envs.spaces.writers import BadValueError
from surefoot.envs.wrappers.rewards import PAID, REPEATED

Reduction = Literal["sum", "mean", "last", "max", "min"]
SUCCESS = "is_success"


@dataclass(slots=True)
class Finished:
    """An episode that has just ended. `info` leaves out a measure that no step gave."""

    env: int
    reward: float
    length: int
    info: dict[str, float]


def read_measures(
    info: Mapping[str, Any], keys: Mapping[str, str], ended: bool
) -> dict[str, float]:
    """The entries of one step's `info` that its episode's statistics need.

    `keys` gives each one's reduction, which also joins the steps of a repeated action.
    """
    measures = {}
    for key in (*keys, SUCCESS, PAID, CUT_SHORT) if ended else keys:
        if (value := look_up(info, key)) is not None:
            try:
                measures[key] = read_number(value, f"To be logged, info['{key}']")
            except BadValueError:
                if key in keys:  # One that nobody asked for may hold anything.
                    raise
        elif info and (key in keys or key == SUCCESS):
            for name in lookalikes(key, tuple(dotted_keys(info))):
                measures[LOOKALIKE + name] = 0.0
    if keys and REPEATED in info:
        steps = [read_measures(own, keys, ended=False) for own in info[REPEATED]]
        joined = EpisodeStatistics(keys)
        for step in steps:
            joined.add(0.0, step)
        for key, value in joined.so_far().info.items():
            if measures.get(key) == steps[-1].get(key):  # Or else a later wrapper has set it.
                measures[key] = value
    return measures


class EpisodeStatistics:
    """The reward, length and measures of one env's episode so far."""

    __slots__ = ("length", "measures", "reductions", "reward")

    def __init__(self, reductions: Mapping[str, str]) -> None:
        self.reductions = reductions
        self.reward, self.length = 0.0, 0
        self.measures: dict[str, tuple[float, int]] = {}  # The value so far, and its count.

    def add(self, reward: float, measures: dict[str, float] | None) -> None:
        """Count one step."""
        self.reward += reward
        self.length += 1
        if measures:
            self.add_measures(measures)

    def add_measures(self, measures: dict[str, float]) -> None:
        """The part of `add` that most steps do not need."""
        for key, value in measures.items():
            so_far, count = self.measures.get(key, (value, 0))
            if count:
                value = _COMBINE[self.reductions.get(key, "last")](so_far, value)
            self.measures[key] = value, count + 1

    def so_far(self, env: int = 0) -> Finished:
        """The episode as it stands. A step without a measure counts as 0, except for `last`."""
        info = {}
        for key, (value, count) in self.measures.items():
            reduction = self.reductions.get(key, "last")
            if reduction == "mean":
                value /= max(self.length, count)
            elif reduction != "last" and count < self.length:
                value = _COMBINE[reduction](value, 0.0)
            info[key] = value
        return Finished(env, info.pop(PAID, self.reward), self.length, info)

    def finish(self, env: int) -> Finished:
        """Close the episode, and start counting the next."""
        finished = self.so_far(env)
        self.reward, self.length, self.measures = 0.0, 0, {}
        return finished


_COMBINE: dict[str, Callable[[float, float], float]] = {
    "sum": float.__add__,
    "mean": float.__add__,
    "last": lambda _, value: value,
    "max": max,
    "min": min,
}
