"""Timing an env, to tell how many steps a run of a given time will have."""

import time
from contextlib import suppress
from copy import deepcopy

import gymnasium as gym

from surefoot.envs.kinds import has_simulator
from surefoot.envs.source import EnvSource

_STEPS = 3


def seconds_per_step(source: EnvSource) -> float:
    """The quickest of a few random steps, for a run that is about to take many. 0 if unknown."""
    env, times = source.peek(), []
    if isinstance(env, gym.Env) and has_simulator(env):
        with suppress(Exception):  # Training will meet the same fault, and explain it.
            actions = deepcopy(env.action_space)
            actions.seed(0)
            env.reset(seed=0)
            for _ in range(_STEPS):
                began = time.monotonic()
                _, _, terminated, truncated, _ = env.step(actions.sample())
                times.append(time.monotonic() - began)
                if terminated or truncated:
                    break
    return min(times, default=0.0)
