"""Which agents the policy plays, and who plays the rest."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import gymnasium as gym

from surefoot.core.errors import InputError
from surefoot.envs.multi_agent.game import game_beneath
from surefoot.envs.multi_agent.opponents import Opponents, RandomOpponents
from surefoot.envs.multi_agent.teams import Teams, agents_named, check_alike, find_teams

_LARGEST_STATE = 100_000
_MOST_NAMED = 6


@dataclass(frozen=True)
class PolicyMapping:
    """Which agents of a PettingZoo env the policy plays, and who plays the rest."""

    learners: tuple[Hashable, ...]
    opponents: Opponents | None  # None if the policy plays every agent.
    takes_turns: bool  # Whether the policy plays just one of its `sides` in each episode.
    is_competitive: bool
    state_size: int = 0  # Of what a central critic sees.
    teams: Teams = field(default_factory=dict)  # Unless all the learners share one network.

    @property
    def sides(self) -> list[tuple[Hashable, ...]]:
        """The agents that the policy may play in an episode."""
        if not self.takes_turns:
            return [self.learners]
        return [*self.teams.values()] if len(self.teams) > 1 else [(x,) for x in self.learners]

    @property
    def n_agents(self) -> int:
        """How many agents the policy plays at once."""
        return 1 if self.takes_turns else len(self.learners)

    @property
    def faces_its_past(self) -> bool:
        """Whether the opponents are the learner's earlier policies."""
        return bool(self.opponents and self.opponents.are_past_policies)

    def __str__(self) -> str:
        named = [*self.teams] or self.learners
        names = ", ".join(map(str, named[:_MOST_NAMED]))
        if len(named) > _MOST_NAMED:
            names += ", ..."
        return f"one of {names} in each episode" if self.takes_turns else names


MappingFactory = Callable[[gym.Env], PolicyMapping]
"""Makes the mapping, from the first env of a pool."""


def map_agents(
    env: gym.Env,
    learn: tuple[str, ...] = (),
    opponents: Opponents | None = None,
    is_competitive: bool = False,
    state_size: int = 0,
    total: float | None = None,
    policies: Mapping[str, Sequence[str]] | None = None,
) -> PolicyMapping:
    """The mapping that the `agents` settings ask for. It refuses what does not fit the game."""
    game = game_beneath(env)
    teams, learners = find_teams(game, learn, policies), agents_named(game, learn, "agents.learn")
    is_everyone = len(learners) == len(game.agents)
    if opponents and opponents.are_past_policies:
        check_alike(game, game.agents, "So agents.others cannot be past. Remove it.")
    takes_turns = is_everyone and opponents is not None and len(learners) > 1
    if not is_everyone:
        opponents = opponents or RandomOpponents(total)
    elif not takes_turns:
        opponents = None
    return PolicyMapping(learners, opponents, takes_turns, is_competitive, state_size, teams)


def state_size_of(env: gym.Env) -> int:
    """How many numbers its global state has."""
    game = game_beneath(env)
    env.reset(seed=0)
    try:
        size = game.state().size
    except (NotImplementedError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"agents.central_critic needs {game.name}.state() to return the global state as "
            f"numbers, and it failed ({error}). All agents' observations, joined, will do."
        ) from None
    if not 0 < size <= _LARGEST_STATE:
        raise InputError(
            f"agents.central_critic reads state() as a vector of 1 to {_LARGEST_STATE:,} numbers, "
            f"and {game.name}'s has {size:,}. Let it return what matters, not a picture."
        )
    return size
