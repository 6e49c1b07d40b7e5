"""What an env's name stands for. Making an env and trusting it both go by this one answer."""

import importlib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, parse_env_id

from surefoot.core.naming.classes import absolute_name, names_file
from surefoot.envs.making.atari import is_atari
from surefoot.envs.making.browser import is_browser

JAX_LIBRARIES = {"gymnax": "Environment", "brax": "Env", "pgx": "Env", "jumanji": "Environment"}
"""The libraries whose envs are named `library/Name`, and the base class of each one's envs."""

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}
# Ids that say by themselves which package registers them.
_PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "MinAtar/": "minatar"}
_MAY_BE_A_GAME = re.compile(r"[A-Z]\w+(-v[04])?")


@dataclass(frozen=True)
class EnvName:
    """An env's name, with what it stands for."""

    kind: Literal["registered", "atari", "browser", "jax", "code"]
    id: str  # In full: with its version, and with its file's absolute path.
    code: str | None = None  # The user's module or file, which making the env imports.
    package: str | None = None  # A well-known package that must register the id first.

    @property
    def extra(self) -> str | None:
        """The extra that installs the simulator of one of Gymnasium's own envs."""
        entry_point = _entry_point(self.id)
        return next((name for root, name in _EXTRAS.items() if entry_point.startswith(root)), None)

    @property
    def family(self) -> str | None:
        """The family whose presets apply: `atari`, `mujoco`, `browser`, or None."""
        if self.kind in ("atari", "browser"):
            return self.kind
        return "mujoco" if self.extra == "mujoco" else None

    @property
    def is_stock(self) -> bool:
        """Whether it is one of Gymnasium's own envs."""
        return _entry_point(self.id).startswith("gymnasium.")


def resolve_env_name(name: str) -> EnvName:
    """What `name` would make. Nothing of the user's is imported."""
    module, colon, bare = name.rpartition(":")
    if not names_file(name):
        if is_atari(name):
            return EnvName("atari", _with_version(name, "ale_py"))
        if is_browser(name):
            return EnvName("browser", name)
        if name.startswith(tuple(f"{own}/" for own in JAX_LIBRARIES)) and not is_registered(name):
            return EnvName("jax", name)
        for prefix, package in _PACKAGES.items():
            if bare.startswith(prefix) and module in ("", package):
                return EnvName("registered", _with_version(name), package=package)
    if colon:
        name = absolute_name(name)
        code, _, _ = name.rpartition(":")
        return EnvName("code", name, code=code)
    name = _with_version(name)
    if name not in gym.registry and _MAY_BE_A_GAME.fullmatch(name):
        _register("ale_py")
        name = _with_version(name)
    return EnvName("atari" if _entry_point(name).startswith("ale_py") else "registered", name)


def env_family(env_id: str | None) -> str | None:
    """The family whose presets apply to an id: `atari`, `mujoco`, `browser`, or None."""
    return None if env_id is None else resolve_env_name(env_id).family


def is_users_code(env_id: str | None) -> bool:
    """Whether making this id imports a module or a file of the user's choice."""
    return env_id is not None and resolve_env_name(env_id).kind == "code"


def is_registered(env_id: str) -> bool:
    """Whether Gymnasium knows this id, with or without its version."""
    return _with_version(env_id) in gym.registry


def _with_version(env_id: str, package: str | None = None) -> str:
    """The id with its latest version, if it names none, as in `gymnasium.make`."""
    module, colon, bare = env_id.rpartition(":")
    with suppress(gym.error.Error):
        namespace, name, version = parse_env_id(bare)
        if version is None:
            if package:
                _register(package)
            if (latest := find_highest_version(namespace, name)) is not None:
                return f"{module}{colon}{bare}-v{latest}"
    return env_id


def _register(package: str) -> None:
    with suppress(ImportError):  # Making the env says what to install.
        importlib.import_module(package)


def _entry_point(env_id: str) -> str:
    return str(getattr(gym.registry.get(env_id), "entry_point", ""))
