"""Names for the kinds of value that pure functions take, and two helpers for arrays of rows."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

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


def where_rows(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`jnp.where`, with a condition over the leading axes of `if_false`."""
    extra_axes = (1,) * (if_false.ndim - condition.ndim)
    return jnp.where(condition.reshape(condition.shape + extra_axes), if_true, if_false)


def sharded(tree: PyTree, mesh: Mesh, axis: int = 0) -> PyTree:
    """The same values, with one axis of each array split between the devices of `mesh`."""
    spec = PartitionSpec(*[None] * axis, mesh.axis_names)
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, spec))
