"""Acting on the host, and writing what happens into a segment's NumPy arrays. It needs no JAX."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.envs.pools.info_signals import SignalReader
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.runaway import guarded_decoder
from surefoot.native.actor import (
    SIGNALS,
    TRUNCATED,
    VALID,
    PolicyStep,
    Segment,
    arrays_of,
    each_array,
)
from surefoot.native.function import for_every_row, zeros

_FIRST_ROWS_FOR_EPISODES = 64
# Writing several numbers at once this way takes a third of NumPy's time.
_COUNTS, _OUTCOME = struct.Struct("2i"), struct.Struct("4f")


class Collector:
    """The `Recorder` of every algorithm but the table. Row `row` is the step being taken."""

    def __init__(
        self,
        actor: PolicyStep,
        spaces: Spaces,
        rows: int | None,
        key: Sequence[int],
        exploration: float = 1.0,
        signals: SignalReader | None = None,
    ) -> None:
        """With `rows` None, it grows to hold a round of one whole episode from each env."""
        self.n_envs, self.rows, self.row = actor.n_envs, rows, 0
        self.active = [True] * self.n_envs if rows is None else None
        self._signals = signals if signals and signals.keys else None
        self._n_outcomes = SIGNALS + (len(signals.keys) if signals else 0)
        self._actor, self._spaces, self._decode = actor, spaces, guarded_decoder(spaces.action)
        # The step and the episode; the run's length in each; the scale of exploration; the key.
        self._constants = np.frombuffer(
            bytearray(struct.pack("2i3f2I", 0, 0, 0, 0, exploration, *key)), np.int32
        )
        self._constant_bytes = self._constants.data
        self._memory, self._next_memory = (zeros(actor.memory, self.n_envs) for _ in range(2))
        self._has_masks = self.was_given_masks = spaces.observation.holds_mask
        self._placed: set[int] = set()  # The envs whose next row is not where this step led.
        self._weights: Sequence[Any] = ()
        self._allocate(rows or _FIRST_ROWS_FOR_EPISODES)

    @property
    def width(self) -> int:
        """A segment's number of columns."""
        return self.n_envs

    @property
    def has_transitions(self) -> bool:
        """Whether there is anything to learn from, once a step has been taken."""
        return True

    def _allocate(self, rows: int, earlier: Segment | None = None) -> None:
        shape, actor = (rows + 1, self.width), self._actor
        seen, decision, next_seen = (
            zeros(x, *shape) for x in (actor.seen, actor.decision, actor.seen)
        )
        self._outcome = np.zeros((*shape, self._n_outcomes), np.float32)
        self._outcome_bytes = self._outcome.data
        self._arrays: Segment = {
            "seen": seen,
            "decision": decision,
            "next_seen": next_seen,
            "outcome": self._outcome,
        }
        self._seen, self._next_seen = actor.shown.views(seen), actor.shown.views(next_seen)
        self._seen.mask[...] = self._next_seen.mask[...] = True
        self._carried = [(now[1:], after) for now, after in zip(seen, next_seen, strict=True)]
        self._write_seen, self._write_next = map(
            self._spaces.observation.writer, (self._seen, self._next_seen)
        )
        self._bind(seen, decision)
        if earlier is not None:
            for new, old in zip(arrays_of(self._arrays), arrays_of(earlier), strict=True):
                new[: len(old)] = old

    def _bind(self, seen: list[np.ndarray], decision: list[np.ndarray]) -> None:
        """Have the actor read and write rows of these."""
        actor, rows = self._actor, len(seen[0])
        self._choices, self._reals = actor.choices.view(decision), actor.reals.view(decision)
        self._call = actor.function.bind(
            [*(for_every_row(x, rows) for x in (self._constants, *self._memory)), *seen],
            [*decision, *(for_every_row(x, rows) for x in self._next_memory)],
        )
        if self._weights:
            self._call.set_weights(self._weights)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Act with these bundled weights from now on."""
        self._weights = weights
        self._call.set_weights(weights)

    def set_totals(self, totals: np.ndarray) -> None:
        """Let schedules span a run of this many steps and episodes."""
        self._constants[2:4] = totals[:2].view(np.int32)

    def act(self, step: int, episode: int) -> list[Any]:
        """Each env's action. It can be called again for the same row, with the same result."""
        row = self.row
        _COUNTS.pack_into(self._constant_bytes, 0, step, episode)
        self._call(row)
        self._placed.clear()
        return self._decode(self._choices[row], self._reals[row])

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._show_at((self.row, env), observation, mask, first)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self._show_at((self.row + 1, env), observation, mask, True)
        self._placed.add(env)

    def _show_at(self, place: tuple[int, int], observation: Any, mask: Any, first: bool) -> None:
        self._write_seen(place, observation)
        self._seen.first[place] = first
        if mask is not None or self._has_masks:
            self._seen.mask[place] = self._read_mask(observation, mask, is_final=False)

    def _read_mask(self, observation: Any, mask: Any, is_final: bool) -> Any:
        self._has_masks = True
        self.was_given_masks |= mask is not None
        flat = self._spaces.read_mask(observation, mask, is_final)
        return True if flat is None else flat

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        place = self.row, env
        self._write_next(place, observation)
        if mask is not None or self._has_masks:
            is_final = terminated or truncated
            self._next_seen.mask[place] = self._read_mask(observation, mask, is_final)
        if self._signals:
            self._outcome[self.row, env, SIGNALS:] = self._signals.read(env)
        offset = 4 * self._n_outcomes * (self.row * self.n_envs + env)
        _OUTCOME.pack_into(self._outcome_bytes, offset, reward, terminated, truncated, 1)

    def hold(self, env: int) -> None:
        for seen in self._arrays["seen"]:
            seen[self.row + 1, env] = seen[self.row, env]
        self._placed.add(env)

    def commit(self, ended: Sequence[int]) -> bool:
        """Move on to the next row. Gives whether the segment is complete."""
        row, self.row = self.row, self.row + 1
        for following, led_to in self._carried:
            if self._placed:
                for env in range(self.n_envs):
                    if env not in self._placed:
                        following[row, env] = led_to[row, env]
            else:
                following[row] = led_to[row]
        if self._memory:
            for memory, next_memory in zip(self._memory, self._next_memory, strict=True):
                memory[...] = next_memory
        return self.row == self.rows if self.rows else self._ends_round(self.row, ended)

    def _ends_round(self, rows: int, ended: Sequence[int]) -> bool:
        """Whether each env has played its whole episode. If not, there is room for another row."""
        assert self.active is not None
        for env in ended:
            self.active[env] = False
        if any(self.active) and rows + 1 == len(self._outcome):
            self._allocate(2 * rows, self._arrays)
        return not any(self.active)

    def _rows_for(self, used: int) -> int:
        """Whole episodes are padded to a power of two, so that learning seldom compiles again."""
        return self.rows or max(1 << (used - 1).bit_length(), _FIRST_ROWS_FOR_EPISODES)

    def take_segment(self) -> Segment:
        """A copy of the rows so far, padded with invalid ones; collecting starts over."""
        rows = self._rows_for(self.row)
        segment = each_array(self._arrays, lambda array: array[:rows].copy())
        for seen in self._arrays["seen"]:
            seen[0] = seen[self.row]
        self._outcome[: self.row + 1] = 0
        self._start_over()
        return segment

    def _start_over(self) -> None:
        self.row = 0
        if self.active is not None:
            self.active = [True] * self.n_envs

    def is_showing(self, env: int, observation: Any) -> bool:
        return self._shows_at((self.row, env), observation)

    def _shows_at(self, place: tuple[int, int], observation: Any) -> bool:
        self._write_next(place, observation)  # That row is not yet in use.
        parts = [(x.reals, x.symbols, *x.images) for x in (self._seen, self._next_seen)]
        return all(np.array_equal(a[place], b[place]) for a, b in zip(*parts, strict=True))

    def abandon(self, env: int) -> None:
        if self.row:
            self._outcome[self.row - 1, env, TRUNCATED] = 1

    def snapshot(self) -> dict[str, Any]:
        """The unfinished segment, and the memory."""
        self._outcome[self.row, :, VALID] = 0  # Whatever a failed step wrote does not count.
        return {
            "arrays": each_array(self._arrays, lambda array: array[: self.row + 1]),
            "memory": self._memory,
            "row": self.row,
            "active": self.active,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self.row, self.active = snapshot["row"], snapshot["active"]
        self._memory = [np.array(memory) for memory in snapshot["memory"]]
        self._has_masks = True
        self._allocate(self._rows_for(self.row + 1), snapshot["arrays"])
