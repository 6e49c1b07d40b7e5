"""From an env's name to the env: finding the user's class or function, or making it by its id."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_extra, missing_extra
from surefoot.core.naming.classes import import_module, names_file
from surefoot.envs.kinds import has_env_methods
from surefoot.envs.making.adapting import AnyEnv, jax_adapters, not_an_env
from surefoot.envs.making.atari import is_preprocessed, make_atari
from surefoot.envs.making.browser import make_browser
from surefoot.envs.making.names import EnvName, is_registered, resolve_env_name
from surefoot.envs.settings import EnvSettings

Origin: TypeAlias = "str | Callable[..., Any] | AnyEnv"
"""Where envs come from: an id, a class or function to call, or an env that is already made."""


def find_origin(settings: EnvSettings) -> Origin:
    """What `settings.id` stands for. This imports any file or module that it names."""
    if settings.id is None:
        raise InputError("No env is named. Give one, or set env.id.")
    name = resolve_env_name(settings.id)
    if name.kind == "jax":
        library, _, own_name = name.id.partition("/")
        return jax_adapters(library).make(own_name, settings.kwargs)
    return settings.id if name.code is None else _in_users_code(name.code, name.id)


def _in_users_code(code: str, name: str) -> Origin:
    """The class or function that `name` points to, or else the id that its module registers."""
    module, attribute = import_module(code, "env"), name.removeprefix(f"{code}:")
    found: Any = module
    for key in attribute.split("."):
        found = getattr(found, key, None)
    if isinstance(found, type):
        if hasattr(found, "step") or hasattr(found, "__getattr__"):  # A wrapper may forward it.
            return found
    elif callable(found) and not inspect.isbuiltin(found):
        return found
    if is_registered(attribute) or (found is None and not attribute.isidentifier()):
        return attribute if names_file(name) else name
    if found is not None:
        raise InputError(
            f"The env '{name}' must be a subclass of Env or JaxEnv, or a function that returns one."
        )
    own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
    hint = suggest(attribute, own) if own else "It defines no class or function."
    raise InputError(f"{code} has no env called '{attribute}'. {hint}")


@contextmanager
def importing_beside(env_id: str | None) -> Iterator[None]:
    """Put the folder of an id's file on the path: a factory may import its neighbours late."""
    with ExitStack() as stack:
        if env_id is not None and names_file(env_id):
            folder = str(Path(str(resolve_env_name(env_id).code)).parent)
            sys.path.insert(0, folder)
            stack.callback(sys.path.remove, folder)
        yield


def make_by_id(env_id: str, settings: EnvSettings) -> gym.Env:
    """One env of Gymnasium's registry, an Atari game or a browser task."""
    name = resolve_env_name(env_id)
    if name.kind == "atari" and is_preprocessed(name.id, settings):
        return make_atari(name.id, settings.atari, settings.kwargs)
    if name.kind == "browser":
        return make_browser(name.id, settings.browser, settings.kwargs)
    if name.kind == "atari":
        import_extra("ale_py", "atari", f"The env {name.id}")
    # Surefoot checks every step itself, so Gymnasium's checker would only cost time.
    arguments: dict[str, Any] = {
        "max_episode_steps": settings.max_episode_steps,
        "disable_env_checker": True,
    }
    _, _, bare = name.id.rpartition(":")
    try:
        if package := name.package or name.code:
            _register_ids(package, bare, is_users=name.kind == "code")
        return gym.make(bare, **(arguments | settings.kwargs))
    except TypeError as error:
        if "gymnasium.Env" not in str(error):
            raise
        creator = gym.spec(resolve_env_name(bare).id).entry_point
        cls = load_env_creator(creator) if isinstance(creator, str) else creator
        if has_env_methods(cls):
            raise not_an_env(cls) from None
        raise InputError(f"Cannot make the env '{name.id}': {error}") from None
    except (gym.error.Error, ImportError) as error:
        is_missing = isinstance(error, gym.error.DependencyNotInstalled | ImportError)
        if is_missing and name.extra:
            raise missing_extra(name.extra, name.id) from error
        reason = f"{str(error).strip()}{_advice(name, error)}"
        raise InputError(f"Cannot make the env '{name.id}': {reason}") from None


def _register_ids(package: str, bare: str, is_users: bool) -> None:
    """Import a package, and run any plugin hook of its own, which Gymnasium no longer does."""
    from importlib.metadata import entry_points

    if is_users:
        import_module(package, "env")
    elif not is_registered(bare):
        importlib.import_module(package)
    if not is_registered(bare):
        for hook in entry_points(group="gymnasium.envs"):
            if f"{hook.module}.".startswith(f"{package}.") and hook.attr:
                hook.load()()


def _advice(name: EnvName, error: Exception) -> str:
    if name.package and isinstance(error, ImportError):
        return f". Install its package with: pip install {name.package}"
    is_unknown = isinstance(error, gym.error.NameNotFound | gym.error.NamespaceNotFound)
    if not is_unknown or name.package or name.code:
        return ""
    advice = f" If a package or a file registers it, name that too: package:{name.id}"
    return advice if "ale_py" in sys.modules else f"{advice}. Atari games need the 'atari' extra."
