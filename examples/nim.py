"""A game for two, learned by self-play and then played against perfect play.

python examples/nim.py
surefoot train ppo examples/nim.py:Nim --steps 100k --baseline examples/nim.py:perfect
"""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv

import surefoot as sf

MOST_STICKS = 21


class Nim(AECEnv):
    """Players take one, two or three sticks in turn. Whoever takes the last one wins."""

    possible_agents = ["first", "second"]

    def observation_space(self, agent):
        return gym.spaces.Discrete(MOST_STICKS + 1)

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.sticks = int(np.random.default_rng(seed).integers(10, MOST_STICKS + 1))
        self.agents, self.agent_selection = [*self.possible_agents], "first"
        self.rewards, self._cumulative_rewards = ({"first": 0, "second": 0} for _ in range(2))
        self.terminations, self.truncations = ({"first": False, "second": False} for _ in range(2))
        self.infos = {agent: {"action_mask": [1, 1, 1]} for agent in self.agents}

    def observe(self, agent):
        return self.sticks

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.sticks -= action + 1
        self.agent_selection = other = "second" if mover == "first" else "first"
        self.infos[other] = {"action_mask": np.arange(3) < self.sticks}
        if not self.sticks:
            self.rewards = {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
        return self._accumulate_rewards()


def perfect(sticks, info):
    """Leave a multiple of four, where that can be done."""
    return max(sticks % 4 - 1, 0)


if __name__ == "__main__":
    run = sf.train("ppo", Nim, steps=100_000, progress=False)
    for name, opponent in (("random play", "random"), ("perfect play", perfect)):
        result = sf.evaluate(run.policy, episodes=1000, baseline=opponent)
        print(f"Against {name}, from both seats, it wins {result.info['wins']:.0%} of games.")
