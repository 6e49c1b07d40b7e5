"""Playing a game in which each team has a player of its own."""

from collections.abc import Mapping
from typing import Any

from surefoot.core.seeds import derive_seed
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.pool import Pool
from surefoot.rollout.episode_loop import SeededPlayer


class TeamPlayer:
    """A `Player` for a pool's first env, which passes each turn to the player of its team."""

    def __init__(self, players: Mapping[str, SeededPlayer], pool: Pool) -> None:
        assert isinstance(pool, MultiAgentList)
        self._players, self._game = players, pool.turns[0]

    def reseed(self, env: int, seed: int) -> None:
        for team, player in self._players.items():
            player.reseed(env, derive_seed(seed, team))

    def show(
        self, env: int, agent: int | None, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        self._players[self._game.now.team].show(env, agent, observation, mask, first, is_final)

    def act(self) -> list[Any]:
        return self._players[self._game.now.team].act()
