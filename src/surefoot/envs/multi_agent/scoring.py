"""One episode of several agents, as a reward and measures."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from statistics import fmean

from surefoot.envs.episode_statistics import EpisodeStatistics, Finished
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping

OUTCOMES = ("wins", "draws", "losses")
OPPONENTS_REWARD = "opponent_reward"
AGENTS_REWARD = "reward_of_"
_MOST_AGENTS_NAMED = 32


def reward_columns(teams: Iterable[str] | None) -> dict[str, str]:
    """Where the logs hold each team's reward."""
    return {team: AGENTS_REWARD + team for team in teams or ()}


def score(
    statistics: Mapping[Hashable, EpisodeStatistics],
    learners: Collection[Hashable],
    mapping: PolicyMapping,
    steps: int,
) -> Finished:
    """An episode's result. Its reward and measures are means over the learners that took part."""
    ours = [own.so_far() for agent, own in statistics.items() if agent in learners]
    reward = fmean([own.reward for own in ours] or [0.0])
    keys = dict.fromkeys(key for own in ours for key in own.info)
    info = {key: fmean(own.info.get(key, 0.0) for own in ours) for key in keys}
    if mapping.is_competitive and mapping.opponents:
        theirs = [own.reward for agent, own in statistics.items() if agent not in learners] or [0.0]
        outcome = _outcome(reward, theirs)
        info |= {name: float(name == outcome) for name in OUTCOMES}
        info[OPPONENTS_REWARD] = fmean(theirs)
    named = sorted(statistics, key=str) if len(statistics) <= _MOST_AGENTS_NAMED else []
    for agent in named:
        if agent in learners or not mapping.takes_turns:
            info[f"{AGENTS_REWARD}{agent}"] = statistics[agent].reward
    for team, agents in mapping.teams.items():
        if played := [statistics[x].reward for x in agents if x in statistics and x in learners]:
            info[f"{AGENTS_REWARD}{team}"] = fmean(played)
    return Finished(0, reward, steps, info)


def _outcome(reward: float, opponents: list[float]) -> str:
    """One of `OUTCOMES`. The policy has won if no opponent earned more, and some earned less."""
    if max(opponents) > reward:
        return "losses"
    return "draws" if min(opponents) == reward else "wins"
