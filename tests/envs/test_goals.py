"""Finding out what an env's `compute_reward` reads of `info`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from surefoot.envs.goals import find_goals
from surefoot.envs.spaces.observations import ObservationCodec

GOAL = spaces.Box(0, 1, (1,))


class Weighted(gym.Env):
    observation_space = spaces.Dict(achieved_goal=GOAL, desired_goal=GOAL)

    def __init__(self, weight_of):
        self.weight_of = weight_of

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -self.weight_of(info) * abs(achieved_goal - desired_goal).sum()


@pytest.mark.parametrize(
    ("weight_of", "keys"),
    [
        (lambda info: info["w"], ("w",)),
        (lambda info: info.get("w", 0), ("w",)),
        (lambda info: info.get("w") or 0, ("w",)),
        (lambda info: 3 if "w" in info else 0, ("w",)),
        (lambda info: info["w"] if "on" in info else 0, ("on", "w")),
        (lambda info: info.get("extras", {}).get("w", 3), ("extras",)),
    ],
)
def test_a_key_of_info_is_passed_on_however_it_is_read(weight_of, keys):
    env = Weighted(weight_of)
    goals = find_goals(env, ObservationCodec(env.observation_space, "auto"))
    assert goals.info_keys == keys
    assert goals.rewards(np.zeros((1, 1)), np.ones((1, 1)), [{"w": 3.0, "on": 1.0}]) == [-3]
