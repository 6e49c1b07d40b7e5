"""Dispatching: choose the next job for one machine, to keep weighted lateness low."""

import gymnasium as gym
import numpy as np

SLOTS, JOBS = 10, 60


class Env(gym.Env):
    """Sees each waiting job's minutes of work, minutes until it is due, and cost a late minute."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (SLOTS, 3))
    action_space = gym.spaces.Discrete(SLOTS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        work = random.uniform(5, 60, JOBS)
        self.arriving = np.c_[
            work, work + random.uniform(0, 300, JOBS), random.integers(1, 6, JOBS)
        ]
        self.jobs, self.n_arrived = self.arriving[:SLOTS].astype(np.float32), SLOTS
        return self.observe()

    def observe(self):
        return self.jobs.copy(), {"action_mask": self.jobs[:, 0] > 0}

    def step(self, action):
        minutes = self.jobs[action, 0]
        _, due, weight = self.jobs.T
        cost = float(weight @ np.clip(minutes - due, 0, minutes))
        self.jobs[:, 1] -= minutes * (weight > 0)
        self.jobs[action] = self.arriving[self.n_arrived] if self.n_arrived < JOBS else 0
        self.n_arrived += 1
        observation, info = self.observe()
        return observation, -cost, self.n_arrived == JOBS + SLOTS, False, info


def rule(observation, info, look_ahead=0.75):
    """Apparent tardiness cost (Vepsalainen and Morton, 1987)."""
    (waiting,) = np.nonzero(info["action_mask"])
    work, due, weight = observation[waiting].T
    urgency = np.log(weight / work) - np.maximum(due - work, 0) / (look_ahead * work.mean())
    return waiting[urgency.argmax()]


GRID = {"look_ahead": (0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0, 30.0)}
