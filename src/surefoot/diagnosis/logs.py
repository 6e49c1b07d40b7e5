"""A run's logs, and what they say about its progress."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.config.merging import flatten
from surefoot.envs.games.settings import PAST
from surefoot.runs.logs.tables import Table
from surefoot.spaces.pair import Spaces

FEWEST_EPISODES = 20
ERRORS_TO_BE_SURE = 3


@dataclass(frozen=True)
class Stretch:
    """The rewards of some episodes."""

    mean: float
    error: float  # Of the mean.

    @classmethod
    def of(cls, rewards: np.ndarray) -> "Stretch":
        """With under two rewards, it is surely above or below nothing."""
        if len(rewards) < 2:
            return cls(float(rewards.sum()), math.inf)
        return cls(float(rewards.mean()), float(rewards.std(ddof=1)) / math.sqrt(len(rewards)))

    def is_above(self, other: "Stretch") -> bool:
        """By more than luck explains."""
        return self.mean - other.mean > ERRORS_TO_BE_SURE * math.hypot(self.error, other.error)


@dataclass(frozen=True)
class Logs:
    """All that a diagnosis goes by. `spaces` is None if the run has no policy yet."""

    config: dict[str, Any]
    tables: Mapping[str, Table]
    spaces: Spaces | None
    began_trained: bool = False
    diverged_at: int | None = None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By dotted key, with each schedule whole."""
        own = {f"algorithm.{key}": value for key, value in self.config["algorithm"].items()}
        return flatten(self.config) | own

    def column(self, table: str, name: str) -> np.ndarray:
        """Its finite values; none if it was never logged."""
        own = self.tables[table]
        values = own.column(name) if name in own.columns else np.zeros(0)
        return values[np.isfinite(values)]

    def lately(self, statistic: str) -> float:
        """Its median over the last quarter of the updates, or NaN."""
        values = self.column("updates", statistic)
        return float(np.median(values[len(values) * 3 // 4 :])) if len(values) else math.nan

    @cached_property
    def steps(self) -> int:
        """As far as the logs go."""
        return int(max(self.column(name, "step").max(initial=0) for name in self.tables))

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each training episode's. In self-play they say nothing, so there are none."""
        agents = self.config.get("agents", {})
        plays_itself = agents.get("others") == PAST or not (
            agents.get("others") or agents.get("learn")
        )
        rewards = self.column("episodes", "reward")
        return rewards[:0] if agents.get("competitive") and plays_itself else rewards

    @cached_property
    def length(self) -> float:
        """Of a typical episode in the second half of the run, or NaN."""
        lengths = self.column("episodes", "length")
        return float(np.median(lengths[len(lengths) // 2 :])) if len(lengths) else math.nan

    @property
    def horizon(self) -> float:
        """How many steps ahead the discount lets the agent look."""
        gamma = self.settings["algorithm.gamma"]
        return 1 / (1 - gamma) if gamma < 1 else math.inf

    def between(self, start: float, end: float) -> Stretch:
        """The episodes that ended between two shares of the run."""
        episodes = self.tables["episodes"]
        share, rewards = episodes.column("step") / max(self.steps, 1), episodes.column("reward")
        return Stretch.of(rewards[(start < share) & (share <= end) & np.isfinite(rewards)])

    @cached_property
    def evaluations(self) -> list[Stretch]:
        """In order."""
        return [
            Stretch(row["mean"], row["std"] / math.sqrt(max(row["episodes"] - 1, 1)))
            for row in self.tables["evals"]
            if {"mean", "std", "episodes"} <= row.keys()
        ]

    @cached_property
    def starts(self) -> list[Stretch]:
        """The first episodes. A few show a quick learner's start, and many a noisy env's."""
        counts = {
            max(len(self.rewards) // part, FEWEST_EPISODES // 2) for part in (1000, 50, 10, 4)
        }
        return [Stretch.of(self.rewards[:count]) for count in sorted(counts)]

    @cached_property
    def is_stalled(self) -> bool:
        """Whether it ended no better than it began. Many symptoms mean nothing otherwise."""
        if len(self.rewards) < FEWEST_EPISODES or self.config.get("limits"):
            return False
        ends = [self.between(0.75, 1), self.between(0.9, 1), *self.evaluations[-1:]]
        if self.began_trained:
            return all(start.is_above(end) for start in self.starts for end in ends)
        return not any(end.is_above(start) for start in self.starts for end in ends)

    @property
    def progress(self) -> str:
        """The reward at the start and at the end, in words."""
        first, last = self.starts[0].mean, self.between(0.75, 1).mean
        return f"the reward went from {first:.4g} to {last:.4g}"
