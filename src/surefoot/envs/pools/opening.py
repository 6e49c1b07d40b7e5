"""Opening the right kind of pool for a source of envs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.exits import close_env, refusing_exit
from surefoot.envs.compatibility.time_limits import FallbackTimeLimit, has_time_limit
from surefoot.envs.multi_agent.game import game_in
from surefoot.envs.multi_agent.policy_mapping import MappingFactory, map_agents
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.pools.vector import VectorPool
from surefoot.envs.source import EnvSource
from surefoot.envs.wrappers.proposing import proposing


class SecondCopyError(InputError):
    """An env could be made, but not once more."""

    def __init__(self, cause: BaseException | str) -> None:
        if isinstance(cause, BaseException):  # It is text once it has been pickled.
            cause = (
                f"Making another copy of the env failed ({type(cause).__name__}: {cause}). If it "
                "can exist only once, as with a port or a licence, free that in its close(), set "
                "n_envs=1, and set eval.every to 0, or to steps to evaluate only at the end."
            )
        super().__init__(cause)


class SameEnvError(InputError):
    """A factory gave one env where several were needed."""


def open_pool(
    source: EnvSource,
    n_envs: int,
    reductions: Mapping[str, str],
    wrap_first: Callable[[gym.Env], gym.Env] | None = None,
    make_mapping: MappingFactory = map_agents,
    last_resort: int | None = None,
) -> Pool:
    """`n_envs` envs, or as many as a live env has. `wrap_first` is for watching the first.

    `make_mapping` says who plays what, if they turn out to be games of several agents.
    Evaluation gives `last_resort`: the steps at which to cut an episode that has no time limit.
    """
    owns_envs = not source.is_single_object
    with refusing_exit(), ExitStack() as on_failure:
        vector = source.vector(n_envs, caller_cuts=last_resort is not None)
        if vector is None:
            envs = _make_envs(source, n_envs, on_failure) if owns_envs else [source.make()]
        elif type(vector) is SyncVectorEnv:
            # Stepping its envs ourselves gives true final states and exact resume.
            envs = list(map(source.limited, vector.envs))
            _check_distinct(envs, on_failure)
        else:
            return _vector_pool(source, vector, reductions, last_resort)
        mapping = make_mapping(envs[0]) if (game := game_in(envs[0])) else None
        if game and game.wrap and mapping and not mapping.teams:
            source.own_spaces = game.spaces[mapping.learners[0]]
        if source.rule and not mapping:
            envs = [proposing(env, source.rule) for env in envs]
        if last_resort:
            envs = [x if has_time_limit(x) else FallbackTimeLimit(x, last_resort) for x in envs]
        if wrap_first:
            envs[0] = wrap_first(envs[0])
        pool = (
            MultiAgentList(envs, mapping, reductions, owns_envs=owns_envs)
            if mapping
            else EnvList(envs, reductions, owns_envs=owns_envs)
        )
        pool.step_time = source.settings.step_time
        on_failure.pop_all()
    return pool


def _make_envs(source: EnvSource, n_envs: int, on_failure: ExitStack) -> list[gym.Env]:
    envs: list[gym.Env] = []
    for _ in range(n_envs):
        try:
            envs.append(source.make())
        except Exception as error:
            if envs:
                raise SecondCopyError(error) from error
            raise
        on_failure.callback(close_env, envs[-1])
        _check_distinct(envs, on_failure)
    return envs


def _check_distinct(envs: list[gym.Env], on_failure: ExitStack) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        on_failure.pop_all()  # That env is the user's own, so it stays open.
        raise SameEnvError(
            "The factory gave the same env twice. Let it make a new one at each call, "
            "or set n_envs=1."
        )


def _vector_pool(
    source: EnvSource, envs: VectorEnv, reductions: Mapping[str, str], last_resort: int | None
) -> VectorPool:
    if source.rule:
        raise InputError(
            "improve runs its rule beside each env, and cannot reach inside this vector env. "
            "Give an id or a factory of single envs."
        )
    settings = source.settings
    pool = VectorPool(envs, reductions, settings.autoreset, owns_envs=not source.is_single_object)
    pool.step_time = settings.step_time
    if settings.max_episode_steps:
        pool.cut_at(settings.max_episode_steps, is_last_resort=False)
    elif last_resort and not has_time_limit(envs):
        pool.cut_at(last_resort, is_last_resort=True)
    return pool
