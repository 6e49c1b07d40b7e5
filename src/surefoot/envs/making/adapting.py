"""Turning any library's env into one that Surefoot can step, or saying why that cannot be done.

An env is recognised by its class, so a library is imported only once one of its envs is met.
"""

import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import VectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.kinds import OLD_API, has_env_methods, is_jax_env, parameters_of
from surefoot.envs.making.names import JAX_LIBRARIES
from surefoot.envs.multi_agent.apis import as_game

if TYPE_CHECKING:
    from surefoot.envs.compiled.protocol import JaxEnv

AnyEnv: TypeAlias = "gym.Env | VectorEnv | JaxEnv"
"""An adapted env. A PettingZoo env has become a `Game`, which is a Gymnasium env."""

_AS_JAX_ENV = "Wrap its reset and step in a subclass of sf.JaxEnv."
# By package: an attribute that marks its envs wherever they are defined, what they are, the remedy.
_OTHER_LIBRARIES = {
    "pettingzoo": (
        "possible_agents",
        "like a PettingZoo env, but no subclass of its classes",
        "Let it subclass pettingzoo.ParallelEnv, or AECEnv if its agents take turns.",
    ),
    "brax": ("observation_size", "like a brax env, but no subclass of its Env", _AS_JAX_ENV),
    "dm_env": ("discount_spec", "a dm_env env", "Wrap it in a gymnasium.Env."),
    "stable_baselines3": (
        "step_wait",
        "a Stable-Baselines3 VecEnv",
        "Give the class or function that makes one of its envs, and set n_envs. In place of "
        "VecNormalize, set normalize_observations and scale_rewards.",
    ),
}


class SpacesOnly(gym.Env):
    """An env that has spaces and no simulator, for learning from a log."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def as_env(env: Any) -> AnyEnv:
    """`env` as one of the kinds that Surefoot steps. Anything else is refused."""
    parts = env if isinstance(env, tuple) and len(env) == 2 else (env,)
    if len(parts) == 2 and all(isinstance(part, gym.Space) for part in parts):
        return SpacesOnly(*parts)
    if library := _jax_library(type(parts[0])):
        return jax_adapters(library).adapt(*parts)
    if _wraps_gymnax(parts[0]):
        return jax_adapters("gymnax").adapt(*parts)
    if _descends(type(env), "pettingzoo") or (
        hasattr(env, "possible_agents") and _has_space_methods(type(env))
    ):
        return as_game(env)
    if _has_shimmy_for(type(env)):
        shimmy = importlib.import_module("shimmy")
        takes_seed = "seed" in parameters_of(env.unwrapped.reset)
        env = getattr(shimmy, f"GymV{26 if takes_seed else 21}CompatibilityV0")(env=env)
    if not (isinstance(env, gym.Env | VectorEnv) or is_jax_env(env)):
        raise not_an_env(env)
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"{type(env).__name__} has no {name}. Set it in its constructor.")
    return env


def not_an_env(candidate: object) -> InputError:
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
    of_step, of_reset = (parameters_of(getattr(cls, name, None)) for name in ("step", "reset"))
    if any(name.endswith(("state", "key", "rng")) for name in (*of_step, *of_reset)):
        return InputError(
            f"{cls.__name__}'s step takes a state, as a JAX env's does, but it is of no library "
            f"that Surefoot knows. {_AS_JAX_ENV}"
        )
    if "seed" in of_reset and not _descends(cls, "gym"):
        return InputError(f"{cls.__name__} is no subclass of gymnasium.Env. Let it be one.")
    return InputError(OLD_API)


def jax_adapters(library: str) -> ModuleType:
    """The module for one of `JAX_LIBRARIES`, with its `make(name, kwargs)` and `adapt(env)`."""
    return importlib.import_module(f"surefoot.envs.compiled.{library}_envs")


def _jax_library(cls: type) -> str | None:
    return next((own for own, base in JAX_LIBRARIES.items() if _descends(cls, own, base)), None)


def _has_space_methods(cls: type) -> bool:
    return all(callable(getattr(cls, name, None)) for name in ("observation_space", "action_space"))


def _wraps_gymnax(env: object) -> bool:
    """Whether it has a gymnax env's methods. gymnax's wrappers share no base with its envs."""
    marks = ("step", "reset", "step_env", "default_params")
    return not isinstance(env, gym.Env | VectorEnv) and all(hasattr(env, name) for name in marks)


def _has_shimmy_for(cls: type) -> bool:
    return _descends(cls, "gym", "Env") and importlib.util.find_spec("shimmy") is not None


def _descends(cls: type, package: str, name: str | None = None) -> bool:
    """Whether it has a base class from this package, and of this name if one is given."""
    return any(
        f"{base.__module__}.".startswith(f"{package}.") and name in (None, base.__name__)
        for base in cls.__mro__
    )
