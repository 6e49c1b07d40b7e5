"""A sound env, and one for each fault that `surefoot check` looks for."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, Text


class Sound(gym.Env):
    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(3)

    def __init__(self, observation_scale=1.0, reward_scale=1.0, limit=7, thrust=None):
        self.observation_scale, self.reward_scale = observation_scale, reward_scale
        self.limit = limit
        if thrust is not None:
            self.action_space = Box(-float(thrust), float(thrust), (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = self.reward_scale * self.np_random.random()
        return self.observe(), reward, False, self.steps == self.limit, {}

    def observe(self):
        return (self.observation_scale * self.np_random.uniform(-1, 1, 2)).astype(np.float32)


class Unbounded(Sound):
    observation_space = Box(-np.inf, np.inf, (2,))


class Doubles(Sound):
    def observe(self):
        return super().observe().astype(float)


class Unseeded(Sound):
    def observe(self):
        return np.random.default_rng().uniform(-1, 1, 2).astype(np.float32)


class Wearing(Sound):
    """Repeats from its seed, but each episode leaves something behind."""

    wear = 0

    def reset(self, *, seed=None, options=None):
        self.wear = self.wear + 1 if seed is None else 0
        return super().reset(seed=seed)

    def observe(self):
        return super().observe() / (1 + self.wear)


class Masked(Sound):
    def action_masks(self):
        return np.array([False, True, False])

    def step(self, action):
        if action != 1:
            raise RuntimeError("a forbidden action")
        return super().step(action)


class NoOptions(Sound):
    def reset(self, *, seed=None):
        return super().reset(seed=seed)


class NotFinite(Sound):
    def observe(self):
        return super().observe() * np.float32("nan" if self.steps == 5 else 1)


class OldStep(Sound):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Sound):
    def reset(self):
        return np.zeros(2, np.float32)


class Raising(Sound):
    def step(self, action):
        raise ZeroDivisionError("no friction")


class Talking(Sound):
    observation_space = Text(5)
