"""Stock control: order boxes of a product that takes three days to arrive."""

import gymnasium as gym
import numpy as np

BOX = 10
DEMAND_BY_WEEKDAY = (14, 12, 13, 16, 24, 32, 20)
HOLDING, LOST_SALE, DELIVERY = 0.4, 9.0, 30.0


class Env(gym.Env):
    """Sees the units on hand, those due in one and in two days, and the weekday."""

    observation_space = gym.spaces.Box(0, np.inf, (4,))
    action_space = gym.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.on_hand, self.due, self.day = 60, [0, 0], 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.on_hand, *self.due, self.day % 7], np.float32)

    def step(self, action):
        demand = self.np_random.poisson(DEMAND_BY_WEEKDAY[self.day % 7])
        lost = max(demand - self.on_hand, 0)
        self.on_hand -= demand - lost
        cost = HOLDING * self.on_hand + LOST_SALE * lost + DELIVERY * (action > 0)
        self.on_hand += self.due.pop(0)
        self.due.append(BOX * int(action))
        self.day += 1
        return self.observe(), -cost, False, self.day == 182, {"lost": lost}


def rule(observation, info, reorder_at=85, up_to=130):
    """The (s, S) rule."""
    position = observation[:3].sum()
    return min(round((up_to - position) / BOX), 10) if position <= reorder_at else 0


GRID = {"reorder_at": range(50, 100, 5), "up_to": range(100, 150, 5)}
