"""Reaching an attribute of a user's env through its wrappers, for a curriculum."""

import inspect
from functools import partial
from typing import Any

from surefoot.core.config.mistakes import brief, nearest
from surefoot.core.errors import InputError
from surefoot.envs.arguments import unshared
from surefoot.envs.kinds import has_env_methods, layers
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.wrappers.randomizing import randomized_in

_MISSING = object()


def owner(env: Any, name: str) -> Any:
    """The outermost layer that holds the attribute. One that only passes reads on does not."""
    theirs = [own for own in layers(env) if not type(own).__module__.startswith("surefoot.")]
    if game := game_in(env):
        theirs = [game.core, game.raw]
    showing = [_path_to(layer, name)[-1] for layer in theirs if hasattr(layer, name)]
    if showing:
        return next((layer for layer in showing if _holds(layer, name)), showing[0])
    if hasattr(getattr(env, "unwrapped", env), "jax_env"):
        raise InputError("A JaxEnv can be reached only in the compiled loop, without workers.")
    known = [key for layer in theirs for key in dir(layer) if not key.startswith("_")]
    hint = f" Did you mean '{match}'?" if (match := nearest(name, known, 0.7)) else ""
    raise InputError(f"The env has no attribute {brief(name)}.{hint}")


def _holds(layer: Any, name: str) -> bool:
    """Whether the attribute is its own: not from `__getattr__`, nor a property with no setter."""
    found = inspect.getattr_static(layer, name, _MISSING)
    return found.fset is not None if isinstance(found, property) else found is not _MISSING


def _path_to(layer: Any, name: str) -> list[Any]:
    """From `layer` through the objects that it reads the attribute from, to the one that has it."""
    path = [layer]
    while not _holds(path[-1], name):
        inner = [
            part
            for part in getattr(path[-1], "__dict__", {}).values()
            if hasattr(part, name) and not any(part is seen for seen in path)
        ]
        is_forwarded = inspect.getattr_static(path[-1], name, _MISSING) is _MISSING
        # A property may compute its value, so only an env beneath it is taken for its source.
        inner = [part for part in inner if has_env_methods(part)] or (inner if is_forwarded else [])
        if not inner:
            break
        path.append(inner[0])
    return path


def copy_down_to(env: Any, name: str) -> Any:
    """A shallow copy of a `JaxEnv`, in which the attribute's owner is a copy too."""
    copies: dict[int, Any] = {}
    for layer in reversed(_path_to(env, name)):
        # `copy.copy` never returns from a `__getattr__` that reads an attribute of its own.
        copies[id(layer)] = copy = object.__new__(type(layer))
        vars(copy).update({key: copies.get(id(part), part) for key, part in vars(layer).items()})
    return copies[id(env)]


def read_attribute(env: Any, name: str) -> Any:
    """The value of an env's attribute: a copy, if it is data."""
    return unshared({name: getattr(owner(env, name), name)})[name]


def set_attributes(env: Any, values: dict[str, Any]) -> None:
    """Set attributes of an env, and of any that replaces it. It gets a copy of what is data."""
    for name, value in unshared(values).items():
        setattr(owner(env, name), name, value)
        if remaker := randomized_in(env):
            remaker.after_making[name] = partial(set_attributes, env, {name: values[name]})


def call_attribute(env: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    """Call an env's method, or read any other attribute, as Gymnasium's vector envs do."""
    found = getattr(owner(env, name), name)
    if arguments and not callable(found):
        raise InputError(f"The env's {brief(name)} is no method. To change it, use set_envs.")
    return found(*arguments) if callable(found) else found
