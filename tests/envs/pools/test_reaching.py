"""`set_envs` changes the env itself, whatever passes reads on to it."""

from contextlib import closing

import gymnasium as gym
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from pettingzoo.utils import BaseParallelWrapper

import surefoot as sf
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.reaching import copy_down_to, set_attributes
from surefoot.envs.source import EnvSettings, EnvSource
from tests.games import Drift
from tests.support import Corridor


class Forwards:
    def __getattr__(self, name):
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


class SeeThrough(Forwards, gym.Wrapper):
    pass


class ReadOnly(gym.Wrapper):
    length = property(lambda self: self.env.length)


class Holder(Forwards, gym.Env):
    def __init__(self, env):
        self.env = env


class Louder(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.volume = 1


def pool_of(factory, **settings):
    return closing(open_pool(EnvSource(EnvSettings(**settings), factory), 1, {}))


@pytest.mark.parametrize(
    ("wrap", "wrappers"),
    [
        (lambda env: SeeThrough(SeeThrough(env)), []),
        (ReadOnly, []),
        (Holder, []),
        (lambda env: env, ["frame_stack", SeeThrough]),
        (lambda env: env, [SeeThrough]),
        (lambda env: VectorWrapper(SyncVectorEnv([lambda: SeeThrough(env)])), []),
    ],
)
def test_the_env_beneath_changes(wrap, wrappers):
    core = Corridor(2)
    with pool_of(lambda: wrap(core), wrappers=wrappers) as pool:
        pool.set_envs("length", 9)
        assert (core.length, pool.call_envs("length", ())) == (9, [9])


def test_a_games_env_and_its_wrappers_each_get_their_own():
    middle = Louder(core := Drift())
    with pool_of(lambda: BaseParallelWrapper(middle)) as pool:
        pool.set_envs("bonus_size", 3)
        pool.set_envs("volume", 4)
    assert (core.bonus_size, middle.volume) == (3, 4)


def test_a_jax_envs_copy_shares_nothing_that_is_set():
    given = Holder(Corridor(2))
    set_attributes(copy := copy_down_to(given, "length"), {"length": 9})
    assert (given.env.length, copy.env.length) == (2, 9)


@pytest.mark.end_to_end
def test_a_value_that_would_miss_envs_in_other_processes_is_refused():
    def envs():
        return AsyncVectorEnv([lambda: SeeThrough(Corridor())], context="spawn")

    with pool_of(envs) as pool:
        with pytest.raises(sf.InputError, match="no attribute 'lenght'"):
            pool.set_envs("lenght", 9)
        with pytest.raises(sf.InputError, match="__getattr__"):
            pool.set_envs("length", 9)
