"""gymnax's envs as `JaxEnv`s."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array
from jax import Array

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_extra
from surefoot.envs.compiled.adapters import choose, device_value, like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep

_OWN_ENVS = "gymnax.environments"


def make(name: str, kwargs: Mapping[str, Any]) -> "GymnaxAdapter":
    """The env `gymnax/Name`. Each argument goes to its constructor, or else to its params."""
    gymnax = import_extra("gymnax", "gymnax", f"The env gymnax/{name}")
    if name not in gymnax.registered_envs:
        raise InputError(f"gymnax has no env '{name}'. {suggest(name, gymnax.registered_envs)}")
    env, params = gymnax.make(name)
    constructor = inspect.signature(type(env)).parameters
    fields = [field.name for field in dataclasses.fields(params)]
    for key in kwargs:
        if key not in constructor and key not in fields:
            hint = suggest(key, [*constructor, *fields])
            raise InputError(f"gymnax/{name} takes no '{key}'. {hint}")
    if arguments := {key: value for key, value in kwargs.items() if key in constructor}:
        try:
            env, params = gymnax.make(name, **arguments)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Cannot make gymnax/{name} with {arguments}: {error}") from error
    changes = {
        key: jnp.asarray(value) if isinstance(value, list) else value
        for key, value in kwargs.items()
        if key not in constructor
    }
    return GymnaxAdapter(env, params.replace(**changes))


class GymnaxAdapter(JaxEnv):
    """A gymnax env, without its own resets and time limit, which hide final observations.

    That takes `reset_env` and `step_env`, unless the user's code lies in `reset` and `step`.
    """

    def __init__(self, env: Any, params: Any = None) -> None:
        self.env = env
        self.params = env.default_params if params is None else params
        self.observation_space = _gymnasium_space(env.observation_space(self.params))
        self.action_space = _gymnasium_space(env.action_space(self.params))
        limit = getattr(self.params, "max_steps_in_episode", None)
        self.max_episode_steps = None if limit is None else int(limit)
        self._is_overridden = _overrides_step(env)

    def with_room_for(self, steps: int) -> "GymnaxAdapter":
        """The same env, with a limit of its own that does not end an episode sooner."""
        if self.max_episode_steps is None or self.max_episode_steps >= steps:
            return self
        return GymnaxAdapter(self.env, self.params.replace(max_steps_in_episode=steps))

    def reset(self, key: Array) -> JaxStep:
        reset = self.env.reset if self._is_overridden else self.env.reset_env
        observation, state = reset(key, self.params)
        # gymnax starts some fields as Python numbers, but a loop needs their types to stay put.
        action = device_value(self.action_space, create_zero_array(self.action_space))
        later = jax.eval_shape(self._step, state, action, key).state
        state = like(state, later)
        return JaxStep(state, device_value(self.observation_space, observation))

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = self._step(state, action, key)
        return dataclasses.replace(step, state=like(step.state, state))

    def _step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = later = self._call(state, action, key, self.params)
        if self.max_episode_steps is not None:
            # Envs in gymnax's older style report the time limit as an ending, so ask again with
            # a later limit. XLA merges the work that the two calls share.
            params = self.params.replace(max_steps_in_episode=self.max_episode_steps + 1)
            later = self._call(state, action, key, params)
        terminated = jnp.logical_and(step.terminated, later.terminated)
        if not self._is_overridden:
            return dataclasses.replace(step, terminated=terminated)
        # `step` has reset an env that ended. The later limit shows where a cut one had got to,
        # through all of the user's code, which gymnax's `final_observation` may have bypassed.
        info, ended = dict(step.info), jnp.logical_or(step.terminated, step.truncated)
        final = self._fitted(info.pop("final_observation", None), step.observation)
        final = choose(jnp.logical_or(later.terminated, later.truncated), final, later.observation)
        observation = choose(ended, final, step.observation)
        return JaxStep(step.state, observation, step.reward, terminated, ended & ~terminated, info)

    def _call(self, state: Any, action: Any, key: Array, params: Any) -> JaxStep:
        step = self.env.step if self._is_overridden else self.env.step_env
        # Only `step` gives `truncated` too, and only from gymnax 1.0 on.
        observation, next_state, reward, *flags, info = step(key, state, action, params)
        terminated, truncated = flags if len(flags) == 2 else (*flags, False)
        return JaxStep(
            next_state,
            device_value(self.observation_space, observation),
            jnp.asarray(reward, jnp.float32).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            jnp.asarray(truncated, bool).reshape(()),
            info,
        )

    def _fitted(self, observation: Any, otherwise: Any) -> Any:
        """`observation`, if there is one and it has the shapes of the space."""
        if observation is None:
            return otherwise
        try:
            return device_value(self.observation_space, observation)
        except (TypeError, LookupError):
            return otherwise


def _overrides_step(env: Any) -> bool:
    """Whether `reset_env` and `step_env` would pass by code that gymnax's own users run."""
    theirs = [cls for cls in type(env).__mro__ if not cls.__module__.startswith(_OWN_ENVS)]
    names = {name for owner in (env, *theirs) for name in vars(owner)}
    if not names.isdisjoint(("step", "reset", "is_truncated")):
        return True
    return any(_overrides_step(part) for part in vars(env).values() if hasattr(part, "step_env"))


def _gymnasium_space(space: Any) -> gym.Space:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return spaces.Dict({key: _gymnasium_space(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple([_gymnasium_space(part) for part in parts])
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise InputError(f"The gymnax space {space} is not a Box, Discrete, Dict or Tuple.")
    dtype = np.dtype(space.dtype)
    low, high = (np.full(space.shape, bound, dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=dtype.type)


adapt = GymnaxAdapter
