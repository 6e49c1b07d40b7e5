"""What tells one env, and one version of the user's code, from another.

An identity is a flat mapping such as `{"env.name": "make_env", "env.files": "3fa2..."}`. It holds
what the settings cannot: a factory's name, its code and its arguments, and the files' contents.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.core.config.merging import merge
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import find_named, import_module, short_name
from surefoot.core.naming.rules import find_rule, unnumbered
from surefoot.envs.multi_agent.settings import kind_of_others
from surefoot.runs.folder import RunFolder
from surefoot.settings.fingerprints import Fingerprint
from surefoot.settings.schema import RunSettings
from surefoot.settings.trust import CODE, risky_names

Identity = dict[str, str]
_CHANGES = {
    "name": "is another",
    "files": "has an edited file",
    "code": "has other code",
    "weights": "is another policy",
    "arguments": "has other arguments",
}


def identify(settings: RunSettings, env: Any = None) -> Identity:
    """The identity of a run whose parts are built. `env` is what was given in place of its id."""
    env = settings.env.id if env is None else env
    wrappers = risky_names({"env": vars(settings.env)}, "env.wrappers")
    parts = {
        "env": [*_behind_name(env)] if isinstance(env, str) else [env] * (env is not None),
        "wrappers": [find_named(name, "wrapper") for name in wrappers],
        "algorithm": [type(settings.algorithm)],
        "network": [settings.network.custom] * bool(settings.network.custom),
    }
    others: Any = settings.agents.others
    parts["opponent"] = [find_rule(others)] if kind_of_others(others) == "rule" else []
    identity = {} if env is None else {"env.name": _name(env)}
    for role, items in parts.items():
        fingerprint = Fingerprint()
        for item in items:
            fingerprint.add(item)
        identity |= {f"{role}.{kind}": digest for kind, digest in fingerprint.digests().items()}
    if kind_of_others(others) == "run":
        with suppress(OSError):  # It may be a policy in memory.
            file = RunFolder(others).policy_file if Path(others).is_dir() else Path(others)
            identity["opponent.weights"] = hashlib.blake2b(
                file.read_bytes(), digest_size=8
            ).hexdigest()
    return identity


def identity_changes(before: Mapping[str, str] | None, after: Mapping[str, str]) -> list[str]:
    """In words, how the code differs, as far as both know. Older runs have no identity."""
    changes: dict[str, str] = {}
    for key, old in (before or {}).items():
        role, _, kind = key.partition(".")
        if after.get(key, old) != old and kind in _CHANGES:
            detail = f" ({after[key]}, not {old})" if kind == "name" else ""
            changes.setdefault(role, f"the {role.removesuffix('s')} {_CHANGES[kind]}{detail}")
    return list(changes.values())


def wherever_kept(config: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings without the files and modules of the user's code, which may have moved."""
    config = dict(config)
    for key in CODE:
        section, _, field = key.partition(".")
        if risky_names(config, key):
            config = merge(config, {section: {field: _unplaced(config[section][field])}})
    return config


def _unplaced(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unplaced, value))
    if isinstance(value, dict):
        return value | {"type": _unplaced(value.get("type"))}
    is_code = isinstance(value, str) and ":" in value
    return f"...:{unnumbered(short_name(value))}" if is_code else value


def _behind_name(name: str) -> Iterator[Any]:
    """The user's code that an env's name leads to."""
    source, _, bare = name.rpartition(":")
    if risky_names({"env": {"id": name}}, "env.id"):
        module = import_module(source, "env")
        yield getattr(module, bare, module)
    if (spec := gym.registry.get(bare)) is not None:
        with suppress(InputError, ImportError):
            entry, fingerprint = spec.entry_point, Fingerprint()
            if isinstance(entry, str) and entry.startswith("gymnasium."):
                return
            entry = find_named(entry, "env") if isinstance(entry, str) else entry
            fingerprint.add(entry)
            if fingerprint.digests():
                yield from (entry, spec.kwargs, spec.max_episode_steps)


def _name(env: Any) -> str:
    while isinstance(env, partial):
        env = env.func
    if isinstance(env, str):
        return short_name(env)
    if isinstance(env, gym.Env):
        env = env.unwrapped
        if env.spec:
            return env.spec.id
    return str(getattr(env, "__name__", type(env).__name__))
