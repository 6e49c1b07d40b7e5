"""A table: the entries of an observation that hold a row for each of several like things."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Observation, Seen
from surefoot.envs.spaces.entries import Entry


@dataclass(frozen=True)
class Table:
    """How the networks read some entries as one table."""

    entries: tuple[Entry, ...]  # Their columns lie side by side.
    has_padding: bool  # Whether a row of zeros stands for nothing.
    # A table that nobody declared may mean something by its order, so its rows see their places.
    shows_places: bool = False
    # It may even be no table, but a board or a window of past steps, so it is read flat as well.
    is_flat: bool = False
    # That slows the learning of a real table, so it may wait until the steps show a window.
    is_in_doubt: bool = False
    edges: "Table | None" = None  # If its rows are a graph's nodes.
    trained_rows: int | None = None  # If it had another number of rows in training.

    def resized(self, entries: Mapping[Entry, Entry]) -> "Table":
        """The same table in other spaces, whose `entries` are given for those of its own."""
        new = tuple(entries[entry] for entry in self.entries)
        edges = self.edges and self.edges.resized(entries)
        return replace(self, entries=new, edges=edges, trained_rows=self.group)

    @property
    def group(self) -> int:
        """Its length in training. Heads know it by that, and read such tables side by side."""
        return self.trained_rows or self.n_rows

    @property
    def name(self) -> str:
        """The key of its first entry."""
        return entry_name(self.entries[0])

    @property
    def n_rows(self) -> int:
        """How many rows it has, padding included."""
        return self.entries[0].shape[0]

    @property
    def n_columns(self) -> int:
        """How many numbers `cells` gives for each row."""
        n_cells = sum(entry.size * max(entry.options, default=1) for entry in self.entries)
        return n_cells // self.n_rows

    @property
    def n_inputs(self) -> int:
        """How many numbers `rows` gives for each row."""
        n_degrees = 2 if self.edges else 0
        return self.n_columns + int(self.shows_places) + n_degrees

    @property
    def is_always_flat(self) -> bool:
        """Whether its order is known to count."""
        return self.is_flat and not self.is_in_doubt

    def cells(self, observation: Observation) -> Array:
        """The table itself, as `[..., rows, columns]`. Discrete columns are one-hot."""
        columns = []
        for entry in self.entries:
            values = entry.view(observation)
            batch = values.shape[:-1]
            if entry.options:
                values = jax.nn.one_hot(values, max(entry.options), dtype=jnp.float32)
            width = math.prod(values.shape[len(batch) :]) // self.n_rows
            columns.append(values.reshape(*batch, self.n_rows, width))
        return jnp.concatenate(columns, -1)

    def rows(self, seen: Seen) -> Array:
        """What the networks read of each row, as `[..., rows, n_inputs]`."""
        cells = self.cells(seen.observation)
        columns = [cells]
        if self.shows_places:
            places = jax.lax.broadcasted_iota(cells.dtype, (*cells.shape[:-1], 1), cells.ndim - 2)
            columns.append(places * (2 / max(self.n_rows - 1, 1)) - 1)
        if self.edges:  # Attention takes a mean over a node's neighbours, and cannot count them.
            linked = self.edges.present(seen).reshape(*cells.shape[:-1], self.n_rows)
            degrees = (linked.sum(axis, dtype=cells.dtype) for axis in (-1, -2))
            columns += [jnp.log1p(degree)[..., None] for degree in degrees]
        return jnp.concatenate(columns, -1)

    def is_filled(self, observation: Observation) -> Array:
        """`[..., rows]` bool: the rows that are not all zeros, before any normalising."""
        filled = []
        for entry in self.entries:
            values = entry.view(observation)
            shape = (*values.shape[:-1], self.n_rows, entry.size // self.n_rows)
            filled.append((values.reshape(shape) != 0).any(-1))
        return jnp.stack(filled).any(0)

    def present(self, seen: Seen) -> Array:
        """`[..., rows]` bool: the rows that are no padding."""
        if not self.has_padding:
            return jnp.ones((*seen.first.shape, self.n_rows), bool)
        return seen.present[self.name] if seen.present else self.is_filled(seen.observation)

    def if_flat(self, seen: Seen, values: Array) -> Array:
        """`[..., N]` values read from the flat table; or zeros until it proves a window."""
        if not (self.is_in_doubt and seen.is_window):
            return values
        return jnp.where(seen.is_window[self.name][..., None], values, 0)

    def moves(self, observation: Observation, next_observation: Observation) -> tuple[Array, Array]:
        """Whether each step changed the table, and whether by moving all its rows on by one."""
        before, after = self.cells(observation), self.cells(next_observation)
        changed = (before != after).any((-2, -1))
        up = (before[..., 1:, :] == after[..., :-1, :]).all((-2, -1))
        down = (before[..., :-1, :] == after[..., 1:, :]).all((-2, -1))
        return changed, changed & (up | down)


def entry_name(entry: Entry) -> str:
    """How `network.rows` names an entry."""
    return ".".join(map(str, entry.path))
