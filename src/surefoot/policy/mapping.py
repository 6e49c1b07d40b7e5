"""From the `agents` settings to a `PolicyMapping`, in training and in evaluation."""

from functools import partial

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.contests import is_competitive
from surefoot.envs.multi_agent.game import game_beneath
from surefoot.envs.multi_agent.opponents import Opponents, RandomOpponents, RuleOpponents
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping, map_agents, state_size_of
from surefoot.envs.multi_agent.settings import (
    AgentsSettings,
    is_in_memory,
    kind_of_others,
    policies_in_memory,
)
from surefoot.envs.multi_agent.teams import find_teams
from surefoot.envs.wrappers.chain import wrapper_chain
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.native.machine_function import NativeFunction
from surefoot.native.policy_step import PolicyStep
from surefoot.policy.policy import load, whole
from surefoot.policy.programs import acting_device, programs_of
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.rollout.opponents import (
    OpponentNetwork,
    PastOpponents,
    PolicyOpponents,
    TeamOpponents,
)
from surefoot.settings.trust import check_trust


def for_training(
    agents: AgentsSettings, trust: bool, env: gym.Env, total: float | None = None
) -> PolicyMapping:
    """Which of an env's agents learn, and who plays the rest. Past opponents need binding."""
    is_past = kind_of_others(agents.others) == "past"
    past = PastOpponents(total, game_beneath(env).wrap)
    opponents = past if is_past else _named(agents, trust, total)
    state_size = state_size_of(env) if agents.central_critic else 0
    competes = _competes(agents, env, total)
    mapping = map_agents(
        env, agents.learners, opponents, competes, state_size, total, agents.policies
    )
    if opponents and not mapping.opponents:
        raise InputError("agents.others has nobody to play: the env has one agent. Remove it.")
    return mapping


def for_evaluation(
    agents: AgentsSettings,
    trust: bool,
    env: gym.Env,
    rival: Trained | Rule | None = None,
    greedy: bool = True,
    is_named: bool = True,
    total: float | None = None,
) -> PolicyMapping:
    """Which agents are evaluated, and who plays the rest. In a contest, any `rival` does.

    A stored rule needs `trust`, unless it `is_named` anew. Random play keeps the `total`.
    """
    competes = _competes(agents, env, total)
    if competes and rival:
        opponents: Opponents | None = _as_opponents(rival, total, greedy)
    else:
        check_trust({"agents": vars(agents)}, ["agents.others"], (), trust or is_named)
        opponents = _named(agents, trust, total) or (RandomOpponents(total) if competes else None)
    return map_agents(env, agents.learners, opponents, competes, 0, total, agents.policies)


def bind_opponents(mapping: PolicyMapping | None, bound: BoundAlgorithm) -> None:
    """Give opponents that are the learner's past policies its network, once that is known."""
    if mapping and isinstance(mapping.opponents, PastOpponents):
        mapping.opponents.network = _network(bound, greedy=False)


def _network(bound: BoundAlgorithm, greedy: bool) -> OpponentNetwork:
    """A native step can be sent to a worker as it is."""
    make_step = partial(_policy_step, bound, greedy)
    is_native = isinstance(make_step().function, NativeFunction)
    return OpponentNetwork(bound.spaces.to_data(), make_step() if is_native else make_step, greedy)


def _policy_step(bound: BoundAlgorithm, greedy: bool) -> PolicyStep:
    return programs_of(bound).policy_step(acting_device(), 1, greedy)


def _competes(agents: AgentsSettings, env: gym.Env, total: float | None) -> bool:
    if agents.competitive is not None:
        return agents.competitive
    teams = find_teams(game_beneath(env), agents.learners, agents.policies)
    return is_competitive(env, total, teams)


def _named(agents: AgentsSettings, trust: bool, total: float | None) -> Opponents | None:
    name = agents.others
    if name is None or kind_of_others(name) == "past":
        return None
    if kind_of_others(name) != "run":
        return _as_opponents(Rule(find_rule(name)), total)
    if is_in_memory(name) and name not in policies_in_memory:
        raise InputError(
            "agents.others was a policy in memory, and is gone. Give it again, or its file."
        )
    try:
        return _as_opponents(whole(policies_in_memory.get(name) or load(name, trust=trust)), total)
    except InputError as error:
        raise InputError(
            f"agents.others must be random, past, file.py:function or a run. {error}"
        ) from None


def _as_opponents(who: Trained | Rule, total: float | None, greedy: bool = False) -> Opponents:
    if isinstance(who, Rule):
        return RuleOpponents(who) if who.function else RandomOpponents(total)
    if not who.teams:
        return _policy_opponents(who, greedy)
    teams = [
        (own.settings.agents.learn, _policy_opponents(own, greedy)) for own in who.teams.values()
    ]
    return TeamOpponents({agent: own for agents, own in teams for agent in agents})


def _policy_opponents(who: Trained, greedy: bool) -> PolicyOpponents:
    weights = who.bound.weight_bundle.join(who.weights, np)
    # One that was trained on an env of one agent had its wrappers around that env.
    wrappers = acting_wrappers(who) if who.settings.agents.are_given else []
    check_trust({"env": {"wrappers": wrappers}}, ["env.wrappers"], (), who.trust)
    wrap = wrapper_chain(wrappers) if wrappers else None
    return PolicyOpponents(_network(who.bound, greedy), weights, wrap)
