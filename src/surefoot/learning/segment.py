"""A stretch of experience from Python envs, packed to cross into compiled calls."""

from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.experience.packing import Packing
from surefoot.kit import Batch, Clock, Decision, Memory
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.compiling import program
from surefoot.learning.transfer import Bundle
from surefoot.maths.keys import counted_key

Segment = dict[str, Any]
"""`[T, envs, ...]` arrays: lists of packed ones under `seen`, `decision` and `next_seen`, and
under `outcome` the reward, terminated, truncated and valid of each row."""
TRUNCATED, VALID = 2, 3


class SegmentLayout:
    """How a bound algorithm's rows are packed, and its one compiled call for each step."""

    def __init__(self, bound: BoundAlgorithm) -> None:
        self.bound, row = bound, bound.row_shapes
        # The step and episode counts ride along with what is seen, to save an argument.
        self.seen = Packing((row.seen, np.zeros(2, np.int32)))
        self.decision = Packing(Decision(row.action, row.memory, row.extras))
        self._packings = {"seen": self.seen, "decision": self.decision, "next_seen": self.seen}
        self.weights = Bundle(bound.weight_shapes)
        self.act = program(self._act, "tiny" if bound.is_tiny else "usual")

    def _act(
        self, weights: list[Array], memory: Memory, packed: list[Array], constants: Array
    ) -> tuple[list[Array], Memory]:
        """`constants` are the bits of the key, the run's totals and the scale of exploration."""
        seen, counts = self.seen.unpack(packed)
        key_words, pace = jnp.split(constants, [2])
        clock = Clock(*counts[0], *pace.view(np.float32))
        key = counted_key(key_words, clock.step)
        decision, memory = self.bound.decide(self.weights.split(weights), memory, seen, key, clock)
        return self.decision.pack(decision), memory

    def batch(self, segment: Segment) -> Batch:
        """A segment as a batch, of NumPy or of JAX arrays."""
        (seen, _), (next_seen, _) = map(self.seen.unpack, (segment["seen"], segment["next_seen"]))
        reward, *flags = (segment["outcome"][..., column] for column in range(4))
        decision = self.decision.unpack(segment["decision"])
        return self.bound.batch(seen, decision, next_seen, reward, *(f != 0 for f in flags))

    def to_stored(self, segment: Segment) -> Segment:
        """A segment as a file holds it."""
        parts = self._packings.items()
        return segment | {name: own.stored.repack(segment[name], own) for name, own in parts}

    def from_stored(self, segment: Segment) -> Segment:
        """The inverse of `to_stored`."""
        parts = self._packings.items()
        return segment | {name: own.repack(segment[name], own.stored) for name, own in parts}


segment_layout = lru_cache(maxsize=16)(SegmentLayout)
