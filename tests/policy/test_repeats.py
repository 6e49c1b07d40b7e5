"""Episodes that repeat count once, and those that are only alike do not."""

import logging

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import surefoot as sf
from surefoot.core.statistics import paired_gap
from surefoot.policy.evaluation.results import distinct_episodes
from surefoot.policy.evaluation.verdicts import verdicts
from tests.support import Corridor, tiny_ppo

GAINS = np.array([6.0, -5.0, 4.0, -1.0])


class Archive(gym.Env):
    """Replays one of four recorded seasons, which all begin alike."""

    observation_space, action_space = Corridor.observation_space, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.season, self.day = self.np_random.integers(4), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.day += 1
        reward = action * GAINS[self.season] / 8
        return np.float32([self.season]), reward, self.day == 8, False, {}


class Toss(Archive):
    """Lever 1 wins seven times in ten, and lever 0 three times. Nothing is ever shown."""

    def step(self, action):
        is_won = self.np_random.random() < 0.3 + 0.4 * action
        return np.zeros(1, np.float32), float(is_won), True, False, {}


class Deal(Archive):
    """The same, with the luck dealt and shown at the start."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.np_random.random(1, np.float32)
        return self.luck, {}

    def step(self, action):
        return self.luck, float(self.luck[0] < 0.3 + 0.4 * action), True, False, {}


def hold(observation, info):
    return 0


def sell(observation, info):
    return 1


def test_the_interval_is_that_of_the_recorded_seasons():
    result = sf.evaluate(sell, Archive, 300, baseline=hold)
    found, (line,) = result.baseline, verdicts(result)
    assert found.episodes == 4
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(GAINS, 0).confidence_interval()
    )
    assert found.difference == pytest.approx(result.mean - found.mean)
    assert line.startswith("Too close to tell") and "the 300 count as the 4" in line
    assert "4 distinct" in repr(result)


def test_a_random_baseline_does_not_hide_the_repeats():
    assert sf.evaluate(sell, Archive, 100, baseline="random").baseline.episodes == 4


@pytest.mark.parametrize("env", [Toss, Deal])
def test_wins_and_losses_are_no_repeats(env):
    found = sf.evaluate(sell, env, 100, baseline=hold).baseline
    assert found.episodes == 100 and found.low > 0


def test_a_deterministic_env_has_one_episode_unless_a_player_has_luck():
    class Fixed(Corridor):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action, *rest

    line = next(verdicts(sf.evaluate(sell, Fixed, baseline=hold)))
    assert line.startswith("Ahead") and "interval" not in line and "All 10 episodes repeat" in line
    assert next(verdicts(sf.evaluate(sell, Fixed, 2, baseline=hold))).startswith("Too close")
    assert sf.evaluate(sell, Fixed, 30, baseline="random").baseline.episodes == 30


def test_a_run_ends_with_the_same_verdict_and_its_folder_keeps_it(tmp_path, caplog):
    caplog.set_level(logging.INFO, "surefoot")
    evaluation = {"every": 50, "final_episodes": 60}
    run = tiny_ppo(Archive, baseline=sell, eval=evaluation, out=tmp_path)
    assert run.best_score.baseline.episodes == distinct_episodes(run.best_score) == 4
    assert "On 60 fresh episodes (4 distinct; the rest repeat)" in caplog.text
    assert sf.resume(tmp_path, env=Archive, baseline=sell).best_score.baseline.episodes == 4
    assert any("at most 4 distinct" in note for note in sf.compare(tmp_path).notes)


def test_repeats_do_not_make_a_lead_clear():
    seasons = list(range(4)) * 100
    scores, unknown = (GAINS[seasons], np.zeros(400)), [None] * 400
    assert paired_gap(*scores, unknown, unknown).is_clear
    assert not paired_gap(*scores, seasons, seasons).is_clear
    assert paired_gap(np.ones(10), np.zeros(10), [1] * 10, [2] * 10).is_clear
