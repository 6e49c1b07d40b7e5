"""Adapters to and from `JaxEnv`: gymnax's envs as ours, and ours as Gymnasium's."""

import dataclasses
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers.utils import create_zero_array
from jax import Array

from surefoot.config.settings import suggest
from surefoot.envs.jax_env import JaxEnv, JaxStep
from surefoot.envs.wrappers import Transition
from surefoot.errors import InputError, import_extra

# By the env's identity, since a user's env need not be hashable.
_compiled: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def make_gymnax(name: str, kwargs: Mapping[str, Any]) -> "GymnaxEnv":
    """The env `gymnax/Name`. Each argument goes to its constructor, or else to its params."""
    name = name.removeprefix("gymnax/")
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
    return GymnaxEnv(env, params.replace(**changes))


class GymnaxEnv(JaxEnv):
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
        action = _device_value(self.action_space, create_zero_array(self.action_space))
        later = jax.eval_shape(self._step_env, state, action, key).state
        state = jax.tree.map(_like, state, later)
        return JaxStep(state, _device_value(self.observation_space, observation))

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = self._step_env(state, action, key)
        return dataclasses.replace(step, state=jax.tree.map(_like, step.state, state))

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
            _device_value(self.observation_space, observation),
            jnp.asarray(reward, jnp.float32).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            info=info,
        )


class AsGymnasium(gym.Env):
    """A `JaxEnv` stepped from Python, one dispatch a step.

    An episode depends only on the actions and on `np_random` at its reset.
    """

    def __init__(self, env: JaxEnv, max_episode_steps: int | None = None) -> None:
        self.jax_env = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.max_episode_steps = max_episode_steps or env.max_episode_steps
        # Gymnasium's wrappers look for the time limit here.
        self.spec = EnvSpec(type(env).__name__, max_episode_steps=self.max_episode_steps)
        self._reset, self._step = _compile(env)
        self._carry: Any = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        words = self.np_random.integers(2**32, size=2, dtype=np.uint32)
        self._carry, observation, _, info = self._reset(words)
        return _host_value(self.observation_space, observation), _host_info(info)

    def step(self, action: Any) -> Transition:
        if self._carry is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._steps += 1
        action = _host_value(self.action_space, action)
        self._carry, observation, outcome, info = self._step(self._carry, action)
        reward, terminated, truncated = np.asarray(outcome).tolist()
        out_of_time = self.max_episode_steps is not None and self._steps >= self.max_episode_steps
        observation = _host_value(self.observation_space, observation)
        truncated = bool(truncated) or out_of_time
        return observation, reward, bool(terminated), truncated, _host_info(info)


def _compile(env: JaxEnv) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Jitted `reset` and `step`, shared by all copies of one env for as long as it lives."""
    if id(env) not in _compiled:
        proxy = weakref.proxy(env)

        def unpack(step: JaxStep, key: Array) -> tuple[Any, ...]:
            # Each array that comes back costs time, so the three scalars travel as one.
            scalars = (step.reward, step.terminated, step.truncated)
            outcome = jnp.stack([jnp.asarray(value, float).reshape(()) for value in scalars])
            carry = step.state, jax.random.key_data(key)
            return carry, step.observation, outcome, dict(step.info)

        def reset(words: Array) -> tuple[Any, ...]:
            now, later = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"))
            return unpack(proxy.reset(now), later)

        def step(carry: tuple[Any, Array], action: Any) -> tuple[Any, ...]:
            state, words = carry
            now, later = jax.random.split(jax.random.wrap_key_data(words, impl="threefry2x32"))
            return unpack(proxy.step(state, action, now), later)

        _compiled[id(env)] = jax.jit(reset), jax.jit(step)
        weakref.finalize(env, _compiled.pop, id(env))
    return _compiled[id(env)]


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


def _map_leaves(convert: Callable[[Any, Any], Any], space: gym.Space, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _map_leaves(convert, part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_map_leaves(convert, *pair) for pair in zip(space, value, strict=True))
    return convert(space, value)


def _host_value(space: gym.Space, value: Any) -> Any:
    def convert(leaf: gym.Space, item: Any) -> Any:
        array = np.asarray(item).astype(leaf.dtype)
        return array[()] if isinstance(leaf, spaces.Discrete) else array

    return _map_leaves(convert, space, value)


def _device_value(space: gym.Space, value: Any) -> Any:
    def convert(leaf: Any, item: Any) -> Array:
        return jnp.asarray(item, jax.dtypes.canonicalize_dtype(leaf.dtype)).reshape(leaf.shape)

    return _map_leaves(convert, space, value)


def _like(value: Any, model: Any) -> Array:
    return jnp.asarray(value, model.dtype).reshape(model.shape)


def _host_info(info: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map(lambda value: np.array(value)[()], info) if info else {}
