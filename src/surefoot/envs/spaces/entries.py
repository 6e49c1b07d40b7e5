"""Entries: the named arrays that an observation or an action is made of.

A codec packs all the entries of one kind side by side, in one array of an `Observation` or an
`Action`. Only an entry knows its place there, so other code asks it and computes no offset.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.discrete import options_and_starts
from surefoot.envs.spaces.images import ImageLayout, image_layout
from surefoot.envs.spaces.nesting import VARYING, Path, label
from surefoot.envs.spaces.padding import PaddedTable

GLOBAL_STATE = "state"
"""The name of the extra entry that holds a multi-agent env's `state()`, for a central critic."""
PROPOSAL = "proposal"
"""The name of the extra entry that holds a rule's action, for `improve`: choices, then reals."""

Kind = Literal["reals", "symbols", "images", "choices"]


@dataclass(frozen=True)
class Entry:
    """One simple space within an observation or an action: its name, its place and its readers.

    Entries that a network would read alike compare equal, whatever their bounds.
    """

    path: Path  # The keys and indices that lead to it. Empty if it is the whole space.
    shape: tuple[int, ...]
    kind: Kind  # The array that holds it.
    start: int  # Its first column there; for an image, its number among the images.
    space: Any = field(compare=False)  # A Box, or one of the three discrete spaces.
    options: tuple[int, ...] = ()  # If discrete: how many values each of its numbers can take.
    starts: Any = field(default=None, compare=False)  # If discrete: the lowest of those values.
    image: ImageLayout | None = None
    is_privileged: bool = False  # Critics read it, and what acts does not.
    is_padded: bool = False  # A table whose last column is 1 in a real row. Other rows are zeros.
    is_edges: bool = False  # Padded: row `source * nodes + target` links rows of the entry before.

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)

    @property
    def stop(self) -> int:
        """Where the next entry of its kind starts."""
        return self.start + (1 if self.image else self.size)

    @cached_property
    def columns(self) -> slice:
        """Its place along the last axis of its array. An image has none."""
        return slice(self.start, self.stop)

    @property
    def is_table(self) -> bool:
        """Whether it can be read as `[rows, columns]`, with a row for each of several things."""
        return self.kind == "reals" and len(self.shape) == 2 and self.shape[0] > 1

    def view(self, arrays: Any) -> Any:
        """Its values in an `Observation` or an `Action`: `[..., size]`, or an image's planes.

        Where those hold NumPy arrays, writing to the view writes to them.
        """
        held = getattr(arrays, self.kind)
        return held[self.start] if self.image else held[..., self.columns]


def entry_after(
    earlier: Sequence[Entry],
    path: Path,
    space: Any,
    kind: Kind,
    *,
    image: ImageLayout | None = None,
    is_privileged: bool = False,
) -> Entry:
    """A new entry, placed after the `earlier` ones of its kind."""
    start = next((entry.stop for entry in reversed(earlier) if entry.kind == kind), 0)
    options, starts = (), None
    if not isinstance(space, spaces.Box):
        counts, starts = options_and_starts(space)
        options = tuple(counts.tolist())
    return Entry(path, space.shape, kind, start, space, options, starts, image, is_privileged)


def observed_entry(earlier: Sequence[Entry], path: Path, leaf: gym.Space, channels: str) -> Entry:
    """The entry of an observation's leaf. `channels` is the `env.channels` setting."""
    if not isinstance(leaf, spaces.Box):
        return entry_after(earlier, path, leaf, "symbols")
    image = image_layout(leaf, channels)
    return entry_after(earlier, path, leaf, "images" if image else "reals", image=image)


def privileged_entry(earlier: Sequence[Entry], path: Path, leaf: gym.Space) -> Entry:
    """The entry of a leaf that only critics read, which they do as plain numbers."""
    if isinstance(leaf, VARYING):
        raise InputError(
            "network.critic.privileged takes entries of a fixed size, and the "
            f"{label('observation', path)} is a {type(leaf).__name__}. Pad it into a Box."
        )
    return replace(observed_entry(earlier, path, leaf, "none"), is_privileged=True)


def padded_entries(earlier: Sequence[Entry], table: PaddedTable) -> list[Entry]:
    """The entry of a Sequence's items, or those of a Graph's nodes and edges."""
    found: list[Entry] = []
    for path, shape in table.shapes.items():
        entry = entry_after([*earlier, *found], path, spaces.Box(-np.inf, np.inf, shape), "reals")
        found.append(replace(entry, is_padded=True, is_edges=bool(found)))
    return found


def joined_columns(entries: Iterable[Entry]) -> list[slice]:
    """The columns of some entries of one kind, in order, with those of neighbours joined."""
    joined: list[slice] = []
    for entry in entries:
        if joined and joined[-1].stop == entry.start:
            joined[-1] = slice(joined[-1].start, entry.stop)
        else:
            joined.append(entry.columns)
    return joined
