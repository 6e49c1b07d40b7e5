"""The user's names for the numbers of an observation: the setting `env.names`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
from gymnasium import spaces
from pydantic import BeforeValidator

from surefoot.core.config.mistakes import brief, suggest
from surefoot.core.errors import InputError
from surefoot.envs.spaces import wording
from surefoot.envs.spaces.nesting import FIXED_SIZE, VARYING, Path, label, observed_leaves
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.padding import row_space, table_name
from surefoot.envs.wrappers.base import as_list

if TYPE_CHECKING:
    from surefoot.envs.source import EnvSource

Names = dict[Path, tuple[str, ...]]
"""The names for each array. They cover its last axes: a vector's numbers, or a table's columns."""
Shapes = dict[Path, tuple[int, ...]]


def _as_lists(given: Any, path: Path = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each list of names within `given`, by its dotted key."""
    given = given.tolist() if hasattr(given, "tolist") else given
    names = [given] if isinstance(given, str) else given
    if isinstance(names, Mapping):
        for key, part in names.items():
            yield from _as_lists(part, (*path, key))
    elif not isinstance(names, list | tuple):
        raise ValueError(f"a name must be text, so put {brief(given)} in quotes")
    elif not all(isinstance(name, str) for name in names):  # A list for each part of a Tuple.
        yield from _as_lists(dict(enumerate(names)), path)
    elif not all(name.strip() for name in names):
        raise ValueError("a name cannot be empty")
    elif twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"it has the name {brief(twice[0])} twice")
    else:
        yield table_name(path), tuple(names)


def _normalised(given: Any) -> Any:
    lists = dict(_as_lists(given))
    return lists.get("", lists)


GivenNames = Annotated[tuple[str, ...] | dict[str, tuple[str, ...]], BeforeValidator(_normalised)]
"""The type of `env.names`: one list, or a list for each dotted key."""


def fit_names(given: GivenNames | None, space: gym.Space) -> Names:
    """The names of each array in `space`. One that several arrays have gains its array's key."""
    if not given:
        return {}
    shapes = _shapes(space)
    names = _by_key(given, shapes) if isinstance(given, dict) else _from_one_list(given, shapes)
    for path, own in names.items():
        if len(own) not in _counts(shapes[path]):
            raise InputError(
                f"env.names has {len(own)} for the {label('observation', path)}, which needs "
                f"{' or '.join(map(str, _counts(shapes[path])))}: a name for each number, or for "
                f"each column of a table. The observation is {wording.brief(space)}."
            )
    uses = Counter(name for own in names.values() for name in own)
    uses.update(table_name(path) for path in shapes if path not in names)
    return {
        path: tuple(name if uses[name] == 1 else f"{table_name(path)}.{name}" for name in own)
        for path, own in names.items()
    }


def names_in(source: "EnvSource", space: gym.Space) -> Names:
    """The names in the `space` of an env from `source`. They may be for what its wrappers hide.

    There are none if a wrapper has rearranged the numbers in a way that is not known here.
    """
    given, wrappers = source.settings.names, source.settings.wrappers
    try:
        names = fit_names(given, source.own_spaces[0] if source.own_spaces else space)
    except InputError as error:
        try:
            return fit_names(given, space)
        except InputError:
            raise error from None
    for wrapper in wrappers:
        names = _through(wrapper, names)
    shapes = _shapes(space)
    is_flattened = any(own["type"].endswith(":FlattenObservation") for own in wrappers)

    def fits(path: Path) -> bool:
        if path in shapes and is_flattened:
            return math.prod(shapes[path]) % len(names[path]) == 0
        return path in shapes and len(names[path]) in (1, *_counts(shapes[path]))

    return names if all(map(fits, names)) else {}


def number_names(names: Sequence[str], size: int, has_rows: bool = False) -> list[str]:
    """A name for each of an array's `size` numbers. A column's is followed by the row's number."""
    if size == len(names) and not has_rows:
        return list(names)
    return [f"{name}.{row}" for row in range(size // len(names)) for name in names]


def _shapes(space: gym.Space) -> Shapes:
    """The shape of each array that can be named. For a Sequence or a Graph, that of one row."""
    shapes = {}
    for path, leaf in observed_leaves(space):
        own = row_space(leaf) if isinstance(leaf, VARYING) else leaf
        if isinstance(own, FIXED_SIZE) and path[:1] != (MASK_KEY,):
            shapes[(*path, "nodes") if isinstance(leaf, spaces.Graph) else path] = own.shape or (1,)
    return shapes


def _counts(shape: tuple[int, ...]) -> list[int]:
    return sorted({math.prod(shape[axis:]) for axis in range(len(shape))})


def _by_key(given: Mapping[str, tuple[str, ...]], shapes: Shapes) -> Names:
    paths = {table_name(path): path for path in shapes}
    for key in given:
        if key not in paths:
            hint = suggest(key, paths) if any(paths) else "Give one list of names."
            raise InputError(f"env.names has the key {brief(key)}, and no array does. {hint}")
    return {paths[key]: names for key, names in given.items()}


def _from_one_list(given: tuple[str, ...], shapes: Shapes) -> Names:
    """Give one list to the only array, to the only table that it fits, or to a Tuple's parts."""
    if len(shapes) == 1:
        return dict.fromkeys(shapes, given)
    tables = [path for path, shape in shapes.items() if shape[1:] == (len(given),)]
    counts = [shape[-1] for shape in shapes.values()]
    has_keys = any(isinstance(key, str) for path in shapes for key in path)
    if len(given) != sum(counts) and len(tables) == 1:
        return {tables[0]: given}
    if has_keys or len(given) != sum(counts):  # Gymnasium may have sorted a Dict's keys.
        needs = ", ".join(f"{table_name(path)}: {shape[-1]}" for path, shape in shapes.items())
        raise InputError(
            f"env.names is one list of {len(given)}, and the observation has {len(shapes)} arrays "
            f"to name. Give a list for each key, as env.names.KEY, with so many names: {needs}."
        )
    rest = iter(given)
    return {path: tuple(next(rest) for _ in range(shape[-1])) for path, shape in shapes.items()}


def _through(wrapper: Mapping[str, Any], names: Names) -> Names:
    """The names after a wrapper. Most leave each number in its place along the last axis."""
    is_dict = any(isinstance(key, str) for path in names for key in path[:1])
    if wrapper["type"] == "keep":
        kept = as_list(wrapper["entries"])
        if () in names:
            return {(): tuple(names[()][index % len(names[()])] for index in kept)}
        return {
            path if is_dict else (kept.index(path[0]), *path[1:]): own
            for path, own in names.items()
            if path[0] in kept
        }
    if wrapper["type"] == "previous":
        now = {path if is_dict else ("observation", *path): own for path, own in names.items()}
        for path, own in names.items() if wrapper.get("observation", True) else ():
            now["previous_observation", *path] = tuple(f"previous_{name}" for name in own)
        return now
    return names
