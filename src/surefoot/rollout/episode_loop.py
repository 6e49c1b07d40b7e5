"""Playing episodes without learning: for evaluation, for a rule's data, and to check an env."""

from collections.abc import Sequence
from typing import Any, Protocol

from surefoot.envs.episode_statistics import Finished
from surefoot.envs.pools.pool import Pool


class Player(Protocol):
    """Whatever chooses the actions: a policy, a rule or chance."""

    def show(
        self,
        env: int,
        agent: int | None,
        observation: Any,
        mask: Any,
        first: bool,
        is_final: bool,
    ) -> None:
        """Take what an env's next action is for. `agent` and `first` are from `Pool.whose_turn`."""

    def act(self) -> list[Any]:
        """The action of each env."""


class SeededPlayer(Player, Protocol):
    """A player whose draws an evaluation can repeat."""

    def reseed(self, env: int, seed: int) -> None:
        """Start an env's random draws afresh."""


class Observer:
    """Is told all that happens in an `EpisodeLoop`. A subclass overrides what it needs."""

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        """An episode may start here. A vector env can reset again without a step between."""

    def on_actions(self, actions: list[Any]) -> None:
        """The envs are about to take these."""

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        """An env has taken its action."""


class EpisodeLoop:
    """Steps a pool with a player's actions, and tells observers. It is the pool's `Recorder`."""

    def __init__(self, pool: Pool, player: Player, observers: Sequence[Observer]) -> None:
        self._pool, self._player, self._observers = pool, player, observers

    def start(self, seeds: Sequence[int]) -> None:
        """Seed and reset an env for each seed."""
        self._pool.start(self, seeds)

    def step(self, active: Sequence[bool] | None = None) -> tuple[int, list[Finished]]:
        """Step the `active` envs. Gives the number of steps, and the episodes that ended."""
        actions = self._player.act()
        for observer in self._observers:
            observer.on_actions(actions)
        return self._pool.step(actions, self, active)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        agent, first = self._pool.whose_turn(env, was_reset=True)
        self._player.show(env, agent, observation, mask, first, False)
        for observer in self._observers:
            observer.on_reset(env, observation, mask)

    show = begin

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        agent, first = self._pool.whose_turn(env, was_reset=False)
        self._player.show(env, agent, observation, mask, first, terminated or truncated)
        for observer in self._observers:
            observer.on_step(env, observation, mask, reward, terminated, truncated)

    def hold(self, env: int) -> None:
        """An env that sits out keeps showing the same."""
