"""A `JaxEnv` as a Gymnasium env, and values in the types that a space or a loop needs."""

import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from jax import Array

from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep

# By the env's identity, since a user's env need not be hashable.
_compiled: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}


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


def device_value(space: gym.Space, value: Any) -> Any:
    """A value of the space, as JAX arrays of its shapes and types."""

    def convert(leaf: Any, item: Any) -> Array:
        return jnp.asarray(item, jax.dtypes.canonicalize_dtype(leaf.dtype)).reshape(leaf.shape)

    return _map_leaves(convert, space, value)


def like(state: Any, model: Any) -> Any:
    """A state with the shapes and types of another, since a loop needs them to stay put."""
    return jax.tree.map(lambda x, own: jnp.asarray(x, own.dtype).reshape(own.shape), state, model)


def choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    """One of two pytrees, by a scalar."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def _host_info(info: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map(lambda value: np.array(value)[()], info) if info else {}
