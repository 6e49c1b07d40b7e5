"""Laying sources of settings over one another."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from surefoot.core.config.mistakes import brief
from surefoot.core.config.settings import Settings
from surefoot.core.errors import InputError

ARGUMENT_KEYS = frozenset({"kwargs", "env_kwargs", "final_env_kwargs", "wrappers"})
"""What lies below one of these is for the user's own constructors."""
_TYPES_KEY = "$types"  # Beside stored arguments, it says how to rebuild them. It is no setting.


def merge(
    earlier: Mapping[str, Any], later: Mapping[str, Any], in_arguments: bool = False
) -> dict[str, Any]:
    """Merge key by key. A later mapping with a `type`, such as a schedule, replaces whole."""
    merged = dict(earlier)
    for key, value in later.items():
        are_sections = all(_is_section(v, in_arguments) for v in (value, merged.get(key)))
        if are_sections and ("type" not in value or key in ARGUMENT_KEYS):
            merged[key] = merge(merged[key], value, in_arguments or key in ARGUMENT_KEYS)
        else:
            merged[key] = value
    return merged


def nest(
    values: Mapping[str, Any], top_level: Collection[str], sections: Mapping[str, Collection[str]]
) -> dict[str, Any]:
    """Turn dotted and bare keys into nested ones.

    A bare key is looked for in `top_level`, then in each of `sections` in order. One that is
    nowhere stays at the top.
    """
    nested, made = dict[str, Any](), set[int]()
    for key, value in values.items():
        first, *_ = path = str(key).split(".")
        if first not in top_level:
            homes = [name for name, keys in sections.items() if first in keys]
            path = [*homes[:1], *path]
        _place(nested, path, value.to_data() if isinstance(value, Settings) else value, made)
    return nested


def flatten(
    values: Mapping[str, Any], prefix: str = "", in_arguments: bool = False
) -> dict[str, Any]:
    """Nested settings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if key == _TYPES_KEY and not in_arguments:
            continue
        if _is_section(value, in_arguments) and value:
            flat |= flatten(value, f"{prefix}{key}.", in_arguments or key in ARGUMENT_KEYS)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def without(values: Mapping[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Nested settings, less some dotted keys."""
    return {
        key: without(value, keys, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in values.items()
        if f"{prefix}{key}" not in keys
    }


def restricted(values: Any, wanted: Any) -> Any:
    """Of nested `values`, the keys that `wanted` has."""
    if not (isinstance(values, dict) and isinstance(wanted, Mapping)):
        return values
    if not wanted.keys() <= values.keys():  # A short form, which `values` spells otherwise.
        return values
    keys = [*wanted, _TYPES_KEY] if _TYPES_KEY in values else list(wanted)
    return {key: restricted(values[key], wanted.get(key)) for key in keys}


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, str]:
    """Each dotted key whose value differs, with the change in words."""
    return {
        key: f"{key} was {brief(old)} and is now {brief(new)}"
        for key, old, new in _differing(before, after, "")
    }


def _differing(old: object, new: object, key: str) -> Iterator[tuple[str, object, object]]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name in dict.fromkeys([*old, *new]):
            if name != _TYPES_KEY:
                yield from _differing(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new and repr(old) != repr(new):  # NaN is unequal to itself.
        yield key, old, new


def within(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _is_section(value: object, in_arguments: bool) -> bool:
    """Whether to go into a value. An argument of another type must arrive as that object."""
    if in_arguments:
        return type(value) is dict and all(isinstance(key, str) for key in value)
    return isinstance(value, Mapping)


def _place(
    nested: dict[str, Any], path: list[str], value: Any, made: set[int], depth: int = 0
) -> None:
    """Put `value` at `path`. A mapping whose id is not in `made` is the user's, and is copied."""
    key, is_last = path[depth], depth == len(path) - 1
    in_arguments = not ARGUMENT_KEYS.isdisjoint(path[:depth])
    is_section = _is_section(value, in_arguments)
    if is_last and key not in nested and (in_arguments or not is_section):
        nested[key] = value
        return
    inner = nested.get(key, {})
    if not _is_section(inner, in_arguments) or (is_last and not is_section):
        name = ".".join(map(str, path[: depth + 1]))
        raise InputError(f"The setting '{name:.80}' is given twice. Keep one of them.")
    inner = nested[key] = inner if id(inner) in made else dict(inner)
    made.add(id(inner))
    if is_last:
        for inner_key, inner_value in value.items():
            _place(inner, [*path, inner_key], inner_value, made, depth + 1)
    else:
        _place(inner, path, value, made, depth + 1)
