"""Compatibility wrappers: an env as it was written, made to answer as Gymnasium's API says."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import VectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.actions import as_choice, needs_choices
from surefoot.envs.compatibility.observations import Endings, filled, tidier
from surefoot.envs.compatibility.values import (
    LARGEST_REWARD,
    explain_wrappers_error,
    read_info,
    read_reward,
    read_step,
    read_what_can_be,
    reset_parts,
    step_parts,
)
from surefoot.envs.kinds import OLD_API, layers, parameters_of, takes_seed
from surefoot.envs.spaces.actions.masks import JOINT_KEY, mask_in
from surefoot.envs.spaces.observations import MASK_KEY

MASK_SOURCE = "action_masks"
_NO = np.False_
_USUAL_REWARDS = frozenset({float, int, np.float64, np.float32})
_INFO = (dict, type(None), Mapping)
Transition = tuple[Any, Any, bool, bool, dict[str, Any]]


class CompatibilityWrapper(gym.Wrapper):
    """A wrapper that calls any form of `reset`, and tidies the reward, the flags and the info."""

    def __init__(self, env: gym.Env, is_strict: bool = True) -> None:
        """Unless it `is_strict`, it passes on what it cannot read, for a wrapper to mend."""
        super().__init__(env)
        self._is_strict = is_strict
        self._read = read_step if is_strict else read_what_can_be
        is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        self._needs_choices = is_discrete and needs_choices(layers(env))
        self._reset_arguments = reset_arguments(env)
        self._sees_box = isinstance(env.observation_space, gym.spaces.Box)
        self.endings = Endings(env.observation_space)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self._reset_env(seed, options)
        try:
            return self._read_start(result)
        except InputError:
            if self._is_strict:
                raise
            return result

    def _reset_env(self, seed: int | None, options: Any) -> Any:
        try:
            return self.env.reset(**self._reset_arguments(seed, options))
        except (TypeError, ValueError) as error:
            explain_wrappers_error(error)
            raise

    def _read_start(self, result: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_parts(result)
        if type(info) is dict and (type(observation) is np.ndarray or not self._sees_box):
            return observation, info
        # The old API's lone observation may happen to have two entries.
        if not (isinstance(info, _INFO) or self.endings.is_usable(observation)):
            raise InputError(OLD_API)
        return filled(self.env.observation_space, observation), read_info(info)

    def step(self, action: Any) -> Transition:
        if self._needs_choices:
            action = as_choice(action)
        try:
            result = self.env.step(action)
        except ValueError as error:
            explain_wrappers_error(error)
            raise
        return self._read(result)


class TidyObservations(CompatibilityWrapper):
    """A compatibility wrapper that also copies each observation into the types of its space."""

    def __init__(self, env: gym.Env, is_strict: bool = True) -> None:
        super().__init__(env, is_strict)
        self._tidy = tidier(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_parts(super().reset(seed=seed, options=options))
        return self._tidy(observation), info

    def step(self, action: Any) -> Transition:
        result = CompatibilityWrapper.step(self, action)
        observation, reward, terminated, truncated, info = step_parts(result)
        if terminated is True or truncated is True:
            observation, terminated = self.endings.read(observation, terminated)
        return self._tidy(observation), reward, terminated, truncated, info


class EnvReader(CompatibilityWrapper):
    """The outermost wrapper, through which training, evaluation and `check` read one env.

    The final observation of a terminated episode may be anything. Whoever stores it checks it
    anyway, and takes `endings.stand_in()` if that fails.
    """

    _own_mask: Callable[[], Any] | None = None
    _has_begun = False
    _looked_at: tuple[int, tuple[Any, Any]] | None = None  # A seed, and what `begin` gave for it.
    first_info: Mapping[str, Any]  # What came with the last `begin`.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._looked_at = None
        return super().reset(seed=seed, options=options)

    def look(self, seed: int) -> Mapping[str, Any]:
        """Begin an episode early, for its `info`. The next `begin` with that seed takes it over."""
        self._looked_at = seed, self.begin(seed)
        return self.first_info

    def begin(self, seed: int | None) -> tuple[Any, Any]:
        """Reset the env. Gives the observation and its mask."""
        if self._looked_at and self._looked_at[0] == seed:
            (_, started), self._looked_at = self._looked_at, None
            return started
        observation, info = self.reset(seed=seed)
        if not self._has_begun:  # An attribute may not exist before the first reset.
            self._has_begun, self._own_mask = True, mask_source(self.env)
        self.first_info = info
        return observation, self._mask(info)

    def _mask(self, info: Mapping[str, Any]) -> Any:
        """The masks in `info`. Without a flat one there, the env's `action_masks` is asked."""
        mask = info.get(MASK_KEY)
        if mask is None and self._own_mask is not None:
            mask = self._own_mask()
        return mask_in(info, mask) if JOINT_KEY in info else mask

    def advance(self, action: Any) -> tuple[Any, Any, float, bool, bool, Mapping[str, Any]]:
        """Step the env. Gives the observation, its mask, the reward, both flags and the info.

        It runs at every step, so it repeats its base class rather than pay for the call.
        """
        if self._needs_choices:
            action = as_choice(action)
        try:
            result = self.env.step(action)
        except ValueError as error:
            explain_wrappers_error(error)
            raise
        if type(result) is not tuple or len(result) != 5:
            result = step_parts(result)
        reward: Any
        observation, reward, terminated, truncated, info = result
        goes_on = (terminated is False or terminated is _NO) and (
            truncated is False or truncated is _NO
        )
        if (
            goes_on
            and type(info) is dict
            and type(reward) in _USUAL_REWARDS
            and abs(reward) < LARGEST_REWARD
        ):
            return observation, self._mask(info), float(reward), False, False, info
        observation, reward, terminated, truncated, info = read_step(result)
        reward = read_reward(reward)
        if observation is None and (terminated or truncated):
            observation, terminated = self.endings.read(observation, terminated)
        if terminated:
            mask = None
        elif truncated:
            mask = mask_in(info, final_mask(info.get(MASK_KEY), self._own_mask))
        else:
            mask = self._mask(info)
        return observation, mask, reward, terminated, truncated, info


def mask_source(env: gym.Env | VectorEnv) -> Callable[[], Any] | None:
    """What gives the env's present `action_masks`, be that a method or an attribute."""
    if (found := _own_masks(env)) and any(hasattr(type(x), "remakes_env") for x in layers(env)):
        return lambda: (_own_masks(env) or found)()  # Each episode's env has its own.
    return found


def _own_masks(env: gym.Env | VectorEnv) -> Callable[[], Any] | None:
    owner = next((layer for layer in layers(env) if hasattr(layer, MASK_SOURCE)), None)
    if owner is None:
        return None
    if callable(method := getattr(owner, MASK_SOURCE)):
        return method
    return lambda: getattr(owner, MASK_SOURCE)


def final_mask(mask: Any, own_mask: Callable[[], Any] | None) -> Any:
    """The mask where an episode was cut. sb3-contrib never asks, so an env may be unable to say."""
    if mask is None and own_mask is not None:
        with suppress(Exception):
            return own_mask()
    return mask


def reset_arguments(env: gym.Env | VectorEnv) -> Callable[[int | None, Any], dict[str, Any]]:
    """A function from a seed and options to the keywords that this env's `reset` takes."""
    options = parameters_of(env.reset).get("options")
    needs_options = options is not None and options.default is options.empty
    return partial(_reset_arguments, env, takes_seed(env.reset), needs_options)


def _reset_arguments(
    env: gym.Env | VectorEnv, has_seed: bool, needs_options: bool, seed: int | None, options: Any
) -> dict[str, Any]:
    arguments = {"seed": seed} if has_seed else {}
    if needs_options or options is not None:
        arguments["options"] = options
    if seed is not None and not has_seed:  # Do what `gymnasium.Env.reset` would have.
        env.unwrapped.np_random, _ = seeding.np_random(seed)
        if callable(own_way := getattr(env.unwrapped, "seed", None)):
            own_way(seed)
    return arguments
