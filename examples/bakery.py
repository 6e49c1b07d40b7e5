"""A plain simulator, the rule that its owner runs today, and the few lines that make it an env.

surefoot train examples/bakery.py:BakeryEnv --time 2m --improve examples/bakery.py:rule
"""

import gymnasium as gym
import numpy as np

USUAL_DEMAND = (110, 100, 105, 115, 150, 210, 170)  # Loaves, from Monday to Sunday.
PRICE, COST = 3.0, 1.4


class Bakery:
    """Rain keeps customers at home. A loaf keeps for one more day, and is then thrown away."""

    def __init__(self, random):
        self.random, self.day, self.leftover = random, 0, 0
        self.chance_of_rain = random.uniform()

    def trade(self, baked):
        """One day. Gives the profit, the loaves thrown away, and the customers turned away."""
        weather = 0.6 if self.random.uniform() < self.chance_of_rain else 1.2
        demand = self.random.poisson(USUAL_DEMAND[self.day % 7] * weather)
        sold = min(demand, self.leftover + baked)
        wasted = max(self.leftover - sold, 0)
        self.leftover += baked - sold - wasted
        self.day += 1
        self.chance_of_rain = self.random.beta(0.5, 0.5)
        return PRICE * sold - COST * baked, wasted, demand - sold


class BakeryEnv(gym.Env):
    """Four weeks. It sees the day's usual demand, the loaves left over, and the forecast."""

    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Box(0, 300, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shop = Bakery(self.np_random)
        return self.observe(), {}

    def observe(self):
        shop = self.shop
        return np.float32([USUAL_DEMAND[shop.day % 7], shop.leftover, shop.chance_of_rain])

    def step(self, action):
        profit, wasted, missed = self.shop.trade(round(float(action[0])))
        is_over = self.shop.day == 28
        return self.observe(), profit, is_over, False, {"wasted": wasted, "missed": missed}


def rule(observation, info):
    """Have the day's usual demand on the shelves."""
    usual, leftover, _ = observation
    return max(usual - leftover, 0)
