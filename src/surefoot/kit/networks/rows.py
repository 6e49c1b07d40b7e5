"""Observations that are a table, with a row for each job, unit or card.

One small network reads every row, so what it learns of one row serves for all, in any order
(Zaheer et al., 2017).
"""

from dataclasses import dataclass, replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Observation, Seen
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.kit.networks.layers.feedforward import ACTIVATIONS, Dense
from surefoot.kit.networks.layers.stack import HIDDEN_GAIN
from surefoot.kit.networks.settings import NetworkSettings

_WIDTH = 32
# Few actions often match the side of a board by chance, and so few rows cost little to read flat.
_MOST_ROWS_ALWAYS_FLAT = 5


@dataclass(frozen=True)
class TableLayout:
    """How the networks read one entry of the observation as a table."""

    entry: Entry
    # A table that nobody declared may mean something by its order, so its rows see their places.
    is_ordered: bool
    # It may even be no table, but a board or a window of past steps, so it is read flat as well.
    is_flat: bool = False
    # That slows the learning of a real table, so it may wait until the steps show a window.
    is_in_doubt: bool = False

    @property
    def n_rows(self) -> int:
        return self.entry.shape[0]

    @property
    def n_inputs(self) -> int:
        """How many numbers `rows` gives for each row."""
        _, n_columns = self.entry.shape
        return n_columns + 1 if self.is_ordered else n_columns

    def cells(self, observation: Observation) -> Array:
        """The table itself, as `[..., rows, columns]`."""
        values = self.entry.view(observation)
        return values.reshape(*values.shape[:-1], *self.entry.shape)

    def rows(self, observation: Observation) -> Array:
        """What the network reads of each row, as `[..., rows, n_inputs]`."""
        cells = self.cells(observation)
        if not self.is_ordered:
            return cells
        places = jax.lax.broadcasted_iota(cells.dtype, (*cells.shape[:-1], 1), cells.ndim - 2)
        return jnp.concatenate([cells, places * (2 / (self.n_rows - 1)) - 1], -1)

    def moves(self, observation: Observation, next_observation: Observation) -> tuple[Array, Array]:
        """Whether each step changed the table, and whether by moving all its rows on by one."""
        before, after = self.cells(observation), self.cells(next_observation)
        changed = (before != after).any((-2, -1))
        up = (before[..., 1:, :] == after[..., :-1, :]).all((-2, -1))
        down = (before[..., :-1, :] == after[..., 1:, :]).all((-2, -1))
        return changed, changed & (up | down)

    def pooled_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The moments of all the reals, with each of the table's columns pooled over its rows."""
        place, shape = self.entry.columns, self.entry.shape
        means = mean[place].reshape(shape)
        centre = means.mean(0, keepdims=True)
        spread = (variance[place].reshape(shape) + (means - centre) ** 2).mean(0, keepdims=True)

        def replaced(moments: Array, pooled: Array) -> Array:
            cells = jnp.broadcast_to(pooled, shape).ravel()
            return jnp.concatenate([moments[: place.start], cells, moments[place.stop :]])

        return replaced(mean, centre), replaced(variance, spread)

    def scores_in_row(self, options: tuple[int, ...]) -> int:
        """How many of these choices' options belong to each row, from the first; or else 0."""
        if options in ((self.n_rows,), (self.n_rows + 1,)):  # The one more is "none of them".
            return 1
        return options[0] if options == options[:1] * self.n_rows and options else 0


def find_table(
    spaces: Spaces, network: NetworkSettings, has_head: bool = True
) -> TableLayout | None:
    """The table that `network.rows` asks for. `has_head`: whether rows can score their own options.

    A summary of the rows does not say where each one is, so an action that must name a row without
    such a head is refused.
    """
    if (table := _named_table(spaces, network)) is None:
        return None
    if network.flat_rows is not None:
        return replace(table, is_flat=network.flat_rows)
    if table.is_ordered:
        return replace(table, is_flat=True, is_in_doubt=table.n_rows > _MOST_ROWS_ALWAYS_FLAT)
    actions, n_rows = spaces.action, table.n_rows
    in_row = table.scores_in_row(actions.options) if has_head else 0
    sizes = [actions.n_reals]
    if not in_row:
        sizes += [len(actions.options), *actions.options]
    sizes = [size for size in sizes if size >= n_rows]
    # One for each row, or several; or one more, for "none of them".
    if any(size % n_rows == 0 or size == n_rows + 1 for size in sizes):
        raise InputError(
            f"network.rows reads a table of {n_rows} rows in no order, so this algorithm could not "
            f"learn which row the action {brief(actions.space)} should name. Remove network.rows. "
            "If the action names no row, set network.flat_rows=false instead."
        )
    # Any other action with room to name a row may do so, as may a row's own choice.
    may_name_a_row = bool(sizes) or in_row in (n_rows, n_rows + 1)
    return replace(table, is_flat=True, is_in_doubt=not may_name_a_row)


def refuse_naming_a_row(spaces: Spaces, network: NetworkSettings) -> None:
    """For a network whose rows have no outputs of their own: refuse an action that names one."""
    find_table(spaces, network, has_head=False)


def _named_table(spaces: Spaces, network: NetworkSettings) -> TableLayout | None:
    wanted, options = network.rows, spaces.action.options
    if not wanted or network.custom:
        return None
    tables = {
        ".".join(map(str, entry.path)): TableLayout(entry, is_ordered=wanted == "auto")
        for entry in spaces.observation.entries
        if entry.is_table
    }
    if wanted == "auto":
        chosen = [table for table in tables.values() if options == (table.n_rows,)]
        return chosen[0] if len(chosen) == 1 else None
    chosen = [table for name, table in tables.items() if wanted in (True, name)]
    if len(chosen) > 1:
        chosen = [table for table in chosen if table.scores_in_row(options)]
    if len(chosen) == 1:
        return chosen[0]
    if any(tables):
        raise InputError(f"Set network.rows to the key of one table: {', '.join(tables)}.")
    message = (
        f"network.rows is {wanted!r:.80}, but it needs `true` and a Box of shape (rows, columns), "
        f"alone or in a Dict. The observations are {brief(spaces.observation.space)}."
    )
    if spaces.observation.images:
        message += " If the table is being read as an image, set env.channels to none."
    raise InputError(message)


class RowPool(eqx.Module):
    """Summarises a table as the mean and the maximum of its rows' features."""

    reader: Dense
    flat: Dense | None  # What it makes of all the cells at once is added.
    table: TableLayout = eqx.field(static=True)

    def __init__(self, table: TableLayout, activation: str, key: Array) -> None:
        self.reader, self.table = Dense(table.n_inputs, _WIDTH, key, HIDDEN_GAIN, activation), table
        n_cells, flat_key = table.entry.size, jax.random.fold_in(key, 1)
        self.flat = Dense(n_cells, self.size, flat_key, HIDDEN_GAIN) if table.is_flat else None

    @property
    def size(self) -> int:
        """The number of outputs."""
        return 2 * _WIDTH

    def __call__(self, seen: Seen) -> Array:
        features = self.reader(self.table.rows(seen.observation))
        pooled = jnp.concatenate([features.mean(-2), features.max(-2)], -1)
        if self.flat:
            pooled += _if_window(seen, self.flat(self.table.entry.view(seen.observation)))
        return pooled


class RowHead(eqx.Module):
    """A head in which each row gives its own outputs, from itself and the torso's features."""

    reader: Dense
    context: Dense
    hidden: Dense
    output: Dense
    # The outputs that belong to no row: `n_before` of them, then the others. For a table that is
    # read flat as well, it gives every output, and the rows' own are added.
    rest: Dense | None
    n_before: int = eqx.field(static=True)
    table: TableLayout = eqx.field(static=True)

    @property
    def size(self) -> int:
        """The number of outputs."""
        if self.rest and self.table.is_flat:
            return self.rest.size
        return self.table.n_rows * self.output.size + (self.rest.size if self.rest else 0)

    def __call__(self, features: Array, seen: Seen) -> Array:
        rows = self.table.rows(seen.observation)
        mixed = self.reader(rows) + self.context(features)[..., None, :]
        own = self.output(self.hidden(ACTIVATIONS[self.hidden.activation](mixed)))
        own = own.reshape(*features.shape[:-1], -1)
        if self.rest is None:
            return own
        rest, start = self.rest(features), self.n_before
        if not self.table.is_flat:
            return jnp.concatenate([rest[..., :start], own, rest[..., start:]], -1)
        before, flat, after = jnp.split(rest, [start, start + own.shape[-1]], axis=-1)
        return jnp.concatenate([before, _if_window(seen, flat) + own, after], -1)


def _if_window(seen: Seen, values: Array) -> Array:
    """Zeros, for a table in doubt that has not shown itself a window."""
    return values if seen.is_window is None else jnp.where(seen.is_window[..., None], values, 0)


def action_head(
    spaces: Spaces,
    network: NetworkSettings,
    inputs: int,
    outputs: int,
    key: Array,
    gain: float,
    *,
    for_each_option: int = 1,
    n_before: int = 0,
) -> Dense | RowHead:
    """A last layer. After `n_before` outputs come `for_each_option` for each option in turn."""
    table = find_table(spaces, network)
    in_row = for_each_option * table.scores_in_row(spaces.action.options) if table else 0
    if not (table and in_row):
        return Dense(inputs, outputs, key, gain)
    keys = jax.random.split(key, 5)
    n_rest = outputs if table.is_flat else outputs - in_row * table.n_rows
    return RowHead(
        Dense(table.n_inputs, _WIDTH, keys[0], HIDDEN_GAIN),
        Dense(inputs, _WIDTH, keys[1], 0.5),
        Dense(_WIDTH, _WIDTH, keys[2], HIDDEN_GAIN, network.activation or "tanh"),
        Dense(_WIDTH, in_row, keys[3], gain),
        Dense(inputs, n_rest, keys[4], gain) if n_rest else None,
        n_before,
        table,
    )


def apply_head(head: Dense | RowHead, features: Array, seen: Seen) -> Array:
    """The outputs of what `action_head` made."""
    return head(features) if isinstance(head, Dense) else head(features, seen)
