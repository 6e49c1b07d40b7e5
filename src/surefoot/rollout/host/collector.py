"""Acting in training, and writing what happens into a segment's NumPy arrays. It needs no JAX."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.episode_statistics import read_measures
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.actions.proposals import with_proposal
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.function import zeros
from surefoot.native.policy_step import SIGNALS, TRUNCATED, VALID, PolicyStep, Segment, each_array
from surefoot.rollout.runner import Place, PolicyRunner, observation_buffer

_FIRST_ROWS_FOR_EPISODES = 64
# Writing several numbers at once this way takes a third of NumPy's time.
_COUNTS, _OUTCOME = struct.Struct("2i"), struct.Struct("4f")
# The step and the episode; the run's length in each; the scale of exploration; the key.
_CONSTANTS = struct.Struct("2i3f2I")


class Collector:
    """The `Recorder` of training. It fills a segment that has a column for each slot.

    All columns move on together, so the policy reads and writes row `row` where it lies.
    """

    def __init__(
        self,
        step: PolicyStep,
        spaces: Spaces,
        rows: int | None,
        key: Sequence[int],
        pool: Pool | None = None,
        signals: Sequence[str] = (),
        exploration: float = 1.0,
        team: str = "",
    ) -> None:
        """With `rows` None, it grows to hold a round of one whole episode from each env.

        `signals` are the keys of the pool's `infos` that learning reads. With no pool, the user
        steps one env. In a game with teams, it collects for one `team`.
        """
        n_agents = pool.n_agents(team) if pool else 1
        self.n_envs, self.n_columns = step.n_envs, step.n_envs * n_agents
        self.rows, self.row = rows, 0
        self.active = [True] * self.n_envs if rows is None else None
        self.was_given_masks = spaces.observation.holds_mask
        self.runner = PolicyRunner(step, spaces, n_agents)
        self._step, self._spaces, self._pool, self._signals = step, spaces, pool, signals
        self._proposing = pool if spaces.has_proposal else None
        reductions = pool.reductions if pool else {}
        self._reductions = {name: reductions.get(name, "last") for name in signals}
        self._n_outcomes = SIGNALS + len(signals)
        self._constant_bytes = self.runner.constants.data
        _CONSTANTS.pack_into(self._constant_bytes, 0, 0, 0, 0, 0, exploration, *key)
        self._placed: set[int] = set()  # The envs whose next row is not where this step led.
        self._allocate(rows or _FIRST_ROWS_FOR_EPISODES)

    @property
    def has_transitions(self) -> bool:
        """Whether there is anything to learn from, once a step has been taken."""
        return True

    def _allocate(self, rows: int, earlier: Segment | None = None) -> None:
        shape = rows + 1, self.n_columns
        self._seen = observation_buffer(self._step, self._spaces, *shape)
        self._seen.has_masks = True  # It is handed rows of `_next_seen`, with their masks.
        self._next_seen = observation_buffer(self._step, self._spaces, *shape)
        self._decisions = zeros(self._step.decision, *shape)
        self._outcome = np.zeros((*shape, self._n_outcomes), np.float32)
        self._outcome_bytes = self._outcome.data
        self._segment: Segment = {
            "seen": self._seen.arrays,
            "decision": self._decisions,
            "next_seen": self._next_seen.arrays,
            "outcome": self._outcome,
        }
        pairs = zip(self._seen.arrays, self._next_seen.arrays, strict=True)
        self._carried = [(seen[1:], next_seen) for seen, next_seen in pairs]
        self._bind_runner()
        if earlier is not None:
            self._seen.load(earlier["seen"])
            self._next_seen.load(earlier["next_seen"])
            for new, old in zip(self._decisions, earlier["decision"], strict=True):
                new[: len(old)] = old
            self._outcome[: len(earlier["outcome"])] = earlier["outcome"]

    def _bind_runner(self) -> None:
        self.runner.use_rows(self._seen.arrays, self._decisions)

    def set_totals(self, totals: np.ndarray) -> None:
        """Let schedules span a run of this many steps and episodes."""
        self.runner.constants[2:4] = totals[:2].view(np.int32)

    def act(self, step: int, episode: int) -> list[Any]:
        """Each env's action. It can be called again for the same row, with the same result."""
        _COUNTS.pack_into(self._constant_bytes, 0, step, episode)
        self._placed.clear()
        return self.runner.choose(self.row)

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._show_at((self.row, env), self._as_shown(env, observation), mask, first)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self._show_at((self.row + 1, env), self._as_shown(env, observation), mask, True)
        self._placed.add(env)

    def _as_shown(self, env: int, observation: Any) -> Any:
        pool = self._proposing
        return with_proposal(observation, pool.infos[env]) if pool else observation

    def _show_at(self, place: Place, observation: Any, mask: Any, first: bool) -> None:
        self._seen.write(place, observation, mask)
        self._seen.first[place] = first
        self.was_given_masks |= mask is not None

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        row = self.row
        if self._proposing:
            observation = self._as_shown(env, observation)
        self._next_seen.write((row, env), observation, mask, terminated or truncated)
        if mask is not None:
            self.was_given_masks = True
        if self._signals and self._pool:
            self.record_signals(env, self._read_signals(self._pool, env))
        offset = 4 * self._n_outcomes * (row * self.n_envs + env)
        _OUTCOME.pack_into(self._outcome_bytes, offset, reward, terminated, truncated, 1)

    def record_signals(self, env: int, values: Sequence[float]) -> None:
        """Take this step's signals. With a pool, `record` reads them itself."""
        self._outcome[self.row, env, SIGNALS:] = values

    def _read_signals(self, pool: Pool, env: int) -> list[float]:
        keys, last = self._signals, []
        if pool.step_time:
            keys, last = keys[:-1], [pool.duration(env)]
        return [*self._measures(pool.infos[env], keys), *last]

    def _measures(self, info: Mapping[str, Any], keys: Sequence[str]) -> list[float]:
        """The values of these keys, with NaN for any that the env left out."""
        measures = read_measures(info, self._reductions, ended=False) if keys else {}
        return [measures.get(key, math.nan) for key in keys]

    def hold(self, env: int) -> None:
        for seen in self._seen.arrays:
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
        if self.runner.memory:
            self.runner.advance_memory()
        return self.row == self.rows if self.rows else self._ends_round(self.row, ended)

    def _ends_round(self, rows: int, ended: Sequence[int]) -> bool:
        """Whether each env has played its whole episode. If not, there is room for another row."""
        assert self.active is not None
        for env in ended:
            self.active[env] = False
        if any(self.active) and rows + 1 == len(self._outcome):
            self._allocate(2 * rows, self._segment)
        return not any(self.active)

    def _rows_for(self, used: int) -> int:
        """A segment's length. Episodes are padded to a power of two, so as to compile seldom."""
        return self.rows or max(1 << (used - 1).bit_length(), _FIRST_ROWS_FOR_EPISODES)

    def take_segment(self) -> Segment:
        """A copy of the rows so far, padded with invalid ones; collecting starts over."""
        rows = self._rows_for(self.row)
        segment = each_array(self._segment, lambda array: array[:rows].copy())
        for seen in self._seen.arrays:
            seen[0] = seen[self.row]
        self._outcome[: self.row + 1] = 0
        self._start_over()
        return segment

    def _start_over(self) -> None:
        self.row = 0
        if self.active is not None:
            self.active = [True] * self.n_envs

    def is_showing(self, env: int, observation: Any) -> bool:
        return self._shows_at((self.row, env), self._as_shown(env, observation))

    def _shows_at(self, place: Place, observation: Any) -> bool:
        # To compare them, it is packed into a row that is not yet in use.
        self._next_seen.write(place, observation, None, is_final=True)
        views = self._seen.views, self._next_seen.views
        parts = [(own.reals, own.symbols, *own.images) for own in views]
        return all(np.array_equal(a[place], b[place]) for a, b in zip(*parts, strict=True))

    def abandon(self, env: int) -> None:
        if self.row:
            self._outcome[self.row - 1, env, TRUNCATED] = 1

    def snapshot(self) -> dict[str, Any]:
        """The unfinished segment, and the memory."""
        self._outcome[self.row, :, VALID] = 0  # Whatever a failed step wrote does not count.
        return self._snapshot_of(self.row + 1)

    def _snapshot_of(self, rows: int) -> dict[str, Any]:
        return {
            "arrays": each_array(self._segment, lambda array: array[:rows]),
            "memory": self.runner.slot_memories(),
            "row": self.row,
            "active": self.active,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self.row, self.active = snapshot["row"], snapshot["active"]
        self.runner.load_memories(snapshot["memory"])
        self._allocate(self._rows_for(len(snapshot["arrays"]["outcome"])), snapshot["arrays"])
