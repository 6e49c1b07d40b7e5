"""Opening the right kind of pool for a source of envs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.exits import close_env, refusing_exit
from surefoot.envs.compatibility.time_limits import LastResort, has_time_limit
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
    owns_envs, settings = not source.is_single_object, source.settings
    with refusing_exit(), ExitStack() as on_failure:
        vector = source.vector(n_envs, caller_cuts=last_resort is not None)
        if vector is not None and type(vector) is not SyncVectorEnv:
            if source.rule:
                raise InputError(
                    "improve runs its rule beside each env, and cannot reach inside this vector "
                    "env. Give an id or a factory of single envs."
                )
            batch = VectorPool(vector, reductions, settings.autoreset, owns_envs=owns_envs)
            batch.step_time = settings.step_time
            if settings.max_episode_steps:
                batch.cut_at(settings.max_episode_steps, is_last_resort=False)
            elif last_resort and not has_time_limit(vector):
                batch.cut_at(last_resort, is_last_resort=True)
            return batch
        # Stepping a SyncVectorEnv's envs ourselves gives true final states and exact resume.
        envs = [] if vector is None else list(map(source.limited, vector.envs))
        while vector is None and len(envs) < (n_envs if owns_envs else 1):
            try:
                envs.append(source.make())
            except Exception as error:
                if envs:
                    raise SecondCopyError(error) from error
                raise
            if len({id(env.unwrapped) for env in envs}) < len(envs):
                break
            if owns_envs:
                on_failure.callback(close_env, envs[-1])
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            on_failure.pop_all()  # It is the user's own.
            raise SameEnvError(
                "The factory gave the same env twice. Let it make a new one at each call, "
                "or set n_envs=1."
            )
        mapping = make_mapping(envs[0]) if (game := game_in(envs[0])) else None
        if game and game.wrap and mapping and not mapping.teams:
            source.own_spaces = game.spaces[mapping.learners[0]]
        if source.rule and not mapping:
            envs = [proposing(env, source.rule) for env in envs]
        if last_resort:
            envs = [env if has_time_limit(env) else LastResort(env, last_resort) for env in envs]
        if wrap_first:
            envs[0] = wrap_first(envs[0])
        pool = (
            MultiAgentList(envs, mapping, reductions, owns_envs=owns_envs)
            if mapping
            else EnvList(envs, reductions, owns_envs=owns_envs)
        )
        pool.step_time = settings.step_time
        on_failure.pop_all()
    return pool
