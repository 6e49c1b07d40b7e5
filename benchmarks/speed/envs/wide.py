"""An env that fills a large replay in seconds: its steps are cheap, and its observations wide."""

from typing import Any

import gymnasium as gym
import numpy as np

WIDTH = 4096
EPISODE_STEPS = 200


class WideEnv(gym.Env):
    """Shows noise, which no store could compress, and pays for action 1."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0.0, 1.0, (WIDTH,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self._observe(), float(action), False, self._steps >= EPISODE_STEPS, {}

    def _observe(self) -> np.ndarray:
        return self.np_random.random(WIDTH, np.float32)
