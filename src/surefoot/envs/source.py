"""From whatever the user calls an env to envs that can be stepped."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from surefoot.config.classes import find_class, import_module, names_file
from surefoot.envs.jax_adapters import AsGymnasium, GymnaxEnv, is_gymnax, make_gymnax
from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.settings import EnvSettings
from surefoot.envs.simulators.atari import is_atari, make_atari, make_native_atari
from surefoot.envs.simulators.browser import is_browser, make_browser
from surefoot.envs.twins import TWINS
from surefoot.envs.wrapper_list import wrapper_chain
from surefoot.errors import InputError, missing_extra

OLD_API = (
    "The env uses the old Gym API. Port it to Gymnasium's: subclass gymnasium.Env, let "
    "reset(seed=None, options=None) return (observation, info), and let step return "
    "(observation, reward, terminated, truncated, info). Or wrap it with Shimmy."
)
_GYMNAX_PREFIX = "gymnax/"
_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


def env_family(env_id: str | None) -> str | None:
    """The family whose presets apply to an id: `atari`, `mujoco`, `browser`, or None."""
    if env_id is None:
        return None
    if is_atari(env_id):
        return "atari"
    if is_browser(env_id):
        return "browser"
    return "mujoco" if _extra_for(env_id) == "mujoco" else None


def is_users_code(env_id: str | None) -> bool:
    """Whether making this id imports a module or a file of the user's choice."""
    return env_id is not None and ":" in env_id and not is_atari(env_id)


def has_time_limit(env: Any) -> bool:
    """Whether something is known to cut this env's episodes short."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    if isinstance(env, AsGymnasium):
        return bool(env.max_episode_steps)
    # An Atari emulator cuts a game at its frame limit.
    return isinstance(env, gym.wrappers.TimeLimit) or hasattr(env, "ale")


class EnvSource:
    """Makes the envs that `settings` describe: from their id, or from the object `given`."""

    def __init__(self, settings: EnvSettings, given: Any = None) -> None:
        self.settings = settings
        self._wrap = wrapper_chain(settings.wrappers)
        self.origin = _interpret(settings, given)
        self._spare: Any = None

    @property
    def is_single_object(self) -> bool:
        """Whether the user gave a live env, which cannot be copied and is theirs to close."""
        return isinstance(self.origin, gym.Env | VectorEnv)

    def compiled(self) -> JaxEnv | None:
        """The pure-JAX form of the env, if it has one that these settings leave unchanged."""
        settings = self.settings
        if settings.wrappers:
            return None
        if isinstance(self.origin, str):
            entry_point = getattr(gym.registry.get(self.origin), "entry_point", None)
            is_stock = str(entry_point).startswith("gymnasium.") and not settings.kwargs
            return TWINS.get(self.origin) if is_stock else None
        peeked = self._peek()
        return peeked if isinstance(peeked, JaxEnv) else None

    @property
    def has_twin(self) -> bool:
        """Whether `compiled` gives a stand-in for the real env, not the env itself."""
        return isinstance(self.origin, str) and self.compiled() is not None

    def vector(self, n_envs: int) -> VectorEnv | None:
        """The vector env that was given or asked for; None if envs are made one by one."""
        settings = self.settings
        if isinstance(self.origin, str):
            if not (is_atari(self.origin) and settings.atari.native):
                return None
        elif not isinstance(self._peek(), VectorEnv):
            return None
        if settings.wrappers or settings.max_episode_steps:
            raise InputError(
                "env.wrappers and env.max_episode_steps cannot reach inside a vector env. "
                "Apply them to its envs yourself, or give an id or a factory of single envs."
            )
        if isinstance(self.origin, str):
            return make_native_atari(self.origin, settings.atari, settings.kwargs, n_envs)
        return self._take()

    def make(self) -> gym.Env:
        """One env, with its time limit and wrappers."""
        env, limit = self._take(), self.settings.max_episode_steps
        if isinstance(env, VectorEnv):
            raise InputError("One env is needed here, not a vector env. Give an id or a factory.")
        if isinstance(env, JaxEnv):
            env = AsGymnasium(env, limit)
        elif limit is not None and getattr(env.spec, "max_episode_steps", None) != limit:
            env = gym.wrappers.TimeLimit(env, limit)
        env = self._wrap(env)
        if self.settings.wrappers:  # Noted, so that none is applied twice.
            vars(env)["surefoot_wrappers"] = self.settings.wrappers
        return env

    def close(self) -> None:
        """Close an env that was made only to see what kind it is."""
        spare, self._spare = self._spare, None
        if isinstance(spare, gym.Env | VectorEnv) and spare is not self.origin:
            spare.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": None}

    def _peek(self) -> Any:
        if self._spare is None:
            self._spare = self._build()
        return self._spare

    def _take(self) -> Any:
        env, self._spare = self._peek(), None
        return env

    def _build(self) -> Any:
        origin, settings = self.origin, self.settings
        if isinstance(origin, gym.Env | VectorEnv | JaxEnv):
            return origin
        try:
            if isinstance(origin, str):
                return _make_by_id(origin, settings)
            return _checked(origin(**settings.kwargs))
        except TypeError as error:
            if not any(sign in str(error) for sign in ("keyword argument", "required", "takes no")):
                raise
            raise InputError(
                f"Cannot make the env with env.kwargs = {settings.kwargs}: {error}"
            ) from None


def _interpret(settings: EnvSettings, given: Any) -> Any:
    """An id, a factory, or a live env."""
    if given is None:
        if settings.id is None:
            raise InputError("No env is named. Give one, or set env.id.")
        if settings.id.startswith(_GYMNAX_PREFIX):
            return make_gymnax(settings.id.removeprefix(_GYMNAX_PREFIX), settings.kwargs)
        if not is_users_code(settings.id):
            return settings.id
        source, _, name = settings.id.rpartition(":")
        module = import_module(source, "env")
        if not name.isidentifier() or (name in gym.registry and not hasattr(module, name)):
            return settings.id if not names_file(settings.id) else name
        if _has_env_methods(cls := getattr(module, name, None)) and not _is_env_class(cls):
            raise InputError(OLD_API)
        return find_class(settings.id, (gym.Env, JaxEnv), "env")
    if callable(given) and (isinstance(given, type) or not _has_env_methods(given)):
        return given
    if settings.kwargs:
        raise InputError("env.kwargs cannot reach an env that is already made. Give its factory.")
    return _checked(given)


def _has_env_methods(candidate: Any) -> bool:
    return hasattr(candidate, "step") and hasattr(candidate, "reset")


def _is_env_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, gym.Env | JaxEnv)


def _checked(env: Any) -> Any:
    match env:
        case (first, params) if is_gymnax(first):
            return GymnaxEnv(first, params)
    if is_gymnax(env):
        return GymnaxEnv(env)
    if not isinstance(env, gym.Env | VectorEnv | JaxEnv):
        raise InputError(
            OLD_API
            if _has_env_methods(env)
            else f"{env!r:.80} is not an env. Give an id, a factory, a Gymnasium env or vector "
            "env, or a JaxEnv."
        )
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"{type(env).__name__} has no {name}. Set it in its constructor.")
    return env


def _make_by_id(env_id: str, settings: EnvSettings) -> gym.Env:
    if is_atari(env_id):
        return make_atari(env_id, settings.atari, settings.kwargs)
    if is_browser(env_id):
        return make_browser(env_id, settings.browser, settings.kwargs)
    # Surefoot checks every step itself, so Gymnasium's checker would only cost time.
    arguments: Any = {"max_episode_steps": settings.max_episode_steps, "disable_env_checker": True}
    try:
        return _checked(gym.make(env_id, **(arguments | settings.kwargs)))
    except (gym.error.Error, ImportError) as error:
        is_missing = isinstance(error, gym.error.DependencyNotInstalled | ImportError)
        if is_missing and (extra := _extra_for(env_id)):
            raise missing_extra(extra, env_id) from error
        raise InputError(f"Cannot make the env '{env_id}': {error}") from None


def _extra_for(env_id: str) -> str | None:
    entry_point = str(getattr(gym.registry.get(env_id), "entry_point", ""))
    return next((extra for root, extra in _EXTRAS.items() if entry_point.startswith(root)), None)
