"""Finding a measure in an env's `info`, and telling a misspelt key from an event that is rare."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from surefoot.core.errors import InputError

LOOKALIKE = "lookalike:"
"""Among an episode's measures, it marks a key of `info` that is nearly one that was asked for."""
_SHORTEST_WORD = 4  # In a shorter one, another letter makes another word.


def look_up(info: Mapping[str, Any], key: str) -> Any:
    """The value of a key, or of a dotted path through nested mappings; None if there is none."""
    if (value := info.get(key)) is not None or "." not in key:
        return value
    for name, inner in info.items():
        if isinstance(inner, Mapping) and key.startswith(f"{name}."):
            return look_up(inner, key.removeprefix(f"{name}."))
    return None


def dotted_keys(info: Mapping[str, Any]) -> Iterator[str]:
    """Every key that `look_up` finds a value for."""
    for name, value in info.items():
        if isinstance(value, Mapping):
            yield from (f"{name}.{key}" for key in dotted_keys(value))
        else:
            yield str(name)


@lru_cache(maxsize=256)
def lookalikes(key: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """The names that `key` may be a slip for: in its case, its nesting, or one letter."""
    return tuple(name for name in names if name != key and _is_slip(key, name))


def _is_slip(key: str, name: str) -> bool:
    if key.endswith(f".{name}") or name.endswith(f".{key}"):
        return True
    ours, theirs = (re.findall(r"[^\W_]+", text.casefold()) for text in (key, name))
    if "".join(ours) == "".join(theirs) or ours == ["is", *theirs]:
        return True
    if len(ours) != len(theirs):
        return False
    differing = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(word: str, other: str) -> bool:
    """A plural, or one letter added, changed or swapped. `tear` and `fault2` are no typos."""
    short, long = sorted((word, other), key=len)
    if long in (f"{short}es", f"{short.removesuffix('y')}ies"):
        return True
    if len(long) < _SHORTEST_WORD or word[0] != other[0]:
        return False
    if re.findall(r"\d+", word) != re.findall(r"\d+", other):
        return False
    at = next((i for i, letter in enumerate(short) if letter != long[i]), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    is_changed = short[at + 1 :] == long[at + 1 :]
    return is_changed or short[at:] == long[at : at + 2][::-1] + long[at + 2 :]


def refuse_misspelt(asked: Mapping[str, str], given: Iterable[str]) -> None:
    """Stop if episodes have `given` no measure of a key, but have marked a lookalike.

    `asked` gives the setting that names each key.
    """
    given = sorted(given)
    marked = tuple(name.removeprefix(LOOKALIKE) for name in given if name.startswith(LOOKALIKE))
    for key in asked:
        if key not in given and (near := [n for n in lookalikes(key, marked) if n not in asked]):
            raise InputError(
                f"{asked[key]} names '{key}', which the env's info "
                f"has never held. Did you mean '{near[0]}'? If '{key}' is a rare event of its own, "
                f"add '{near[0]}' to log.info too, or let the env report 0 when it does not happen."
            )
