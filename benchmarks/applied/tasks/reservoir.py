"""Storage: release water for a town each week, through wet winters and dry summers."""

import math

import gymnasium as gym
import numpy as np

CAPACITY, DEMAND = 900_000.0, 60_000.0


class Env(gym.Env):
    """Sees the m³ in store, last week's inflow, and the week. A shortfall costs its square."""

    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Box(0, DEMAND, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.store, self.wetness, self.week = CAPACITY / 2, 0.0, 0
        return np.array([self.store, DEMAND, 0], np.float32), {}

    def step(self, action):
        released = min(float(action[0]), self.store)
        self.wetness = 0.7 * self.wetness + self.np_random.normal(0, 0.35)
        season = 1 + 0.85 * math.cos(2 * math.pi * self.week / 52)
        inflow = 45_000 * season * math.exp(self.wetness)
        self.store = min(self.store - released + inflow, CAPACITY)
        self.week += 1
        cost = ((DEMAND - released) / 100) ** 2
        observation = np.array([self.store, inflow, self.week % 52], np.float32)
        return observation, -cost, False, self.week == 208, {}


def rule(observation, info, least=0.7, full_above=1.5):
    """Hedging: ration more as the store falls."""
    share = least + (1 - least) * observation[0] / (full_above * CAPACITY)
    return np.float32([DEMAND * min(share, 1)])


GRID = {"least": (0.55, 0.6, 0.65, 0.7, 0.75, 0.8), "full_above": (0.6, 0.8, 1.0, 1.2, 1.5, 2.0)}
