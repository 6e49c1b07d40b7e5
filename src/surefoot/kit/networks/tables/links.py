"""Which rows may attend to which, when the rows of all tables lie one after another."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.arrays import Seen
from surefoot.kit.networks.layers.attention import Links
from surefoot.kit.networks.tables.table import Table


def n_edge_inputs(tables: Sequence[Table]) -> int:
    """How many numbers `links_between` gives for each pair of rows."""
    return sum(2 * table.edges.n_columns for table in tables if table.edges)


def links_between(tables: Sequence[Table], seen: Seen) -> Links:
    """A row attends to all that are present, but within a graph only to itself and its neighbours.

    A node hears along an edge in both directions, and is told which is which.
    """
    allowed = jnp.concatenate([table.present(seen) for table in tables], -1)[..., None, :]
    total, start, edges = allowed.shape[-1], 0, []
    for table in tables:
        size = table.n_rows
        if table.edges:
            square, margins = (*seen.first.shape, size, size), (start, total - start - size)
            linked = table.edges.present(seen).reshape(*square, 1)
            # The last column only flags a real edge, and normalising has turned it to 0.
            cells = table.edges.cells(seen.observation)[..., :-1].reshape(*square, -1)
            cells = jnp.where(linked, jnp.concatenate([cells, jnp.ones(linked.shape)], -1), 0)
            edges.append(_placed(jnp.concatenate([cells, cells.swapaxes(-2, -3)], -1), margins))
            is_other = ~np.eye(size, dtype=bool).reshape((1,) * seen.first.ndim + (size, size, 1))
            is_apart = ~(linked | linked.swapaxes(-2, -3)) & is_other
            allowed &= _placed(is_apart.astype(jnp.float32), margins)[..., 0] == 0
        start += size
    return Links(allowed, jnp.concatenate(edges, -1) if edges else None)


def _placed(block: Array, margins: tuple[int, int]) -> Array:
    """`[..., n, n, E]` values of one table's pairs, among zeros for all other pairs."""
    return jnp.pad(block, [*[(0, 0)] * (block.ndim - 3), margins, margins, (0, 0)])
