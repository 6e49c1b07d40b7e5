import itertools
import linecache
import math
import os
import random
import runpy
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import cartpole

from surefoot.envs.code import EnvCode, SharedStateError
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource

PRICES, SEEN, NUMBERS, calls = (1.0, 2.0), [], itertools.count(), 0


class Kind(Enum):
    SMALL = 1


class Order(NamedTuple):
    size: int = 1


@dataclass
class Job:
    left: int = 3
    parts: list = field(default_factory=list)


class Plain(gym.Env):
    metadata: ClassVar = {"render_modes": []}
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    made = 0

    def __init__(self, scale=1.0):
        super().__init__()
        self.jobs, self.random, self.steps = [Job()], np.random.default_rng(0), 0

    @property
    def price(self):
        return math.sqrt(PRICES[Order().size]) * Kind.SMALL.value

    def step(self, action):
        self.steps += 1
        for job in self.jobs:
            job.left -= self.np_random.random()
        return np.clip(np.sin(np.zeros(1, np.float32)), -1, 1), self.price, False, False, {}


def code_of(env, **settings):
    given = None if isinstance(env, str) else env
    source = EnvSource(EnvSettings(id=None if given else env, **settings), given)
    with closing(source.make()) as made:
        return EnvCode(source, made)


def counts_globally(self):
    global calls
    calls += 1


def counts_in_its_class(self):
    Plain.made += 1


def counts_in_its_type(self):
    type(self).made += 1


def shows_itself(self):
    self.__class__.latest = self


def imports_late(self):
    import json  # noqa: F401


class Config:
    level = 1


def raises_the_level(self, config=Config):
    config.level += 1


def talks_through_a_file(self):
    np.savetxt("state.txt", self.state)
    return np.loadtxt("result.txt")


def closure():
    count = 0

    def counts(self):
        nonlocal count
        count += 1

    return counts


@pytest.mark.parametrize(
    "member",
    [
        *(counts_globally, counts_in_its_class, counts_in_its_type, shows_itself, imports_late),
        *(closure(), raises_the_level, talks_through_a_file),
        lambda self: os.system("simulate"),
        lambda self: hash("monday"),
        lambda self: SEEN.append(1),
        lambda self: [next(NUMBERS) for _ in PRICES],
        lambda self: np.random.rand(),
        lambda self: getattr(np.random, self.kind)(),
        lambda self: random.random(),
        lambda self: self.action_space.sample(),
        lambda self, log=[]: log.append(1),
        property(lambda self: SEEN),
        [],
        np.zeros(2),
    ],
)
def test_whatever_an_env_may_share_is_found(member):
    with pytest.raises(SharedStateError):
        code_of(type("Sharing", (Plain,), {"member": member}))


def make_sharing():
    return Plain(SEEN)


def test_a_factory_and_its_arguments_are_read_too(monkeypatch):
    shared, spec = [], gym.envs.registration.EnvSpec("Sharing-v0", f"{__name__}:make_sharing")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for env, settings in [
        ("Sharing-v0", {}),
        (lambda: Plain(shared), {}),
        (partial(Plain, shared), {}),
        (Plain, {"kwargs": {"scale": shared}}),
        ("CartPole-v1", {"kwargs": {"render_mode": "rgb_array"}}),
    ]:
        with pytest.raises(SharedStateError):
            code_of(env, **settings)


class Holder(Plain):
    def __init__(self):
        super().__init__()
        self.plant = gym.make("Counting-v0")


def test_an_env_that_it_makes_by_id_is_read_too(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Counting-v0", Plain)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert code_of(Holder).is_users
    spec.entry_point = type("Counting", (Plain,), {"member": counts_globally})
    with pytest.raises(SharedStateError):
        code_of(Holder)


def test_envs_that_keep_to_themselves_pass():
    scale = 2.0
    assert all(code_of(env).is_users for env in (Plain, partial(Plain, 3), lambda: Plain(scale)))
    assert not any(code_of(env).is_users for env in ("CartPole-v1", "Taxi-v4", "Pendulum-v1"))


@pytest.mark.parametrize(
    ("package", "env"),
    [("ale_py", "PongNoFrameskip-v4"), ("Box2D", "LunarLander-v3"), ("mujoco", "Hopper-v5")],
)
def test_the_simulators_that_have_extras_may_move_to_workers(package, env):
    pytest.importorskip(package)
    assert not code_of(env).is_users


def test_a_change_made_at_run_time_shows_in_the_facts(monkeypatch):
    before = code_of(Plain).facts, code_of("CartPole-v1").facts
    monkeypatch.setitem(globals(), "PRICES", (1.0, 3.0))
    monkeypatch.setattr(cartpole.CartPoleEnv, "gravity", 1.6, raising=False)
    assert code_of(Plain).facts != before[0]
    assert code_of("CartPole-v1").facts != before[1]


def test_a_function_whose_file_has_changed_since_it_ran_is_in_doubt(tmp_path):
    file = tmp_path / "rule.py"
    file.write_text("SEEN = []\ndef member(self):\n    SEEN.append(1)\n")
    env = type("Edited", (Plain,), {"member": runpy.run_path(str(file))["member"]})
    for text in ("SEEN = []\ndef member(self):\n    pass\n", ""):
        file.write_text(text)
        linecache.checkcache(str(file))
        with pytest.raises(SharedStateError, match="gone or has changed"):
            code_of(env)
