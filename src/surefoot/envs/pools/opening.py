"""Opening the right kind of pool for a source of envs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.pools.vector import VectorPool
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError


def open_pool(
    source: EnvSource,
    n_envs: int,
    reductions: Mapping[str, str],
    finish: Callable[[int, gym.Env], gym.Env] = lambda index, env: env,
) -> Pool:
    """`n_envs` envs, or as many as a live env has. `finish` may wrap each single env."""
    owns_envs = not source.is_single_object
    vector = source.vector(n_envs)
    if vector is not None and type(vector) is not SyncVectorEnv:
        return VectorPool(vector, reductions, owns_envs=owns_envs)
    with ExitStack() as on_failure:
        # Stepping a SyncVectorEnv's envs ourselves gives true final states and exact resume.
        envs = [] if vector is None else list(vector.envs)
        while vector is None and len(envs) < (n_envs if owns_envs else 1):
            envs.append(source.make())
            if owns_envs:
                on_failure.callback(envs[-1].close)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(
                "The factory gave the same env twice. Let it make a new one at each call, "
                "or set n_envs=1."
            )
        envs = [finish(index, env) for index, env in enumerate(envs)]
        pool = EnvList(envs, reductions, owns_envs=owns_envs, may_replay=source.settings.restore)
        on_failure.pop_all()
    return pool
