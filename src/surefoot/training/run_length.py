"""A run's length in steps: which totals it can have, and how many fit in a given time."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.kinds import has_simulator
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.actions.codec import RandomActions
from surefoot.envs.spaces.actions.masks import with_held
from surefoot.kit import Rollouts
from surefoot.settings.schema import RunSettings

_LAST_STEP = 2**31 - 1
_STEPS_TO_TIME = 3


def check_length(settings: RunSettings) -> None:
    """Refuse a run whose last rollout would end beyond what the step counter holds."""
    needs, steps = settings.algorithm.experience(), settings.steps or 1
    rollout = settings.env.n_envs * (needs.n_steps if isinstance(needs, Rollouts) else 1)
    if (last := -(-steps // rollout) * rollout) > _LAST_STEP:
        raise InputError(
            f"In whole rollouts of {rollout:,} steps, this run would end at step {last:,}, and "
            f"steps are counted only up to {_LAST_STEP:,}. Lower steps, n_steps or n_envs."
        )


def check_total(settings: RunSettings, earlier: Mapping[str, Any], step: int) -> None:
    """Refuse a new total that the run has already passed."""
    if settings.steps != earlier.get("steps") and settings.steps and settings.steps < step:
        raise InputError(
            f"steps is the run's new total, and {settings.steps:,} is less than the {step:,} "
            "that it has done."
        )


def seconds_per_step(source: EnvSource, total: float | None) -> float:
    """The quickest of a few random steps, for a run that is about to take many. 0 if unknown."""
    env, times = source.peek(), []
    if isinstance(env, gym.Env) and has_simulator(env):
        with suppress(Exception):  # Training will meet the same fault, and explain it.
            actions, random = RandomActions(env.action_space, total), np.random.default_rng(0)
            observation, mask = (reader := EnvReader(env)).begin(0)
            for _ in range(_STEPS_TO_TIME):
                action = actions.draw(random, with_held(mask, observation))
                began = time.perf_counter()
                observation, mask, _, terminated, truncated, _ = reader.advance(action)
                times.append(time.perf_counter() - began)
                if terminated or truncated:
                    break
    return min(times, default=0.0)
