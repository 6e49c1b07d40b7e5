"""Choosing how many rows each Sequence and Graph is padded to: the setting `env.max_rows`.

Networks take an action to follow a table whose number of rows it matches. So a table gets the
action's own size where the action seems to follow it, and otherwise one that matches nothing:
neither the action, nor another table, beside whose rows its own would be read.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.nesting import VARYING, Path, label, observed_leaves
from surefoot.envs.spaces.padding import Varying, most_rows, table_name

MaxRows = int | Mapping[str, int] | None
_FEWEST_ITEMS, _ITEMS_IF_UNPLAYED, _NODES_IF_UNPLAYED = 16, 64, 32
_MOST_PLAIN_OPTIONS = 5  # So few are more often moves than rows, unless the rows fill them.
_LEAST_FILLED = 1 / 8  # Of a larger action, for the rows to be what it is about.
_TIMES_AT_A_CAP = 5


@dataclass(frozen=True)
class Sighting:
    """The numbers of rows, and the mask, of one observation."""

    counts: Mapping[str, int]  # Of the rows of each Sequence and Graph, by name.
    mask: np.ndarray | None = None  # A flag for each option of each choice, end to end.


def varying_leaves(space: gym.Space) -> dict[Path, Varying]:
    """Each Sequence and Graph of an observation space."""
    return {path: leaf for path, leaf in observed_leaves(space) if isinstance(leaf, VARYING)}


def choose_max_rows(
    space: gym.Space, action: ActionCodec, given: MaxRows, sightings: Sequence[Sighting] = ()
) -> dict[str, int]:
    """The rows of each Sequence and Graph, by name: as `given`, or to suit the `sightings`."""
    found = varying_leaves(space)
    if not (found or given):
        return {}
    tables = {table_name(path): leaf for path, leaf in found.items()}
    sizes = dict.fromkeys(tables, given) if isinstance(given, int) else dict(given or {})
    if not tables or sizes.keys() - tables.keys():
        raise InputError(
            f"env.max_rows is {given!s:.200}, but it is for Sequence and Graph observations, and "
            f"this env's are: {', '.join(label('observation', path) for path in found) or 'none'}."
        )
    counts = {name: np.array([each.counts[name] for each in sightings], int) for name in tables}
    boxes = set(_rows_of_boxes(space))
    if unsized := {name: own for name, own in counts.items() if name not in sizes}:
        masks = [each.mask for each in sightings]
        sizes |= _followed(action, unsized, masks, {*boxes, *sizes.values()})
    matched = {*_lengths(action), *action.options, *(options - 1 for options in action.options)}
    for path, leaf in found.items():
        name = table_name(path)
        if name not in sizes:
            size = round_size(leaf, _with_headroom(leaf, counts[name]))
            step = -1 if size == most_rows(leaf) else 1
            while size in {*matched, *boxes, *sizes.values()}:
                size += step
            sizes[name] = size
        if (needed := max(sizes[name], counts[name].max(initial=0))) > most_rows(leaf):
            raise InputError(
                f"The {label('observation', path)} would need env.max_rows={needed:,}, and the "
                f"limit for a {type(leaf).__name__} is {most_rows(leaf):,}. Show the policy only "
                "the rows that matter most, such as the nearest."
            )
    return {name: sizes[name] for name in tables}


def as_setting(sizes: dict[str, int]) -> int | dict[str, int] | None:
    """`env.max_rows` for these sizes. A lone table needs no name."""
    return sizes if len(sizes) > 1 else next(iter(sizes.values()), None)


def round_size(space: Varying, wanted: int) -> int:
    """The first power of two from `wanted` up, or else the limit."""
    return min(1 << (max(wanted, 2) - 1).bit_length(), most_rows(space))


def _with_headroom(space: Varying, counts: np.ndarray) -> int:
    is_graph, most = isinstance(space, spaces.Graph), int(counts.max(initial=0))
    if len(counts) <= 1:
        return max(2 * most, _NODES_IF_UNPLAYED) if is_graph else max(4 * most, _ITEMS_IF_UNPLAYED)
    if is_graph:
        return most if counts.min() == most else most + most // 2 + 1
    return max(2 * most, _FEWEST_ITEMS)


def _rows_of_boxes(space: gym.Space) -> Iterator[int]:
    for _, leaf in observed_leaves(space):
        if isinstance(leaf, spaces.Box) and len(leaf.shape) == 2:
            yield leaf.shape[0]


def _lengths(action: ActionCodec) -> list[int]:
    """The first axis of each array of the action that could have a value for each row."""
    entries = action.real_entries + [e for e in action.choice_entries if len({*e.options}) == 1]
    return [entry.shape[0] for entry in entries if entry.shape and entry.shape[0] > 1]


def _followed(
    action: ActionCodec,
    counts: Mapping[str, np.ndarray],
    masks: Sequence[np.ndarray | None],
    taken: set[int],
) -> dict[str, int]:
    """The size of each table that the action follows. Each part takes the fullest that it fits."""
    sizes: dict[str, int] = {}
    names = sorted(counts, key=lambda name: -counts[name].max(initial=0))
    for length in _lengths(action):
        fitting = [name for name in names if name not in sizes and _fills(counts[name], length)]
        if fitting and length not in taken:
            sizes[fitting[0]] = length
    ends = sorted(pairwise(accumulate(action.options, initial=0)), key=lambda e: e[1] - e[0])
    for start, stop in ends:
        n_options = stop - start
        if taken & {n_options, n_options - 1}:
            continue
        allowed = np.array(
            [np.ones(n_options, bool) if m is None else m[start:stop] for m in masks]
        )
        for name in (name for name in names if name not in sizes):
            if size := _pointed_at(counts[name], n_options, allowed.reshape(-1, n_options)):
                sizes[name] = size
                break
    return sizes


def _fills(counts: np.ndarray, size: int) -> bool:
    """Whether a table with these counts of rows is likely to be capped at `size`."""
    most = counts.max(initial=0)
    if size <= _MOST_PLAIN_OPTIONS:
        return most == size > 1
    return most <= size and (len(counts) <= 1 or most >= _LEAST_FILLED * size)


def _pointed_at(counts: np.ndarray, n_options: int, allowed: np.ndarray) -> int | None:
    """The table's size, if a choice points at its rows. One option more stands for none of them."""
    most = counts.max(initial=0)
    if most > n_options or n_options < 3:
        return None
    if most == n_options:
        return n_options
    if not allowed.all():
        is_missing = np.arange(n_options) >= counts[:, None]
        # With no row to choose, an env must still allow something.
        if (allowed & is_missing)[counts > 0, :-1].any():
            return None
        has_none = (allowed[:, -1] & ((counts > 0) | ~allowed[:, 0])).any()
        return n_options - 1 if has_none else n_options
    is_capped = most == n_options - 1 and (counts == most).sum() >= _TIMES_AT_A_CAP
    is_round = n_options % 2 == 0 or n_options % 5 == 0
    size = n_options if is_round and not is_capped else n_options - 1
    return size if _fills(counts, size) else None
