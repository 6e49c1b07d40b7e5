"""Reaching an attribute of a user's env through its wrappers, for a curriculum."""

from typing import Any

from surefoot.config.mistakes import brief, nearest
from surefoot.envs.arguments import unshared
from surefoot.envs.games.game import game_in
from surefoot.envs.kinds import layers
from surefoot.errors import InputError


def owner(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute. Surefoot's own wrappers hide nothing."""
    theirs = [own for own in layers(env) if not type(own).__module__.startswith("surefoot.")]
    if game := game_in(env):  # PettingZoo's wrappers pass reading on, but not setting.
        theirs = [game.core, game.raw]
    for layer in theirs:
        if hasattr(layer, name):
            return layer
    if hasattr(getattr(env, "unwrapped", env), "jax_env"):
        raise InputError("A JaxEnv can be reached only in the compiled loop, without workers.")
    known = [key for layer in theirs for key in dir(layer) if not key.startswith("_")]
    hint = f" Did you mean '{match}'?" if (match := nearest(name, known, 0.7)) else ""
    raise InputError(f"The env has no attribute {brief(name)}.{hint}")


def read_attribute(env: Any, name: str) -> Any:
    """A copy, if it is data."""
    return unshared({name: getattr(owner(env, name), name)})[name]


def set_attributes(env: Any, values: dict[str, Any]) -> None:
    """Each env gets a copy of whatever is data."""
    for name, value in unshared(values).items():
        setattr(owner(env, name), name, value)


def call_attribute(env: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    """As in Gymnasium's vector envs, one that is no method gives its value."""
    found = getattr(owner(env, name), name)
    if arguments and not callable(found):
        raise InputError(f"The env's {brief(name)} is no method. To change it, use set_envs.")
    return found(*arguments) if callable(found) else found
