"""Setpoint control: hold a tank at a changing temperature, with a heater that lags."""

import gymnasium as gym
import numpy as np

MOST_POWER = 120.0


class Env(gym.Env):
    """Sees the last two readings in °C, the last two setpoints, and the last power in kW."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))
    action_space = gym.spaces.Box(0, MOST_POWER, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.water = self.setpoint = self.reading = self.np_random.uniform(55, 75)
        self.power = self.element = self.water - 15
        self.draught, self.minute = 0.0, 0
        return self.observe(), {}

    def observe(self):
        before = self.reading, self.setpoint
        self.reading = self.water + self.np_random.normal(0, 0.05)
        if self.minute % 40 == 20:
            self.setpoint = self.np_random.uniform(55, 75)
        return np.array([self.reading, self.setpoint, *before, self.power], np.float32)

    def step(self, action):
        move, self.power = float(action[0]) - self.power, float(action[0])
        self.element += (self.power - self.element) / 3
        self.draught = 0.95 * self.draught + self.np_random.normal(0, 2)
        self.water += (self.element - (self.water - 15) - self.draught) / 15
        cost = abs(self.water - self.setpoint) + 0.01 * abs(move)
        self.minute += 1
        return self.observe(), -cost, False, self.minute == 200, {}


def rule(observation, info, gain=20, integral_gain=5):
    """PI control, in the velocity form that cannot wind up."""
    reading, setpoint, last_reading, last_setpoint, power = observation
    error, last_error = setpoint - reading, last_setpoint - last_reading
    return np.float32([power + gain * (error - last_error) + integral_gain * error]).clip(0, 120)


GRID = {"gain": (8, 10, 13, 16, 20, 25, 32), "integral_gain": (1, 2, 3, 4, 5, 6, 8)}
