"""From defaults, presets, files and flags to one run's settings."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from surefoot.algorithms.presets import find_preset
from surefoot.algorithms.registry import BUILT_IN, algorithm_name, find_algorithm
from surefoot.core.config.files import read_settings
from surefoot.core.config.merging import flatten, merge, nest
from surefoot.core.config.mistakes import brief
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import checked_name, name_of
from surefoot.core.naming.rules import is_rule
from surefoot.envs.making.names import env_family, resolve_env_name
from surefoot.kit import Algorithm, OffPolicyAlgorithm
from surefoot.settings.calls import is_length_capped, planned_steps
from surefoot.settings.general_preset import general_preset, head_start
from surefoot.settings.schema import DEFAULT_STEPS, RunSettings, usual_eval_interval
from surefoot.settings.trust import CODE, check_trust
from surefoot.settings.unknown_keys import bare_sections, naming_unknown_keys

AlgorithmSpec = str | type[Algorithm] | Algorithm | None
"""An algorithm as a user gives it. None leaves it to the settings."""
# The presets for a policy that does not start from nothing, by the setting that calls for each.
_STARTS = {"data.source": "head-start", "improve": "improve"}
_MOST_RANDOM_PLAY = 0.1  # The share of a run that a general preset may spend before it learns.
_SECONDS_TO_LEARN_FROM_A_STEP = 1e-3
_CHECKPOINTS_UNDER_A_CAP = 20
_LEAST_SHARE_OF_A_PRESET = 0.25  # Of its steps, that `max_calls` must allow.


@dataclass(frozen=True)
class Resolved:
    """A run's settings, and what the user said about them."""

    settings: RunSettings
    preset: str | None
    chosen: dict[str, Any]  # The user's own settings, nested, without defaults or preset.
    tuned: tuple[str, ...] = ()  # The dotted keys that the preset decided.


def resolve(
    algorithm: AlgorithmSpec,
    env_id: str | None,
    sources: Sequence[Source] = (),
    *,
    preset: bool = True,
    env_is_object: bool = False,
    base: Mapping[str, Any] | None = None,
    trust: bool = False,
    kinds: Sequence[str] = (),
    step_seconds: float = 0.0,
) -> Resolved:
    """Later sources win: defaults, the preset, `base`, then each of `sources`.

    `algorithm` is a name, a class, an instance or None; it and `env_id` win over the sources.
    An instance's own settings come just before the last source, which holds the flags.
    `base` comes from a stored run, so any code that only it names needs `trust`.
    `kinds` are what opening the env has shown it to be, such as a `contest`.
    `step_seconds` is how long its step has been seen to take.
    """
    base, given = spelled_out(base or {}), [spelled_out(source) for source in sources]
    if not (algorithm := algorithm or named_algorithm(given)):
        algorithm = named_algorithm([base])
        check_trust({"algorithm": {"name": algorithm}}, ["algorithm.name"], (), trust)
    cls = algorithm_class(algorithm)
    with naming_unknown_keys(cls) as unknown:
        under, *layers = (nest_keys(values, cls, unknown) for values in (base, *given))
        if isinstance(algorithm, Algorithm):
            own = {name: getattr(algorithm, name) for name in algorithm.model_fields_set}
            layers.insert(-1, {"algorithm": own})
        chosen: dict[str, Any] = reduce(merge, layers, {})
        is_env_named = env_id is not None or env_is_object
        named = [*flatten(chosen), "algorithm.name"]
        check_trust(under, CODE, [*named, "env.id"] if is_env_named else named, trust)
        stated = merge(under, chosen)
        if not is_env_named:
            env_id = stated.get("env", {}).get("id")
        env_id = resolve_env_name(env_id).id if isinstance(env_id, str) else env_id
        settings_with = partial(_over_defaults, stated, cls, env_id)
        overruled = _dotted_keys(stated)
        name, tuned = _env_preset(cls, env_id) if preset else (None, {})
        cap = settings_with({}).max_calls if stated.get("max_calls") else None
        is_for_longer = cap and cap < _LEAST_SHARE_OF_A_PRESET * tuned.get("steps", 0)
        if is_for_longer and not env_family(str(env_id)):  # A family's also says how to read it.
            name, tuned = None, {}
        # A stored policy's settings are not mixed with guesses that it was never trained with.
        if preset and name is None and not under:
            keys = _dotted_keys({key: value for key, value in stated.items() if value})
            steps = settings_with({}).steps if {"steps", "max_calls"} & {*keys} else None
            fits = partial(_fits, settings_with, {}, step_seconds)
            name, tuned = general_preset(cls, keys, fits, kinds, steps)
        for key, start in _STARTS.items():
            if flatten(stated).get(key) is not None:
                fits = partial(_fits, settings_with, tuned, 0.0)
                tuned = tuned | head_start(start, cls, overruled, fits)
        settings = settings_with(tuned)
        decided = (key for key in _dotted_keys(nest_keys(tuned, cls)) if key not in overruled)
        return Resolved(settings, name, chosen, tuple(decided))


def resolve_without_algorithm(env: object, sources: Sequence[Source]) -> Resolved:
    """Settings for work on an env alone. A file made for `train` may still name an algorithm."""
    name = env if isinstance(env, str) else None
    base = {"algorithm": "ppo", "n_envs": 1, "eval.every": usual_eval_interval(DEFAULT_STEPS)}
    is_object = name is None and env is not None
    return resolve(None, name, sources, preset=False, env_is_object=is_object, base=base)


def _env_preset(cls: type[Algorithm], env_id: str | None) -> tuple[str | None, dict[str, Any]]:
    """The name and the values of the env's preset or its family's, if there is one."""
    if cls.presets and isinstance(env_id, str):
        name, tuned = find_preset(cls.presets, env_id, env_family(env_id))
        if name:
            return name, tuned
    return None, {}


def _fits(
    settings_with: Callable[[dict[str, Any]], RunSettings],
    under: dict[str, Any],
    step_seconds: float,
    tuned: dict[str, Any],
) -> bool:
    """Whether a preset's values, over those `under` them, go with the user's."""
    try:
        steps = _likely_steps(settings_with(under | tuned), step_seconds)
    except InputError:
        return False
    return tuned.get("learning_starts", 0) <= _MOST_RANDOM_PLAY * steps


def _likely_steps(settings: RunSettings, step_seconds: float) -> float:
    """A run's length, where time or episodes may end it. An episode may be as short as one step."""
    each = step_seconds / (settings.workers or 1) + _SECONDS_TO_LEARN_FROM_A_STEP
    in_time = settings.max_seconds / each if settings.max_seconds else math.inf
    return settings.steps or min(in_time, settings.max_episodes or math.inf)


def _over_defaults(
    stated: dict[str, Any], cls: type[Algorithm], env_id: str | None, tuned: dict[str, Any]
) -> RunSettings:
    values = reduce(merge, [nest_keys(cls.defaults, cls), nest_keys(tuned, cls), stated])
    values = merge(values, {"algorithm": {"name": algorithm_name(cls)}, "env": {"id": env_id}})
    is_timed = "steps" in stated and values.get("max_seconds")  # As in a timed run's config.json.
    if stated.get("steps") is None and not is_timed:
        usual = tuned.get("steps", None if values.get("max_seconds") else DEFAULT_STEPS)
        values["steps"] = None if values.get("max_episodes") else usual
    settings = RunSettings.parse(values)
    if is_length_capped(settings):
        settings = _within_the_cap(settings, stated)
    if is_length_capped(settings) or settings.improve:
        settings = _learning_in_time(settings, stated)
    # Asking for one env is how a user says that there may be no second copy to evaluate on.
    is_lone = "n_envs" in stated.get("env", {}) and settings.env.n_envs == 1
    if is_lone or "every" in settings.eval.model_fields_set:
        return settings
    every = usual_eval_interval(settings.steps, bool(settings.limits))
    return settings.changed(eval={"every": every})


def _within_the_cap(settings: RunSettings, stated: dict[str, Any]) -> RunSettings:
    """With the length that `max_calls` allows, and checkpoints to suit it."""
    steps = planned_steps(settings)
    if stated.get("steps") and settings.steps:
        steps = min(steps, settings.steps)
    if "every" not in settings.checkpoint.model_fields_set:  # The calls since the last are lost.
        every = min(settings.checkpoint.every, math.ceil(steps / _CHECKPOINTS_UNDER_A_CAP))
        settings = settings.changed(checkpoint={"every": every})
    return settings.changed(steps=steps)


def _learning_in_time(settings: RunSettings, stated: dict[str, Any]) -> RunSettings:
    """With a default `learning_starts` that leaves most of a short run to learn in."""
    own, is_stated = settings.algorithm, "learning_starts" in stated.get("algorithm", {})
    if is_stated or not (settings.steps and isinstance(own, OffPolicyAlgorithm)):
        return settings
    start = min(own.learning_starts, int(_MOST_RANDOM_PLAY * settings.steps))
    return settings.changed(algorithm={"learning_starts": start})


def _dotted_keys(nested: dict[str, Any]) -> list[str]:
    """Each setting's key, with no part of a schedule's."""
    return list(dict.fromkeys(".".join(key.split(".")[:2]) for key in flatten(nested)))


def read_sources(
    sources: Iterable[Source], cls: type[Algorithm], unknown: list[str] | None = None
) -> dict[str, Any]:
    """The sources as one nested mapping, with no defaults. `unknown` is as for `nest_keys`."""
    return reduce(merge, (nest_keys(spelled_out(source), cls, unknown) for source in sources), {})


def nest_keys(
    values: Mapping[str, Any], cls: type[Algorithm], unknown: list[str] | None = None
) -> dict[str, Any]:
    """Nest dotted keys, and put each bare key in the first section that has it.

    Keys that neither a run nor this algorithm has are refused, or else moved to `unknown`.
    """
    if unknown is None:
        with naming_unknown_keys(cls) as unknown:
            return nest_keys(values, cls, unknown)
    values = {_full_key(key, value, cls): value for key, value in values.items()}
    nested = nest(values, RunSettings.model_fields, bare_sections(cls))
    for name in ("algorithm", "env"):
        if not isinstance(nested.get(name, {}), Mapping):
            raise InputError(f"Bad value {brief(nested[name])} for {name}: it must be a mapping.")
    for prefix, section, known in (
        ("", nested, RunSettings.model_fields.keys()),
        ("algorithm.", nested.get("algorithm", {}), {"name", *cls.model_fields}),
    ):
        for key in [key for key in section if key not in known]:
            unknown.append(f"{prefix}{key}")
            del section[key]
    return nested


def _full_key(key: str, value: object, cls: type[Algorithm]) -> str:
    """What a bare key stands for, where its name alone does not tell."""
    if key == "baseline" and _is_a_rule_for(cls, value):
        return "eval.baseline"
    return "data.source" if key == "data" and not isinstance(value, Mapping) else key


def _is_a_rule_for(cls: type[Algorithm], baseline: object) -> bool:
    """Whether a bare `baseline` is a rule, and not the algorithm's own, as REINFORCE has."""
    if "baseline" not in cls.model_fields:
        return not isinstance(baseline, bool)
    with suppress(InputError):
        cls(baseline=baseline)
        return False
    return baseline is None or is_rule(baseline)


def spelled_out(source: Source) -> dict[str, Any]:
    """A source's mapping, with its short forms such as `algorithm: ppo` written in full."""
    values = dict(source) if isinstance(source, Mapping) else read_settings(source)
    values.pop("$schema", None)
    for section, key in (("algorithm", "name"), ("env", "id")):
        if isinstance(values.get(section), str):
            values[section] = {key: values[section]}
    if isinstance(algorithm := values.get("algorithm"), type | Algorithm):
        values["algorithm"] = {"name": algorithm_name(algorithm_class(algorithm))}
    network = values.get("network")
    if isinstance(network, type):
        values["network"] = {"custom": name_of(network)}
    elif isinstance(network, str):
        values["network"] = {"custom" if ":" in network else "cnn": network}
    elif isinstance(network, list | tuple):
        values["network"] = {"layers": network}
    for section in ("env", "algorithm", "network", "agents", "eval", "checkpoint", "log"):
        if values.get(section, {}) is None:  # A YAML heading with nothing under it.
            del values[section]
    return values


def named_algorithm(sources: Sequence[Mapping[str, Any]]) -> Any:
    """The algorithm that the last of some spelled-out sources names, or None."""
    names = (flatten(values).get("algorithm.name") for values in reversed(sources))
    return next(filter(None, names), None)


def algorithm_class(algorithm: object) -> type[Algorithm]:
    """The class of a name, a class or an instance."""
    if isinstance(algorithm, str):
        return find_algorithm(checked_name(algorithm))
    cls = algorithm if isinstance(algorithm, type) else type(algorithm)
    if not issubclass(cls, Algorithm):
        fault = (
            "No algorithm is named" if algorithm is None else f"{brief(algorithm)} is no algorithm"
        )
        raise InputError(
            f"{fault}. Give a subclass of sf.Algorithm, or one of: {', '.join(BUILT_IN)}."
        )
    return cls
