"""Copies of a PettingZoo env, stepped one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from surefoot.envs.episode_statistics import Finished
from surefoot.envs.multi_agent.agent_turns import AgentTurns
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Recorder, Restorable
from surefoot.native.function import WeightArrays


class MultiAgentList(EnvList):
    """A pool whose `step` takes one learner's turn in each env, and counts the envs' own steps."""

    mapping: PolicyMapping

    def __init__(
        self,
        envs: Sequence[gym.Env],
        mapping: PolicyMapping,
        reductions: Mapping[str, str],
        *,
        owns_envs: bool,
    ) -> None:
        self.mapping, self.state_size = mapping, mapping.state_size
        self.turns = [AgentTurns(env, mapping, reductions) for env in envs]
        super().__init__(self.turns, {}, owns_envs=owns_envs)
        self.opponent_weights: list[WeightArrays] = [()] * self.size
        """The opponents' weights in each env, as of the last step that all the envs finished."""

    @property
    def team_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        return self.turns[0].team_spaces

    def whose_turn(self, env: int, was_reset: bool) -> tuple[int | None, bool]:
        now = self.turns[env].now
        return None if now.turn.agent is None else now.number, now.is_first

    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        super().start(recorder, seeds)
        self.opponent_weights = [game.opponent_weights for game in self.turns]

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        turns = self.turns
        if teams := [*self.mapping.teams]:
            actions = [(teams.index(turns[i].now.team), own) for i, own in enumerate(actions)]
        _, finished = super().step(actions, recorder, active)
        for episode in finished:
            self.opponent_weights[episode.env] = turns[episode.env].opponent_weights
        steps = sum(game.steps_taken for i, game in enumerate(turns) if active is None or active[i])
        return steps, [replace(turns[own.env].result, env=own.env) for own in finished]

    def unfinished(self) -> list[Finished]:
        return [replace(self.turns[e.env].standing(), env=e.env) for e in super().unfinished()]

    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        """Replay each episode against its own `opponent_weights`, which the collector restored."""
        for game, weights in zip(self.turns, self.opponent_weights, strict=True):
            game.opponent_weights, game.is_replaying = weights, self.mapping.faces_its_past
        reason = super().restore(snapshot, recorder, seeds)
        for game in self.turns:
            game.is_replaying = False
        return reason

    def close(self) -> None:
        self.turns.clear()
        super().close()
