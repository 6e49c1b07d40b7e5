"""Building a run's parts: its envs, its algorithm fitted to them, its loop and its evaluation."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from surefoot.algorithms.registry import is_offline
from surefoot.core.errors import InputError
from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.compiled.protocol import JaxEnv
from surefoot.envs.compiled.wrappers import why_not_compiled
from surefoot.envs.goals import Goals, find_goals
from surefoot.envs.kinds import NO_SIMULATOR, has_simulator
from surefoot.envs.multi_agent.policy_mapping import MappingFactory, PolicyMapping
from surefoot.envs.names import names_in
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.global_generators import GlobalDraws
from surefoot.envs.pools.multi_agent_list import MultiAgentList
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
from surefoot.kit import Episodes, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, bind
from surefoot.learning.compute.devices import find_devices, on_device
from surefoot.learning.guidance.choice import guidance_for
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.placement import placed
from surefoot.learning.teams import BoundTeams
from surefoot.policy.mapping import bind_opponents, for_training
from surefoot.policy.watching import Watch
from surefoot.rollout.compiled.loop import CompiledLoop
from surefoot.rollout.dataset import DatasetLoop
from surefoot.rollout.history import History
from surefoot.rollout.host.loop import HostLoop, env_seed
from surefoot.rollout.host.table_loop import quickest_host_loop
from surefoot.rollout.host.team_loop import TeamLoop
from surefoot.rollout.loop import Loop
from surefoot.rollout.workers.scaling_loop import ScalingLoop
from surefoot.runs.logs.weights_and_biases import import_wandb
from surefoot.settings.combinations import check_agents, check_combination, is_distilled
from surefoot.settings.data import kind_of
from surefoot.settings.general_preset import env_kinds
from surefoot.settings.schema import RunSettings
from surefoot.training.evaluation_envs import EvaluationEnvs, TrainingEnvs, plan_evaluation
from surefoot.training.scaling import is_exact, movable_code
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.table_sizes import with_max_rows

if TYPE_CHECKING:
    from surefoot.training.data.teacher import Teacher

logger = logging.getLogger("surefoot")

Envs = Pool | JaxEnv
"""What a run trains on: a pool of Python envs, or the one env that the compiled loop batches."""
Notify = Callable[[str], None]


@dataclass(frozen=True)
class RunParts:
    """The parts of a run, checked and ready to start."""

    settings: RunSettings  # With all that was left to the env filled in.
    history: History
    bounds: BoundTeams
    loop: Loop
    source: EnvSource
    pool: Pool | None  # The training envs, if they are Python's and in this process.
    evaluation_envs: EvaluationEnvs | None
    watch: Watch
    device: str
    mapping: PolicyMapping | None  # If the env has several agents.
    teacher: "Teacher | None" = None  # If the data is a policy.
    # With no simulator, the arrays of the log that policies are judged on. `begin` fills them in.
    logged_steps: dict[str, Any] = field(default_factory=dict)

    @property
    def bound(self) -> BoundAlgorithm:
        """The only one, or the first team's."""
        return next(iter(self.bounds.values()))

    @property
    def is_judged_on_its_log(self) -> bool:
        """Whether estimates from the log stand in for evaluations."""
        evaluation = self.settings.eval
        is_wanted = bool(evaluation.every) and evaluation.metric == "reward"
        return is_wanted and self.loop.kind == "dataset" and self.evaluation_envs is None


@contextmanager
def build_run(
    settings: RunSettings,
    source: EnvSource,
    *,
    eval_env: Any = None,
    render: bool = False,
    notify: Notify = logger.warning,
    trust: bool = False,
    is_resumed: bool = False,
    had_gpu: bool | None = None,
    callbacks: Callbacks | None = None,
) -> Iterator[RunParts]:
    """Build a run's parts on its device, and close them after, with `source`.

    `notify` is told whatever the user should know about the env. Only a run that is going to be
    trained, and gives its `callbacks`, may get workers unasked.
    """
    check_combination(settings)
    with ExitStack() as stack:
        stack.enter_context(on_device(find_devices(settings.device, settings.n_devices).first))
        stack.callback(source.close)
        source.rule = Rule(find_rule(settings.improve)) if settings.improve else None
        if "wandb" in settings.log.to:
            import_wandb()
        watch = Watch(video=bool(settings.log.video_every), window=render)
        stack.callback(watch.finish)

        settings, envs = _open_envs(settings, source, watch, stack, notify, trust)
        if render:  # Stored, so that the run resumes in the same loop without a window.
            settings = settings.changed(env={"backend": "gymnasium"})
        settings = _fitted_to(envs, settings, notify)
        _check_envs(envs, settings, notify, is_resumed)
        names_in(source, envs.observation_space)  # Names that do not fit are refused now.
        if not is_resumed:
            settings = _with_sizes(envs, source, settings)

        pool, goals = envs if isinstance(envs, Pool) else None, None
        if pool and settings.hindsight:
            goals = find_goals(pool.first, _spaces(pool, settings).observation)
        settings, bounds = _bind(envs, settings, goals)
        bound = placed(next(iter(bounds.values())), settings, pool is None, had_gpu)
        bounds = {team: own.on(bound.devices) for team, own in bounds.items()}
        stack.enter_context(on_device(bound.devices.first))
        bind_opponents(_mapping_of(envs), bound)
        _check_differentiable(bound, envs)

        history, teacher = History(settings), None
        if kind_of(settings.data.source) == "policy":
            from surefoot.training.data.teacher import DaggerLoop, Teacher

            teacher = Teacher(settings, bound, source, None if settings.workers else pool, trust)
        if teacher and is_distilled(settings):
            loop: Loop = DaggerLoop(bound, settings, history, teacher)
        elif isinstance(envs, MultiAgentList) and envs.has_teams:
            loop = TeamLoop(bounds, envs, settings.seed, history)
        else:
            loop = _open_loop(
                envs, source, settings, bound, history, goals, None if watch else callbacks
            )
        stack.callback(loop.close)

        # A lone worker's env may exist only once, so ours stays open while evaluation is planned.
        stand_in = pool if settings.workers and settings.env.n_envs == 1 else None
        pool = None if settings.workers else pool
        training = TrainingEnvs(loop, pool or stand_in)
        evaluation = plan_evaluation(
            settings, bounds, source, eval_env, training, stack, notify, trust, is_resumed
        )
        if stand_in and (not goals or (evaluation and evaluation.only_at_end)):
            stand_in.close()

        yield RunParts(
            settings=settings,
            history=history,
            bounds=bounds,
            loop=loop,
            source=source,
            pool=pool,
            evaluation_envs=evaluation,
            watch=watch,
            device=str(bound.devices),
            mapping=_mapping_of(envs),
            teacher=teacher,
        )


def completed(settings: RunSettings, env: Any = None) -> tuple[RunSettings, tuple[str, ...]]:
    """`settings` with what is left to their env filled in, if they name one; and `env_kinds`."""
    if settings.env.id is None and env is None:
        return settings, ()
    source, make_mapping = EnvSource(settings.env, env), _mapping_factory(settings, trust=False)
    with closing(source), closing(open_pool(source, 1, {}, make_mapping=make_mapping)) as pool:
        settings = _with_sizes(pool, source, _fitted_to(pool, settings, logger.debug))
        settings, bounds = _bind(pool, settings, goals=None)
        return settings, shared_kinds(settings, bounds)


def shared_kinds(settings: RunSettings, bounds: BoundTeams) -> tuple[str, ...]:
    """The `env_kinds` that every team calls for."""
    first, *rest = (env_kinds(settings, bound.spaces) for bound in bounds.values())
    return tuple(kind for kind in first if all(kind in own for own in rest))


def _open_envs(
    settings: RunSettings,
    source: EnvSource,
    watch: Watch,
    stack: ExitStack,
    notify: Notify,
    trust: bool,
) -> tuple[RunSettings, Envs]:
    """The envs, which `stack` closes, and the settings with their true number.

    Workers make their own, so for them one env is made here, to be looked at.
    """
    draws = GlobalDraws(notify)
    with draws.watching():
        if (compiled := _compiled_env(settings, source, watch)) is not None:
            return settings, compiled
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


def _fitted_to(envs: Envs, settings: RunSettings, notify: Notify) -> RunSettings:
    """Fill in what only an open env can tell: how agents are grouped, and what is a picture."""
    mapping = _mapping_of(envs)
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


def _check_envs(envs: Envs, settings: RunSettings, notify: Notify, is_resumed: bool) -> None:
    """Refuse envs that cannot be trained on, and say what is odd about the rest."""
    if not is_resumed:
        check_observations_can_be_repeated(envs)
    for notice in notices(envs):
        notify(notice)
    if isinstance(envs, Pool) and not (is_offline(settings.algorithm) or has_simulator(envs.first)):
        raise InputError(NO_SIMULATOR)


def _spaces(envs: Envs, settings: RunSettings, team: str = "") -> Spaces:
    if isinstance(envs, Pool):
        return settings.spaces(*envs.team_spaces[team], envs.state_size)
    return settings.spaces(envs.observation_space, envs.action_space)


def _bind(envs: Envs, settings: RunSettings, goals: Goals | None) -> tuple[RunSettings, BoundTeams]:
    """Also fills in the network's settings, unless teams' spaces call for different ones."""
    guidance, bounds = guidance_for(settings, goals.info_keys if goals else ()), {}
    for team in settings.agents.policies or [""]:
        try:
            spaces, network = _spaces(envs, settings, team), settings.network
            bounds[team] = bind(settings.algorithm, spaces, network, settings.engine, guidance)
        except InputError as error:
            if not team:
                raise
            raise InputError(f"For the team '{team}': {error}") from None
    first, *others = {bound.setup.network for bound in bounds.values()}
    return settings if others else settings.changed(network=first), bounds


def _check_differentiable(bound: BoundAlgorithm, envs: Envs) -> None:
    """Refuse a user's network through which the algorithm's loss has no gradient."""
    if not (network := bound.setup.network.custom):
        return
    learning = learning_for(bound, 1, isinstance(envs, Pool))
    try:
        learning.trace()
    except (ValueError, TypeError, NotImplementedError, AssertionError) as error:
        raise InputError(
            f"{type(bound.algorithm).__name__} cannot differentiate {network.__name__} as it "
            f"needs to: {str(error).split('. ')[0]}. Replace that operation, or hold it "
            "constant with jax.lax.stop_gradient."
        ) from error


def _open_loop(
    envs: Envs,
    source: EnvSource,
    settings: RunSettings,
    bound: BoundAlgorithm,
    history: History,
    goals: Goals | None,
    callbacks: Callbacks | None,
) -> Loop:
    if isinstance(envs, JaxEnv):
        return CompiledLoop(bound, envs, settings, history)
    if settings.workers:
        from surefoot.rollout.workers.exact_loop import ExactLoop
        from surefoot.rollout.workers.loop import WorkerLoop

        kind = ExactLoop if is_exact(settings, bound, envs) else WorkerLoop
        if settings.env.n_envs > 1 and not goals:  # Hindsight asks it what other goals pay.
            envs.close()
        return kind(bound, source, settings, history, goals, envs.mapping)
    if is_offline(settings.algorithm):
        return DatasetLoop(bound, settings.seed, history)
    loop: HostLoop
    if callbacks and (code := movable_code(settings, bound, source, envs, callbacks)):
        assert isinstance(envs, EnvList)
        loop = ScalingLoop(bound, envs, source, settings, history, code.facts)
    else:
        loop = quickest_host_loop(bound)(bound, envs, settings.seed, history, goals)
    is_in_rounds = isinstance(settings.algorithm.experience(), Episodes)
    loop.draws_by_row = is_in_rounds and is_exact(settings, bound, envs)
    return loop


def _mapping_of(envs: Envs) -> PolicyMapping | None:
    return envs.mapping if isinstance(envs, Pool) else None


def _mapping_factory(settings: RunSettings, trust: bool) -> MappingFactory:
    return partial(for_training, settings.agents, trust, total=settings.actions.total)
