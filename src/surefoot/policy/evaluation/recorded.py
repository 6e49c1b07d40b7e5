"""Telling an env that replays recorded data from one that merely has few ways to start.

Both repeat their episodes. Only in the first does an entry of the observation follow an irregular
series that no action changes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.envs.spaces.observations import ObservationCodec
from surefoot.envs.spaces.pair import Spaces
from surefoot.policy.evaluation.results import Evaluation, distinct_episodes
from surefoot.policy.evaluation.scorer import EpisodePlan, Scorer
from surefoot.policy.rules import RulePlayer
from surefoot.rollout.episode_loop import EpisodeLoop, Observer

_MOST_STEPS, _MOST_EPISODES = 100, 3
# One short episode that never varies is more likely a puzzle with a timetable than a history.
_FEWEST_STEPS, _FEWEST_IN_A_LONE_EPISODE = 7, 50
_FEWEST_SIZES_OF_MOVES = 4  # A clock, a calendar or a patrol has fewer.
_ROUNDING = 1e-4  # Of a series' range.


def replays_recorded_data(
    scorer: Scorer, spaces: Spaces, played: Evaluation, plan: EpisodePlan
) -> bool:
    """If the episodes `played` repeat, play a few of them twice at random to see why."""
    pool, distinct = scorer.pool, distinct_episodes(played)
    fewest = _FEWEST_IN_A_LONE_EPISODE if distinct == 1 else _FEWEST_STEPS
    if distinct == len(played.returns) or max(played.lengths) < fewest:
        return False
    if not isinstance(pool, EnvList) or pool.mapping:
        return False
    # The evaluation's env may have other numbers of rows than the policy's `spaces`.
    codec = spaces.with_spaces(pool.observation_space, pool.action_space).observation
    if codec.images or codec.padded:
        return False
    for seed in range(plan.seed, plan.seed + min(distinct, _MOST_EPISODES)):
        first, second = (_entries(pool, codec, seed, n, plan.between_steps) for n in range(2))
        if (steps := min(len(first), len(second))) >= fewest:
            is_unchanged = (first[:steps] == second[:steps]).all(0)
            if any(map(is_irregular, first[:steps, is_unchanged].T)):
                return True
    return False


def is_irregular(series: np.ndarray) -> bool:
    """Whether it goes up and down by many amounts, and is no wave."""
    if not np.ptp(series):
        return False
    series = (series - series.min()) / np.ptp(series)
    moves = np.diff(series)
    sizes = 1 + np.sum(np.diff(np.sort(np.abs(moves))) > _ROUNDING)
    turns = np.count_nonzero(np.diff(np.sign(moves[moves != 0])))
    # Each point of a wave, damped or not, follows from the two before it.
    earlier = np.column_stack([series[:-2], series[1:-1], np.ones(len(series) - 2)])
    errors = earlier @ np.linalg.lstsq(earlier, series[2:], rcond=None)[0] - series[2:]
    return bool(sizes >= _FEWEST_SIZES_OF_MOVES and turns > 1 and np.abs(errors).max() > _ROUNDING)


def _entries(
    pool: EnvList, codec: ObservationCodec, seed: int, play: int, between_steps: Callable[[], None]
) -> np.ndarray:
    """`[steps, entries]`: the start of one episode, in the random play of that number."""
    player, watcher = RulePlayer(Rule(), pool), _Observations(codec)
    player.reseed(0, play)
    loop = EpisodeLoop(pool, player, [watcher])
    with (
        borrowing_global_generators(seed),
        pool.locating_faults(lambda: watcher.count, role="evaluation env"),
    ):
        loop.start([seed])
        while watcher.count < _MOST_STEPS and not watcher.has_ended:
            between_steps()
            loop.step([env == 0 for env in range(pool.size)])
    return np.hstack([watcher.rows.reals, watcher.rows.symbols], dtype=float)[: watcher.count]


class _Observations(Observer):
    """Keeps the first episode's observations, but for its last."""

    def __init__(self, codec: ObservationCodec) -> None:
        self.rows, self.count, self.has_ended = codec.blank(_MOST_STEPS), 0, False
        self._write = codec.writer(self.rows)

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        if not self.has_ended:
            self._write(self.count, observation)
            self.count += 1

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        self.has_ended = bool(terminated or truncated)
        self.on_reset(env, observation, mask)
