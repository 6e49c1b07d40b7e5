"""A run's identity, and whether two runs, or a run and a repeated command, are the same.

The identity has two parts: the settings, and the user's code. Either may have moved to another
file. The code's part is a flat mapping such as `{"env.name": "make_env", "env.files": "3fa2..."}`,
of what settings cannot hold: a factory's name, its code and its arguments, and files' contents.
"""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.core.config.merging import differences, flatten, merge, within, without
from surefoot.core.config.settings import Settings
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import find_named, import_module, short_name
from surefoot.core.naming.rules import find_rule, unnumbered
from surefoot.envs.multi_agent.settings import kind_of_others
from surefoot.runs.folder import RunFolder
from surefoot.settings.fingerprints import Fingerprint
from surefoot.settings.resolving import Resolved
from surefoot.settings.schema import RunSettings
from surefoot.settings.trust import CLASSES, CODE, RULES, SERVICES, risky_names

logger = logging.getLogger("surefoot")
Identity = dict[str, str]
PLACEMENT = ("device", "n_devices", "ray", "workers")
"""The settings that say where a run computes, not what."""
_NAMED_EACH_TIME = (*CLASSES, *SERVICES, *RULES, "env.id", "device")
_CHANGES = {
    "name": "is another",
    "files": "has an edited file",
    "code": "has other code",
    "weights": "is another policy",
    "arguments": "has other arguments",
}


class RunRequest(Settings):
    """What the user asked for when a run, a race or a search began. None: it was not recorded."""

    settings: dict[str, Any]  # All of them, as they were resolved.
    chosen: list[str] | None = None  # The dotted keys among them that the user gave.
    used_preset: bool | None = None
    identity: Identity | None = None

    @staticmethod
    def of(
        settings: RunSettings, chosen: Mapping[str, Any], used_preset: bool, env: object
    ) -> "RunRequest":
        """`chosen` has the user's own settings, and `env` any object given in place of an id."""
        return RunRequest(
            settings=settings.to_data(),
            chosen=list(flatten(chosen)),
            used_preset=used_preset,
            identity=identify(settings, env),
        )

    @property
    def env_name(self) -> str | None:
        """The env's id, or the name of its class or factory."""
        return (self.identity or {}).get("env.name")

    def resolve_again(
        self, resolve_over: Callable[[Mapping[str, Any], bool], Resolved], preset: bool
    ) -> Resolved:
        """A repeated command, with the recorded settings in place of today's defaults and preset.

        So an upgrade changes nothing, and the result differs only by what the user has changed,
        added or left out. `resolve_over` takes a base, and whether to use the preset.
        """
        if self.used_preset not in (None, preset):
            return resolve_over({}, preset)
        with suppress(InputError):  # They do not fit together, which the plain result will show.
            base = without(self.settings, _NAMED_EACH_TIME)
            resolved = resolve_over(base, False)
            if left_out := {*(self.chosen or ())} - {*flatten(resolved.chosen), *_NAMED_EACH_TIME}:
                resolved = resolve_over(without(base, left_out), preset)
            env_id = flatten(self.settings).get("env.id")
            if short_name(str(resolved.settings.env.id)) == short_name(str(env_id)):
                return resolved
        return resolve_over({}, preset)

    def changes(self, settings: RunSettings) -> list[str]:
        """In words, all that makes `settings` another run than this one."""
        config, own = settings.to_data(), self.settings.get("algorithm")
        known = {"name", *own} if isinstance(own, dict) else {"name"}
        # The user's own algorithm may have gained a setting since.
        gained = [f"algorithm.{key}" for key in config["algorithm"].keys() - known]
        return list(setting_changes(self.settings, config, [*PLACEMENT, *gained]).values())

    def warn_of_other_code(self, later: "RunRequest", subject: str) -> None:
        """For a `subject`, such as a search, whose trials are compared with one another."""
        if changes := identity_changes(self.identity, later.identity or {}):
            logger.warning(
                "Your code has changed since this %s began: %s. Its trials may not compare.",
                subject,
                " and ".join(changes),
            )


def setting_changes(
    before: Mapping[str, Any], after: Mapping[str, Any], ignored: Collection[str] = ()
) -> dict[str, str]:
    """Each dotted key that differs, outside the `ignored` keys and sections, with how."""
    found = differences(wherever_kept(before), wherever_kept(after))
    return {key: words for key, words in found.items() if not within(key, *ignored)}


def identify(settings: RunSettings, env: object = None) -> Identity:
    """The identity of a run's code. `env` is what was given in place of its id."""
    env = settings.env.id if env is None else env
    wrappers = risky_names({"env": vars(settings.env)}, "env.wrappers")
    parts: dict[str, list[object]] = {
        "env": [],
        "wrappers": [find_named(name, "wrapper") for name in wrappers],
        "algorithm": [type(settings.algorithm)],
        "network": [settings.network.custom] if settings.network.custom else [],
    }
    if env is not None:
        parts["env"] = [*_behind_name(env)] if isinstance(env, str) else [env]
    if settings.improve:
        parts["rule"] = [find_rule(settings.improve)]
    opponent: Any = settings.agents.others
    if kind_of_others(opponent) == "rule":
        parts["opponent"] = [find_rule(opponent)]
    identity = {} if env is None else {"env.name": _name(env)}
    for role, items in parts.items():
        fingerprint = Fingerprint()
        for item in items:
            fingerprint.add(item)
        identity |= {f"{role}.{kind}": digest for kind, digest in fingerprint.digests().items()}
    if kind_of_others(opponent) == "run":
        with suppress(OSError):  # It may be a policy in memory.
            file = RunFolder(opponent).policy_file if Path(opponent).is_dir() else Path(opponent)
            digest = hashlib.blake2b(file.read_bytes(), digest_size=8)
            identity["opponent.weights"] = digest.hexdigest()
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
        if risky_names(config, key) and field:
            config = merge(config, {section: {field: _unplaced(config[section][field])}})
        elif risky_names(config, key):
            config[key] = _unplaced(config[key])
    return config


def _unplaced(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unplaced, value))
    if isinstance(value, dict):
        return value | {"type": _unplaced(value.get("type"))}
    is_code = isinstance(value, str) and ":" in value
    return f"...:{unnumbered(short_name(value))}" if is_code else value


def _behind_name(name: str) -> Iterator[object]:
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


def _name(env: object) -> str:
    while isinstance(env, partial):
        env = env.func
    if isinstance(env, str):
        return short_name(env)
    if isinstance(env, gym.Env):
        env = env.unwrapped
        if env.spec:
            return env.spec.id
    return str(getattr(env, "__name__", type(env).__name__))
