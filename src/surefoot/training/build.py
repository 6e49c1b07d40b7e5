"""Opening a run's envs, and choosing its device and its loop."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.algorithms.registry import algorithm_name, is_offline
from surefoot.core.errors import InputError
from surefoot.envs.compiled.protocol import JaxEnv
from surefoot.envs.goals import find_goals
from surefoot.envs.kinds import NO_SIMULATOR, has_simulator
from surefoot.envs.multi_agent.opponents import Past
from surefoot.envs.multi_agent.policy_mapping import MappingFactory, PolicyMapping
from surefoot.envs.multi_agent.pool import MultiAgentList
from surefoot.envs.pools.global_generators import GlobalDraws
from surefoot.envs.pools.notices import (
    SMALL_CODES,
    check_observations_can_be_repeated,
    holds_small_codes,
    notices,
)
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.images import is_board
from surefoot.kit import Episodes, Spaces
from surefoot.kit.networks.torso import has_central_critic
from surefoot.learning.bound_algorithm import BoundAlgorithm, bind
from surefoot.learning.compute.devices import device_name, find_device, on_device
from surefoot.learning.guidance.choice import guidance_for
from surefoot.learning.learners.choice import learning_for
from surefoot.policy.mapping import for_training, mind_of
from surefoot.policy.watching import Watch
from surefoot.rollout.compiled.loop import CompiledLoop
from surefoot.rollout.dataset import DatasetLoop
from surefoot.rollout.history import History
from surefoot.rollout.host.loop import HostLoop
from surefoot.rollout.loop import Loop
from surefoot.runs.logs.weights_and_biases import import_wandb
from surefoot.settings.combinations import check_agents, check_combination
from surefoot.settings.schema import RunSettings
from surefoot.training.evaluation_envs import EvaluationEnvs, TrainingEnvs, plan_evaluation

logger = logging.getLogger("surefoot")
_ON_A_TWIN = ", on the env's compiled twin (backend=gymnasium trains on the real one)"


@dataclass(frozen=True)
class RunParts:
    """The parts of a run, checked and ready to start."""

    settings: RunSettings  # With all that was left to the env filled in.
    history: History
    bound: BoundAlgorithm
    loop: Loop
    source: EnvSource
    pool: Pool | None  # The training envs, if they are Python's and in this process.
    evaluation_envs: EvaluationEnvs | None
    watch: Watch
    device: str
    backend: str  # In words, for the user. Empty if no env is stepped.
    mapping: PolicyMapping | None  # If the env has several agents.


@contextmanager
def build_run(
    settings: RunSettings,
    env: Any = None,
    eval_env: Any = None,
    source: EnvSource | None = None,
    render: bool = False,
    notify: Callable[[str], None] = logger.warning,
    trust: bool = False,
    is_resumed: bool = False,
) -> Iterator[RunParts]:
    """Build a run's parts on its device, and close them after. `env` is given if it has no id.

    `notify` is told whatever the user should know about the env.
    """
    check_combination(settings)
    offline = is_offline(settings.algorithm)
    with ExitStack() as stack:
        device = find_device(settings.device)
        stack.enter_context(on_device(device))
        source = source or EnvSource(settings.env, env)
        stack.callback(source.close)
        if "wandb" in settings.log.to:
            import_wandb()
        watch = Watch(video=bool(settings.log.video_every), window=render)
        stack.callback(watch.finish)
        draws = GlobalDraws(notify)
        with draws.watching():
            compiled = _compiled_env(settings, source, watch)
        if render:  # Stored, so that the run resumes in the same loop without a window.
            settings = settings.changed(env={"backend": "gymnasium"})
        in_workers = bool(settings.workers or settings.ray)
        if in_workers:
            from surefoot.rollout.workers.planning import open_worker_loop, plan_workers

            watch.check_attached()
            settings = plan_workers(settings, source)
        # With workers, one env is made here only to read its spaces.
        n_envs = 1 if in_workers else settings.env.n_envs
        with draws.watching():
            opening = n_envs, settings.log.info, watch.attach, _mapping_factory(settings, trust)
            pool = None if compiled else open_pool(source, *opening)
        envs: Any = compiled or pool
        if pool:
            stack.callback(pool.close)
        mapping = pool.mapping if isinstance(pool, MultiAgentList) else None
        settings = _with_mapping(settings, envs)
        if not is_resumed:
            check_observations_can_be_repeated(envs)
        for notice in notices(envs):
            notify(notice)
        settings = _with_channels(settings, envs, notify)
        if pool and not (offline or has_simulator(pool.first)):
            raise InputError(NO_SIMULATOR)
        goals = (
            find_goals(envs.first, _spaces(settings, envs).observation)
            if settings.hindsight
            else None
        )
        if in_workers:
            pool = None
            if settings.env.n_envs > 1 and not goals:  # Hindsight asks it what other goals pay.
                envs.close()
        elif pool:
            pool.global_draws = draws
            settings = settings.changed(env={"n_envs": pool.size})
        watch.check_attached()
        bound = _bind(settings, envs, goals.info_keys if goals else ())
        settings = settings.changed(network=bound.setup.network)
        if mapping and isinstance(mapping.others, Past):
            mapping.others.mind = mind_of(bound)
        history = History(settings)
        if settings.network.custom:
            _check_differentiable(bound, envs_on_host=not compiled)
        loop: Loop
        if compiled:
            loop = CompiledLoop(bound, compiled, settings, history)
            backend = "the compiled loop" + source.has_twin * _ON_A_TWIN
        elif in_workers:
            loop = open_worker_loop(bound, source, settings, history, goals, mapping)
            backend = f"{settings.workers} workers"
        elif offline:
            loop, backend = DatasetLoop(bound, settings.seed, history), ""
        else:
            loop, backend = HostLoop(bound, envs, settings.seed, history, goals), "the host loop"
        stack.callback(loop.close)
        # A lone worker's env may exist only once, so ours stands in for it until this is settled.
        stand_in = envs if in_workers and settings.env.n_envs == 1 else None
        training = TrainingEnvs(loop, pool or stand_in)
        evaluation = plan_evaluation(
            settings, bound, source, eval_env, training, stack, notify, trust, is_resumed
        )
        if stand_in and (not goals or (evaluation and evaluation.only_at_end)):
            stand_in.close()
        where = device_name(device), backend
        yield RunParts(
            settings, history, bound, loop, source, pool, evaluation, watch, *where, mapping
        )


def completed(settings: RunSettings, env: Any = None) -> tuple[RunSettings, tuple[str, ...]]:
    """`settings` with what is left to their env filled in, if they name one; and `env_kinds`."""
    if settings.env.id is None and env is None:
        return settings, ()
    source = EnvSource(settings.env, env)
    with closing(open_pool(source, 1, {}, make_mapping=_mapping_factory(settings, False))) as envs:
        settings = _with_channels(_with_mapping(settings, envs), envs, logger.debug)
        bound = _bind(settings, envs)
        return settings.changed(network=bound.setup.network), env_kinds(settings, bound.spaces)


def _with_mapping(settings: RunSettings, envs: Any) -> RunSettings:
    mapping = envs.mapping if isinstance(envs, MultiAgentList) else None
    check_agents(settings, mapping)
    return settings.changed(agents={"competitive": mapping.is_competitive}) if mapping else settings


def env_kinds(settings: RunSettings, spaces: Spaces) -> tuple[str, ...]:
    """The presets that an open env calls for, over the general one."""
    if not settings.agents.competitive or spaces.action.n_reals:
        return ()
    grids = [part.space for part in spaces.observation.real_entries if len(part.space.shape) > 1]
    has_board = grids and all(map(is_board, grids)) and not spaces.observation.images
    return ("contest", "board") if has_board else ("contest",)


def _mapping_factory(settings: RunSettings, trust: bool) -> MappingFactory:
    return partial(for_training, settings.agents, trust)


def _with_channels(settings: RunSettings, envs: Any, notify: Callable[[str], None]) -> RunSettings:
    """Grids of codes are no pictures, unless a network was chosen, or trained, to read them so."""
    network = settings.network
    if settings.env.channels != "auto" or network.cnn != "auto" or network.custom or network.layers:
        return settings
    if not holds_small_codes(envs, Spaces(envs.observation_space, envs.action_space).observation):
        return settings
    notify(SMALL_CODES)
    return settings.changed(env={"channels": "none"})


def _spaces(settings: RunSettings, envs: Any) -> Spaces:
    own = envs.observation_space, envs.action_space
    return Spaces(*own, settings.env.channels, envs.state_size if isinstance(envs, Pool) else 0)


def _bind(settings: RunSettings, envs: Any, goal_keys: tuple[str, ...] = ()) -> BoundAlgorithm:
    spaces, guidance = _spaces(settings, envs), guidance_for(settings, goal_keys)
    bound = bind(settings.algorithm, spaces, settings.network, settings.engine, guidance)
    if spaces.observation.state_size and not has_central_critic(bound.weight_shapes.policy):
        raise InputError(
            "agents.central_critic needs a critic apart from the network that acts, and "
            f"{algorithm_name(type(settings.algorithm))} has none with these settings. Remove it, "
            "or use ppo or sac without network.shared."
        )
    return bound


def _check_differentiable(bound: BoundAlgorithm, envs_on_host: bool) -> None:
    learning = learning_for(bound, 1, envs_on_host)
    try:
        learning.trace()
    except (ValueError, TypeError, NotImplementedError, AssertionError) as error:
        network: Any = bound.setup.network.custom
        raise InputError(
            f"{type(bound.algorithm).__name__} cannot differentiate {network.__name__} as it "
            f"needs to: {str(error).split('. ')[0]}. Replace that operation, or hold it "
            "constant with jax.lax.stop_gradient."
        ) from error


def _compiled_env(settings: RunSettings, source: EnvSource, watch: Watch) -> JaxEnv | None:
    """The env for the compiled loop, or None for the host loop."""
    backend, limit = settings.env.backend, settings.env.max_episode_steps
    if backend == "gymnasium":
        return None
    env = source.compiled()
    if env is None:
        obstacle = "this env has no compiled twin, or wrappers or kwargs have changed it"
    elif watch:
        obstacle = "only the real env can be rendered"
    elif settings.hindsight or is_offline(settings.algorithm):
        obstacle = "hindsight, and learning from data alone, run on the host"
    elif settings.workers or settings.ray:
        obstacle = "workers run the host loop"
    elif isinstance(settings.algorithm.experience(), Episodes) and not (
        limit or env.max_episode_steps
    ):
        obstacle = "whole episodes need a time limit (env.max_episode_steps)"
    else:
        is_changed = source.has_twin and (limit is not None or settings.log.info)
        return None if is_changed and backend == "auto" else env
    if backend == "compiled":
        raise InputError(f"env.backend cannot be 'compiled': {obstacle}. Use 'auto'.")
    return None
