"""Several copies of a game, stepped one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from surefoot.envs.episode_statistics import Finished
from surefoot.envs.multi_agent.agent_turns import AgentTurns
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Recorder, Restorable


class MultiAgentList(EnvList):
    """Its `step` takes one learner's turn in each game. It counts the steps of the games."""

    mapping: PolicyMapping

    def __init__(
        self,
        envs: Sequence[gym.Env],
        mapping: PolicyMapping,
        reductions: Mapping[str, str],
        *,
        owns_envs: bool,
    ) -> None:
        self.mapping, self.seats, self.state_size = mapping, mapping.seats, mapping.state_size
        self.games = [AgentTurns(env, mapping, reductions) for env in envs]
        super().__init__(self.games, {}, owns_envs=owns_envs)
        self.picks: list[Any] = [None] * self.size
        """Each game's `pick`, as of the last step that all of them finished."""

    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        super().start(recorder, seeds)
        self.picks = [game.pick for game in self.games]

    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        _, finished = super().step(actions, recorder, active)
        games = self.games
        for episode in finished:
            self.picks[episode.env] = games[episode.env].pick
        steps = sum(game.steps_taken for i, game in enumerate(games) if active is None or active[i])
        return steps, [replace(games[own.env].result, env=own.env) for own in finished]

    def unfinished(self) -> list[Finished]:
        return [replace(self.games[e.env].standing(), env=e.env) for e in super().unfinished()]

    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        """If the others are the learner's past, its collector has restored `picks`."""
        for game, pick in zip(self.games, self.picks, strict=True):
            game.pick, game.keeps_pick = pick, self.mapping.faces_its_past
        reason = super().restore(snapshot, recorder, seeds)
        for game in self.games:
            game.keeps_pick = False
        return reason

    def close(self) -> None:
        self.games.clear()
        super().close()
