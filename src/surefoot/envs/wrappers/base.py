"""The base class of the built-in wrappers, and the kinds of argument that they share."""

from abc import abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any, Self

import gymnasium as gym
import numpy as np
from pydantic import BeforeValidator, model_validator

from surefoot.core.config.settings import Count, Real, Settings


def as_list(value: Any) -> Any:
    """A list as it is, and a lone value as a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Counts = Annotated[tuple[Count, ...], BeforeValidator(as_list)]
"""The type of an argument that has one count for all dimensions, or one for each."""
Change = Callable[[Any], Any]


class BuiltInWrapper(Settings):
    """A wrapper that `env.wrappers` can name. Its fields are its arguments."""

    @abstractmethod
    def wrap(self, env: gym.Env) -> gym.Env:
        """`env`, wrapped. If the wrapper does not fit it, a `ValueError` says why."""


class PureWrapper(BuiltInWrapper):
    """A wrapper that is a pure function of observations, which both loops and exports share."""

    @abstractmethod
    def fitted(self, space: gym.Space, xp: ModuleType) -> tuple[Change, gym.Space]:
        """That function on `xp`'s arrays, and what the policy has in place of `space`."""

    def wrap(self, env: gym.Env) -> gym.Env:
        return gym.wrappers.TransformObservation(env, *self.fitted(env.observation_space, np))


class WrapperWithRange(BuiltInWrapper):
    """A wrapper that brings numbers between `low` and `high`."""

    low: Real = -1.0
    high: Real = 1.0

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


def require_box(space: gym.Space, wanted: str) -> gym.spaces.Box:
    """`space`, which must be a Box. `wanted` says so in the user's terms."""
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(f"it needs {wanted}")
    return space
