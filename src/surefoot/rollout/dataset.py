"""The loop that learns from logged data, and steps no env. Its steps are gradient steps."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.core.seeds import derive_seed
from surefoot.kit import Dataset
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.compute.packing import Packing
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.segment import segment_layout
from surefoot.rollout.history import History
from surefoot.rollout.loop import Loop, StopAt
from surefoot.runs.checkpoints import Snapshot

_STEPS_AT_ONCE = 100
_MOST_HELD_OUT, _MOST_HELD_OUT_IMAGES = 2048, 128


class DatasetLoop(Loop):
    """Learns from a replay buffer of the data. A checkpoint holds it, so resuming needs no file."""

    kind = "dataset"
    least_capacity = 1

    def __init__(self, bound: BoundAlgorithm, seed: int, history: History) -> None:
        self._bound, self._seed, self._history = bound, seed, history
        self._empty_segment = segment_layout(bound).blank(1, 1)
        self._packing = Packing(bound.row_shapes)
        self._errors = jax.jit(self._held_out_errors)

    def _allocate(self, capacity: int) -> None:
        self._capacity = capacity
        self._learning = learning_for(self._bound, 1, True, capacity)
        self.device_state = DeviceState(self._learning, self._seed)
        self.device_state.set_totals(self._history.totals_array())

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        assert data is not None
        self._history.has_masks |= not data.rows.mask.all()
        needs = self._bound.algorithm.experience()
        assert isinstance(needs, Dataset)
        data, held = data.split(needs.held_out, derive_seed(self._seed, "held out"))
        most = _MOST_HELD_OUT_IMAGES if self._bound.spaces.observation.images else _MOST_HELD_OUT
        batch = next(held.batches(self._bound.row_shapes, most), None)
        self._held_out = batch and self._packing.pack_on_host(batch, *batch.valid.shape)
        capacity = 1 << (len(data) - 1).bit_length()  # So that like sizes share a program.
        self._allocate(max(capacity, self.least_capacity))
        self.device_state.start(weights, data)

    def restore(self, snapshot: Snapshot) -> str | None:
        self._allocate(snapshot.tree["capacity"])
        self.device_state.restore(snapshot)
        self._held_out = snapshot.tree["held_out"]
        return None

    def advance(self, limit: StopAt) -> None:
        history, deadline = self._history, time.monotonic() + limit.seconds
        if history.follow_clock():
            self.device_state.set_totals(history.totals_array())
        while True:
            step = history.step
            ends = (step + _STEPS_AT_ONCE - step % _STEPS_AT_ONCE, history.next_row_step)
            end = min(end for end in (*ends, limit.settled_step, limit.update) if end > step)
            self.is_sound, history.step = False, end
            report = self.device_state.learn(self._empty_segment, Window(step, 0, end, 0))
            found = self._errors(self.weights(), self._held_out) if self._held_out else {}
            errors = {name: float(error) for name, error in found.items()}
            history.add_report(end, report, self._learning.reports, [end, 0], errors)
            self.is_sound = True
            is_due = end >= limit.settled_step or history.updates >= limit.update
            if is_due or time.monotonic() > deadline:
                return

    def _held_out_errors(self, weights: Weights, packed: list[Array]) -> dict[str, Array]:
        """The share of wrong choices, and the root mean square error of reals, in their units."""
        bound, actions, found = self._bound, self._bound.spaces.action, {}
        batch = bound.prepare(weights.normaliser, self._packing.unpack(packed), None)
        policy = bound.model(weights)
        chosen = policy.choose(batch.unroll(policy), None)
        if actions.options:
            found["held_out_mistakes"] = (chosen.choices != batch.action.choices).mean()
        gaps = []
        for part, scale in zip(actions.real_entries, actions.scales, strict=True):
            to_bounds = jax.vmap(scale.to_bounds_traced)
            ours, theirs = (to_bounds(x.reals[:, 0, part.columns]) for x in (chosen, batch.action))
            gaps.append(jnp.ravel(ours - theirs).astype(np.float32))
        if gaps:
            found["held_out_error"] = jnp.sqrt(jnp.mean(jnp.concatenate(gaps) ** 2))
        return found

    def weights(self) -> Weights:
        return self.device_state.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self.device_state.snapshot()
        snapshot.tree |= {"capacity": self._capacity, "held_out": self._held_out}
        return snapshot
