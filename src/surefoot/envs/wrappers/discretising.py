"""The built-in wrappers that turn continuous observations or actions into choices."""

import math
from bisect import bisect
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated, Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from pydantic import BeforeValidator

from surefoot.core.config.settings import Real
from surefoot.core.errors import TrainingError
from surefoot.envs.spaces.actions.codec import is_unbounded
from surefoot.envs.wrappers.base import (
    BuiltInWrapper,
    Change,
    Counts,
    PureWrapper,
    as_list,
    require_box,
)

_MAX_JOINT_CHOICES = 2**31 - 1
_Bounds = Annotated[tuple[Real | None, ...], BeforeValidator(as_list)]
_Value = TypeVar("_Value")


class Discretise(PureWrapper):
    """Observe which of equal bins each number is in. The outer bins take what lies beyond."""

    bins: Counts = (10,)
    low: _Bounds = (None,)
    high: _Bounds = (None,)
    joint: bool = False

    def wrap(self, env: gym.Env) -> gym.Env:
        return _BinnedObservations(env, self._edges(env.observation_space), self.joint)

    def fitted(self, space: gym.Space, xp: ModuleType) -> tuple[Change, gym.Space]:
        own = self._edges(space)
        counts = [len(row) + 1 for row in own]
        edges = np.array([row + [np.inf] * (max(counts) - len(row)) for row in own])
        # Rounded up, so that each float32 falls in the same bin as it does between the exact edges.
        rounded = edges.astype(np.float32)
        rounded = np.where(rounded < edges, np.nextafter(rounded, np.float32(np.inf)), rounded)

        def binned(seen: Any) -> Any:
            cells = (xp.asarray(seen, np.float32).reshape(-1, 1) >= rounded).astype(np.int32).sum(1)
            return (cells * _strides(counts)).sum() if self.joint else cells

        return binned, _choices(counts, self.joint)

    def _edges(self, space: gym.Space) -> list[list[float]]:
        box = require_box(space, "Box observations")
        counts, edges = _per_dimension(self.bins, box.low.size, "bins"), []
        lows, highs = _bounds(self.low, box.low, "low"), _bounds(self.high, box.high, "high")
        for index, (count, first, last) in enumerate(zip(counts, lows, highs, strict=True)):
            if count > 1 and is_unbounded([first, last]).any():
                raise ValueError(f"dimension {index} is unbounded, so give it a low and a high")
            if count > 1 and first >= last:
                raise ValueError(f"dimension {index} needs a low below its high")
            edges.append([first + (last - first) * n / count for n in range(1, count)])
        return edges


class _BinnedObservations(gym.ObservationWrapper):
    """Bins between given edges. It is plain Python, since arrays are too slow for a table."""

    def __init__(self, env: gym.Env, edges: list[list[float]], joint: bool) -> None:
        super().__init__(env)
        self._edges, self._joint = edges, joint
        self._bins = [len(own) + 1 for own in edges]
        self.observation_space = _choices(self._bins, joint)

    def observation(self, observation: Any) -> Any:
        values = np.asarray(observation).ravel().tolist()
        if not math.isfinite(sum(values)):
            raise TrainingError(f"The env gave an observation that is not finite: {values}.")
        cells = list(map(bisect, self._edges, values))
        if not self._joint:
            return np.array(cells, np.int64)
        number = 0
        for count, cell in zip(self._bins, cells, strict=True):
            number = number * count + cell
        return np.int64(number)


class DiscretiseActions(BuiltInWrapper):
    """Choose among the centres of equal bins of each action dimension."""

    bins: Counts = (5,)
    joint: bool = True

    def wrap(self, env: gym.Env) -> gym.Env:
        return wrappers.TransformAction(env, *self.fitted(env.action_space, np))

    def fitted(self, space: gym.Space, xp: ModuleType) -> tuple[Change, gym.Space]:
        """The env's action for a choice, on `xp`'s arrays; and the space of the choices."""
        box = require_box(space, "Box actions")
        counts = _per_dimension(self.bins, box.low.size, "bins")
        if is_unbounded([box.low, box.high]).any():
            raise ValueError("it needs bounded actions; bound the env's action space")
        centres = np.zeros((len(counts), max(counts)), box.dtype)
        for index, count in enumerate(counts):
            edges = np.linspace(box.low.flat[index], box.high.flat[index], count + 1)
            centres[index, :count] = (edges[:-1] + edges[1:]) / 2
        strides, sizes, bins = _strides(counts), np.array(counts), np.arange(max(counts))

        def action(choice: Any) -> Any:
            cells = choice // strides % sizes if self.joint else xp.asarray(choice)
            chosen = xp.where(cells[:, None] == bins, centres, 0)
            return chosen.sum(1, dtype=chosen.dtype).reshape(box.shape)

        return action, _choices(counts, self.joint)


def _strides(counts: list[int]) -> np.ndarray:
    """What each dimension's bin counts for in a joint number, where the last changes fastest."""
    return np.cumprod([1, *counts[:0:-1]], dtype=np.int32)[::-1]


def _per_dimension(values: Sequence[_Value], size: int, name: str) -> list[_Value]:
    if len(values) not in (1, size):
        raise ValueError(f"{name} needs one value, or one for each of {size} dimensions")
    return list(values) * (size // len(values))


def _bounds(given: Sequence[float | None], own: np.ndarray, name: str) -> list[float]:
    pairs = zip(_per_dimension(given, own.size, name), own.ravel().tolist(), strict=True)
    return [default if value is None else value for value, default in pairs]


def _choices(counts: list[int], joint: bool) -> gym.Space:
    if not joint:
        return spaces.MultiDiscrete(counts)
    if math.prod(counts) > _MAX_JOINT_CHOICES:
        raise ValueError("the bins have too many combinations; use fewer, or set joint: false")
    return spaces.Discrete(math.prod(counts))
