"""The envs that only these benchmarks need."""

import gymnasium as gym
import numpy as np

from benchmarks.applied.tasks import stock

SPEED_LIMIT = 1.5


class Bits(gym.Env):
    """Flip one bit at a time until they match a goal (Andrychowicz et al., 2017)."""

    def __init__(self, size=15):
        self.size, bits = size, gym.spaces.MultiBinary(size)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(dict.fromkeys(keys, bits))
        self.action_space = gym.spaces.Discrete(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(0, 2, (2, self.size), np.int8)
        self.flips = 0
        return self.observe(), {}

    def observe(self):
        now = self.bits.copy()
        return {"observation": now, "achieved_goal": now, "desired_goal": self.goal.copy()}

    def step(self, action):
        self.bits[action] ^= 1
        self.flips += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        solved = bool(reward == 0)
        return self.observe(), reward, solved, self.flips == self.size, {"is_success": solved}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float((achieved_goal != desired_goal).any())


def parking():
    import highway_env  # noqa: F401

    return gym.make("parking-v0", disable_env_checker=True)


class Flagged(gym.Wrapper):
    """Notes in `info["fault"]` whether a step is one of those to limit, and may charge for it."""

    def __init__(self, env, is_fault, penalty):
        super().__init__(env)
        self.is_fault, self.penalty = is_fault, penalty

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        fault = float(self.is_fault(info))
        return observation, reward - self.penalty * fault, terminated, truncated, {"fault": fault}


def stock_outs(penalty=0.0):
    return Flagged(stock.Env(), lambda info: info["lost"] > 0, penalty)


def speeding(penalty=0.0):
    hopper = gym.make("Hopper-v5", disable_env_checker=True)
    return Flagged(hopper, lambda info: info["x_velocity"] > SPEED_LIMIT, penalty)
