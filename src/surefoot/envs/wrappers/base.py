"""The base class of the built-in wrappers, and the kinds of argument that they share."""

from abc import abstractmethod
from typing import Annotated, Any, Self

import gymnasium as gym
from pydantic import BeforeValidator, model_validator

from surefoot.core.config.settings import Count, Real, Settings


def as_list(value: Any) -> Any:
    """A lone value stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Counts = Annotated[tuple[Count, ...], BeforeValidator(as_list)]
"""One for every dimension, or one for each."""


class BuiltInWrapper(Settings):
    """A wrapper that `env.wrappers` can name. Its fields are its arguments."""

    @abstractmethod
    def wrap(self, env: gym.Env) -> gym.Env:
        """`env`, wrapped. If the wrapper does not fit it, a `ValueError` says why."""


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
