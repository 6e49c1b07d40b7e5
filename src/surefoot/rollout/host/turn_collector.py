"""Collecting from games, with a column of the segment for each learning agent of each game.

An agent's transition runs from its move to its next turn. So columns fill at their own pace, and
each is a run of valid rows and then padding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.envs.multi_agent.agent_turns import Seated
from surefoot.envs.multi_agent.pool import MultiAgentList
from surefoot.envs.pools.info_signals import SignalReader
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.actor import TRUNCATED, PolicyStep, Segment, each_array
from surefoot.native.function import zeros
from surefoot.rollout.host.collector import Collector


class TurnCollector(Collector):
    """The policy acts for one agent of each game at a time. `row` counts those rounds."""

    def __init__(
        self,
        actor: PolicyStep,
        spaces: Spaces,
        rows: int | None,
        key: Sequence[int],
        exploration: float,
        pool: MultiAgentList,
    ) -> None:
        self._pool, self._seats = pool, pool.seats
        self._past: Any = pool.mapping.others if pool.mapping.faces_its_past else None
        self._acted_on = zeros(actor.seen, 1, pool.size)
        self._decided = zeros(actor.decision, 1, pool.size)
        super().__init__(actor, spaces, rows, key, exploration)
        self._memories = zeros(actor.memory, self.width)
        self._filled = np.zeros(self.width, np.intp)  # Each column's finished transitions.
        self._columns = np.arange(pool.size) * pool.seats  # Each game's, whose turn it is.
        self._next_columns, self._closed = self._columns.copy(), set[int]()
        self._key, self._rounds = int(self._constants[-1]), 0

    @property
    def width(self) -> int:
        return self.n_envs * self._seats

    @property
    def has_transitions(self) -> bool:
        return bool(self._filled.any())

    def _bind(self, seen: list[np.ndarray], decision: list[np.ndarray]) -> None:
        super()._bind(self._acted_on, self._decided)

    def act(self, step: int, episode: int) -> list[Any]:
        if self._past:
            self._past.follow(step, self._weights)
        self._closed.clear()
        self._places = self._filled[self._columns], self._columns
        for own, seen in zip(self._acted_on, self._arrays["seen"], strict=True):
            own[0] = seen[self._places]
        for memory, memories in zip(self._memory, self._memories, strict=True):
            memory[...] = memories[self._columns]
        # Agents that move at once share a step, and must not share its random draws.
        self._constants[-1] = self._key ^ self._rounds
        self._constants[:2] = step, episode
        self._call(0)
        return self._decode(self._choices[0], self._reals[0])

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self.begin(env, observation, mask)
        self._columns[env] = self._next_columns[env]

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        now = self._pool.games[env].now
        self._next_columns[env] = column = env * self._seats + now.seat
        if now.is_first:  # Any other was written as the end of the agent's last transition.
            place = self._filled.item(column) + (column in self._closed), column
            self._show_at(place, observation, mask, True)
            self._write_state(self._seen, place, now)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        for seated in self._pool.games[env].closed:
            column, turn = env * self._seats + seated.seat, seated.turn
            place = self._filled.item(column), column
            if turn.terminated:  # Nothing is asked of its last observation.
                for seen, (_, led_to) in zip(self._arrays["seen"], self._carried, strict=True):
                    led_to[place] = seen[place]
                self._next_seen.first[place] = False
            else:
                self._write_next(place, turn.observation)
                allowed = self._read_mask(turn.observation, turn.mask, turn.truncated)
                self._next_seen.mask[place] = allowed
                self._write_state(self._next_seen, place, seated)
                for following, led_to in self._carried:
                    following[place] = led_to[place]
            self._outcome[place] = turn.reward, turn.terminated, turn.truncated, 1
            self._closed.add(column)
        if not (terminated or truncated):
            self.begin(env, observation, mask)

    def _write_state(self, target: Any, place: tuple[int, int], seated: Seated) -> None:
        if seated.state is not None:
            target.reals[place][-len(seated.state) :] = seated.state

    def hold(self, env: int) -> None:
        """A game that sits out keeps showing the same."""

    def commit(self, ended: Sequence[int]) -> bool:
        self.row, self._rounds = self.row + 1, (self._rounds + 1) % 2**31
        for decision, own in zip(self._arrays["decision"], self._decided, strict=True):
            decision[self._places] = own[0]
        for memories, memory in zip(self._memories, self._next_memory, strict=True):
            memories[self._columns] = memory
        self._columns[...], longest = self._next_columns, 0
        for column in self._closed:
            self._filled[column] = filled = self._filled.item(column) + 1
            longest = max(longest, filled)
        self._closed.clear()
        return longest == self.rows if self.rows else self._ends_round(longest, ended)

    def take_segment(self) -> Segment:
        rows = self._rows_for(int(self._filled.max()))
        segment = each_array(self._arrays, lambda array: array[:rows].copy())
        unfinished = self._filled, np.arange(self.width)
        for array in (*self._arrays["seen"], *self._arrays["decision"]):
            array[0] = array[unfinished]
        self._outcome[...], self._filled[...] = 0, 0
        self._start_over()
        return segment

    def is_showing(self, env: int, observation: Any) -> bool:
        column = env * self._seats + self._pool.games[env].now.seat
        place = self._filled.item(column), column
        self._next_seen.reals[place] = self._seen.reals[place]  # With any state.
        return column == self._columns[env] and self._shows_at(place, observation)

    def abandon(self, env: int) -> None:
        for column in range(env * self._seats, (env + 1) * self._seats):
            if filled := self._filled[column]:
                self._outcome[filled - 1, column, TRUNCATED] = 1

    def snapshot(self) -> dict[str, Any]:
        self._outcome[self._filled, np.arange(self.width)] = 0  # What a failed step wrote.
        rows = int(self._filled.max()) + 1
        kept, picks = (self._past.kept, self._pool.picks) if self._past else ({}, [])
        policies = {id(weights): weights for weights in (*kept.values(), *picks) if weights}
        return {
            "arrays": each_array(self._arrays, lambda array: array[:rows]),
            "memory": self._memories,
            "row": self.row,
            "active": self.active,
            "filled": self._filled.tolist(),
            "columns": self._columns.tolist(),
            "rounds": self._rounds,
            "past": [*policies.values()],  # Those still kept come first.
            "past_steps": [*kept],
            "picks": [pick and [*policies].index(id(pick)) for pick in picks],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.row, self.active, self._rounds = (snapshot[key] for key in ("row", "active", "rounds"))
        self._memories = [np.array(memory) for memory in snapshot["memory"]]
        self._filled[...], self._columns[...] = snapshot["filled"], snapshot["columns"]
        self._next_columns[...], self._has_masks = self._columns, True
        self._allocate(self._rows_for(int(self._filled.max()) + 1), snapshot["arrays"])
        if self._past:
            policies = snapshot["past"]
            self._past.kept = dict(zip(snapshot["past_steps"], policies, strict=False))
            self._pool.picks = [None if n is None else policies[n] for n in snapshot["picks"]]


def collector_for(
    pool: Pool | None,
    actor: PolicyStep,
    spaces: Spaces,
    rows: int | None,
    key: Sequence[int],
    signals: Sequence[str],
    exploration: float = 1.0,
) -> Collector:
    """The one that suits a pool. With no pool, the user steps one env."""
    if isinstance(pool, MultiAgentList):
        return TurnCollector(actor, spaces, rows, key, exploration, pool)
    reader = SignalReader(pool, signals) if pool else None
    return Collector(actor, spaces, rows, key, exploration, reader)
