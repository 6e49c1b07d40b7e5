"""Acting on observations with other numbers of rows than a policy's spaces have."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from surefoot.envs.spaces.writers import TooManyRowsError
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.learning.resizing.weights import resized
from surefoot.policy.programs import PolicyPrograms, programs_of
from surefoot.rollout.runner import PolicyPlayer

Shown = Sequence[tuple[Any, Any]]
"""Some observations, each with its mask."""
_SIZES_KEPT = 128


class ResizedPolicy:
    """A policy at one size, with a player for each number of envs."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights) -> None:
        self.spaces, self._weights = bound.spaces, weights
        self.programs: PolicyPrograms = programs_of(bound)
        self._players: dict[int, PolicyPlayer] = {}

    def player_after(self, other: PolicyPlayer) -> PolicyPlayer:
        """A player that goes on with the memories and the random draws of `other`."""
        n_envs = len(other.constants)
        if n_envs not in self._players:
            self._players[n_envs] = self.programs.player(self._weights, n_envs, other.greedy)
        self._players[n_envs].take_over(other)
        return self._players[n_envs]

    @contextmanager
    def standing_in_for(self, usual: PolicyPlayer) -> Iterator[PolicyPlayer]:
        """A player that takes over from `usual`, and hands its memories and draws back."""
        yield (player := self.player_after(usual))
        usual.take_over(player)


class PolicySizes:
    """A policy at each size that it has been asked for."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights) -> None:
        self._bound, self._weights = bound, weights
        # An env that always filled its action with rows will do so at any size.
        is_own = bound.spaces.original is bound.spaces
        self.exact = [own.group for own in weights.normaliser.always_full() if is_own]
        self._at = lru_cache(_SIZES_KEPT)(self._resized)

    @cached_property
    def _resizer(self) -> SpaceResizer:
        return SpaceResizer(self._bound.spaces, self._bound.setup.network)

    def _resized(self, *lengths: tuple[int, int]) -> ResizedPolicy:
        spaces = self._resizer.for_lengths(dict(lengths))
        return ResizedPolicy(*resized(self._bound, self._weights, spaces))

    def suiting(self, shown: Shown) -> ResizedPolicy | None:
        """The policy for these observations, unless they have its own numbers of rows."""
        lengths = self._resizer.lengths_for(shown, self.exact)
        return self._at(*sorted(lengths.items())) if lengths else None


class GrowingPlayer:
    """A `Player` that makes room when a Sequence or a Graph outgrows its padding."""

    def __init__(self, bound: BoundAlgorithm, weights: Weights, n_envs: int, greedy: bool) -> None:
        self._sizes, self._actions = PolicySizes(bound, weights), bound.spaces.action.space
        self._sizes.exact.clear()  # The env's own action space is known here.
        self._player = programs_of(bound).player(weights, n_envs, greedy)
        self._shown: dict[int, tuple[Hashable, Any, Any, bool, bool]] = {}

    def reseed(self, env: int, seed: int) -> None:
        """Start an env's sampling afresh."""
        self._player.reseed(env, seed)

    def show(
        self, env: int, agent: Hashable, observation: Any, mask: Any, first: bool, is_final: bool
    ) -> None:
        self._shown[env] = agent, observation, mask, first, is_final
        try:
            self._player.show(env, *self._shown[env])
        except TooManyRowsError:
            larger = self._sizes.suiting([(own[1], None) for own in self._shown.values()])
            if larger is None or larger.spaces.action.space != self._actions:
                raise
            self._player = larger.player_after(self._player)
            for index, shown in self._shown.items():
                self._player.show(index, *shown)

    def act(self) -> list[Any]:
        return self._player.act()
