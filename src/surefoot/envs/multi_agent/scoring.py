"""One episode of several agents, as a reward and measures."""

from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from surefoot.envs.episode_statistics import EpisodeStatistics, Finished
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping

OUTCOMES = ("wins", "draws", "losses")
OPPONENTS_REWARD = "opponent_reward"
AGENTS_REWARD = "reward_of_"
_MOST_AGENTS_NAMED = 32


def score(
    tallies: Mapping[Any, EpisodeStatistics],
    seats: Collection[Any],
    mapping: PolicyMapping,
    steps: int,
) -> Finished:
    """The reward and the env's measures are means over the learners that took part.

    Against opponents, it has won if none earned more and some earned less.
    """
    ours = [tally.so_far() for agent, tally in tallies.items() if agent in seats]
    reward = fmean([own.reward for own in ours] or [0.0])
    keys = dict.fromkeys(key for own in ours for key in own.info)
    info = {key: fmean(own.info.get(key, 0.0) for own in ours) for key in keys}
    if mapping.is_competitive and mapping.others:
        theirs = [tally.reward for agent, tally in tallies.items() if agent not in seats] or [0.0]
        outcome = 2 if max(theirs) > reward else 1 if min(theirs) == reward else 0
        info |= {name: float(index == outcome) for index, name in enumerate(OUTCOMES)}
        info[OPPONENTS_REWARD] = fmean(theirs)
    for agent in sorted(tallies, key=str) if len(tallies) <= _MOST_AGENTS_NAMED else ():
        if agent in seats or not mapping.takes_turns:
            info[f"{AGENTS_REWARD}{agent}"] = tallies[agent].reward
    return Finished(0, reward, steps, info)
