"""From the `agents` settings to a game's cast, in training and in evaluation."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.contests import is_competitive
from surefoot.envs.multi_agent.opponents import ByPolicy, ByRule, Mind, Opponents, Past
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping, map_agents, state_size_of
from surefoot.envs.multi_agent.settings import (
    AgentsSettings,
    is_in_memory,
    kind_of_others,
    policies_in_memory,
)
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.native.actor import PolicyStep
from surefoot.native.machine_function import NativeFunction
from surefoot.policy.policy import Trained, inside, load
from surefoot.policy.runner import programs_of
from surefoot.settings.trust import check_trust


def for_training(agents: AgentsSettings, trust: bool, env: gym.Env) -> PolicyMapping:
    """A `MappingFactory`, once it has its first arguments. `Past` opponents have no network yet."""
    others = Past() if kind_of_others(agents.others) == "past" else _named(agents, trust)
    state_size = state_size_of(env) if agents.central_critic else 0
    mapping = map_agents(env, agents.learn, others, _competes(agents, env), state_size)
    if others and not mapping.others:
        raise InputError("agents.others has nobody to play: the env has one agent. Remove it.")
    return mapping


def for_evaluation(
    agents: AgentsSettings,
    trust: bool,
    env: gym.Env,
    rival: Trained | Rule | None = None,
    greedy: bool = True,
    is_named: bool = True,
) -> PolicyMapping:
    """The same with others that never change. In a competitive game, any `rival` is the opponent.

    A stored rule needs `trust`, unless it `is_named` anew.
    """
    competes = _competes(agents, env)
    if competes and rival:
        return map_agents(env, agents.learn, _others(rival, greedy), competes)
    check_trust({"agents": vars(agents)}, ["agents.others"], (), trust or is_named)
    others = _named(agents, trust) or (Opponents() if competes else None)
    return map_agents(env, agents.learn, others, competes)


def bind_opponents(mapping: PolicyMapping | None, bound: BoundAlgorithm) -> None:
    """Give opponents that are the learner's past policies its network, once that is known."""
    if mapping and isinstance(mapping.others, Past):
        mapping.others.mind = mind_of(bound)


def mind_of(bound: BoundAlgorithm, greedy: bool = False) -> Mind:
    """A native actor can be sent to a worker as it is."""
    actor = _actor(bound, greedy)
    is_native = isinstance(actor.function, NativeFunction)
    return Mind(bound.spaces.to_data(), actor if is_native else partial(_actor, bound, greedy))


def _actor(bound: BoundAlgorithm, greedy: bool) -> PolicyStep:
    return programs_of(bound).actor(1, greedy)


def _competes(agents: AgentsSettings, env: gym.Env) -> bool:
    return is_competitive(env) if agents.competitive is None else agents.competitive


def _named(agents: AgentsSettings, trust: bool) -> Opponents | None:
    name: Any = agents.others
    if name is None or kind_of_others(name) == "past":
        return None
    if kind_of_others(name) != "run":
        return _others(Rule(find_rule(name)))
    if is_in_memory(name) and name not in policies_in_memory:
        raise InputError(
            "agents.others was a policy in memory, and is gone. Give it again, or its file."
        )
    try:
        return _others(inside(policies_in_memory.get(name) or load(name, trust=trust)))
    except InputError as error:
        raise InputError(
            f"agents.others must be random, past, file.py:function or a run. {error}"
        ) from None


def _others(who: Trained | Rule, greedy: bool = False) -> Opponents:
    if isinstance(who, Rule):
        return ByRule(who) if who.function else Opponents()
    return ByPolicy(mind_of(who.bound, greedy), who.bound.weight_bundle.join(who.weights, np))
