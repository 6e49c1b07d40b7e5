"""Names for the kinds of value that pure functions take, and one helper for arrays of rows."""

from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

Scalar: TypeAlias = float | Array
"""One number: Python's, or inside a compiled program JAX's."""

PyTree: TypeAlias = Any
"""Any nesting of arrays in tuples, lists, dicts and Equinox modules. Python has no type for it."""

Statistics: TypeAlias = dict[str, Array]
"""Figures to log, by name."""


def where_rows(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`jnp.where`, with a condition over the leading axes of `if_false`."""
    extra_axes = (1,) * (if_false.ndim - condition.ndim)
    return jnp.where(condition.reshape(condition.shape + extra_axes), if_true, if_false)
