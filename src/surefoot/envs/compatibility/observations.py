"""Observations that cannot be passed on as they are: useless final ones, and loosely typed ones."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.nesting import FIXED_SIZE, without_text
from surefoot.envs.spaces.observations import MASK_KEY, ObservationCodec
from surefoot.envs.spaces.padding import most_rows, table_name
from surefoot.envs.spaces.sizing import varying_leaves
from surefoot.envs.spaces.writers import BadValueError

logger = logging.getLogger("surefoot")


class Endings:
    """A reader of episodes' final observations. One that has terminated need not be usable."""

    def __init__(self, space: gym.Space) -> None:
        self._space = space

    def read(self, observation: Any, terminated: bool) -> tuple[Any, bool]:
        """The observation that an episode ends with, and whether nothing follows from it.

        A cut episode without one has nothing to estimate its future from, so it counts as
        terminated, as in Stable-Baselines3, and the user is told.
        """
        if observation is None and not terminated:
            warn_of_lost_future()
        if observation is None or (terminated and not self.is_usable(observation)):
            return self.stand_in(), True
        return observation, terminated

    def stand_in(self) -> Any:
        """What takes the place of a final observation that cannot be used."""
        return _stand_in(self._space)

    def is_usable(self, observation: Any) -> bool:
        """Whether it could be shown to a policy."""
        try:
            self._check(observation)
        except BadValueError:
            return False
        return True

    @cached_property
    def _check(self) -> Callable[[Any], None]:
        try:
            tables = varying_leaves(self._space).items()
            sizes = {table_name(path): most_rows(leaf) for path, leaf in tables}
            return ObservationCodec(without_text(self._space), max_rows=sizes).checker()
        except InputError:  # A wrapper is yet to give it a fixed size.
            return lambda observation: None


@cache  # So that it is said once, however many envs and episodes there are.
def warn_of_lost_future() -> None:
    """Say that a truncated episode has no final observation, and what follows from that."""
    logger.warning(
        "An episode was truncated without a final observation, so it counts as terminated: "
        "learning will take its last state to be worth nothing more. Let step return the "
        "observation there too (for a vector env that resets in the same step, info['final_obs'])."
    )


def filled(space: gym.Space, observation: Any) -> Any:
    """A first observation, with one number, as in `return 0, {}`, spread over its Box."""
    if isinstance(space, spaces.Box) and isinstance(observation, (int, float, np.number)):
        return np.full(space.shape, observation)
    return observation


def tidier(space: gym.Space) -> Callable[[Any], Any]:
    """A function that gives a copy of an observation, in the types and shapes of `space`.

    Floats keep their precision, and what does not fit is left for a later check to name.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _nested_tidier(space)
    if not isinstance(space, FIXED_SIZE):
        return lambda value: value
    shape, dtype = space.shape, np.dtype(space.dtype)
    is_discrete = isinstance(space, spaces.Discrete)

    def tidy(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype and value.shape == shape != ():
            return value.copy()
        if is_discrete and type(value) is int:
            return value
        with suppress(TypeError, ValueError, OverflowError):
            array = np.array(value).reshape(shape)
            if array.dtype.kind != "f" or dtype.kind != "f":
                with np.errstate(invalid="ignore"):
                    converted = array.astype(dtype)
                array = converted if np.array_equal(converted, array) else array.astype(float)
            return array[()] if is_discrete else array
        return value

    return tidy


def _nested_tidier(space: spaces.Dict | spaces.Tuple) -> Callable[[Any], Any]:
    is_dict = isinstance(space, spaces.Dict)
    entries: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    parts = {key: tidier(part) for key, part in entries}

    def tidy(value: Any) -> Any:
        try:
            tidied = {key: tidy_part(value[key]) for key, tidy_part in parts.items()}
        except (TypeError, LookupError):
            return value
        return {**value, **tidied} if is_dict else tuple(tidied.values())

    return tidy


def _stand_in(space: Any, is_mask: bool = False) -> Any:
    """The member of `space` nearest to zero, with every action allowed."""
    if isinstance(space, spaces.Dict):
        return {key: _stand_in(part, is_mask or key == MASK_KEY) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stand_in(part, is_mask) for part in space)
    if isinstance(space, spaces.Sequence):
        return ()
    if isinstance(space, spaces.Graph):
        return spaces.GraphInstance(np.zeros((0, *(space.node_space.shape or ()))), None, None)
    if not isinstance(space, FIXED_SIZE):
        return ""
    values: Any = np.full(space.shape or (), int(is_mask), np.dtype(space.dtype))
    if isinstance(space, spaces.Box):
        return np.asarray(values.clip(space.low, space.high))
    return values + getattr(space, "start", values.dtype.type(0))
