"""Summarising a table, whatever the order and the number of its rows (Zaheer et al., 2017)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Seen
from surefoot.kit.maths.distributions import forbid
from surefoot.kit.networks.layers.feedforward import Dense
from surefoot.kit.networks.layers.stack import HIDDEN_GAIN
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.table import Table


class RowPool(eqx.Module):
    """One layer that reads every row, and the mean and the maximum of the rows' features."""

    reader: Dense
    flat: Dense | None  # What it makes of all the cells at once is added.
    table: Table = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, table: Table, network: NetworkSettings, key: Array, width: int, n_inputs: int
    ) -> None:
        """`reader` takes `n_inputs` numbers from each row, and features of `width` are pooled."""
        activation = network.activation or "tanh"
        self.reader = Dense(n_inputs, network.row_size, key, HIDDEN_GAIN, activation)
        self.table, self.width = table, width
        n_cells, flat_key = table.n_rows * table.n_columns, jax.random.fold_in(key, 1)
        self.flat = Dense(n_cells, self.size, flat_key, HIDDEN_GAIN) if table.is_flat else None

    @property
    def size(self) -> int:
        """The number of outputs. With padding, the last is for the count of the rows."""
        return 2 * self.width + int(self.table.has_padding)

    def __call__(self, features: Array, seen: Seen) -> Array:
        """The summary of `[..., rows, width]` features."""
        if self.table.has_padding:
            present = self.table.present(seen)
            count = present.sum(-1, keepdims=True, dtype=features.dtype)
            largest = jnp.where(count > 0, forbid(features, present[..., None]).max(-2), 0)
            parts = [mean_of_rows(features, present), largest, jnp.log1p(count) / 2]
        else:
            parts = [features.mean(-2), features.max(-2)]
        pooled = jnp.concatenate(parts, -1)
        if self.flat is None:
            return pooled
        cells = self.table.cells(seen.observation).reshape(*seen.first.shape, -1)
        return pooled + self.table.if_flat(seen, self.flat(cells))


def mean_of_rows(values: Array, present: Array) -> Array:
    """The mean of `[..., rows, N]` values over the rows that are `present`; 0 if none is."""
    count = present.sum(-1, keepdims=True, dtype=values.dtype)
    return jnp.where(present[..., None], values, 0).sum(-2) / jnp.maximum(count, 1)
