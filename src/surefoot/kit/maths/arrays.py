"""Names for the kinds of value that pure functions take, and helpers for arrays of rows."""

from collections.abc import Iterable
from itertools import accumulate, groupby
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

Scalar: TypeAlias = float | Array
"""One number: Python's, or inside a compiled program JAX's."""

OptionalArray: TypeAlias = Array | Any
"""An array that may be None. It is checked as an array, so that code which knows need not ask."""

Integer: TypeAlias = Any
"""A count: Python's, NumPy's, or inside a compiled program JAX's."""

PyTree: TypeAlias = Any
"""Any nesting of arrays in tuples, lists, dicts and Equinox modules. Python has no type for it."""

Statistics: TypeAlias = dict[str, Array]
"""Figures to log, by name. Each is a JAX scalar, or a vector that is shown at debug level."""

DEVICES_AXIS = "n_devices"  # The name of the one axis of a run's mesh.


def where_rows(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`jnp.where`, with a condition over the leading axes of `if_false`."""
    extra_axes = (1,) * (if_false.ndim - condition.ndim)
    return jnp.where(condition.reshape(condition.shape + extra_axes), if_true, if_false)


def split_into(values: Array, sizes: Iterable[int], axis: int = -1) -> list[Array]:
    """The consecutive parts of an axis that have these sizes. The last takes all that is left."""
    return jnp.split(values, list(accumulate(sizes))[:-1], axis)


def one_hot_each(values: Array, options: tuple[int, ...]) -> list[Array]:
    """For each column of `[..., K]` discrete values, its `[..., options]` flags as float32."""
    return [
        jax.nn.one_hot(values[..., column], size, dtype=jnp.float32)
        for column, size in enumerate(options)
    ]


def equal_runs(options: tuple[int, ...]) -> list[tuple[slice, slice, int]]:
    """For each run of choices with equally many options: its choices, its options, and how many."""
    runs, first, start = [], 0, 0
    for size, run in groupby(options):
        count = len(list(run))
        runs.append((slice(first, first + count), slice(start, start + count * size), size))
        first, start = first + count, start + count * size
    return runs


def n_shards() -> int:
    """How many devices the program that is being traced is spread over."""
    return jax.sharding.get_abstract_mesh().shape.get(DEVICES_AXIS, 1)


def sharded(tree: PyTree, axis: int = 0) -> PyTree:
    """The same values. On several devices, each array is split along an axis, if that divides."""
    count, spec = n_shards(), PartitionSpec(*[None] * axis, DEVICES_AXIS)

    def split(x: Array) -> Array:
        return x if x.shape[axis] % count else jax.lax.with_sharding_constraint(x, spec)

    return tree if count == 1 else jax.tree.map(split, tree)
