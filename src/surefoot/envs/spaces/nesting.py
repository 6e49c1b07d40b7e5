"""Taking nested spaces and their values apart, and putting them together again."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from surefoot.core.errors import InputError

Path = tuple[str | int, ...]
FIXED_SIZE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
VARYING = (spaces.Sequence, spaces.Graph)


def leaves(
    space: gym.Space, role: str, path: Path = (), kinds: tuple[type, ...] = FIXED_SIZE
) -> Iterator[tuple[Path, Any]]:
    """Each space of these `kinds` in `space`. Keys are sorted, so their order never matters."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], role, (*path, key), kinds)
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, role, (*path, index), kinds)
    elif isinstance(space, kinds):
        yield path, space
    else:
        wrapper = "TransformAction" if role == "action" else "TransformObservation"
        raise InputError(
            f"The {label(role, path)} is a {type(space).__name__} space, which has no fixed "
            f"size. Turn it into a Box or a discrete space with gymnasium.wrappers.{wrapper}"
            + (", or leave it out with the 'keep' wrapper." if path and role != "action" else ".")
        )


def observed_leaves(space: gym.Space) -> list[tuple[Path, Any]]:
    """The leaves of an observation space, each Sequence and Graph among them, without text."""
    return list(leaves(without_text(space), "observation", kinds=FIXED_SIZE + VARYING))


def without_text(space: gym.Space) -> gym.Space:
    """`space` without its Dicts' entries of text, which no network reads; unless they are all."""
    if not (isinstance(space, spaces.Dict) and text_entries(space)):
        return space
    kept = [(key, without_text(part)) for key, part in space.items() if not _is_text(part)]
    return spaces.Dict(kept)


def without_keys(space: gym.Space, keys: Collection[str], prefix: str = "") -> gym.Space:
    """`space` without some entries of its Dicts. A nested one is named as `outer.inner`."""
    if not (keys and isinstance(space, spaces.Dict)):
        return space
    kept = [(key, part) for key, part in space.items() if f"{prefix}{key}" not in keys]
    return spaces.Dict([(key, without_keys(part, keys, f"{prefix}{key}.")) for key, part in kept])


def text_entries(space: gym.Space, path: Path = ()) -> list[Path]:
    """The entries that `without_text` leaves out."""
    if not isinstance(space, spaces.Dict) or _is_text(space):
        return []
    return [
        found
        for key, part in space.items()
        for found in ([(*path, key)] if _is_text(part) else text_entries(part, (*path, key)))
    ]


def _is_text(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space.spaces
        return len(space) > 0 and all(map(_is_text, parts))
    return space.dtype is not None and space.dtype.kind == "U"


def assemble(space: gym.Space, parts: dict[Path, Any], path: Path = ()) -> Any:
    """The nested value whose leaves are `parts`. A Dict's entries that are absent stay out."""
    if isinstance(space, spaces.Dict):
        entries = ((key, assemble(part, parts, (*path, key))) for key, part in space.items())
        return {key: value for key, value in entries if value is not None}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts, (*path, i)) for i, part in enumerate(space.spaces))
    return parts.get(path)


def with_leaves(space: gym.Space, changed: Mapping[Path, gym.Space], path: Path = ()) -> gym.Space:
    """`space` with other spaces at some paths."""
    if path in changed:
        return changed[path]
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(key, with_leaves(x, changed, (*path, key))) for key, x in space.items()]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_leaves(x, changed, (*path, i)) for i, x in enumerate(space.spaces))
    return space


def pick(value: Any, path: Path) -> Any:
    """The leaf of a nested value at `path`."""
    for key in path:
        value = value[key]
    return value


def label(role: str, path: Path) -> str:
    """How messages name a leaf, such as `observation['goal'][0]`."""
    return role + "".join(f"[{key!r}]" for key in path)
