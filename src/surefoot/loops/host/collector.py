"""Acting on the host, and writing what happens into a segment's NumPy arrays."""

from typing import Any

import jax
import numpy as np
from jax import Array

from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.segment import TRUNCATED, VALID, Segment, segment_layout
from surefoot.learning.transfer import Courier

_FIRST_ROWS_FOR_EPISODES = 64


class Collector:
    """The `Recorder` of every algorithm but the table. Row `row` is the step being taken."""

    def __init__(
        self,
        bound: BoundAlgorithm,
        n_envs: int,
        rows: int | None,
        key: np.ndarray,
        totals: np.ndarray,
        exploration: float = 1.0,
    ) -> None:
        """With `rows` None, it grows to hold a round of one whole episode from each env."""
        self.layout, self.n_envs, self.rows = segment_layout(bound), n_envs, rows
        self.row = 0
        self.active = [True] * n_envs if rows is None else None
        self._spaces, self._courier = bound.spaces, Courier()
        self._decode = self._spaces.action.decoder()
        pace = np.append(totals, exploration).astype(np.float32)
        self._constants = jax.device_put(np.append(key, pace.view(np.uint32)))
        self._memory = self._next_memory = jax.device_put(bound.blank_memory(n_envs))
        self._has_masks = self._spaces.observation.holds_mask
        self._allocate(rows or _FIRST_ROWS_FOR_EPISODES)

    def _allocate(self, rows: int, earlier: Segment | None = None) -> None:
        shape, layout = (rows + 1, self.n_envs), self.layout
        self._arrays: Segment = {
            "seen": layout.seen.zeros(*shape),
            "decision": layout.decision.zeros(*shape),
            "next_seen": layout.seen.zeros(*shape),
            "outcome": np.zeros((*shape, 4), np.float32),
        }
        self._seen, self._counts = layout.seen.views(self._arrays["seen"])
        self._next_seen, _ = layout.seen.views(self._arrays["next_seen"])
        self._seen.mask[...] = self._next_seen.mask[...] = True
        action = layout.decision.views(self._arrays["decision"]).action
        self._choices, self._reals = action.choices, action.reals  # A record's fields are slow.
        self._outcome = self._arrays["outcome"]
        self._carried = list(zip(self._arrays["seen"], self._arrays["next_seen"], strict=True))
        self._write_seen = self._spaces.observation.writer(self._seen.observation)
        self._write_next = self._spaces.observation.writer(self._next_seen.observation)
        if earlier is not None:
            for new, old in zip(*map(jax.tree.leaves, (self._arrays, earlier)), strict=True):
                new[: len(old)] = old

    def act(self, weights: list[Array], step: int, episode: int) -> list[Any]:
        """Each env's action, from weights bundled by `layout.weights`.

        It can be called again for the same row, with the same result.
        """
        row = self.row
        self._counts[row, 0] = step, episode
        shown = self._courier.send([array[row] for array in self._arrays["seen"]])
        decision, self._next_memory = self.layout.act(weights, self._memory, shown, self._constants)
        for stored, new in zip(self._arrays["decision"], decision, strict=True):
            stored[row] = self._courier.fetch(new)
        return self._decode(self._choices[row], self._reals[row])

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._show_at((self.row, env), observation, mask, first)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self._show_at((self.row + 1, env), observation, mask, True)

    def _show_at(self, place: tuple[int, int], observation: Any, mask: Any, first: bool) -> None:
        self._write_seen(place, observation)
        self._seen.first[place] = first
        if mask is not None or self._has_masks:
            self._seen.mask[place] = self._read_mask(observation, mask, is_final=False)

    def _read_mask(self, observation: Any, mask: Any, is_final: bool) -> Any:
        self._has_masks = True
        flat = self._spaces.read_mask(observation, mask, is_final)
        return True if flat is None else flat

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        place = self.row, env
        self._write_next(place, observation)
        if mask is not None or self._has_masks:
            self._next_seen.mask[place] = self._read_mask(
                observation, mask, terminated or truncated
            )
        self._outcome[place] = reward, terminated, truncated, 1
        for seen, next_seen in self._carried:
            seen[self.row + 1, env] = next_seen[place]

    def hold(self, env: int) -> None:
        for seen in self._arrays["seen"]:
            seen[self.row + 1, env] = seen[self.row, env]

    def commit(self, ended: list[int]) -> bool:
        """Move on to the next row. Gives whether the segment is complete."""
        self.row += 1
        self._memory = self._next_memory
        if self.active is None:
            return self.row == self.rows
        for env in ended:
            self.active[env] = False
        if any(self.active) and self.row + 1 == len(self._outcome):
            self._allocate(2 * self.row, self._arrays)
        return not any(self.active)

    def take_segment(self) -> Segment:
        """A copy of the rows so far, padded with invalid ones; collecting starts over."""
        rows = self.rows or max(1 << (self.row - 1).bit_length(), _FIRST_ROWS_FOR_EPISODES)
        segment = {
            name: [array[:rows].copy() for array in self._arrays[name]]
            for name in ("seen", "decision", "next_seen")
        } | {"outcome": self._outcome[:rows].copy()}
        for seen in self._arrays["seen"]:
            seen[0] = seen[self.row]
        self._outcome[: self.row + 1] = 0
        self.row = 0
        if self.active is not None:
            self.active = [True] * self.n_envs
        return segment

    def is_showing(self, env: int, observation: Any) -> bool:
        self._write_next((self.row, env), observation)  # That row is not yet in use.
        pairs = zip(
            *map(jax.tree.leaves, (self._seen.observation, self._next_seen.observation)),
            strict=True,
        )
        return all(np.array_equal(a[self.row, env], b[self.row, env]) for a, b in pairs)

    def abandon(self, env: int) -> None:
        if self.row:
            self._outcome[self.row - 1, env, TRUNCATED] = 1

    def snapshot(self) -> dict[str, Any]:
        """The unfinished segment, and the memory."""
        self._outcome[self.row, :, VALID] = 0  # Whatever a failed step wrote does not count.
        so_far = jax.tree.map(lambda array: array[: self.row + 1], self._arrays)
        return {
            "arrays": self.layout.to_stored(so_far),
            "memory": jax.tree.map(np.asarray, self._memory),
            "row": self.row,
            "active": self.active,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self.row, self.active = snapshot["row"], snapshot["active"]
        self._memory = jax.device_put(snapshot["memory"])
        self._has_masks = True
        rows = self.rows or max(1 << self.row.bit_length(), _FIRST_ROWS_FOR_EPISODES)
        self._allocate(rows, self.layout.from_stored(snapshot["arrays"]))
