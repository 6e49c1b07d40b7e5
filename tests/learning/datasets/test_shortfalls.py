"""Which logged episodes count as worse than the best."""

import numpy as np
import pytest

from surefoot.learning.datasets.shortfalls import shortfalls


def of_episodes(rewards, terminated=True, starts=None):
    lengths = np.array([len(own) for own in rewards])
    steps = np.concatenate([np.arange(length) for length in lengths])
    ends = (steps == np.repeat(lengths - 1, lengths)) & terminated
    starts = np.zeros((len(rewards), 0)) if starts is None else np.array(starts, float)
    return shortfalls(np.concatenate(rewards), steps == 0, ends, starts)[steps == 0]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_two_kinds_of_play_lie_two_deviations_apart_in_any_unit(unit):
    found = of_episodes([[unit] * 4, [unit] * 4, [-unit] * 4, [-unit] * 4])
    assert found == pytest.approx([0, 0, 2 * 0.5, 2 * 0.5], rel=0.01)


def test_a_short_episode_is_worse_only_if_it_terminated():
    rewards = [[1.0] * 100, [1.0] * 100, [1.0] * 10]
    assert of_episodes(rewards)[2] > 1
    assert of_episodes(rewards, terminated=False) == pytest.approx([0, 0, 0], abs=1e-6)


def test_what_the_first_observation_explains_is_not_held_against_an_episode():
    sizes = np.repeat([1, 5, 50], 4)
    rewards = [[size - (number % 2)] * 4 for number, size in enumerate(sizes)]
    assert of_episodes(rewards, starts=sizes[:, None]) == pytest.approx([0, 1] * 6, abs=0.05)


@pytest.mark.parametrize("rewards", [[[1.0, 2.0]], [[0.0], [9.0]], [[0.0, 0.0]] * 3])
def test_one_episode_or_single_steps_or_equal_returns_prefer_nothing(rewards):
    assert not of_episodes(rewards).any()
