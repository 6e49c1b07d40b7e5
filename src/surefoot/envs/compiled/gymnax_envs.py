"""gymnax's envs."""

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

from surefoot.config.settings import suggest
from surefoot.envs.compiled.adapters import device_value, like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.errors import InputError, import_extra


def make(name: str, kwargs: Mapping[str, Any]) -> "Adapter":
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
    return Adapter(env, params.replace(**changes))


class Adapter(JaxEnv):
    """A gymnax env, without its own resets and time limit, which hide final observations."""

    def __init__(self, env: Any, params: Any = None) -> None:
        self.env = env
        self.params = env.default_params if params is None else params
        self.observation_space = _gymnasium_space(env.observation_space(self.params))
        self.action_space = _gymnasium_space(env.action_space(self.params))
        limit = getattr(self.params, "max_steps_in_episode", None)
        self.max_episode_steps = None if limit is None else int(limit)

    def reset(self, key: Array) -> JaxStep:
        observation, state = self.env.reset_env(key, self.params)
        # gymnax starts some fields as Python numbers, but a loop needs their types to stay put.
        action = device_value(self.action_space, create_zero_array(self.action_space))
        later = jax.eval_shape(self._step_env, state, action, key).state
        state = like(state, later)
        return JaxStep(state, device_value(self.observation_space, observation))

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = self._step_env(state, action, key)
        return dataclasses.replace(step, state=like(step.state, state))

    def _step_env(self, state: Any, action: Any, key: Array) -> JaxStep:
        observation, next_state, reward, terminated, info = self.env.step_env(
            key, state, action, self.params
        )
        if self.max_episode_steps is not None:
            # Envs in gymnax's older style report the time limit as an ending, so ask again with
            # a later limit. XLA merges the work that the two calls share.
            later = self.params.replace(max_steps_in_episode=self.max_episode_steps + 1)
            *_, ends_anyway, _ = self.env.step_env(key, state, action, later)
            terminated = jnp.logical_and(terminated, ends_anyway)
        return JaxStep(
            next_state,
            device_value(self.observation_space, observation),
            jnp.asarray(reward, jnp.float32).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            info=info,
        )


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
