"""Questions about any env: what it wraps, and what it can do."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

OLD_API = (
    "The env uses the old Gym API. Port it to Gymnasium's: subclass gymnasium.Env, let "
    "reset(seed=None, options=None) return (observation, info), and let step return "
    "(observation, reward, terminated, truncated, info). Or wrap it with Shimmy."
)
NO_SIMULATOR = (
    "This env has spaces but no step, so nothing can act in it. bc and iql can learn from a log."
)


def layers(env: gym.Env | VectorEnv) -> Iterator[Any]:
    """`env` and all that it wraps, outermost first."""
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield (env := env.env)


def can_close(env: gym.Env | VectorEnv) -> bool:
    """Whether the innermost env has a `close` of its own, with which to free what it holds."""
    return type(env.unwrapped).close is not gym.Env.close


def has_simulator(env: Any) -> bool:
    """Whether the innermost env has a `step` of its own."""
    return getattr(getattr(env, "unwrapped", env).step, "__func__", None) is not gym.Env.step


def is_jax_env(candidate: object) -> bool:
    """Whether it is a `JaxEnv`. None can exist before their module, and JAX, are imported."""
    module = sys.modules.get("surefoot.envs.compiled.protocol")
    return module is not None and isinstance(candidate, module.JaxEnv)


def has_env_methods(candidate: object) -> bool:
    """Whether it looks like an env, or the class of one, of whatever library."""
    return hasattr(candidate, "step") and hasattr(candidate, "reset")


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Its parameters by name. Compiled code, and what cannot be called, show none."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def takes_seed(reset: Callable[..., Any]) -> bool:
    """Whether an env's `reset` accepts `seed=`. Compiled code is taken to."""
    try:
        with suppress(ValueError):
            inspect.signature(reset).bind_partial(seed=0)
    except TypeError:
        return False
    return True
