"""A curriculum: move the goal further off whenever the agent reaches it reliably.

python examples/curriculum.py
"""

import gymnasium as gym

import surefoot as sf

FULL_LENGTH = 30


class Ledge(gym.Env):
    """Pays 1 at the far end. The safe move differs from place to place, and the other falls."""

    observation_space = gym.spaces.Discrete(FULL_LENGTH + 1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=FULL_LENGTH):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.place = FULL_LENGTH - self.length
        return self.place, {}

    def step(self, action):
        fell = action != self.place**2 // 3 % 2
        self.place += not fell
        arrived = self.place == FULL_LENGTH
        return self.place, float(arrived), bool(fell or arrived), False, {}


def lengthen(live):
    """It keeps no state of its own, so a resumed run goes on exactly."""
    length = live.call_envs("length")[0]
    score = sf.evaluate(live.policy, Ledge, episodes=1, env_kwargs={"length": length}).mean
    live.record("ledge_length", length)
    if score == 1 and length < FULL_LENGTH:
        live.set_envs("length", length + 1)


for name, length, callback in (("Without", FULL_LENGTH, None), ("With", 1, lengthen)):
    settings = {"env_kwargs": {"length": length}, "eval.every": 0, "progress": False}
    run = sf.train("ppo", Ledge, steps=150_000, callback=callback, **settings)
    score = sf.evaluate(run.policy, Ledge, episodes=1, env_kwargs={"length": FULL_LENGTH}).mean
    print(f"{name} a curriculum: {score:g}")
