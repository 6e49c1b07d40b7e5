"""Hindsight experience replay (Andrychowicz et al., 2017), with goals from the episode's future.

Each episode is stored again several times, in pieces. A piece's goal is where it ended.
So every step gets a goal drawn evenly from the steps after it, and n-step returns stay whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from surefoot.core.seeds import derive_seed
from surefoot.envs.goals import Goals
from surefoot.envs.wrappers.goals import ACHIEVED, DESIRED
from surefoot.kit import Batch
from surefoot.learning.segment import SegmentLayout
from surefoot.native.policy_step import TERMINATED, TRUNCATED, VALID, Segment

COPIES = 4
_LONGEST_EPISODE = 1000  # A longer one is taken in parts.


@dataclass
class Arrivals:
    """Which of `compute_reward`'s values end an episode, as the real episodes have shown.

    If a goal ends a real episode but not a copy, the copies teach that arriving earns nothing.
    """

    lowest_that_ended: float = np.inf
    highest_that_went_on: float = -np.inf

    def note(self, ended: np.ndarray, went_on: np.ndarray) -> None:
        """Take in the rewards of steps that ended in success, and of steps that did not end."""
        self.lowest_that_ended = ended.min(initial=self.lowest_that_ended)
        self.highest_that_went_on = went_on.max(initial=self.highest_that_went_on)

    def would_end(self, rewards: np.ndarray) -> np.ndarray:
        """Which rewards would end an episode: none, unless the reward has always told."""
        lowest = self.lowest_that_ended
        return (rewards >= lowest) & (lowest > self.highest_that_went_on)


class Hindsight:
    """Relabels episodes as they end. Until then it holds each env's, as rows of segments."""

    def __init__(self, goals: Goals, layout: SegmentLayout, n_envs: int, seed: int) -> None:
        self._goals, self._layout, self._seed = goals, layout, seed
        self._episodes: list[list[tuple[Segment, int, int]]] = [[] for _ in range(n_envs)]
        self._arrivals = Arrivals()

    def take(self, segment: Segment, first_env: int, step: int) -> Iterator[Batch]:
        """The relabelled copies of the episodes that end in a segment."""
        for row, outcomes in enumerate(segment["outcome"].tolist()):
            for column, outcome in enumerate(outcomes):
                if not outcome[VALID]:
                    continue
                episode = self._episodes[env := first_env + column]
                episode.append((segment, row, column))
                if outcome[TERMINATED] or outcome[TRUNCATED] or len(episode) >= _LONGEST_EPISODE:
                    seed = derive_seed(self._seed, "hindsight", step, row, env)
                    batch = self._layout.batch(_joined(episode))
                    episode.clear()
                    random = np.random.default_rng(seed)
                    yield relabelled(batch, self._goals, self._arrivals, random)

    def snapshot(self) -> dict[str, Any]:
        """The unfinished episodes, and what is known of arriving."""
        episodes = [_joined(rows) if rows else None for rows in self._episodes]
        known = self._arrivals.lowest_that_ended, self._arrivals.highest_that_went_on
        return {"episodes": episodes, "arrivals": np.array(known)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self._arrivals = Arrivals(*snapshot["arrivals"])
        for episode, stored in zip(self._episodes, snapshot["episodes"], strict=True):
            if stored:
                segment = jax.tree.map(np.array, stored)
                episode[:] = [(segment, row, 0) for row in range(len(segment["outcome"]))]


def _joined(rows: list[tuple[Segment, int, int]]) -> Segment:
    segments, *places = zip(*rows, strict=True)

    def gather(*arrays: np.ndarray) -> np.ndarray:
        return np.array([x[row, env] for x, row, env in zip(arrays, *places, strict=True)])[:, None]

    return jax.tree.map(gather, *segments)


def relabelled(
    episode: Batch, goals: Goals, arrivals: Arrivals, random: np.random.Generator
) -> Batch:
    """`COPIES` of a `[T, 1]` episode, end to end, with other goals and their rewards."""
    achieved, desired = (goals.read(episode.next_seen.observation, x) for x in (ACHIEVED, DESIRED))
    signals = np.asarray(episode.signals)[:, 0].tolist()
    infos = [
        {key: x for key, x in zip(goals.info_keys, row, strict=False) if not math.isnan(x)}
        for row in signals
    ]
    goal_reward = goals.rewards(achieved, desired, infos)
    # What does not depend on the goal, such as a crash and its cost, happened all the same.
    other_reward = np.asarray(episode.reward)[:, 0] - goal_reward
    ended = np.asarray(episode.terminated)[:, 0]
    failed = ended.copy()
    for step in np.flatnonzero(failed):
        success, goal, info = signals[step][-1], desired[[step]], [infos[step]]
        is_perfect = math.isnan(success) and goal_reward[step] == goals.rewards(goal, goal, info)[0]
        arrived = success > 0 or is_perfect or goals.endings(achieved[[step]], goal, info)[0]
        failed[step] = not arrived
    if not goals.tells_endings:
        arrivals.note(goal_reward[ended & ~failed], goal_reward[~ended])

    steps = np.tile(np.arange(len(goal_reward)), COPIES)
    starts = np.asarray(episode.seen.first)[:, 0]
    futures = np.concatenate([_futures(starts, random) for _ in range(COPIES)])
    question = achieved[steps], achieved[futures], infos * COPIES
    paid = goals.rewards(*question)
    terminated = failed[steps] | arrivals.would_end(paid) | goals.endings(*question)
    truncated = (steps == futures) & ~terminated
    copies = jax.tree.map(lambda x: x[steps], episode)
    for seen in (copies.seen, copies.next_seen):
        goals.set_desired(seen.observation, achieved[futures])
    first: Any = np.roll(terminated | truncated, 1)[:, None]
    return replace(
        copies,
        seen=replace(copies.seen, first=first),
        reward=(other_reward[steps] + paid)[:, None],
        terminated=terminated[:, None],
        truncated=truncated[:, None],
    )


def _futures(first: np.ndarray, random: np.random.Generator) -> list[int]:
    """For each step, the last step of its piece. No piece runs on past a restart of the env."""
    futures: list[int] = []
    for end in [*np.flatnonzero(first), len(first)]:
        while (start := len(futures)) < end:
            last = int(random.integers(start, end))
            futures += [last] * (last + 1 - start)
    return futures
