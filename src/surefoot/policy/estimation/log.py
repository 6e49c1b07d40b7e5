"""A log as the estimators read it: flat arrays, episode by episode."""

import math
from typing import NamedTuple

import numpy as np

from surefoot.learning.datasets.transitions import Transitions

FEWEST_EPISODES = 5
_LONGEST_STRETCH, _SHORTEST_STRETCH = 1000, 50
_MOST_STEPS, _MOST_NUMBERS = 100_000, 2_000_000


class Steps(NamedTuple):
    """A row for each logged step."""

    states: np.ndarray  # An observation's reals, and then its symbols.
    masks: np.ndarray
    actions: np.ndarray  # An action's choices, and then its reals.
    rewards: np.ndarray
    first: np.ndarray
    terminated: np.ndarray
    after_gap: np.ndarray  # Rows of its episode are missing just before it.

    @staticmethod
    def of(data: Transitions) -> "Steps":
        """A data set's steps. An episode goes on past a gap, since reward is counted by episode."""
        rows, here = data.rows, data.here
        after_gap = np.zeros_like(data.first) if data.after_gap is None else data.after_gap
        return Steps(
            np.hstack([rows.observation.reals, rows.observation.symbols], dtype=np.float32)[here],
            rows.mask[here],
            np.hstack([rows.action.choices, rows.action.reals], dtype=np.float32)[here],
            rows.reward[here],
            data.first & ~after_gap,
            data.terminated,
            after_gap,
        )


class Log:
    """The episodes that an estimate rests on: all, or as many as can be worked through quickly.

    Where actions do not end them, episodes that are long or few are cut into stretches, each of
    which then counts as one. `stretches` is how many of those make an episode.
    """

    def __init__(self, steps: Steps, random: np.random.Generator) -> None:
        lengths = _lengths(steps.first)
        self.mean_return = float(steps.rewards.sum(dtype=float) / len(lengths))
        self.ends_early = bool(
            (lengths[steps.terminated[np.roll(steps.first, -1)]] < max(lengths)).any()
        )
        if not self.ends_early:
            steps = steps._replace(first=_stretched(lengths))
        self.stretches = steps.first.sum() / len(lengths)
        self.steps = steps = _sample(steps, random)

        self.lengths, self.last = _lengths(steps.first), np.roll(steps.first, -1)
        self.episode = np.cumsum(steps.first) - 1
        self.returns = np.bincount(self.episode, steps.rewards)
        self.time = np.arange(len(self.episode)) - np.flatnonzero(steps.first)[self.episode]
        has_ended = steps.terminated[self.last] & self.ends_early
        self.horizons = np.where(has_ended, self.lengths.max(), self.lengths)
        """How long each episode could have lasted."""
        self.steps_left = self.horizons[self.episode] - self.time
        is_longest = self.lengths == self.lengths.max()
        self.has_time_limit = not has_ended[is_longest].all() or is_longest.mean() > 0.05
        self.is_followed = ~self.last & ~np.roll(steps.after_gap, -1)
        """Whether the next row shows what a step led to."""

    def __len__(self) -> int:
        return len(self.episode)


def _lengths(first: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(first), append=len(first))


def _stretched(lengths: np.ndarray) -> np.ndarray:
    """Which steps start a stretch."""
    longest = _LONGEST_STRETCH
    if len(lengths) < FEWEST_EPISODES:
        longest = np.clip(lengths.sum() // (2 * FEWEST_EPISODES), _SHORTEST_STRETCH, longest)
    first = np.zeros(lengths.sum(), bool)
    for start, length in zip(np.cumsum(lengths) - lengths, lengths, strict=True):
        count = math.ceil(length / longest)
        first[start + np.arange(count) * length // count] = True
    return first


def _sample(steps: Steps, random: np.random.Generator) -> Steps:
    """A random sample of whole episodes, if the log is too large."""
    most = min(_MOST_STEPS, _MOST_NUMBERS // max(steps.states.shape[1], 1))
    if len(steps.first) <= most:
        return steps
    count = steps.first.sum()
    is_kept = random.permutation(count) < max(count * most / len(steps.first), 4 * FEWEST_EPISODES)
    return Steps(*(own[is_kept[np.cumsum(steps.first) - 1]] for own in steps))
