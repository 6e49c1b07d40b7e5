"""Laying sources of settings over one another."""

from collections.abc import Collection, Mapping
from typing import Any

from surefoot.config.settings import Settings, suggest
from surefoot.errors import InputError


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Merge key by key. A later mapping with a `type`, such as a schedule, replaces whole."""
    merged = dict(earlier)
    for key, value in later.items():
        both_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        replaces = not both_mappings or ("type" in value and key != "kwargs")
        merged[key] = value if replaces else merge(merged[key], value)
    return merged


def nest(
    values: Mapping[str, Any], top_level: Collection[str], sections: Mapping[str, Collection[str]]
) -> dict[str, Any]:
    """Turn dotted and bare keys into nested ones.

    A bare key is looked for in `top_level`, then in each of `sections` in order.
    """
    nested: dict[str, Any] = {}
    for key, value in values.items():
        first, *_ = path = str(key).split(".")
        if first not in top_level:
            section = next((name for name, keys in sections.items() if first in keys), None)
            if section is None:
                known = [*top_level, *(name for keys in sections.values() for name in keys)]
                raise InputError(f"Unknown setting '{key}'. {suggest(first, known)}")
            path.insert(0, section)
        _place(nested, path, value.to_data() if isinstance(value, Settings) else value)
    return nested


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, str]:
    """Each dotted key whose value differs, with the change in words."""
    old, new = flatten(before), flatten(after)
    return {
        key: f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in old | new
        if old.get(key) != new.get(key)
    }


def within(key: str, *sections: str) -> bool:
    """Whether a dotted key is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _place(nested: dict[str, Any], path: list[str], value: Any, depth: int = 0) -> None:
    key = path[depth]
    is_last = depth == len(path) - 1
    if is_last and not isinstance(value, Mapping) and key not in nested:
        nested[key] = value
        return
    inner = nested.setdefault(key, {})
    if not isinstance(inner, dict) or (is_last and not isinstance(value, Mapping)):
        name = ".".join(map(str, path[: depth + 1]))
        raise InputError(f"The setting '{name}' is given twice. Keep one of them.")
    if is_last:
        for inner_key, inner_value in value.items():
            _place(inner, [*path, inner_key], inner_value, depth + 1)
    else:
        _place(inner, path, value, depth + 1)
