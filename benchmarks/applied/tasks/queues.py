"""Queueing: send each request to one of three unequal servers, or turn it away."""

import gymnasium as gym
import numpy as np

SERVED_A_SECOND = (9.0, 4.0, 2.0)
ARRIVING_A_SECOND, REFUSAL_MS = 14.0, 2500.0


class Env(gym.Env):
    """Sees each queue's length. The cost is the milliseconds that requests spend inside."""

    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queues, self.requests = [0, 0, 0], 0
        return np.array(self.queues, np.float32), {}

    def step(self, action):
        cost = REFUSAL_MS * (action == 3)
        if action < 3:
            self.queues[action] += 1
        seconds = self.np_random.exponential(1 / ARRIVING_A_SECOND)
        for server, rate in enumerate(SERVED_A_SECOND):
            before = self.queues[server]
            self.queues[server] = max(before - self.np_random.poisson(rate * seconds), 0)
            cost += 1000 * seconds * (before + self.queues[server]) / 2
        self.requests += 1
        return np.array(self.queues, np.float32), -cost, False, self.requests == 300, {}


def rule(observation, info, longest_wait=0.6, own_share=0.0):
    """The shortest expected delay, unless even that is too long."""
    waits = (observation + own_share) / SERVED_A_SECOND
    return waits.argmin() if waits.min() <= longest_wait else 3


GRID = {
    "longest_wait": (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0),
    "own_share": (-0.25, 0.0, 0.25, 0.5, 1.0),
}
