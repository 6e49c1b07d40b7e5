"""The built-in wrappers. One that does not fit its env raises a `ValueError` that says why."""

import math
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from surefoot.core.errors import TrainingError, import_extra
from surefoot.envs.compatibility.reading import CompatibilityWrapper, Transition
from surefoot.envs.compatibility.values import read_number
from surefoot.envs.kinds import layers
from surefoot.envs.spaces.actions import is_unbounded
from surefoot.envs.spaces.observations import MASK_KEY, BadValueError

# The episode's total reward so far, as the env paid it: before any clipping or shaping.
PAID = "surefoot.paid"
# When true, learning treats the step as terminal, though the episode goes on.
LIFE_LOST = "surefoot.life_lost"

_MAX_JOINT_CHOICES = 2**31 - 1


class RecordPaid(gym.Wrapper):
    """Reports `PAID`, unless a layer beneath does, while the episode's rewards are numbers.

    A user's wrapper has it for its `env`, so it passes attributes on, to be read and set.
    """

    _paid = 0.0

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
        if not math.isfinite(self._paid):
            return result
        return observation, reward, terminated, truncated, {PAID: self._paid, **info}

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


class RepeatAction(gym.Wrapper):
    """Hold each action for several steps. Unlike Gymnasium's, it stops at a lost life."""

    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> Transition:
        total: Any = 0.0  # Or a vector, which a later wrapper makes a number.
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total = total + reward
            if terminated or truncated or info.get(LIFE_LOST):
                break
        return observation, total, terminated, truncated, info


class EndReward(gym.Wrapper):
    """Add a reward to an episode's last step."""

    def __init__(self, env: gym.Env, reward: float, when: str) -> None:
        super().__init__(env)
        self._if_terminated = 0.0 if when == "truncated" else reward
        self._if_truncated = 0.0 if when == "terminated" else reward

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            reward = np.asarray(reward) + (
                self._if_terminated if terminated else self._if_truncated
            )
        return observation, reward, terminated, truncated, info


class Previous(gym.Wrapper):
    """Observe the previous observation and action too, as entries of a Dict.

    An episode starts with its first observation as the previous one, and an action of zeros.
    """

    def __init__(self, env: gym.Env, observation: bool, action: bool) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._is_dict = isinstance(inner, spaces.Dict)
        entries = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"observation": inner}
        added: dict[str, gym.Space] = {}
        if observation:
            added["previous_observation"] = inner
        if action:
            flat = _box(spaces.flatten_space(env.action_space), "actions of a fixed size")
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


class Discretise(gym.ObservationWrapper):
    """Observe which of equal bins each number is in. The outer bins take what lies beyond.

    Gymnasium's takes no bounds, and is too slow for tabular learning.
    """

    def __init__(
        self,
        env: gym.Env,
        bins: Sequence[int],
        low: Sequence[float | None],
        high: Sequence[float | None],
        joint: bool,
    ) -> None:
        super().__init__(env)
        box = _box(env.observation_space, "Box observations")
        self._bins = _per_dimension(bins, box, "bins")
        self._joint = joint
        self._edges = []
        lows, highs = _bounds(low, box.low, box, "low"), _bounds(high, box.high, box, "high")
        for index, (count, first, last) in enumerate(zip(self._bins, lows, highs, strict=True)):
            if count > 1 and is_unbounded([first, last]).any():
                raise ValueError(f"dimension {index} is unbounded, so give it a low and a high")
            if count > 1 and first >= last:
                raise ValueError(f"dimension {index} needs a low below its high")
            self._edges.append([first + (last - first) * n / count for n in range(1, count)])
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


def discretise_actions(env: gym.Env, bins: Sequence[int], joint: bool) -> gym.Env:
    """Choose among the centres of equal bins of each action dimension."""
    box = _box(env.action_space, "Box actions")
    counts = _per_dimension(bins, box, "bins")
    if is_unbounded([box.low, box.high]).any():
        raise ValueError("it needs bounded actions; bound the env's action space")
    choices = _choices(counts, joint)
    # Gymnasium's takes flat actions only, and divides a joint choice in place.
    env = wrappers.TransformAction(env, lambda flat: flat.reshape(box.shape), _flat(box))
    env = wrappers.DiscretizeAction(env, tuple(counts), multidiscrete=not joint)
    return wrappers.TransformAction(env, np.array, choices)


def grey(env: gym.Env, keep_dim: bool) -> gym.Env:
    """Turn RGB images to shades of grey."""
    if _image(env).shape[2:] != (3,):
        raise ValueError("it needs RGB images with their channels last")
    return wrappers.GrayscaleObservation(env, keep_dim)


def resize(env: gym.Env, size: Sequence[int]) -> gym.Env:
    """Resize images to a square, or to a height and a width."""
    channels = _image(env).shape[2:]
    import_extra("cv2", "atari", "The resize wrapper")
    shape: Any = (*size, *size) if len(size) == 1 else tuple(size)
    env = wrappers.ResizeObservation(env, shape)
    # OpenCV drops a single channel's axis.
    return wrappers.ReshapeObservation(env, shape + channels) if channels == (1,) else env


def scale(env: gym.Env, low: float, high: float, factor: float | None) -> gym.Env:
    """Map observations' bounds to `low` and `high`, or multiply by `factor`, as float32.

    Gymnasium's keeps the dtype, which would round bytes to 0 or 1.
    """
    box = _box(env.observation_space, "Box observations")
    first, last = box.low.astype(np.float64), box.high.astype(np.float64)
    if factor is None:
        if (unbounded := is_unbounded([first, last]).any(axis=0)).any():
            raise ValueError(f"dimension {unbounded.argmax()} is unbounded, so give a factor")
        gain = (high - low) / np.where(last > first, last - first, 1)
        shift = low - first * gain
        space = spaces.Box(low, high, box.shape, np.float32)
    else:
        if factor == 0:
            raise ValueError("a factor of 0 would erase the observations")
        gain, shift = np.asarray(factor), np.asarray(0.0)
        space = _float_box(*np.sort([first * factor, last * factor], axis=0))
    return wrappers.TransformObservation(
        env, lambda seen: np.asarray(np.asarray(seen) * gain + shift, np.float32), space
    )


def frame_stack(env: gym.Env, size: int) -> gym.Env:
    """Observe the last `size` observations along a new first axis, oldest first."""
    inner = env.observation_space
    # Gymnasium's keeps references, and an env may write each observation into the same array.
    env = wrappers.FrameStackObservation(wrappers.TransformObservation(env, deepcopy, inner), size)
    stacked = env.observation_space
    if (
        isinstance(inner, spaces.Dict)
        and isinstance(stacked, spaces.Dict)
        and MASK_KEY in inner.spaces
    ):
        space = spaces.Dict({**stacked.spaces, MASK_KEY: inner[MASK_KEY]})
        return wrappers.TransformObservation(env, _with_latest_mask, space)
    return env


def clip_reward(env: gym.Env, low: float, high: float) -> gym.Env:
    """Hold each reward between `low` and `high`."""
    return wrappers.ClipReward(env, low, high)


def keep(env: gym.Env, entries: Sequence[Any]) -> gym.Env:
    """Observe only some keys of a Dict, places of a Tuple, or indices of a Box's last axis."""
    space = env.observation_space
    if isinstance(space, spaces.Dict):
        if missing := [entry for entry in entries if entry not in space.spaces]:
            raise ValueError(f"observations have no key {missing[0]!r}")
        return wrappers.FilterObservation(env, entries)
    if isinstance(space, spaces.Tuple):
        _check_indices(entries, len(space))
        return wrappers.FilterObservation(env, entries)
    box = _box(space, "Box, Dict or Tuple observations")
    _check_indices(entries, box.shape[-1] if box.shape else 0)
    indices = np.array(entries)
    kept = spaces.Box(box.low[..., indices], box.high[..., indices], dtype=box.low.dtype.type)
    return wrappers.TransformObservation(env, lambda seen: np.asarray(seen).take(indices, -1), kept)


BUILT_IN: dict[str, Callable[..., gym.Env]] = {
    "grey": grey,
    "resize": resize,
    "scale": scale,
    "frame_stack": frame_stack,
    "repeat_action": RepeatAction,
    "clip_reward": clip_reward,
    "end_reward": EndReward,
    "keep": keep,
    "previous": Previous,
    "discretise": Discretise,
    "discretise_actions": discretise_actions,
}


def _box(space: gym.Space, wanted: str) -> spaces.Box:
    if not isinstance(space, spaces.Box):
        raise ValueError(f"it needs {wanted}")
    return space


def _image(env: gym.Env) -> spaces.Box:
    box = _box(env.observation_space, "images as observations")
    is_bytes = box.dtype == np.uint8 and (box.low == 0).all() and (box.high == 255).all()
    if not is_bytes or len(box.shape) < 2 or box.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise ValueError(
            "it needs uint8 images from 0 to 255 with any channels last, "
            "so put it before scale and frame_stack"
        )
    return box


def _flat(box: spaces.Box) -> spaces.Box:
    return spaces.Box(box.low.ravel(), box.high.ravel(), dtype=box.low.dtype.type)


def _float_box(low: np.ndarray, high: np.ndarray) -> spaces.Box:
    with np.errstate(over="ignore"):
        return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32))


def _per_dimension(values: Sequence[Any], box: spaces.Box, name: str) -> list[Any]:
    if len(values) not in (1, box.low.size):
        raise ValueError(f"{name} needs one value, or one for each of {box.low.size} dimensions")
    return list(values) * (box.low.size // len(values))


def _bounds(given: Sequence[Any], own: np.ndarray, box: spaces.Box, name: str) -> list[float]:
    pairs = zip(_per_dimension(given, box, name), own.ravel().tolist(), strict=True)
    return [default if value is None else value for value, default in pairs]


def _choices(counts: list[int], joint: bool) -> gym.Space:
    if not joint:
        return spaces.MultiDiscrete(counts)
    if math.prod(counts) > _MAX_JOINT_CHOICES:
        raise ValueError("the bins have too many combinations; use fewer, or set joint: false")
    return spaces.Discrete(math.prod(counts))


def _check_indices(entries: Sequence[Any], size: int) -> None:
    for entry in entries:
        if not (isinstance(entry, int) and -size <= entry < size):
            raise ValueError(f"it needs indices below {size}, not {entry!r}")


def _with_latest_mask(stacked: dict[str, Any]) -> dict[str, Any]:
    return {**stacked, MASK_KEY: stacked[MASK_KEY][-1]}
