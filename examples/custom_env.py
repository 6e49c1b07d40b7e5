"""A small env of your own, which tells reaching its goal from running out of time.

surefoot check examples/custom_env.py:Docking
surefoot train ppo examples/custom_env.py:Docking --steps 20000
"""

import gymnasium as gym
import numpy as np


class Docking(gym.Env):
    """Push a cart along a rail, and bring it to rest at the dock, which is at 0."""

    observation_space = gym.spaces.Box(-2, 2, (2,), np.float32)  # Position and speed.
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)  # Thrust.

    def __init__(self, drag=0.1, time_limit=40):
        self.drag, self.time_limit = drag, time_limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # Seeds self.np_random, the only source of chance here.
        self.position = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1.5)
        self.speed, self.steps = 0.0, 0
        return self._observe(), {}

    def step(self, action):
        self.speed = min(max((1 - self.drag) * self.speed + 0.2 * float(action[0]), -2), 2)
        self.position = min(max(self.position + 0.2 * self.speed, -2), 2)
        self.steps += 1
        docked = bool(abs(self.position) < 0.1 and abs(self.speed) < 0.2)
        reward = 1.0 if docked else -0.1 * abs(float(self.position))
        # Docking ends the task (terminated); running out of time only cuts it short (truncated).
        out_of_time = self.steps >= self.time_limit
        return self._observe(), reward, docked, out_of_time, {"is_success": docked}

    def _observe(self):
        return np.array([self.position, self.speed], np.float32)
