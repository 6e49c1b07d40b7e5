"""Telling what kind of env an object is, without importing the libraries that it may be from."""

import importlib.util
import inspect
import sys
from collections.abc import Collection, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from surefoot.core.errors import InputError
from surefoot.envs.compiled.libraries import BASE_CLASSES, adapted

OLD_API = (
    "The env uses the old Gym API. Port it to Gymnasium's: subclass gymnasium.Env, let "
    "reset(seed=None, options=None) return (observation, info), and let step return "
    "(observation, reward, terminated, truncated, info). Or wrap it with Shimmy."
)
NO_SIMULATOR = (
    "This env has spaces but no step, so nothing can act in it. bc and iql can learn from a log."
)
_AS_JAX_ENV = "Wrap its reset and step in a subclass of sf.JaxEnv."
# By package: an attribute that marks its envs wherever they are defined, what they are, the remedy.
_OTHER_LIBRARIES = {
    "pettingzoo": (
        "possible_agents",
        "like a PettingZoo env, but no subclass of its classes",
        "Let it subclass pettingzoo.ParallelEnv, or AECEnv if its agents take turns.",
    ),
    "brax": ("observation_size", "like a brax env, but no subclass of its Env", _AS_JAX_ENV),
    "jumanji": ("discount_spec", "a dm_env or Jumanji env", "Wrap it in a gymnasium.Env."),
    "stable_baselines3": (
        "step_wait",
        "a Stable-Baselines3 VecEnv",
        "Give the class or function that makes one of its envs, and set n_envs. In place of "
        "VecNormalize, set normalize_observations and scale_rewards.",
    ),
}


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, outermost first."""
    yield env
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield (env := env.env)


def can_close(env: Any) -> bool:
    """Whether the innermost env has a `close` of its own, with which to free what it holds."""
    return type(env.unwrapped).close is not gym.Env.close


class SpacesOnly(gym.Env):
    """Stands for an env that has no simulator."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def has_simulator(env: Any) -> bool:
    """Whether the innermost env has a `step` of its own."""
    return getattr(getattr(env, "unwrapped", env).step, "__func__", None) is not gym.Env.step


def is_jax_env(candidate: Any) -> bool:
    """Whether it is a `JaxEnv`. None can exist before their module, and JAX, are imported."""
    module = sys.modules.get("surefoot.envs.compiled.protocol")
    return module is not None and isinstance(candidate, module.JaxEnv)


def _jax_library(cls: type) -> str | None:
    return next((own for own, base in BASE_CLASSES.items() if _descends(cls, own, base)), None)


def has_env_methods(candidate: Any) -> bool:
    """Whether it looks like an env, or the class of one, of whatever library."""
    return hasattr(candidate, "step") and hasattr(candidate, "reset")


def is_env_class(cls: type) -> bool:
    """Whether `as_env` may take its instances."""
    return (
        issubclass(cls, gym.Env | VectorEnv)
        or _descends(cls, "surefoot", "JaxEnv")
        or _jax_library(cls) is not None
        or _descends(cls, "pettingzoo")
        or _descends(cls, "gymnax", "GymnaxWrapper")
        or _has_shimmy_for(cls)
        # Only an instance shows whether it wraps a gymnax env, or has PettingZoo's agents.
        or _has_space_methods(cls)
        or (hasattr(cls, "__getattr__") and _has_pure_step(cls))
    )


def as_env(env: Any) -> Any:
    """A Gymnasium env, a vector env, a `JaxEnv` or a `Game`. Anything else is refused."""
    parts = env if isinstance(env, tuple) and len(env) == 2 else (env,)
    if len(parts) == 2 and all(isinstance(part, gym.Space) for part in parts):
        return SpacesOnly(*parts)
    if library := _jax_library(type(parts[0])):
        return adapted(library, *parts)
    if _wraps_gymnax(parts[0]):
        return adapted("gymnax", *parts)
    if _descends(type(env), "pettingzoo") or (
        hasattr(env, "possible_agents") and _has_space_methods(type(env))
    ):
        from surefoot.envs.multi_agent.apis import (
            as_game,  # It reads through the edge, which needs us.
        )

        return as_game(env)
    if _has_shimmy_for(type(env)):
        shimmy = importlib.import_module("shimmy")
        takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters
        env = getattr(shimmy, f"GymV{26 if takes_seed else 21}CompatibilityV0")(env=env)
    if not (isinstance(env, gym.Env | VectorEnv) or is_jax_env(env)):
        raise not_an_env(env)
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"{type(env).__name__} has no {name}. Set it in its constructor.")
    return env


def not_an_env(candidate: Any) -> InputError:
    """The error for an object, or a class, that Surefoot cannot step."""
    cls = candidate if isinstance(candidate, type) else type(candidate)
    if not has_env_methods(candidate):
        return InputError(
            f"{candidate!r:.80} is not an env. Give an id, a factory that returns an env, a "
            "Gymnasium env or vector env, a PettingZoo env, or a JaxEnv."
        )
    if _descends(cls, "pettingzoo"):
        return InputError(
            f"{cls.__name__} is a PettingZoo env, which Gymnasium cannot make from an id. Name its "
            "class or a function that makes it, as file.py:Game."
        )
    for package, (mark, what, remedy) in _OTHER_LIBRARIES.items():
        is_marked = mark in dir(candidate) and not hasattr(candidate, "reward_range")
        if _descends(cls, package) or is_marked:
            return InputError(
                f"{cls.__name__} is {what}. Surefoot cannot step it as it is. {remedy}"
            )
    if _has_pure_step(cls):
        return InputError(
            f"{cls.__name__}'s step takes a state, as a JAX env's does, but it is of no library "
            f"that Surefoot knows. {_AS_JAX_ENV}"
        )
    if "seed" in _parameters(cls, "reset") and not _descends(cls, "gym"):
        return InputError(f"{cls.__name__} is no subclass of gymnasium.Env. Let it be one.")
    return InputError(OLD_API)


def _parameters(cls: type, method: str) -> Collection[str]:
    try:
        return inspect.signature(getattr(cls, method)).parameters
    except (AttributeError, TypeError, ValueError):
        return ()


def _has_pure_step(cls: type) -> bool:
    """Whether it is handed its state or its random key."""
    names = (*_parameters(cls, "step"), *_parameters(cls, "reset"))
    return any(name.endswith(("state", "key", "rng")) for name in names)


def _has_space_methods(cls: type) -> bool:
    return all(callable(getattr(cls, name, None)) for name in ("observation_space", "action_space"))


def _wraps_gymnax(env: Any) -> bool:
    """gymnax's wrappers share no base with its envs, and many projects have their own copy."""
    marks = ("step", "reset", "step_env", "default_params")
    return not isinstance(env, gym.Env | VectorEnv) and all(hasattr(env, name) for name in marks)


def _has_shimmy_for(cls: type) -> bool:
    return _descends(cls, "gym", "Env") and importlib.util.find_spec("shimmy") is not None


def _descends(cls: type, package: str, name: str | None = None) -> bool:
    return any(
        f"{base.__module__}.".startswith(f"{package}.") and name in (None, base.__name__)
        for base in cls.__mro__
    )
