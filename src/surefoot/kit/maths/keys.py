"""Random keys as plain functions of a run's seed and counters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.core.seeds import derive_words
from surefoot.kit.maths.arrays import Integer


def key_data(seed: int, *purpose: int | str) -> np.ndarray:
    """The two words from which the keys for one purpose of a run are made."""
    return np.array(derive_words(seed, *purpose), np.uint32)


def as_key(data: Any) -> Array:
    """`[..., 2]` words as keys, whatever generator the user has made JAX's default."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def split_for_init(key: Array, count: int = 2) -> list[Array]:
    """The keys of `jax.random.split`. Outside `jit`, that would compile again for each count."""
    return [jax.random.fold_in(key, number) for number in range(count)]


def counted_key(data: Array | np.ndarray, step: Integer, index: Integer = 0) -> Array:
    """The key for a step, or the keys for an array of indices within it.

    Threefry gives independent streams for neighbouring keys (Salmon et al., 2011), so counting is
    enough. `fold_in` would add a hash to every step, and a kernel to every compile.
    """
    index = jnp.asarray(index).astype(jnp.uint32)
    step = jnp.broadcast_to(jnp.asarray(step).astype(jnp.uint32), index.shape)
    high, low = data
    return as_key(jnp.stack([high + step, low + index], axis=-1))
