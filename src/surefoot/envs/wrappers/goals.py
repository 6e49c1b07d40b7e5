"""What the wrappers above an env's `compute_reward` do to its goals and its rewards.

Each is tried out on a copy of itself, around a stand-in for the env.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.discrete import options_and_starts

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_TRIALS, _WIDEST_BOUND = 8, 1e6
_ROUNDING, _NOISE = 1e-3, 0.1  # As fractions of the range that was tried.


@dataclass(frozen=True)
class Rescaling:
    """How wrappers show a goal of the env's `space`: as `gain * goal + shift`, perhaps stacked."""

    space: Any
    gain: np.ndarray | None = None  # None where they leave its numbers as they are.
    shift: np.ndarray | float = 0.0

    def undo(self, shown: np.ndarray) -> np.ndarray:
        """`[N, *shape]` goals as the env has them, from the newest frame of flat ones."""
        goals = shown[:, -int(np.prod(self.space.shape)) :]
        if self.gain is not None:
            goals = (goals - self.shift) / self.gain
            is_whole = np.isclose(goals, goals.round(), 1e-6, 1e-5) | (self.space.dtype.kind != "f")
            goals = np.where(is_whole, goals.round(), goals)
        return goals.astype(self.space.dtype).reshape(len(shown), *self.space.shape)

    def apply(self, goals: np.ndarray, size: int) -> np.ndarray:
        """The inverse of `undo`: `[N, size]`, with each goal in every frame."""
        flat = goals.reshape(len(goals), -1)
        shown = flat if self.gain is None else flat * self.gain + self.shift
        return np.tile(shown, size // flat.shape[1])


def example_goals(space: Any) -> np.ndarray:
    """A few goals in `space`, of which the first two lie far apart."""
    fractions = np.random.default_rng(0).random((_TRIALS, *space.shape))
    fractions[0], fractions[1] = 0, 1
    if isinstance(space, spaces.Box):
        is_bounded = np.maximum(abs(space.low * 1.0), abs(space.high * 1.0)) < _WIDEST_BOUND
        middle = np.clip(0.0, space.low, space.high)
        low = np.where(is_bounded, space.low, np.maximum(middle - 1, space.low))
        high = np.where(is_bounded, space.high, np.minimum(middle + 1, space.high))
    else:
        options, low = (x.reshape(space.shape) for x in options_and_starts(space))
        high = low + options - 1
    goals = low + fractions * (1.0 * high - low)
    return (goals if space.dtype.kind == "f" else goals.round()).astype(space.dtype)


def rescalings(
    wrappers: Sequence[gym.Wrapper], own: spaces.Dict, shown: spaces.Dict
) -> dict[str, Rescaling]:
    """The rescaling of each goal. `wrappers` come innermost first, and turn `own` into `shown`."""
    tried = example_goals(own[DESIRED])
    goals = {ACHIEVED: tried, DESIRED: tried}
    for wrapper in filter(_may_change_observations, wrappers):
        try:
            goals = _shown_by(wrapper, goals)
        except Exception as error:
            before, after = wrapper.env.observation_space, wrapper.observation_space
            if any(_entry(before, key) != _entry(after, key) for key in goals):
                raise _cannot_undo(f"{type(wrapper).__name__} changes them") from error
    return {key: _fitted(tried, goals[key], own[key], shown[key]) for key in goals}


def reward_changes(wrappers: Sequence[gym.Wrapper]) -> list[Callable[[float], Any]]:
    """What the wrappers that are plain functions of the reward do to it."""
    changes = []
    for wrapper in wrappers:
        if isinstance(wrapper, gym.RewardWrapper):
            with suppress(Exception):
                change = _copy_around(wrapper, _StandIn(wrapper.env)).reward
                first, _, again = map(change, (-1.0, 1.0, -1.0))
                if first == again:
                    changes.append(change)
    return changes


class _StandIn(gym.Wrapper):
    """A stand-in for an env: it has its attributes, shows what it is told to, and never steps."""

    shown: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.shown, {}

    def step(self, action: Any) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        pass


def _entry(space: gym.Space, key: str) -> gym.Space | None:
    return space.get(key) if isinstance(space, spaces.Dict) else None


def _copy_around(wrapper: gym.Wrapper, inner: _StandIn) -> Any:
    return deepcopy(wrapper, {id(wrapper.env): inner})


def _may_change_observations(wrapper: gym.Wrapper) -> bool:
    if type(wrapper).__module__.startswith(("gymnasium.", "surefoot.")):
        return isinstance(wrapper, gym.ObservationWrapper | gym.wrappers.FrameStackObservation)
    return type(wrapper).reset is not gym.Wrapper.reset


def _shown_by(wrapper: gym.Wrapper, goals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    inner, space = _StandIn(wrapper.env), deepcopy(wrapper.env.observation_space)
    copy, observations = _copy_around(wrapper, inner), []
    space.seed(0)
    for trial in range(_TRIALS):
        inner.shown = space.sample() | {key: own[trial].copy() for key, own in goals.items()}
        with np.errstate(all="ignore"):
            observations.append(deepcopy(copy.reset()[0]))
    return {key: np.array([each[key] for each in observations]) for key in goals}


def _fitted(
    tried: np.ndarray, shown: np.ndarray, own: gym.Space, shown_space: gym.Space
) -> Rescaling:
    """The line through each number of the goal, from the two that lie far apart."""
    before, after = (x.reshape(_TRIALS, -1).astype(float) for x in (tried, shown))
    if after.shape[1] % before.shape[1] == 0:
        after = after[:, -before.shape[1] :]
        if np.allclose(after, before, 1e-6, 0):
            return Rescaling(own)
        span, rise = before[1] - before[0], after[1] - after[0]
        gain = np.divide(rise, span, out=np.ones_like(span), where=span != 0)
        shift = after[0] - gain * before[0]
        if gain.all() and (abs(gain * before + shift - after) <= _ROUNDING * abs(rise)).all():
            return Rescaling(own, gain, shift)
        if (abs(after - before) <= _NOISE * span).all():
            return Rescaling(own)
    if not isinstance(own, spaces.Box):  # Choices that are equal stay so, however they are coded.
        return Rescaling(shown_space)
    raise _cannot_undo("a wrapper does more than rescale or stack them")


def _cannot_undo(reason: str) -> InputError:
    return InputError(
        f"hindsight must give compute_reward its goals as the env has them, and {reason}. Give "
        f"that wrapper a compute_reward of its own, for goals as it shows them, or let it leave "
        f"{ACHIEVED} and {DESIRED} alone."
    )
