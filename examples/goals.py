"""An env with goals, which hindsight can learn though random play seldom arrives.

surefoot train dqn examples/goals.py:Floor --steps 50k --set hindsight=true
"""

import gymnasium as gym
import numpy as np

SIZE, MOVES = 25, np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Floor(gym.Env):
    """Walk to a square of a large, empty floor. Every step costs 1 until it is reached."""

    square = gym.spaces.Box(0, SIZE - 1, (2,), int)
    observation_space = gym.spaces.Dict(achieved_goal=square, desired_goal=square)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers(SIZE, size=(2, 2))
        self.time = 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.time = (self.place + MOVES[action]).clip(0, SIZE - 1), self.time + 1
        observation = {"achieved_goal": self.place, "desired_goal": self.goal}
        arrived = self.compute_terminated(self.place, self.goal, {})
        reward = self.compute_reward(self.place, self.goal, {})
        return observation, reward, arrived, self.time == 2 * SIZE, {"is_success": arrived}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0
