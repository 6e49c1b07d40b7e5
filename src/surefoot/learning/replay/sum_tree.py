"""Drawing slots in proportion to their priorities, in O(log n).

A wide tree has few levels, and each level is one small vector operation.
"""

from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot.learning.compute.stored_shapes import FAN_OUT


class SumTree(eqx.Module):
    """Levels of `[nodes, fan-out]` sums, from the leaves up. Slots never set weigh 0."""

    levels: tuple[Array, ...]

    @classmethod
    def empty(cls, capacity: int, largest: int = 0, xp: ModuleType = jnp) -> "SumTree":
        """A tree of `capacity` slots. It is as deep as one of `largest`, and so rounds alike."""
        levels: list[Array] = []
        nodes = capacity
        while not levels or FAN_OUT ** len(levels) < max(capacity, largest):
            nodes = -(-nodes // FAN_OUT)
            levels.append(xp.zeros((nodes, FAN_OUT), jnp.float32))
        return cls(tuple(levels))

    @property
    def total(self) -> Array:
        """The sum of all the priorities."""
        return self.levels[-1].sum()

    def get(self, slots: Array) -> Array:
        """The priorities of `slots`."""
        return self.levels[0][slots // FAN_OUT, slots % FAN_OUT]

    def set(self, slots: Array, priorities: Array) -> "SumTree":
        """Set priorities, ignoring negative slots.

        Sums are taken afresh from the children, so rounding errors never build up.
        """
        ignored, levels = slots < 0, []
        for level in self.levels:
            parents = jnp.where(ignored, len(level), slots // FAN_OUT)
            level = level.at[parents, slots % FAN_OUT].set(priorities, mode="drop")
            levels.append(level)
            slots, priorities = parents, level.at[parents].get(mode="clip").sum(-1)
        return SumTree(tuple(levels))

    def find(self, fractions: Array) -> Array:
        """The slot at each fraction, from 0 to 1, of the way through the total."""
        remaining = fractions * self.total
        nodes = jnp.zeros(fractions.shape, jnp.int32)
        positions = jnp.arange(FAN_OUT, dtype=jnp.int32)[None]
        for level in reversed(self.levels):
            weights = level[nodes]
            before = jnp.cumsum(weights, axis=-1) - weights
            # The last child with weight that starts in reach; rounding cannot pick an empty one.
            is_first = positions == jnp.argmax(weights > 0, axis=-1)[:, None]
            reached = (weights > 0) & (before <= remaining[:, None]) | is_first
            child = jnp.where(reached, positions, 0).max(-1)
            remaining -= jnp.take_along_axis(before, child[:, None], axis=-1)[:, 0]
            nodes = nodes * FAN_OUT + child
        return nodes
