"""The weights of several teams as one tree, which a run keeps and stores as it would any others."""

from collections.abc import Mapping

from surefoot.kit.maths.arrays import PyTree
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights

BoundTeams = dict[str, BoundAlgorithm]
"""The algorithm, fitted to each team's spaces. Without teams, there is one with an empty name."""


def join_teams(teams: Mapping[str, Weights]) -> Weights:
    """Weights in which each field is a dict by team."""
    if "" in teams:
        return teams[""]
    normalisers: PyTree = {name: team.normaliser for name, team in teams.items()}
    return Weights({name: team.policy for name, team in teams.items()}, normalisers)


def team_weights(weights: Weights, team: str) -> Weights:
    """The inverse of `join_teams`, for one team."""
    normalisers: PyTree = weights.normaliser
    return Weights(weights.policy[team], normalisers[team]) if team else weights


def weight_shapes(teams: BoundTeams) -> Weights:
    """The shapes of all the teams' weights, joined."""
    return join_teams({name: bound.weight_shapes for name, bound in teams.items()})
