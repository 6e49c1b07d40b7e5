"""Collecting from envs of several agents, with a column of the segment for each learning agent.

An agent's transition runs from its move to its next turn. So columns fill at their own pace, and
each is a run of valid rows and then padding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.envs.multi_agent.agent_turns import LearnerTurn
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.entries import GLOBAL_STATE
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.policy_step import TRUNCATED, PolicyStep, Segment, each_array
from surefoot.rollout.host.collector import Collector
from surefoot.rollout.opponents import PastOpponents
from surefoot.rollout.runner import ObservationBuffer, Place


class TurnCollector(Collector):
    """A collector whose policy acts for one agent of each env at a time. `row` counts its calls.

    With teams, it keeps only the turns of its own.
    """

    def __init__(
        self,
        step: PolicyStep,
        spaces: Spaces,
        rows: int | None,
        key: Sequence[int],
        pool: Pool | None,
        signals: Sequence[str] = (),
        exploration: float = 1.0,
        team: str = "",
    ) -> None:
        assert isinstance(pool, MultiAgentList)
        super().__init__(step, spaces, rows, key, pool, signals, exploration, team)
        self._games, self._team, self._n_agents = pool, team, pool.n_agents(team)
        opponents = pool.mapping.opponents
        self._past = opponents if isinstance(opponents, PastOpponents) else None
        self._state_entry = spaces.observation.extras.get(GLOBAL_STATE)
        self._filled = np.zeros(self.n_columns, np.intp)  # Each column's finished transitions.
        self._columns = np.arange(pool.size) * self._n_agents  # Each env's, whose turn it is.
        self._next_columns = self._columns.copy()
        self._closed: set[int] = set()  # The columns whose transition this step has finished.
        self._key_word, self._calls = int(self.runner.constants[-1]), 0

    @property
    def has_transitions(self) -> bool:
        return bool(self._filled.any())

    def _bind_runner(self) -> None:
        """The slots that act lie in different rows, so they are copied to the runner's arrays."""

    def act(self, step: int, episode: int) -> list[Any]:
        runner = self.runner
        if self._past:
            self._past.follow(step, runner.weights)
        self._closed.clear()
        self._acting = [
            i for i, game in enumerate(self._games.turns) if game.now.team == self._team
        ]
        if not self._acting:
            return []
        places = self._filled[self._columns], self._columns
        for own, seen in zip(runner.observations.arrays, self._seen.arrays, strict=True):
            own[...] = seen[places]
        if runner.memory:
            runner.select(slice(None), self._columns)
        # Agents that move at once share a step, and must not share its random draws.
        runner.constants[-1] = self._key_word ^ self._calls
        runner.constants[:2] = step, episode
        return runner.choose()

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self.begin(env, observation, mask)
        self._columns[env] = self._next_columns[env]

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        if (now := self._games.turns[env].now).team != self._team:
            return
        self._next_columns[env] = column = env * self._n_agents + now.number
        if now.is_first:  # Any other was written as the end of the agent's last transition.
            place = self._filled.item(column) + (column in self._closed), column
            self._show_at(place, observation, mask, True)
            self._write_state(self._seen, place, now)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        for closed in self._games.turns[env].closed:
            if closed.team == self._team:
                self._finish_transition(env * self._n_agents + closed.number, closed)
        if not (terminated or truncated):
            self.begin(env, observation, mask)

    def _finish_transition(self, column: int, closed: LearnerTurn) -> None:
        place, turn = (self._filled.item(column), column), closed.turn
        if turn.terminated:  # Nothing is asked of its last observation.
            for seen, next_seen in zip(self._seen.arrays, self._next_seen.arrays, strict=True):
                next_seen[place] = seen[place]
            self._next_seen.first[place] = False
            self._next_seen.has_masks = True  # One may have just been copied.
        else:
            mask = turn.mask
            self._next_seen.write(place, turn.observation, mask, turn.truncated)
            self.was_given_masks |= mask is not None
            self._write_state(self._next_seen, place, closed)
            for following, led_to in self._carried:
                following[place] = led_to[place]
        signals = self._measures(turn.info, self._signals)
        self._outcome[place] = turn.reward, turn.terminated, turn.truncated, 1, *signals
        self._closed.add(column)

    def _write_state(self, target: ObservationBuffer, place: Place, turn: LearnerTurn) -> None:
        if self._state_entry and turn.state is not None:
            self._state_entry.view(target.views)[place] = turn.state

    def hold(self, env: int) -> None:
        """An env that sits out keeps showing the same."""

    def commit(self, ended: Sequence[int]) -> bool:
        self.row, self._calls = self.row + 1, (self._calls + 1) % 2**31
        if envs := self._acting:
            columns = self._columns[envs]
            for decisions, own in zip(self._decisions, self.runner.decisions, strict=True):
                decisions[self._filled[columns], columns] = own[envs]
            self.runner.advance_memory(envs)
        self._columns[...] = self._next_columns
        longest = 0
        for column in self._closed:
            self._filled[column] = filled = self._filled.item(column) + 1
            longest = max(longest, filled)
        self._closed.clear()
        return longest == self.rows if self.rows else self._ends_round(longest, ended)

    def take_segment(self) -> Segment:
        rows = self._rows_for(int(self._filled.max()))
        segment = each_array(self._segment, lambda array: array[:rows].copy())
        unfinished = self._filled, np.arange(self.n_columns)
        for array in (*self._seen.arrays, *self._decisions):
            array[0] = array[unfinished]
        self._outcome[...], self._filled[...] = 0, 0
        self._start_over()
        return segment

    def is_showing(self, env: int, observation: Any) -> bool:
        if (now := self._games.turns[env].now).team != self._team:
            return True
        column = env * self._n_agents + now.number
        place = self._filled.item(column), column
        self._next_seen.views.reals[place] = self._seen.views.reals[place]  # With any state.
        return column == self._columns[env] and self._shows_at(place, observation)

    def abandon(self, env: int) -> None:
        for column in range(env * self._n_agents, (env + 1) * self._n_agents):
            if filled := self._filled[column]:
                self._outcome[filled - 1, column, TRUNCATED] = 1

    def snapshot(self) -> dict[str, Any]:
        self._outcome[self._filled, np.arange(self.n_columns)] = 0  # What a failed step wrote.
        kept = self._past.kept if self._past else {}
        in_play = self._games.opponent_weights if self._past else []
        policies = {id(weights): weights for weights in (*kept.values(), *in_play) if weights}
        return self._snapshot_of(int(self._filled.max()) + 1) | {
            "filled": self._filled.tolist(),
            "columns": self._columns.tolist(),
            "rounds": self._calls,
            "past": [*policies.values()],  # Those still kept come first.
            "past_steps": [*kept],
            "picks": [[*policies].index(id(own)) if own else None for own in in_play],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._filled[...], self._columns[...] = snapshot["filled"], snapshot["columns"]
        self._next_columns[...], self._calls = self._columns, snapshot["rounds"]
        if self._past:
            policies = snapshot["past"]
            self._past.kept = dict(zip(snapshot["past_steps"], policies, strict=False))
            self._games.opponent_weights = [
                () if number is None else policies[number] for number in snapshot["picks"]
            ]
