"""Routing: visit twelve addresses in a town, and return to the depot."""

import gymnasium as gym
import numpy as np

STOPS, TOWN = 12, 8000.0


class Env(gym.Env):
    """Sees, in metres, where each open address and the depot lie from the van."""

    observation_space = gym.spaces.Dict(
        stops=gym.spaces.Box(-np.inf, np.inf, (STOPS, 3)),
        depot=gym.spaces.Box(-np.inf, np.inf, (2,)),
    )
    action_space = gym.spaces.Discrete(STOPS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stops = self.np_random.uniform(0, TOWN, (STOPS, 2))
        self.van = self.depot = self.np_random.uniform(0, TOWN, 2)
        self.open = np.ones(STOPS, bool)
        return self.observe()

    def observe(self):
        offsets = (self.stops - self.van) * self.open[:, None]
        stops = np.column_stack([offsets, np.hypot(*offsets.T)])
        return {"stops": stops, "depot": self.depot - self.van}, {"action_mask": self.open.copy()}

    def step(self, action):
        metres = np.hypot(*(self.stops[action] - self.van))
        self.van, self.open[action] = self.stops[action], False
        if finished := not self.open.any():
            metres += np.hypot(*(self.depot - self.van))
        observation, info = self.observe()
        return observation, -metres, finished, False, info


def rule(observation, info, outskirts_first=0.6):
    """The nearest address, but leaning to those far from the depot."""
    stops = observation["stops"]
    from_depot = np.hypot(*(stops[:, :2] - observation["depot"]).T)
    cost = stops[:, 2] - outskirts_first * from_depot
    return np.where(info["action_mask"], cost, np.inf).argmin()


GRID = {"outskirts_first": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)}
