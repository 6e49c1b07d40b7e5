"""Settings read back from a stored file, which may run the user's own code only if they ask."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surefoot.algorithms.registry import algorithm_name, find_algorithm
from surefoot.config.classes import absolute_name, name_of
from surefoot.config.merging import flatten, merge
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource, is_users_code
from surefoot.envs.wrapper_list import foreign_wrappers
from surefoot.errors import InputError
from surefoot.kit import Algorithm
from surefoot.settings.resolving import Source, read_sources, spelled_out
from surefoot.settings.schema import RunSettings


def read_stored_settings(
    stored: Mapping[str, Any], *, trust: bool, algorithm: Any = None, network: Any = None
) -> RunSettings:
    """Check stored settings. `algorithm` and `network` name the user's classes again."""
    values = copy.deepcopy(dict(stored))
    for section in ("algorithm", "network"):
        if not isinstance(values.setdefault(section, {}), dict):
            raise InputError(f"The stored settings are damaged: '{section}' is not a mapping.")
    if isinstance(algorithm, Algorithm):
        algorithm = type(algorithm)
    if algorithm is not None:
        cls = find_algorithm(algorithm) if isinstance(algorithm, str) else algorithm
        values["algorithm"]["name"] = algorithm_name(cls)
    elif ":" in str(name := values["algorithm"].get("name")) and not trust:
        raise untrusted("algorithm", name, "algorithm= (--set algorithm.name=...)")
    if network is not None:
        values["network"]["custom"] = network if isinstance(network, str) else name_of(network)
    elif (name := values["network"].get("custom")) and not trust:
        raise untrusted("network", name, "network= (--set network.custom=...)")
    return RunSettings.parse(values)


def revise_stored(
    stored: Mapping[str, Any],
    sources: Sequence[Source],
    changeable: Collection[str],
    occasion: str,
    *,
    trust: bool,
) -> tuple[RunSettings, set[str]]:
    """Stored settings with the user's laid over them, and the dotted keys that the user gave.

    Only `changeable` keys and sections may get other values. Code may always be named again.
    """
    algorithm, network = named_code(sources)
    before = read_stored_settings(stored, trust=trust, algorithm=algorithm, network=network)
    given = read_sources(sources, type(before.algorithm))
    for section, key in (("algorithm", "name"), ("network", "custom")):
        given.get(section, {}).pop(key, None)
    after = RunSettings.parse(merge(before.to_data(), given))
    old, new = flatten(before.to_data()), flatten(after.to_data())
    for key in old | new:
        may_change = any(f"{key}.".startswith(f"{allowed}.") for allowed in changeable)
        if old.get(key) != new.get(key) and not may_change:
            raise InputError(
                f"The setting '{key}' cannot be changed {occasion}. "
                f"These can: {', '.join(changeable)}."
            )
    return after, set(flatten(given))


def named_code(sources: Sequence[Source]) -> tuple[Any, Any]:
    """The algorithm and the custom network that the user's own sources name, if any."""
    flat = {key: v for source in sources for key, v in flatten(spelled_out(source)).items()}
    return flat.get("algorithm.name"), flat.get("network.custom", flat.get("custom"))


def stored_env(
    settings: EnvSettings,
    env: Any,
    *,
    trust: bool,
    wrappers_named: bool = False,
    kwargs: Mapping[str, Any] | None = None,
) -> EnvSource:
    """The source of a stored run's envs, or of `env` behind the same wrappers.

    `kwargs` are laid over the stored arguments.
    """
    if isinstance(env, str):
        same = absolute_name(env) == settings.id
        # Another env would not understand the stored arguments.
        kept = settings.kwargs if same or settings.id is None else {}
        settings, env = settings.model_copy(update={"id": absolute_name(env), "kwargs": kept}), None
    elif env is not None:
        takes_kwargs = settings.id is None or isinstance(env, type)
        if not (takes_kwargs and callable(env)):
            settings = settings.model_copy(update={"kwargs": {}})
    elif settings.id is None:
        raise InputError(
            "This was trained on a factory or an env object, which cannot be stored. "
            "Give it again with env= (--env)."
        )
    elif is_users_code(settings.id) and not trust:
        raise untrusted("env", settings.id, "env= (--env)")
    if (names := foreign_wrappers(settings.wrappers)) and not (trust or wrappers_named):
        raise untrusted("wrapper", names[0], "wrappers= (--set wrappers=...)")
    if kwargs:
        settings = settings.model_copy(update={"kwargs": {**settings.kwargs, **kwargs}})
    return EnvSource(settings, env)


def untrusted(role: str, name: str, argument: str) -> InputError:
    return InputError(
        f"The stored settings name the {role} '{name}', and loading it would run that code. "
        f"If you trust it, pass trust=True (--trust), or name it again with {argument}."
    )
