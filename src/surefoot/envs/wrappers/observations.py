"""The built-in wrappers that change what is observed."""

from collections.abc import Sequence
from copy import deepcopy
from types import ModuleType
from typing import Annotated, Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from pydantic import BeforeValidator, field_validator, model_validator

from surefoot.core.config.settings import Count, Real
from surefoot.core.errors import import_extra
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.spaces.actions.codec import is_unbounded
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.wrappers.base import (
    BuiltInWrapper,
    Change,
    Counts,
    PureWrapper,
    WrapperWithRange,
    as_list,
    require_box,
)


class Grey(BuiltInWrapper):
    """Turn RGB images to shades of grey."""

    keep_dim: bool = False

    def wrap(self, env: gym.Env) -> gym.Env:
        if _image(env).shape[2:] != (3,):
            raise ValueError("it needs RGB images with their channels last")
        return wrappers.GrayscaleObservation(env, self.keep_dim)


class Resize(BuiltInWrapper):
    """Resize images to a square, or to a height and a width."""

    size: Counts = (84,)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.size) not in (1, 2):
            raise ValueError("size must be a side, or a height and a width")
        return self

    def wrap(self, env: gym.Env) -> gym.Env:
        channels = _image(env).shape[2:]
        import_extra("cv2", "atari", "The resize wrapper")
        shape = self.size[0], self.size[-1]
        env = wrappers.ResizeObservation(env, shape)
        # OpenCV drops a single channel's axis.
        return wrappers.ReshapeObservation(env, shape + channels) if channels == (1,) else env


class Scale(WrapperWithRange, PureWrapper):
    """Map observations' bounds to `low` and `high`, or multiply by `factor`, as float32.

    Gymnasium's keeps the dtype, which would round bytes to 0 or 1.
    """

    low: Real = 0.0
    factor: Real | None = None

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.factor is not None and self.model_fields_set & {"low", "high"}:
            raise ValueError("give factor, or low and high, not both")
        return self

    def fitted(self, space: gym.Space, xp: ModuleType) -> tuple[Change, gym.Space]:
        low, high, factor = self.low, self.high, self.factor
        box = require_box(space, "Box observations")
        first, last = box.low.astype(np.float64), box.high.astype(np.float64)
        if factor is None:
            if (unbounded := is_unbounded([first, last]).any(axis=0)).any():
                raise ValueError(f"dimension {unbounded.argmax()} is unbounded, so give a factor")
            origin, gain = first, (high - low) / np.where(last > first, last - first, 1)
            scaled = spaces.Box(low, high, box.shape, np.float32)
        else:
            if factor == 0:
                raise ValueError("a factor of 0 would erase the observations")
            origin, gain = np.zeros_like(first), np.full_like(first, factor)
            scaled = _float_box(*np.sort([first * factor, last * factor], axis=0))
        return lambda seen: xp.asarray((seen - origin) * gain + low, np.float32), scaled


class FrameStack(BuiltInWrapper):
    """Observe the last `size` observations along a new first axis, oldest first."""

    size: Count = 4

    def wrap(self, env: gym.Env) -> gym.Env:
        inner = env.observation_space
        # Gymnasium's keeps references, and an env may write each observation into the same array.
        env = wrappers.TransformObservation(env, deepcopy, inner)
        env = wrappers.FrameStackObservation(env, self.size)
        if not (isinstance(inner, spaces.Dict) and MASK_KEY in inner.spaces):
            return env
        assert isinstance(env.observation_space, spaces.Dict)
        space = spaces.Dict({**env.observation_space.spaces, MASK_KEY: inner[MASK_KEY]})
        return wrappers.TransformObservation(env, _with_latest_mask, space)


class Keep(PureWrapper):
    """Observe only some keys of a Dict, places of a Tuple, or indices of a Box's last axis."""

    entries: Annotated[tuple[Any, ...], BeforeValidator(as_list)]

    @field_validator("entries")
    @classmethod
    def _check_entries(cls, entries: tuple[Any, ...]) -> tuple[Any, ...]:
        if {type(entry) for entry in entries} not in ({int}, {str}):
            raise ValueError("it must be a list of indices or a list of keys")
        if len(set(entries)) < len(entries):
            raise ValueError("it must name each entry once")
        return entries

    def fitted(self, space: gym.Space, xp: ModuleType) -> tuple[Change, gym.Space]:
        entries = self.entries
        if isinstance(space, spaces.Dict):
            if missing := [entry for entry in entries if entry not in space.spaces]:
                raise ValueError(f"observations have no key {missing[0]!r}")
            parts = spaces.Dict({key: space[key] for key in entries})
            # An export is not given entries of text.
            return lambda seen: {key: seen[key] for key in entries if key in seen}, parts
        if isinstance(space, spaces.Tuple):
            _check_indices(entries, len(space))
            places = spaces.Tuple(space[index] for index in entries)
            return lambda seen: tuple(seen[index] for index in entries), places
        box = require_box(space, "Box, Dict or Tuple observations")
        _check_indices(entries, box.shape[-1] if box.shape else 0)
        indices = np.array(entries) % box.shape[-1]
        kept = spaces.Box(box.low[..., indices], box.high[..., indices], dtype=box.low.dtype.type)
        return lambda seen: xp.asarray(seen).take(indices, -1, mode="clip"), kept


class Previous(BuiltInWrapper):
    """Observe the previous observation and action too, as entries of a Dict.

    An episode starts with its first observation as the previous one, and an action of zeros.
    """

    observation: bool = True
    action: bool = True

    def wrap(self, env: gym.Env) -> gym.Env:
        return _PreviousKeeper(env, self.observation, self.action)


class _PreviousKeeper(gym.Wrapper):
    def __init__(self, env: gym.Env, observation: bool, action: bool) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._is_dict = isinstance(inner, spaces.Dict)
        entries = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"observation": inner}
        added: dict[str, gym.Space] = {}
        if observation:
            added["previous_observation"] = inner
        if action:
            flat = require_box(spaces.flatten_space(env.action_space), "actions of a fixed size")
            added["previous_action"] = _float_box(np.minimum(flat.low, 0), np.maximum(flat.high, 0))
        if taken := added.keys() & entries.keys():
            raise ValueError(f"observations already have the key '{min(taken)}'")
        self._added = added
        self._last: Any = None
        self.observation_space = spaces.Dict(entries | added)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = deepcopy(observation)
        return self._extend(observation, None), info

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._extend(observation, action), reward, terminated, truncated, info

    def _extend(self, observation: Any, action: Any) -> dict[str, Any]:
        entries = dict(observation) if self._is_dict else {"observation": observation}
        if "previous_observation" in self._added:
            # A copy, since an env may write each observation into the same array.
            entries["previous_observation"], self._last = self._last, deepcopy(observation)
        if "previous_action" in self._added:
            flat = np.zeros(spaces.flatdim(self.action_space), np.float32)
            if action is not None:
                flat[:] = np.asarray(spaces.flatten(self.action_space, action))
            entries["previous_action"] = flat
        return entries


def _image(env: gym.Env) -> spaces.Box:
    box = require_box(env.observation_space, "images as observations")
    is_bytes = box.dtype == np.uint8 and (box.low == 0).all() and (box.high == 255).all()
    if not is_bytes or len(box.shape) < 2 or box.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise ValueError(
            "it needs uint8 images from 0 to 255 with any channels last, "
            "so put it before scale and frame_stack"
        )
    return box


def _float_box(low: np.ndarray, high: np.ndarray) -> spaces.Box:
    with np.errstate(over="ignore"):
        return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32))


def _check_indices(entries: Sequence[Any], size: int) -> None:
    for entry in entries:
        if not (isinstance(entry, int) and -size <= entry < size):
            raise ValueError(f"it needs indices below {size}, not {entry!r}")


def _with_latest_mask(stacked: dict[str, Any]) -> dict[str, Any]:
    return {**stacked, MASK_KEY: stacked[MASK_KEY][-1]}
