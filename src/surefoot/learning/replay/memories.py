"""A recurrent policy's memories in replay, kept only where a sequence can start.

A memory is often a hundred times the size of the rest of its transition. So, as in R2D2
(Kapturowski et al., 2019), sequences start about half their length apart.
"""

import sys
from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Memory
from surefoot.kit.batch import Batch, of_envs, with_envs
from surefoot.kit.maths.arrays import Integer, where_rows
from surefoot.learning.compute.packing import Packing
from surefoot.learning.compute.stored_shapes import start_spacing

NO_PLACE = -1
_GOLDEN_RATIO = 2654435761  # Times 2³², for Fibonacci hashing.


class Memories(eqx.Module):
    """A ring of memories, and where in it each slot of replay has its own."""

    rows: list[Array]
    count: Array  # Memories ever added.
    places: Array  # [slots]; most are `NO_PLACE`.
    steps: Array  # How many each env has added, and then how many came from no env.


class MemoryRing:
    """The shape of `Memories`, and their operations."""

    def __init__(self, memory: Memory, sequence_length: int, n_envs: int) -> None:
        self.packing, self._n_envs = Packing(memory, widest=sys.maxsize), n_envs
        self.spacing = start_spacing(sequence_length)
        self.longest_gap = 2 * self.spacing - 1

    def size(self, capacity: int) -> int:
        """Room for the memories of so many transitions, however they are spread over envs."""
        return capacity // self.spacing + 2 * (self._n_envs + 1)

    def empty(self, capacity: int, xp: ModuleType) -> Memories:
        """No memories yet, for a replay of `capacity` slots."""
        return Memories(
            rows=self.packing.zeros(self.size(capacity), xp=xp),
            count=xp.zeros((), jnp.int32),
            places=xp.full(capacity, NO_PLACE, jnp.int32),
            steps=xp.zeros(self._n_envs + 1, jnp.int32),
        )

    def add(
        self, state: Memories, batch: Batch, slots: Array, first_env: Integer | None
    ) -> Memories:
        """Keep some of the memories of a batch, whose rows have gone to `slots`."""
        first_env = self._n_envs if first_env is None else first_env
        before = of_envs(state.steps, first_env, batch.valid.shape[1])
        steps = before[None] + jnp.cumsum(batch.valid, axis=0, dtype=jnp.int32)
        is_kept = self._is_start(steps - 1).ravel() & (slots < len(state.places))
        size, numbers = len(state.rows[0]), state.count + jnp.cumsum(is_kept, dtype=jnp.int32) - 1
        places = jnp.where(is_kept, numbers % size, size)
        rows = [
            stored.at[places].set(new.reshape(len(slots), *stored.shape[1:]), mode="drop")
            for stored, new in zip(state.rows, self.packing.pack(batch.memory), strict=True)
        ]
        return Memories(
            rows=rows,
            count=numbers[-1] + 1,
            places=state.places.at[slots].set(jnp.where(is_kept, places, NO_PLACE), mode="drop"),
            steps=with_envs(state.steps, steps[-1], first_env),
        )

    def _is_start(self, steps: Array) -> Array:
        """True for one in each block of `spacing` steps.

        Which one varies, or episodes of a fixed length would always be cut at the same steps.
        """
        hashed = (steps // self.spacing).astype(jnp.uint32) * jnp.uint32(_GOLDEN_RATIO)
        offsets = ((hashed >> 16) * jnp.uint32(self.spacing)) >> 16
        return steps % self.spacing == offsets.astype(jnp.int32)

    def read(self, state: Memories, slots: Array) -> Memory:
        """The memories of `slots`, and zeros for any that has none."""
        places = state.places[slots]

        def gather(stored: Array) -> Array:
            found = stored.at[places].get(mode="clip")
            return where_rows(places != NO_PLACE, found, jnp.zeros_like(found))

        return self.packing.unpack([gather(stored) for stored in state.rows])
