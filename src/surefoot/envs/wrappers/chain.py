"""The `env.wrappers` setting: checking its entries, and applying them to an env.

Checking imports none of the user's code, so that a stored policy loads without it.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ValidationError, model_validator

from surefoot.core.config.mistakes import suggest
from surefoot.core.config.settings import Count, Real, Settings, as_choice, parse_json_data
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import absolute_name, find_class, name_of
from surefoot.envs.arguments import check_given
from surefoot.envs.spaces.wording import brief

if TYPE_CHECKING:
    import gymnasium as gym

_GYMNASIUM = "gymnasium.wrappers"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _check_entries(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    if {type(entry) for entry in entries} not in ({int}, {str}):
        raise ValueError("it must be a list of indices or a list of keys")
    if len(set(entries)) < len(entries):
        raise ValueError("it must name each entry once")
    return entries


# One value for every dimension, or one for each.
_Counts = Annotated[tuple[Count, ...], BeforeValidator(_as_list)]
_Bounds = Annotated[tuple[Real | None, ...], BeforeValidator(_as_list)]


class _Grey(Settings):
    keep_dim: bool = False


class _Resize(Settings):
    size: _Counts = (84,)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.size) not in (1, 2):
            raise ValueError("size must be a side, or a height and a width")
        return self


class _Range(Settings):
    low: Real = -1.0
    high: Real = 1.0

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class _Scale(_Range):
    low: Real = 0.0
    factor: Real | None = None

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.factor is not None and self.model_fields_set & {"low", "high"}:
            raise ValueError("give factor, or low and high, not both")
        return self


class _FrameStack(Settings):
    size: Count = 4


class _RepeatAction(Settings):
    times: Count = 4


class _EndReward(Settings):
    reward: Real
    when: Literal["terminated", "truncated", "either"] = "terminated"


class _Keep(Settings):
    entries: Annotated[tuple[Any, ...], BeforeValidator(_as_list), AfterValidator(_check_entries)]


class _Previous(Settings):
    observation: bool = True
    action: bool = True


class _Discretise(Settings):
    bins: _Counts = (10,)
    low: _Bounds = (None,)
    high: _Bounds = (None,)
    joint: bool = False


class _DiscretiseActions(Settings):
    bins: _Counts = (5,)
    joint: bool = True


# Each name is a callable in `wrappers.BUILT_IN`, which takes these arguments.
BUILT_IN_WRAPPERS: dict[str, type[Settings]] = {
    "grey": _Grey,
    "resize": _Resize,
    "scale": _Scale,
    "frame_stack": _FrameStack,
    "repeat_action": _RepeatAction,
    "clip_reward": _Range,
    "end_reward": _EndReward,
    "keep": _Keep,
    "previous": _Previous,
    "discretise": _Discretise,
    "discretise_actions": _DiscretiseActions,
}


def normalise_wrapper(entry: Any) -> dict[str, Any]:
    """Any spelling of one wrapper, as `{"type": name, **arguments}`."""
    kind, arguments = _split(entry)
    name = _standard_name(kind)
    if name in BUILT_IN_WRAPPERS:
        arguments = parse_json_data(arguments)
        _built_in_arguments(name, arguments)
    return {"type": name, **arguments}


def foreign_wrappers(entries: Iterable[Any]) -> list[str]:
    """The names among `entries` that are the user's own code."""
    names = (normalise_wrapper(entry)["type"] for entry in entries)
    return [name for name in names if _is_users(name)]


class _Step(NamedTuple):
    label: str
    wrap: Callable[..., Any]
    is_users: bool
    may_mend: bool  # It runs the user's code on what the env gives.


def wrapper_chain(entries: Iterable[Any]) -> Callable[["gym.Env"], "gym.Env"]:
    """A function that wraps an env, innermost first. It can be sent to a worker."""
    steps = []
    for index, entry in enumerate(entries):
        try:
            arguments = normalise_wrapper(entry)
        except ValueError as error:
            raise InputError(f"Bad value for env.wrappers.{index}: {error}.") from None
        name = arguments.pop("type")
        label = f"The wrapper '{name}' (env.wrappers.{index})"
        check_given(arguments, f"{label}: its", "wrappers=")
        may_mend = _is_users(name) or name == f"{_GYMNASIUM}:TransformReward"
        steps.append(_Step(label, _constructor(name, arguments, label), _is_users(name), may_mend))
    return partial(_apply, steps)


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
    if isinstance(kind, str) and kind in BUILT_IN_WRAPPERS:
        return kind
    import gymnasium as gym

    if kind not in _gymnasium_names():  # Gymnasium's `ClipReward` is not our `clip_reward`.
        kind = as_choice(kind, [*BUILT_IN_WRAPPERS, *_gymnasium_names()])
        if isinstance(kind, str) and kind in BUILT_IN_WRAPPERS:
            return kind

    if isinstance(kind, type) and issubclass(kind, gym.Wrapper):
        kind = name_of(kind)
    if not isinstance(kind, str):
        raise ValueError("a wrapper must be a name or a subclass of gymnasium.Wrapper")
    source, _, name = kind.rpartition(":" if ":" in kind else ".")
    in_gymnasium = source == _GYMNASIUM or (
        source.startswith(f"{_GYMNASIUM}.") and source.count(".") == 2 and source[-3:] != ".py"
    )
    if (in_gymnasium or not source) and name in _gymnasium_names():
        return f"{_GYMNASIUM}:{name}"
    if source in ("", _GYMNASIUM):
        known = _gymnasium_names() if source else [*BUILT_IN_WRAPPERS, *_gymnasium_names()]
        raise ValueError(f"there is no wrapper called '{name}'; {_nearest(name, known)}")
    if ":" not in kind or not name:
        raise ValueError("name your own wrapper as module:Class or file.py:Class")
    return absolute_name(kind)


def _gymnasium_names() -> list[str]:
    import gymnasium.wrappers

    return [name for name in gymnasium.wrappers.__all__ if name[0].isupper()]


def _is_users(name: str) -> bool:
    return name not in BUILT_IN_WRAPPERS and not _is_gymnasiums(name)


def _is_gymnasiums(name: str) -> bool:
    return name.startswith(f"{_GYMNASIUM}:") and name.count(":") == 1


def _nearest(name: str, known: Iterable[str]) -> str:
    hint = suggest(name, known).rstrip(".?")
    return hint[0].lower() + hint[1:]


def _built_in_arguments(name: str, given: dict[str, Any]) -> dict[str, Any]:
    schema = BUILT_IN_WRAPPERS[name]
    for key in given:
        if key not in schema.model_fields:
            raise ValueError(f"{name} takes no '{key}'; {_nearest(key, schema.model_fields)}")
    try:
        return dict(schema.model_validate(given))
    except ValidationError as error:
        fault, *_ = error.errors()
    key = str(next(iter(fault["loc"]), ""))
    if fault["type"] == "missing":
        raise ValueError(f"{name} needs the argument '{key}'")
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    subject = f"{name}'s {key} is {fault['input']!r}, but" if key else f"in {name},"
    raise ValueError(f"{subject} {reason}")


def _constructor(name: str, arguments: dict[str, Any], label: str) -> Callable[..., Any]:
    import gymnasium as gym

    from surefoot.envs.wrappers.rewards import BUILT_IN

    if name in BUILT_IN:
        return partial(BUILT_IN[name], **_built_in_arguments(name, arguments))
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
    """JSON has only lists, where Gymnasium's wrappers insist on arrays or tuples."""
    import numpy as np

    if not isinstance(value, list) or parameter is None:
        return value
    return np.array(value, np.float32) if "ndarray" in str(parameter.annotation) else tuple(value)


def _apply(steps: list[_Step], env: "gym.Env") -> "gym.Env":
    import gymnasium as gym

    from surefoot.envs.compatibility.reading import CompatibilityWrapper, TidyObservations
    from surefoot.envs.wrappers.rewards import RecordPaid

    for index, step in enumerate(steps):
        is_strict = not any(later.may_mend for later in steps[index:])
        # A library's wrapper needs tidy observations. The user's was written for the env's own.
        if index == 0 and step.is_users:
            env = CompatibilityWrapper(env, is_strict)
        elif index == 0 or (steps[index - 1].is_users and not step.is_users):
            env = TidyObservations(env, is_strict)
        if index == 0 or steps[index - 1].may_mend:  # The first that sees numbers keeps the score.
            env = RecordPaid(env)
        try:
            env = step.wrap(env)
        except (AssertionError, TypeError, ValueError, gym.error.Error) as error:
            env.close()
            reason = str(error).rstrip(".") or "one of its checks failed"
            raise InputError(
                f"{step.label} cannot be applied: {reason}. At that place in the list, "
                f"observations are {brief(env.observation_space)} and actions are "
                f"{brief(env.action_space)}."
            ) from error
    return env
