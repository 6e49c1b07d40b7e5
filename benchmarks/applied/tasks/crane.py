"""A sparse goal: bring a crane's trolley to rest over its target. Only arriving pays."""

import gymnasium as gym
import numpy as np

RAIL, PUSH = 12_000.0, 100.0


class Env(gym.Env):
    """Sees its position and the target in mm, and its speed. It may brake, coast or push."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(0.05 * RAIL, 0.95 * RAIL, 2)
        self.speed, self.second = 0.0, 0
        return np.array([self.position, self.target, self.speed], np.float32), {}

    def step(self, action):
        self.speed += PUSH * (action - 1) * self.np_random.uniform(0.9, 1.1)
        self.position += self.speed
        if not 0 <= self.position <= RAIL:
            self.position, self.speed = min(max(self.position, 0), RAIL), 0.0
        self.second += 1
        arrived = bool(abs(self.position - self.target) < 150 and abs(self.speed) < 60)
        observation = np.array([self.position, self.target, self.speed], np.float32)
        return observation, (100.0 - self.second) * arrived, arrived, self.second == 80, {}


def rule(observation, info, braking=1.1, dead_band=60):
    """Follow the speed from which it could just stop in time."""
    position, target, speed = observation
    gap = target - position - speed
    wanted = np.sign(gap) * np.sqrt(2 * braking * PUSH * max(abs(gap) - 100, 0))
    return 1 + int(wanted - speed > dead_band) - int(speed - wanted > dead_band)


GRID = {"braking": (0.8, 0.9, 1.0, 1.1, 1.2, 1.4), "dead_band": (40, 50, 60, 70, 80, 100)}
