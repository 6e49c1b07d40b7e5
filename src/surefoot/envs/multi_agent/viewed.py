"""A PettingZoo env whose observations have passed `env.wrappers`, for `policy.make_env`."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import gymnasium as gym
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from surefoot.envs.multi_agent.game import Game, Turn
from surefoot.envs.multi_agent.views import AgentView


def viewed(game: Game, agents: Collection[str]) -> Any:
    """The game's PettingZoo env, with its wrappers for these agents, or else for all."""
    assert game.wrap is not None
    views = {
        agent: AgentView(game.wrap if not agents or str(agent) in agents else gym.Wrapper, *spaces)
        for agent, spaces in game.spaces.items()
    }
    return (_ViewedTurns if game.is_turn_based else _ViewedParallel)(game.raw, views)


class _ViewedParallel(BaseParallelWrapper):
    """A `ParallelEnv` as a policy sees it. The rewards are the env's own."""

    def __init__(self, env: Any, views: Mapping[Hashable, AgentView]) -> None:
        super().__init__(env)
        self.surefoot_bare, self._views = env, views

    def observation_space(self, agent: Hashable) -> gym.Space:
        return self._views[agent].observation_space

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        for view in self._views.values():
            view.restart(seed)
        return self._shown(*self.env.reset(seed=seed, options=options))

    def step(self, actions: dict[Hashable, Any]) -> Any:
        observations, *outcome, infos = self.env.step(actions)
        for agent in actions.keys() & self.env.agents:
            self._views[agent].act(actions[agent])
        observations, infos = self._shown(observations, infos)
        return observations, *outcome, infos

    def _shown(self, observations: Any, infos: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        turns = [
            self._views[x].show(
                Turn(x, own, 0.0, x not in self.env.agents, False, infos.get(x, {}))
            )
            for x, own in observations.items()
        ]
        return {x.agent: x.observation for x in turns}, infos | {x.agent: x.info for x in turns}


class _ViewedTurns(BaseWrapper):
    """An `AECEnv` as a policy sees it. An agent's observation is that of its latest turn."""

    def __init__(self, env: Any, views: Mapping[Hashable, AgentView]) -> None:
        super().__init__(env)
        self.surefoot_bare, self._views = env, views
        self._turns: dict[Hashable, Turn] = {}

    def observation_space(self, agent: Hashable) -> gym.Space:
        return self._views[agent].observation_space

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        for view in self._views.values():
            view.restart(seed)
        self.env.reset(seed=seed, options=options)
        self._show()

    def step(self, action: Any) -> None:
        self._views[self.env.agent_selection].act(action)
        self.env.step(action)
        self._show()

    def _show(self) -> None:
        if (agent := self.env.agent_selection) in self.env.agents:
            self._turns[agent] = self._views[agent].show(Turn(agent, *self.env.last()))

    def observe(self, agent: Hashable) -> Any:
        return self._turns[agent].observation

    def last(self, observe: bool = True) -> tuple[Any, ...]:
        turn, (_, *outcome, _) = self._turns[self.env.agent_selection], self.env.last(False)
        return turn.observation, *outcome, turn.info
