"""Dividing the agents that learn into teams, each with a policy of its own."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError
from surefoot.envs.multi_agent.game import Game
from surefoot.envs.spaces.pair import Spaces, misfit

Teams = dict[str, tuple[Hashable, ...]]
"""Each team's agents, by its name. Both are in the env's order."""
# What every file system takes. Windows keeps some names for devices.
_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)\w[\w-]{0,49}", re.IGNORECASE)


def check_teams(policies: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Refuse what is wrong with `agents.policies` in any env."""
    for name, agents in policies.items():
        if not _SAFE_NAME.fullmatch(name):
            raise ValueError(
                f"the team {name!r:.80} cannot give its name to a file; use up to 50 letters, "
                "digits, _ and -"
            )
        if not agents:
            raise ValueError(f"the team '{name}' has no agent")
    if len({name.lower() for name in policies}) < len(policies):
        raise ValueError("teams give their names to files, so those must differ in more than case")
    for agent, count in Counter(agent for own in policies.values() for agent in set(own)).items():
        if count > 1:
            teams = " and ".join(f"'{name}'" for name in policies if agent in policies[name])
            raise ValueError(f"the agent '{agent:.80}' is in the teams {teams}; keep it in one")
    return policies


def agents_named(game: Game, names: Sequence[str], setting: str) -> tuple[Hashable, ...]:
    """The agents that a setting names, or all if it names none."""
    by_name = {str(agent): agent for agent in game.agents}
    for name in names:
        if name not in by_name:
            raise InputError(f"{setting} names '{name:.80}'. {suggest(name, by_name)}")
    return tuple(agent for name, agent in by_name.items() if name in (names or by_name))


def find_teams(
    game: Game, learn: Sequence[str], policies: Mapping[str, Sequence[str]] | None
) -> Teams:
    """The teams in `agents.policies`, or one for each pair of spaces. Empty if all are alike."""
    learners = agents_named(game, learn, "agents.learn")
    if not policies:
        groups = _alike(game, learners)
        return dict(zip(_names_for(groups), groups, strict=True)) if len(groups) > 1 else {}
    teams = {
        name: agents_named(game, own, f"agents.policies.{name}") for name, own in policies.items()
    }
    members = [agent for own in teams.values() for agent in own]
    if left_out := [agent for agent in learners if agent not in members]:
        raise InputError(
            f"The agent {left_out[0]!r} is in no team of agents.policies. Add it to one, or set "
            "agents.others to say who plays the agents that do not learn."
        )
    if extra := [agent for agent in members if agent not in learners]:
        raise InputError(f"agents.policies names {extra[0]!r}, and agents.learn leaves it out.")
    for own in teams.values():
        check_alike(game, own, "Put them in different teams of agents.policies.")
    return dict(sorted(teams.items(), key=lambda team: game.agents.index(team[1][0])))


def check_alike(game: Game, agents: Sequence[Hashable], remedy: str) -> None:
    """Refuse agents that cannot share a policy."""
    first = Spaces(*game.spaces[agents[0]])
    for agent in agents:
        if found := misfit(first, Spaces(*game.spaces[agent])):
            role, expected, actual = found
            raise InputError(
                f"The agents {agents[0]!r} and {agent!r} cannot share a policy, since their {role} "
                f"spaces differ: {expected} and {actual}. {remedy}"
            )


def _alike(game: Game, agents: Sequence[Hashable]) -> list[tuple[Hashable, ...]]:
    """The groups of agents that can share a policy."""
    groups: dict[Spaces, list[Hashable]] = {}
    for agent in agents:
        own = Spaces(*game.spaces[agent])
        groups.setdefault(next((x for x in groups if not misfit(x, own)), own), []).append(agent)
    return [*map(tuple, groups.values())]


def _names_for(groups: Sequence[Sequence[Hashable]]) -> list[str]:
    """A name for each group: its agents' name less their numbers, or else its first agent's."""
    stems = [{re.sub(r"[_-]?\d+$", "", str(agent)) for agent in own} for own in groups]
    for names in ([stem for own in stems for stem in own], [str(own[0]) for own in groups]):
        are_distinct = len({name.lower() for name in names}) == len(names) == len(groups)
        if are_distinct and all(map(_SAFE_NAME.fullmatch, names)):
            return names
    return [f"team_{number}" for number in range(len(groups))]
