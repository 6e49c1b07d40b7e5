"""Runs of Q-learning, which compile next to nothing, on an env in a file of the user's."""

import json

from tests.support import train

PAY = """
import gymnasium as gym

class Pay(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay, True, False, {}

class Twice(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""


def write_pay(folder, text=PAY):
    """The env's name."""
    folder.mkdir(exist_ok=True)
    (folder / "pay.py").write_text(text)
    return f"{folder / 'pay.py'}:Pay"


def table(env="FrozenLake-v1", steps=100, **settings):
    return train("q-learning", env, steps, **({"backend": "gymnasium"} | settings))


def edit_json(file, change):
    change(data := json.loads(file.read_text("utf-8")))
    file.write_text(json.dumps(data), "utf-8")


def as_format_1(run):
    """Take from `meta.json` all that format 1 did not record."""
    meta = json.loads((run / "meta.json").read_text("utf-8"))
    old = {key: meta[key] for key in ("id", "versions", "hardware", "preset", "loop")}
    (run / "meta.json").write_text(json.dumps(old | {"format": 1}), "utf-8")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}
