"""Trading: charge a 200 kWh battery when power is cheap, and sell when it is dear."""

import math

import gymnasium as gym
import numpy as np

CAPACITY, POWER, EFFICIENCY, WEAR = 200.0, 50.0, 0.95, 0.004


class Env(gym.Env):
    """Sees the charge in kWh, the price in euros a MWh, and the hour. Positive power buys."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-POWER, POWER, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.hour, self.surprise = 0.0, 0, 0.0
        return self.observe(), {}

    def observe(self):
        angle = 2 * math.pi * self.hour / 24
        self.price = 90 - 25 * math.cos(angle - 0.6) - 20 * math.cos(2 * angle - 0.8)
        self.price += self.surprise
        return np.array([self.charge, self.price, self.hour % 24], np.float32)

    def step(self, action):
        stored = min(max(float(action[0]), -self.charge), CAPACITY - self.charge)
        bought = stored / EFFICIENCY if stored > 0 else stored * EFFICIENCY
        profit = -bought * self.price / 1000 - WEAR * abs(stored)
        self.charge += stored
        self.surprise = 0.8 * self.surprise + self.np_random.normal(0, 12)
        self.hour += 1
        return self.observe(), profit, False, self.hour == 168, {}


def rule(observation, info, buy_below=65, sell_above=105):
    """Two price thresholds."""
    price = observation[1]
    return np.float32([POWER * (price < buy_below) - POWER * (price > sell_above)])


GRID = {"buy_below": range(50, 95, 5), "sell_above": range(90, 135, 5)}
