"""An env of plain arithmetic, which therefore steps alike on every machine."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """Hold a puck at 0 against gusts, with a force or with one of three pushes."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, is_discrete=False):
        self.action_space = spaces.Discrete(3, start=-1) if is_discrete else spaces.Box(-2, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = 4 * self.np_random.random() - 2, 0.0
        return np.float32([self.place, self.speed]), {}

    def step(self, action):
        self.speed += 0.1 * np.asarray(action).item() + 0.2 * (self.np_random.random() - 0.5)
        self.place += self.speed
        return (
            np.float32([self.place, self.speed]),
            -abs(self.place),
            abs(self.place) > 3,
            False,
            {},
        )
