"""A stretch of experience from Python envs: how it is acted in, learned from and stored."""

from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array

from surefoot.kit import Batch, Clock, Decision, Memory, Seen
from surefoot.kit.maths.keys import counted_key
from surefoot.learning.acting import make_policy_step
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compute.packing import Packing
from surefoot.native.policy_step import SIGNALS, PolicyStep, Segment
from surefoot.runs.named_arrays import from_named, to_named


class SegmentLayout:
    """How an algorithm's rows are packed. Get one from `segment_layout`."""

    def __init__(self, bound: BoundAlgorithm) -> None:
        self.bound, row = bound, bound.row_shapes
        self._decision_shapes = Decision(row.action, row.memory, row.extras)
        self.seen, self.decision = Packing(row.seen), Packing(self._decision_shapes)
        self._packings = {"seen": self.seen, "decision": self.decision, "next_seen": self.seen}
        self.policy_step, self._bundle = cache(self._policy_step), bound.weight_bundle

    def _policy_step(self, n_envs: int) -> PolicyStep:
        """The step that explores, in a number of envs."""
        constants, memory = ((7,), np.dtype(np.int32)), self.bound.memory_shapes
        return make_policy_step(
            self.bound, "explore", self._explore, n_envs, constants, memory, self._decision_shapes
        )

    def _explore(
        self, weights: Weights, constants: Array, memory: Memory, seen: Seen
    ) -> tuple[Decision, Memory]:
        """One step of exploring. `constants` hold the clock and the key, from a `Collector`."""
        clock = Clock(*constants[:2], *constants[2:5].view(np.float32))
        key = counted_key(constants[5:].view(np.uint32), clock.step)
        return self.bound.decide(weights, memory, seen, key, clock)

    def batch(self, segment: Segment) -> Batch:
        """A segment as a batch, of NumPy or of JAX arrays."""
        seen, decision, next_seen = (
            packing.unpack(segment[name]) for name, packing in self._packings.items()
        )
        outcome = segment["outcome"]
        terminated, truncated, valid = (outcome[..., column] != 0 for column in range(1, SIGNALS))
        signals = outcome[..., SIGNALS:] if self.bound.guidance.signals else None
        return self.bound.batch(
            seen, decision, next_seen, outcome[..., 0], terminated, truncated, valid, signals
        )

    def blank(self, rows: int, n_envs: int) -> Segment:
        """A segment with no valid row."""
        width = SIGNALS + len(self.bound.guidance.signals)
        packed = {name: packing.zeros(rows, n_envs) for name, packing in self._packings.items()}
        return packed | {"outcome": np.zeros((rows, n_envs, width), np.float32)}

    def collector_to_stored(self, snapshot: dict[str, Any]) -> dict[str, Any]:
        """A `Collector`'s snapshot as a file holds it, with memories and weights by name."""
        memory = jax.tree.unflatten(
            jax.tree.structure(self.bound.memory_shapes), snapshot["memory"]
        )
        stored = snapshot | {"memory": memory}
        if "past" in snapshot:
            stored["past"] = [to_named(self._bundle.split(arrays)) for arrays in snapshot["past"]]
        return stored

    def collector_from_stored(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The inverse of `collector_to_stored`."""
        snapshot = stored | {"memory": jax.tree.leaves(stored["memory"])}
        if "past" in stored:
            shapes = self.bound.weight_shapes
            past = (from_named(shapes, arrays, "The checkpoint") for arrays in stored["past"])
            snapshot["past"] = [self._bundle.join(weights, np) for weights in past]
        return snapshot


segment_layout = lru_cache(maxsize=16)(SegmentLayout)
