"""Opening a run's training envs, and filling in the settings that only an open env can decide."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import gymnasium as gym
import numpy as np

from surefoot.algorithms.registry import is_offline
from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.compiled.protocol import JaxEnv
from surefoot.envs.compiled.wrappers import why_not_compiled
from surefoot.envs.kinds import NO_SIMULATOR, has_simulator
from surefoot.envs.multi_agent.policy_mapping import MappingFactory, PolicyMapping
from surefoot.envs.names import names_in
from surefoot.envs.pools.global_generators import GlobalDraws
from surefoot.envs.pools.notices import (
    SMALL_CODES,
    check_observations_can_be_repeated,
    fitted_actions,
    holds_small_codes,
    notices,
)
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.actions.codec import RandomActions
from surefoot.envs.spaces.actions.masks import with_held
from surefoot.kit import Episodes, Spaces
from surefoot.policy.mapping import for_training
from surefoot.policy.watching import Watch
from surefoot.rollout.host.loop import env_seed
from surefoot.settings.combinations import check_agents
from surefoot.settings.schema import RunSettings
from surefoot.training.table_sizes import with_max_rows

logger = logging.getLogger("surefoot")

Envs = Pool | JaxEnv
"""What a run trains on: a pool of Python envs, or the one env that the compiled loop batches."""
Notify = Callable[[str], None]
_STEPS_TO_TIME = 3


def open_envs(
    settings: RunSettings,
    source: EnvSource,
    watch: Watch,
    stack: ExitStack,
    notify: Notify,
    trust: bool,
    is_resumed: bool,
) -> tuple[RunSettings, Envs]:
    """The settings, with all that was left to the env filled in; and envs that `stack` closes."""
    source.rule = Rule(find_rule(settings.improve)) if settings.improve else None
    draws = GlobalDraws(notify)
    with draws.watching():
        envs: Envs | None = _compiled_env(settings, source, watch)
    if envs is None:
        settings, envs = _open_pool(settings, source, watch, stack, draws, trust)
    settings = _with_agents_and_channels(envs, settings, notify)
    _check(envs, settings, notify, is_resumed)
    names_in(source, envs.observation_space)  # Names that do not fit are refused now.
    return settings if is_resumed else _with_sizes(envs, source, settings), envs


@contextmanager
def one_env(settings: RunSettings) -> Iterator[tuple[RunSettings, Pool]]:
    """Like `open_envs`, for looking at the env that the settings name, and not training on it."""
    source, make_mapping = EnvSource(settings.env), _mapping_factory(settings, trust=False)
    with closing(source), closing(open_pool(source, 1, {}, make_mapping=make_mapping)) as pool:
        settings = _with_agents_and_channels(pool, settings, logger.debug)
        yield _with_sizes(pool, source, settings), pool


def mapping_of(envs: Envs) -> PolicyMapping | None:
    """Who plays what, if the env has several agents."""
    return envs.mapping if isinstance(envs, Pool) else None


def seconds_per_step(source: EnvSource, total: float | None) -> float:
    """The quickest of a few random steps, for a run that is about to take many. 0 if unknown."""
    env, times = source.peek(), []
    if isinstance(env, gym.Env) and has_simulator(env):
        with suppress(Exception):  # Training will meet the same fault, and explain it.
            actions, random = RandomActions(env.action_space, total), np.random.default_rng(0)
            observation, mask = (reader := EnvReader(env)).begin(0)
            for _ in range(_STEPS_TO_TIME):
                action = actions.draw(random, with_held(mask, observation))
                began = time.perf_counter()
                observation, mask, _, terminated, truncated, _ = reader.advance(action)
                times.append(time.perf_counter() - began)
                if terminated or truncated:
                    break
    return min(times, default=0.0)


def _open_pool(
    settings: RunSettings,
    source: EnvSource,
    watch: Watch,
    stack: ExitStack,
    draws: GlobalDraws,
    trust: bool,
) -> tuple[RunSettings, Pool]:
    """The pool, and settings with its true size. With workers, it is one env to look at."""
    n_envs = settings.env.n_envs
    if settings.workers or settings.ray:
        from surefoot.rollout.workers.planning import plan_workers

        watch.check_attached()
        settings, n_envs = plan_workers(settings, source), 1
    make_mapping, attach = _mapping_factory(settings, trust), watch.attach if watch else None
    with draws.watching():
        pool = open_pool(source, n_envs, settings.log.info, attach, make_mapping)
    stack.callback(pool.close)
    if settings.workers:
        return settings, pool
    watch.check_attached()
    pool.global_draws = draws
    return settings.changed(env={"n_envs": pool.size}), pool


def _compiled_env(settings: RunSettings, source: EnvSource, watch: Watch) -> JaxEnv | None:
    """The env for the compiled loop, if the run can use that loop."""
    backend, limit = settings.env.backend, settings.env.max_episode_steps
    if backend == "gymnasium":
        return None
    env = source.compiled()
    if env is None:
        obstacle = "this env has no compiled twin, or kwargs have changed it"
    elif reason := why_not_compiled(env, settings.env.wrappers):
        obstacle = reason
    elif watch:
        obstacle = "only the real env can be rendered"
    elif settings.improve or settings.hindsight or is_offline(settings.algorithm):
        obstacle = "improve, hindsight, and learning from data alone, run on the host"
    elif settings.workers or settings.ray:
        obstacle = "workers run the host loop"
    elif isinstance(settings.algorithm.experience(), Episodes) and not (
        limit or env.max_episode_steps
    ):
        obstacle = "whole episodes need a time limit (env.max_episode_steps)"
    else:
        is_changed = limit is not None or settings.log.info or settings.env.wrappers
        if is_changed and source.has_twin and backend == "auto":
            return None
        return source.with_compiled_wrappers(env)
    if backend == "compiled":
        raise InputError(f"env.backend cannot be 'compiled': {obstacle}. Use 'auto'.")
    return None


def _with_agents_and_channels(envs: Envs, settings: RunSettings, notify: Notify) -> RunSettings:
    """Fill in what only an open env can tell: how agents are grouped, and what is a picture."""
    mapping = mapping_of(envs)
    check_agents(settings, mapping)
    if mapping:
        settings = settings.changed(agents={"competitive": mapping.is_competitive})
    if mapping and mapping.teams:
        policies = {team: tuple(map(str, agents)) for team, agents in mapping.teams.items()}
        return settings.changed(agents={"policies": policies})
    # A grid of codes is no picture, unless a network was chosen, or trained, to read it so.
    network = settings.network
    if settings.env.channels != "auto" or network.cnn != "auto" or network.custom or network.layers:
        return settings
    if not holds_small_codes(envs, Spaces(envs.observation_space, envs.action_space).observation):
        return settings
    notify(SMALL_CODES)
    return settings.changed(env={"channels": "none"})


def _with_sizes(envs: Envs, source: EnvSource, settings: RunSettings) -> RunSettings:
    """Fill in whether masks are joint, and tables' rows. Teams have no one answer to either."""
    if settings.agents.policies:
        return settings
    if not is_offline(settings.algorithm) or settings.eval.every:  # Or else no env is ever reset.
        seed = env_seed(settings.seed, step=0, env=0)
        settings = settings.changed(actions=fitted_actions(envs, settings.actions, seed))
    return with_max_rows(settings, source, envs)


def _check(envs: Envs, settings: RunSettings, notify: Notify, is_resumed: bool) -> None:
    """Refuse envs that cannot be trained on, and say what is odd about the rest."""
    if not is_resumed:
        check_observations_can_be_repeated(envs)
    for notice in notices(envs):
        notify(notice)
    if isinstance(envs, Pool) and not (is_offline(settings.algorithm) or has_simulator(envs.first)):
        raise InputError(NO_SIMULATOR)


def _mapping_factory(settings: RunSettings, trust: bool) -> MappingFactory:
    return partial(for_training, settings.agents, trust, total=settings.actions.total)
