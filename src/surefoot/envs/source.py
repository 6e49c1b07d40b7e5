"""From whatever the user calls an env to envs that can be stepped."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_extra, missing_extra
from surefoot.core.naming.classes import import_module, names_file
from surefoot.envs.arguments import check_given
from surefoot.envs.compatibility.exits import close_env, refusing_exit
from surefoot.envs.compatibility.time_limits import with_time_limit
from surefoot.envs.compiled.libraries import make_named
from surefoot.envs.kinds import as_env, has_env_methods, is_env_class, is_jax_env, not_an_env
from surefoot.envs.making.atari import is_preprocessed, make_atari, make_native_atari
from surefoot.envs.making.browser import make_browser
from surefoot.envs.making.names import EnvName, is_registered, resolve_env_name
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.settings import EnvSettings
from surefoot.envs.wrappers.chain import wrapper_chain

if TYPE_CHECKING:
    from surefoot.envs.compiled.protocol import JaxEnv


class EnvSource:
    """Makes the envs that `settings` describe: from their id, or from the object `given`."""

    def __init__(self, settings: EnvSettings, given: Any = None) -> None:
        self.settings, self.given = settings, given
        check_given(settings.kwargs, "The env's", "env_kwargs=")
        with refusing_exit():
            self._wrap = wrapper_chain(settings.wrappers)
            self.origin = _named(settings) if given is None else _given(given, settings)
            """An id, a factory, or a live env."""
        self._folder = _folder_of(settings.id) if given is None else None
        self.own_spaces: tuple[gym.Space, gym.Space] | None = None
        """Those beneath any wrappers, once an env has been made with some."""
        self._spare: Any = None
        self._undo = ExitStack()

    @property
    def is_single_object(self) -> bool:
        """Whether the user gave a live env, which cannot be copied and is theirs to close."""
        return isinstance(self.origin, gym.Env | VectorEnv)

    def compiled(self) -> "JaxEnv | None":
        """The pure-JAX form of the env, if it has one that these settings leave unchanged."""
        if self.settings.wrappers:
            return None
        if not isinstance(self.origin, str):
            return self.peek() if is_jax_env(self.peek()) else None
        if self.settings.kwargs or not resolve_env_name(self.origin).is_stock:
            return None
        from surefoot.envs.compiled.twins import twin_of

        return twin_of(self.origin)

    @property
    def has_twin(self) -> bool:
        """Whether `compiled` gives a stand-in for the real env, not the env itself."""
        return isinstance(self.origin, str) and self.compiled() is not None

    def vector(self, n_envs: int, caller_cuts: bool = False) -> VectorEnv | None:
        """The vector env that was given or asked for; None if envs are made one by one.

        With `caller_cuts`, `max_episode_steps` is left to the caller.
        """
        settings = self.settings
        if isinstance(self.origin, str):
            name = resolve_env_name(self.origin)
            if not (settings.atari.native and _is_preprocessed(name, settings)):
                return None
        elif not isinstance(self.peek(), VectorEnv):
            return None
        if settings.wrappers or (settings.max_episode_steps and not caller_cuts):
            raise InputError(
                "env.wrappers and env.max_episode_steps cannot reach inside a vector env. "
                "Apply them to its envs yourself, or give an id or a factory of single envs."
            )
        if isinstance(self.origin, str):
            return make_native_atari(name.id, settings.atari, settings.kwargs, n_envs)
        return self._take()

    def make(self) -> gym.Env:
        """One env, with its time limit and wrappers."""
        env, limit = self._take(), self.settings.max_episode_steps
        if isinstance(env, VectorEnv):
            raise InputError("One env is needed here, not a vector env. Give an id or a factory.")
        if game_in(env) and self.settings.wrappers:
            raise InputError(
                "env.wrappers are for envs of one agent. Wrap a PettingZoo env in a function that "
                "makes it, with PettingZoo's own wrappers."
            )
        if is_jax_env(env):
            from surefoot.envs.compiled.adapters import AsGymnasium

            env = AsGymnasium(env, limit)
        else:
            env = self.limited(env)
        if self.settings.wrappers:
            self.own_spaces = env.observation_space, env.action_space
            env = self._wrap(env)
            vars(env)["surefoot_wrappers"] = self.settings.wrappers  # So none is applied twice.
        return env

    def limited(self, env: gym.Env) -> gym.Env:
        """`env` with the time limit of the settings, if they give one."""
        limit = self.settings.max_episode_steps
        return env if limit is None else with_time_limit(env, limit, self._undo)

    def close(self) -> None:
        """Close an env that was made only to see what kind it is, and give back own time limits."""
        spare, self._spare = self._spare, None
        self._undo.close()
        if isinstance(spare, gym.Env | VectorEnv) and spare is not self.origin:
            close_env(spare)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": None, "_undo": ExitStack()}

    def peek(self) -> Any:
        """The env that will be made next, before its wrappers."""
        if self._spare is None:
            self._spare, limit = self._build(), self.settings.max_episode_steps
            if limit and is_jax_env(self._spare) and hasattr(type(self._spare), "with_room_for"):
                self._spare = self._spare.with_room_for(limit)
        return self._spare

    def _take(self) -> Any:
        env, self._spare = self.peek(), None
        return env

    def _build(self) -> Any:
        origin, settings = self.origin, self.settings
        if self.is_single_object or is_jax_env(origin):
            return origin
        try:
            with refusing_exit(), _importing_from(self._folder):
                if isinstance(origin, str):
                    return _make_by_id(resolve_env_name(origin), settings)
                return as_env(origin(**settings.kwargs))
        except TypeError as error:
            if not any(sign in str(error) for sign in ("keyword argument", "required", "takes no")):
                raise
            given = settings.to_data()["kwargs"]
            raise InputError(
                f"Cannot make the env with env.kwargs = {given!s:.300}: {error!s:.600}"
            ) from None


def _given(given: Any, settings: EnvSettings) -> Any:
    if callable(given) and (isinstance(given, type) or not has_env_methods(given)):
        if isinstance(given, type) and has_env_methods(given) and not is_env_class(given):
            raise not_an_env(given)
        return given
    if settings.kwargs:
        raise InputError("env.kwargs cannot reach an env that is already made. Give its factory.")
    return as_env(given)


def _named(settings: EnvSettings) -> Any:
    if settings.id is None:
        raise InputError("No env is named. Give one, or set env.id.")
    name = resolve_env_name(settings.id)
    if name.kind == "jax":
        return make_named(name.id, settings.kwargs)
    return settings.id if name.code is None else _in_users_code(name.code, name.id)


def _in_users_code(code: str, name: str) -> Any:
    """The class or function that `name` points to, or else the id that its module registers."""
    module, attribute = import_module(code, "env"), name.removeprefix(f"{code}:")
    found: Any = module
    for key in attribute.split("."):
        found = getattr(found, key, None)
    if isinstance(found, type):
        if is_env_class(found):
            return found
        if has_env_methods(found):
            raise not_an_env(found)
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


def _folder_of(env_id: str | None) -> str | None:
    if env_id is None or not names_file(env_id):
        return None
    return str(Path(str(resolve_env_name(env_id).code)).parent)


@contextmanager
def _importing_from(folder: str | None) -> Iterator[None]:
    """A factory may import its file's neighbours only when it is called."""
    with ExitStack() as stack:
        if folder is not None:
            sys.path.insert(0, folder)
            stack.callback(sys.path.remove, folder)
        yield


def _is_preprocessed(name: EnvName, settings: EnvSettings) -> bool:
    return name.kind == "atari" and is_preprocessed(name.id, settings)


def _make_by_id(name: EnvName, settings: EnvSettings) -> gym.Env:
    if _is_preprocessed(name, settings):
        return make_atari(name.id, settings.atari, settings.kwargs)
    if name.kind == "browser":
        return make_browser(name.id, settings.browser, settings.kwargs)
    if name.kind == "atari":
        import_extra("ale_py", "atari", f"The env {name.id}")
    # Surefoot checks every step itself, so Gymnasium's checker would only cost time.
    arguments: Any = {"max_episode_steps": settings.max_episode_steps, "disable_env_checker": True}
    _, _, bare = name.id.rpartition(":")
    try:
        if package := name.package or name.code:
            _register_ids(package, bare, is_users=name.runs_users_code)
        return as_env(gym.make(bare, **(arguments | settings.kwargs)))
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
    """Some packages, such as MinAtar, leave that to a plugin hook which Gymnasium has dropped."""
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
