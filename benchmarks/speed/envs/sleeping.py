"""An env that waits rather than computes, as a remote simulator or a device does."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

STEP_SECONDS = 0.005
EPISODE_STEPS = 200


class SleepingEnv(gym.Env):
    """Pays for naming the sign of the observation, after a pause."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(STEP_SECONDS)
        self._steps += 1
        reward = float(action == (self._signal > 0))
        return self._observe(), reward, False, self._steps >= EPISODE_STEPS, {}

    def _observe(self) -> np.ndarray:
        self._signal = self.np_random.uniform(-1, 1)
        return np.array([self._signal], np.float32)
