"""The `env.wrappers` setting: checking its entries, and applying them to an env.

Checking imports none of the user's code, so that a stored policy loads without it.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import ValidationError

from surefoot.core.config.mistakes import suggest
from surefoot.core.config.settings import as_choice, parse_json_data
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import absolute_name, find_class, name_of
from surefoot.envs.arguments import check_given
from surefoot.envs.compatibility.reading import CompatibilityWrapper, TidyObservations
from surefoot.envs.spaces.wording import brief
from surefoot.envs.wrappers.base import BuiltInWrapper
from surefoot.envs.wrappers.discretising import Discretise, DiscretiseActions
from surefoot.envs.wrappers.observations import FrameStack, Grey, Keep, Previous, Resize, Scale
from surefoot.envs.wrappers.rewards import ClipReward, EndReward, RecordPaid, RepeatAction

BUILT_IN_WRAPPERS: dict[str, type[BuiltInWrapper]] = {
    "grey": Grey,
    "resize": Resize,
    "scale": Scale,
    "frame_stack": FrameStack,
    "repeat_action": RepeatAction,
    "clip_reward": ClipReward,
    "end_reward": EndReward,
    "keep": Keep,
    "previous": Previous,
    "discretise": Discretise,
    "discretise_actions": DiscretiseActions,
}
_GYMNASIUM = "gymnasium.wrappers"
_GYMNASIUM_NAMES = [name for name in gym.wrappers.__all__ if name[0].isupper()]

Wrap = Callable[[gym.Env], gym.Env]


def normalise_wrapper(entry: Any) -> dict[str, Any]:
    """Any spelling of one wrapper, as `{"type": name, **arguments}`."""
    kind, arguments = _split(entry)
    name = _standard_name(kind)
    if name in BUILT_IN_WRAPPERS:
        arguments = parse_json_data(arguments)
        _built_in(name, arguments)
    return {"type": name, **arguments}


def as_built_in(entry: Mapping[str, Any]) -> BuiltInWrapper:
    """The built-in wrapper that a normalised entry names."""
    return _built_in(entry["type"], {key: entry[key] for key in entry if key != "type"})


def foreign_wrappers(entries: Iterable[Any]) -> list[str]:
    """The names among `entries` that are the user's own code."""
    names = (normalise_wrapper(entry)["type"] for entry in entries)
    return [name for name in names if _is_users(name)]


class _Link(NamedTuple):
    """One wrapper of a chain, with its arguments."""

    label: str
    wrap: Wrap
    is_users: bool
    may_mend: bool  # It runs the user's code on what the env gives.


def wrapper_chain(entries: Iterable[Any]) -> Wrap:
    """A function that wraps an env, innermost first. It can be sent to a worker."""
    links = []
    for index, entry in enumerate(entries):
        arguments = normalise_wrapper(entry)
        name = arguments.pop("type")
        label = f"The wrapper '{name}' (env.wrappers.{index})"
        check_given(arguments, f"{label}: its", "wrappers=")
        may_mend = _is_users(name) or name == f"{_GYMNASIUM}:TransformReward"
        links.append(_Link(label, _constructor(name, arguments, label), _is_users(name), may_mend))
    return partial(_apply, links)


def _split(entry: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(entry, Mapping):
        return entry, {}
    if "type" in entry:
        return entry["type"], {key: value for key, value in entry.items() if key != "type"}
    if len(entry) == 1:
        [(kind, arguments)] = entry.items()
        if isinstance(arguments, Mapping | None) and "type" not in (arguments or {}):
            return kind, dict(arguments or {})
    raise ValueError("write a wrapper with arguments like this: {type: frame_stack, size: 4}")


def _standard_name(kind: Any) -> str:
    """A built-in wrapper's name, `gymnasium.wrappers:Class`, or the user's `module:Class`."""
    if kind not in _GYMNASIUM_NAMES:  # Gymnasium's `ClipReward` is not our `clip_reward`.
        kind = as_choice(kind, [*BUILT_IN_WRAPPERS, *_GYMNASIUM_NAMES])
    if isinstance(kind, str) and kind in BUILT_IN_WRAPPERS:
        return kind
    if isinstance(kind, type) and issubclass(kind, gym.Wrapper):
        kind = name_of(kind)
    if not isinstance(kind, str):
        raise ValueError("a wrapper must be a name or a subclass of gymnasium.Wrapper")
    source, _, name = kind.rpartition(":" if ":" in kind else ".")
    is_submodule = source.rpartition(".")[0] == _GYMNASIUM and not source.endswith(".py")
    in_gymnasium = source == _GYMNASIUM or is_submodule
    if (in_gymnasium or not source) and name in _GYMNASIUM_NAMES:
        return f"{_GYMNASIUM}:{name}"
    if source in ("", _GYMNASIUM):
        known = _GYMNASIUM_NAMES if source else [*BUILT_IN_WRAPPERS, *_GYMNASIUM_NAMES]
        raise ValueError(f"there is no wrapper called '{name}'; {_nearest(name, known)}")
    if ":" not in kind or not name:
        raise ValueError("name your own wrapper as module:Class or file.py:Class")
    return absolute_name(kind)


def _is_users(name: str) -> bool:
    return name not in BUILT_IN_WRAPPERS and not _is_gymnasiums(name)


def _is_gymnasiums(name: str) -> bool:
    return name.startswith(f"{_GYMNASIUM}:") and name.count(":") == 1


def _nearest(name: str, known: Iterable[str]) -> str:
    hint = suggest(name, known).rstrip(".?")
    return hint[0].lower() + hint[1:]


def _built_in(name: str, given: dict[str, Any]) -> BuiltInWrapper:
    schema = BUILT_IN_WRAPPERS[name]
    for key in given:
        if key not in schema.model_fields:
            raise ValueError(f"{name} takes no '{key}'; {_nearest(key, schema.model_fields)}")
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault, *_ = error.errors()
    key = str(next(iter(fault["loc"]), ""))
    if fault["type"] == "missing":
        raise ValueError(f"{name} needs the argument '{key}'")
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    subject = f"{name}'s {key} is {fault['input']!r}, but" if key else f"in {name},"
    raise ValueError(f"{subject} {reason}")


def _constructor(name: str, arguments: dict[str, Any], label: str) -> Wrap:
    if name in BUILT_IN_WRAPPERS:
        return _built_in(name, arguments).wrap
    cls = find_class(name, gym.Wrapper, "wrapper")
    signature = inspect.signature(cls.__init__)
    try:
        signature.bind("self", "env", **arguments)
    except TypeError as error:
        takes = ", ".join(list(signature.parameters)[2:]) or "no arguments"
        raise InputError(f"{label} has bad arguments: {error}. It takes: {takes}.") from None
    if _is_gymnasiums(name):
        arguments = {
            key: _without_lists(value, signature.parameters.get(key))
            for key, value in arguments.items()
        }
    return partial(cls, **arguments)


def _without_lists(value: Any, parameter: inspect.Parameter | None) -> Any:
    """A list as the array or the tuple that Gymnasium's wrappers insist on, and JSON lacks."""
    if not isinstance(value, list) or parameter is None:
        return value
    return np.array(value, np.float32) if "ndarray" in str(parameter.annotation) else tuple(value)


def _apply(links: list[_Link], env: gym.Env) -> gym.Env:
    for index, link in enumerate(links):
        is_strict = not any(later.may_mend for later in links[index:])
        # A library's wrapper needs tidy observations. The user's was written for the env's own.
        if index == 0 and link.is_users:
            env = CompatibilityWrapper(env, is_strict)
        elif index == 0 or (links[index - 1].is_users and not link.is_users):
            env = TidyObservations(env, is_strict)
        if index == 0 or links[index - 1].may_mend:  # The first that sees numbers keeps the score.
            env = RecordPaid(env)
        try:
            env = link.wrap(env)
        except (AssertionError, TypeError, ValueError, gym.error.Error) as error:
            env.close()
            reason = str(error).rstrip(".") or "one of its checks failed"
            raise InputError(
                f"{link.label} cannot be applied: {reason}. At that place in the list, "
                f"observations are {brief(env.observation_space)} and actions are "
                f"{brief(env.action_space)}."
            ) from error
    return env
