"""The wrappers that change rewards, and the one that remembers what the env itself paid."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.core.config.settings import Count, Real
from surefoot.envs.compatibility.reading import CompatibilityWrapper, Transition
from surefoot.envs.compatibility.values import read_number
from surefoot.envs.kinds import layers
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.masks import mask_in, with_held
from surefoot.envs.spaces.writers import BadValueError
from surefoot.envs.wrappers.base import BuiltInWrapper, WrapperWithRange

# In `info`: the episode's total reward so far, before any clipping or shaping.
PAID = "surefoot.paid"
# In `info`: when true, learning treats the step as terminal, though the episode goes on.
LIFE_LOST = "surefoot.life_lost"
# In `info`: the `info` of each of the env's own steps that a repeated action took.
REPEATED = "surefoot.repeated"


class RecordPaid(gym.Wrapper):
    """A wrapper that reports `PAID`, unless a layer beneath does, while rewards are numbers.

    A user's wrapper has it for its `env`, so it passes attributes on, to be read and set.
    """

    _paid = 0.0
    _reported: float | None = None  # The `PAID` of the last step, if it had one.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._paid = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5 or not isinstance(result[4], Mapping):
            return result
        observation, reward, terminated, truncated, info = result
        try:
            self._paid += read_number(reward, "The reward")
        except BadValueError:
            self._paid = math.nan
        if math.isfinite(self._paid):
            info = {PAID: self._paid, **info}
        self._reported = info.get(PAID)
        return observation, reward, terminated, truncated, info

    def _beneath(self) -> Any:
        """The env that would be here without Surefoot's own layers."""
        ours = (RecordPaid, CompatibilityWrapper)
        return next(layer for layer in layers(self.env) if not isinstance(layer, ours))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self._beneath(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "env":
            object.__setattr__(self, name, value)
        else:
            setattr(self._beneath(), name, value)


def paid_beneath(env: gym.Env) -> float | None:
    """The innermost `PAID` of an env's last step, which a user's wrapper may have dropped."""
    found = [layer._reported for layer in layers(env) if isinstance(layer, RecordPaid)]
    return next((paid for paid in reversed(found) if paid is not None), None)


class ClipReward(WrapperWithRange):
    """Hold each reward between `low` and `high`."""

    def wrap(self, env: gym.Env) -> gym.Env:
        return gym.wrappers.ClipReward(env, self.low, self.high)


class RepeatAction(BuiltInWrapper):
    """Hold each action for several steps, and add up their rewards."""

    times: Count = 4

    def wrap(self, env: gym.Env) -> gym.Env:
        return ActionRepeater(env, self.times)


class ActionRepeater(gym.Wrapper):
    """An action repeat that, unlike Gymnasium's, obeys masks and lives, and keeps each `info`."""

    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    @cached_property
    def _codec(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    def step(self, action: Any) -> Transition:
        total: Any = 0.0  # Or a vector, which a later wrapper makes a number.
        infos = []
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total = total + reward
            infos += info.get(REPEATED, [{**info}])  # An env may fill the same dict again.
            if terminated or truncated or info.get(LIFE_LOST):
                break
            mask = with_held(mask_in(info), observation)
            if mask is not None and self._codec.is_forbidden(action, mask):
                break
        return observation, total, terminated, truncated, {**info, REPEATED: infos}


class EndReward(BuiltInWrapper):
    """Add a reward to an episode's last step."""

    reward: Real
    when: Literal["terminated", "truncated", "either"] = "terminated"

    @property
    def sums(self) -> tuple[float, float]:
        """What it adds at a termination, and at a truncation."""
        if_terminated = 0.0 if self.when == "truncated" else self.reward
        return if_terminated, 0.0 if self.when == "terminated" else self.reward

    def wrap(self, env: gym.Env) -> gym.Env:
        return _EndRewarder(env, *self.sums)


class _EndRewarder(gym.Wrapper):
    def __init__(self, env: gym.Env, if_terminated: float, if_truncated: float) -> None:
        super().__init__(env)
        self._if_terminated, self._if_truncated = if_terminated, if_truncated

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            reward = np.asarray(reward) + (
                self._if_terminated if terminated else self._if_truncated
            )
        return observation, reward, terminated, truncated, info
