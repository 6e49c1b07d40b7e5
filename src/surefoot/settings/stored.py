"""Settings read back from a stored file, which may run the user's own code only if they ask."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surefoot.config.classes import absolute_name
from surefoot.config.merging import differences, flatten, merge, within
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.settings.resolving import Source, read_sources, spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.settings.trust import check_trust


def read_stored_settings(
    stored: Mapping[str, Any], *, trust: bool, algorithm: Any = None, network: Any = None
) -> RunSettings:
    """Check stored settings. `algorithm` and `network` name the user's classes again."""
    named = spelled_out({"algorithm": algorithm, "network": network})
    check_trust(stored, {*flatten(named), "env.id", "env.wrappers"}, trust)
    return RunSettings.parse(merge(stored, named))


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
    for key in differences(before.to_data(), after.to_data()):
        if not within(key, *changeable):
            raise InputError(
                f"The setting '{key}' cannot be changed {occasion}. "
                f"These can: {', '.join(changeable)}."
            )
    return after, set(flatten(given))


def named_keys(sources: Sequence[Source]) -> dict[str, Any]:
    """What the user's own sources say, by dotted key, before their algorithm is known."""
    full = {"custom": "network.custom", "wrappers": "env.wrappers", "id": "env.id"}
    flat = (flatten(spelled_out(source)) for source in sources)
    return {full.get(key, key): value for values in flat for key, value in values.items()}


def named_code(sources: Sequence[Source]) -> tuple[Any, Any]:
    """The algorithm and the custom network that the user's own sources name, if any."""
    named = named_keys(sources)
    return named.get("algorithm.name"), named.get("network.custom")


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
    named = {"env.id": env is not None, "env.wrappers": wrappers_named}
    check_trust({"env": vars(settings)}, [key for key in named if named[key]], trust)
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
    if kwargs:
        settings = settings.model_copy(update={"kwargs": {**settings.kwargs, **kwargs}})
    return EnvSource(settings, env)
