"""Refusing data, rules, limits, hindsight and several agents where they would mean nothing."""

import math

from surefoot.algorithms.registry import algorithm_name, is_offline
from surefoot.core.errors import InputError
from surefoot.core.naming.rules import RANDOM
from surefoot.envs.durations import LARGEST_GAMMA
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD, OUTCOMES
from surefoot.kit import Dataset, Replay
from surefoot.kit.experience import group_size_of
from surefoot.settings.calls import check_calls, rollout_steps
from surefoot.settings.data import DataSettings, kind_of
from surefoot.settings.schema import RunSettings

_LAST_STEP = 2**31 - 1


def check_combination(settings: RunSettings) -> None:
    """Refuse settings that cannot go with the algorithm, or with each other."""
    algorithm, name = settings.algorithm, algorithm_name(type(settings.algorithm))
    check_step_time(settings)
    _check_length(settings)
    check_calls(settings)
    if settings.improve:
        _check_improve(settings)
    if settings.data.source is None and settings.data != DataSettings():
        raise InputError(
            "The data's settings are given, but not the data. Set data.source (--data)."
        )
    if is_offline(algorithm):
        if settings.data.source is None:
            raise InputError(
                f"{name} learns from data. Give a log, minari:ID, a rule or a run (data=, --data)."
            )
        for_acting = {
            "limits": settings.limits,
            "hindsight": settings.hindsight,
            "workers": settings.workers,
            "ray": settings.ray,
            "max_episodes": settings.max_episodes,
            "target_reward": settings.target_reward is not None,
        }
        if found := [key for key, is_given in for_acting.items() if is_given]:
            raise InputError(
                f"{name} steps no env, so it cannot use {found[0]}. Remove that, or give the data "
                "to an algorithm that learns by acting, such as ppo or sac."
            )
    if is_distilled(settings) and settings.max_calls:
        raise InputError(
            f"{name} keeps playing the env to learn from a policy, so it cannot keep to max_calls. "
            "Remove that, or give a log of the policy's play (eval --trace) as the data."
        )
    if not algorithm.has_network and (settings.data.source or settings.limits):
        raise InputError(f"{name} has no network, which data and limits need. Use dqn.")
    if not algorithm.has_network and settings.actions.ordered:
        raise InputError(f"{name} has no network, which actions.ordered shapes. Remove it.")
    if settings.hindsight and not isinstance(algorithm.experience(), Replay):
        raise InputError(
            f"hindsight changes what is replayed, and {name} has no replay. Use dqn or sac."
        )
    if settings.hindsight and settings.env.randomize:
        raise InputError(
            "hindsight cannot go with env.randomize, since it asks one env what other goals pay, "
            "and each episode has its own. Draw the values in the env's reset."
        )
    if settings.hindsight and settings.limits:
        raise InputError(
            "hindsight cannot go with limits, since nothing says what a step would have cost with "
            "another goal. Put that cost in the reward instead."
        )


def is_distilled(settings: RunSettings) -> bool:
    """Whether a policy in `data` labels the run's own play, which takes learning by imitation."""
    needs = settings.algorithm.experience()
    is_cloning = isinstance(needs, Dataset) and not needs.needs_rewards
    return is_cloning and kind_of(settings.data.source) == "policy"


def _check_length(settings: RunSettings) -> None:
    """Refuse a run whose last rollout would end beyond what the step counter holds."""
    rollout = rollout_steps(settings)
    if (last := math.ceil((settings.steps or 1) / rollout) * rollout) > _LAST_STEP:
        raise InputError(
            f"In whole rollouts of {rollout:,} steps, this run would end at step {last:,}, and "
            f"steps are counted only up to {_LAST_STEP:,}. Lower steps, n_steps or n_envs."
        )


def _check_improve(settings: RunSettings) -> None:
    name = algorithm_name(type(settings.algorithm))
    if settings.improve == RANDOM:
        raise InputError("improve needs a rule of your own, and random play is none. Remove it.")
    if is_offline(settings.algorithm) or not settings.algorithm.has_network:
        raise InputError(
            f"{name} cannot improve a rule: that takes a network, which learns by acting. Use ppo, "
            "sac or dqn."
        )
    clashes = [
        ("data", settings.data.source, "logged steps lack the rule's proposals"),
        (
            "hindsight",
            settings.hindsight,
            "the rule would have proposed otherwise for another goal",
        ),
        ("eval.steps", settings.eval.steps, "the rule must be beaten on whole episodes"),
    ]
    for key, is_given, reason in clashes:
        if is_given:
            raise InputError(f"improve cannot go with {key}, since {reason}. Remove one of them.")


def check_step_time(settings: RunSettings) -> None:
    """Refuse a γ that float32 would round to another horizon."""
    if settings.env.step_time and LARGEST_GAMMA < settings.algorithm.gamma < 1:
        raise InputError(
            f"gamma={settings.algorithm.gamma} is too near 1 for 32-bit floats. Let the env give "
            f"info['{settings.env.step_time}'] in a larger unit, such as hours for seconds, so "
            f"that gamma is at most {LARGEST_GAMMA}."
        )


def check_agents(settings: RunSettings, mapping: PolicyMapping | None) -> None:
    """Refuse settings that do not fit the env's agents. Only a PettingZoo env has a `mapping`."""
    name = algorithm_name(type(settings.algorithm))
    metric = settings.eval.metric
    is_outcome = metric in OUTCOMES and metric not in settings.log.info
    if is_outcome and not (mapping and mapping.is_competitive):
        raise InputError(
            f"eval.metric is '{metric}', which only agents that compete have. To use a key of the "
            "env's info, add it to log.info."
        )
    if mapping is None:
        if settings.agents.are_given:
            raise InputError(
                "The settings under 'agents' are for a PettingZoo env, and this env has one agent. "
                "Remove them."
            )
        return
    if is_offline(settings.algorithm) or not settings.algorithm.has_network:
        raise InputError(f"{name} cannot train on a PettingZoo env. Use ppo, dqn or sac.")
    for_one_agent = {
        "data": settings.data.source,
        "improve": settings.improve,
        "hindsight": settings.hindsight,
        "group_size": group_size_of(settings.algorithm.experience()) > 1,
        "env.step_time": settings.env.step_time,
    }
    for key, value in for_one_agent.items():
        if value:
            raise InputError(
                f"{key} is for envs of one agent, and this is a PettingZoo env. Remove that, or "
                "wrap the env in a gymnasium.Env that plays the other agents."
            )
    if settings.target_reward is not None and mapping.is_competitive and not mapping.opponents:
        raise InputError(
            "target_reward cannot end self-play, in which one side's gain is the other's loss. "
            "Remove it, or set agents.others to a fixed opponent."
        )
    if mapping.teams:
        _check_teams(settings, mapping)


def _check_teams(settings: RunSettings, mapping: PolicyMapping) -> None:
    clashes = [
        ("workers", settings.workers, "a worker acts with one network"),
        ("agents.others=past", mapping.faces_its_past, "teams face each other as they are"),
        ("env.names", settings.env.names, "each team has observations of its own"),
    ]
    for key, is_given, reason in clashes:
        if is_given:
            raise InputError(
                f"{key} cannot go with a policy for each team ({', '.join(mapping.teams):.200}), "
                f"since {reason}. Remove it, or train one team at a time with agents.learn."
            )
    is_by_team = settings.eval.metric.startswith(AGENTS_REWARD)
    if is_by_team and settings.eval.episodes < len(mapping.teams):
        raise InputError(
            f"eval.metric is one team's reward, and {len(mapping.teams)} teams may take turns to "
            "be evaluated. Set eval.episodes to at least that."
        )
