"""A wrapper in `env.wrappers` may mend what the env beneath it gives."""

import gymnasium as gym
import numpy as np
import pytest

import surefoot as sf
from tests.support import Corridor


def paying(reward):
    return lambda: Corridor(3, lambda env: {"reward": reward})


class Weighed(gym.RewardWrapper):
    def reward(self, reward):
        return reward[0] - reward[-1] / 2


class Filled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 if reward is None or np.isnan(reward) else reward


class Old(Corridor):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class Ported(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(), {}

    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, False, info


class Longer(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        env.length = env.length + 1


@pytest.mark.parametrize(
    ("env", "wrappers", "score"),
    [
        (paying(np.array([3.0, 2.0])), [Weighed], 6),
        (paying([3, 2]), ["frame_stack", Weighed, "clip_reward"], 6),
        (paying(np.array([3.0, 2.0])), ["repeat_action", Weighed], 6),
        (paying(np.array([3.0])), [Weighed], 9),
        (paying(np.ones(2)), [{"type": "TransformReward", "func": sum}], 6),
        (paying(None), [Filled], 6),
        (paying(np.nan), [Filled, "clip_reward"], 6),
        (Old, [Ported], 11),
        (Corridor, [Longer], 18),
    ],
)
def test_the_score_is_the_first_reward_that_is_a_number(env, wrappers, score):
    assert sf.evaluate("random", env, 1, wrappers=wrappers).mean == score


def test_a_time_limit_lets_a_vector_of_rewards_through():
    env = paying(np.array([3.0, 2.0]))
    assert sf.evaluate("random", env, 1, wrappers=[Weighed], max_episode_steps=2).mean == 4


@pytest.mark.parametrize("wrappers", [[], ["clip_reward"], [Longer]])
def test_what_no_wrapper_mends_is_still_refused(wrappers):
    with pytest.raises(sf.SurefootError, match="reward must be one number"):
        sf.evaluate("random", paying(np.ones(2)), 1, wrappers=wrappers)


class Forgetful(gym.Wrapper):
    """Adds a bonus, and gives an `info` of its own."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward + 100, terminated, truncated, {}


@pytest.mark.parametrize("wrappers", [[Forgetful], [Forgetful, "clip_reward"]])
def test_a_wrapper_that_drops_info_does_not_change_the_score(wrappers):
    assert sf.evaluate("random", paying(2), 1, wrappers=wrappers).mean == 6
