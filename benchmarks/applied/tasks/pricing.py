"""Pricing: sell 120 seats over 60 days, to buyers who will pay more as the date nears."""

import math

import gymnasium as gym
import numpy as np

PRICES = (60, 80, 100, 120, 150, 180, 220, 270)
SEATS, DAYS, ENQUIRIES = 120, 60, 7.0


class Env(gym.Env):
    """Sees the seats and the days that are left."""

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Discrete(len(PRICES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seats, self.days = SEATS, DAYS
        return np.array([self.seats, self.days], np.float32), {}

    def step(self, action):
        sold = min(self.np_random.poisson(daily_sales(PRICES[action], self.days)), self.seats)
        self.seats -= sold
        self.days -= 1
        observation = np.array([self.seats, self.days], np.float32)
        return observation, sold * PRICES[action], not (self.seats and self.days), False, {}


def daily_sales(price, days):
    return ENQUIRIES * math.exp(-price / (150 - 1.5 * days))


def rule(observation, info, pace=1.4):
    """The lowest price at which the seats would last (Gallego and van Ryzin, 1994)."""
    seats, days = observation
    lasting = (daily_sales(price, days / 2) * days <= pace * seats for price in PRICES)
    return next((number for number, lasts in enumerate(lasting) if lasts), len(PRICES) - 1)


GRID = {"pace": (0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.6)}
