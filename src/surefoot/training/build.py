"""Building a run's parts: its envs, its algorithm fitted to them, its loop and its evaluation."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from surefoot.algorithms.registry import is_offline
from surefoot.core.errors import InputError
from surefoot.envs.compiled.protocol import JaxEnv
from surefoot.envs.goals import Goals, find_goals
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.kit import Episodes, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, bind
from surefoot.learning.compute.devices import find_devices, on_device
from surefoot.learning.guidance.choice import guidance_for
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.placement import placed
from surefoot.learning.teams import BoundTeams
from surefoot.policy.mapping import bind_opponents
from surefoot.policy.watching import Watch
from surefoot.rollout.compiled.loop import CompiledLoop
from surefoot.rollout.dataset import DatasetLoop
from surefoot.rollout.history import History
from surefoot.rollout.host.loop import HostLoop
from surefoot.rollout.host.table_loop import quickest_host_loop
from surefoot.rollout.host.team_loop import TeamLoop
from surefoot.rollout.loop import Loop
from surefoot.rollout.workers.scaling_loop import ScalingLoop
from surefoot.runs.logs.weights_and_biases import import_wandb
from surefoot.settings.combinations import check_combination, is_distilled
from surefoot.settings.data import kind_of
from surefoot.settings.general_preset import env_kinds
from surefoot.settings.schema import RunSettings
from surefoot.training.evaluation_envs import EvaluationEnvs, TrainingEnvs, plan_evaluation
from surefoot.training.launch import Launch
from surefoot.training.scaling import is_exact, movable_code
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.training_envs import Envs, Notify, mapping_of, one_env, open_envs

if TYPE_CHECKING:
    from surefoot.training.data.teacher import Teacher

logger = logging.getLogger("surefoot")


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
    mapping: PolicyMapping | None  # If the env has several agents.
    teacher: "Teacher | None" = None  # If the data is a policy.
    # With no simulator, the arrays of the log that policies are judged on. `begin` fills them in.
    logged_steps: dict[str, Any] = field(default_factory=dict)

    @property
    def bound(self) -> BoundAlgorithm:
        """The bound algorithm; with teams, the first one's."""
        return next(iter(self.bounds.values()))

    @property
    def device(self) -> str:
        """Where it learns, in words."""
        return str(self.bound.devices)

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
    launch: Launch | None = None,
    *,
    notify: Notify = logger.warning,
    is_resumed: bool = False,
    had_gpu: bool | None = None,
) -> Iterator[RunParts]:
    """Build a run's parts on its device, and close them after, with `source`.

    `notify` is told whatever the user should know about the env. A run with no `launch` is only
    looked at, so it gets no workers unasked.
    """
    check_combination(settings)
    callbacks, launch = launch.callbacks if launch else None, launch or Launch()
    with ExitStack() as stack:
        stack.enter_context(on_device(find_devices(settings.device, settings.n_devices).first))
        stack.callback(source.close)
        if "wandb" in settings.log.to:
            import_wandb()
        watch = Watch(video=bool(settings.log.video_every), window=launch.render)
        stack.callback(watch.finish)

        settings, envs = open_envs(settings, source, watch, stack, notify, launch.trust, is_resumed)
        if launch.render:  # Stored, so that the run resumes in the same loop without a window.
            settings = settings.changed(env={"backend": "gymnasium"})

        pool, goals = envs if isinstance(envs, Pool) else None, None
        if pool and settings.hindsight:
            goals = find_goals(pool.first, _spaces(pool, settings).observation)
        settings, bounds = _bind(envs, settings, goals)
        bound = placed(next(iter(bounds.values())), settings, pool is None, had_gpu)
        bounds = {team: own.on(bound.devices) for team, own in bounds.items()}
        stack.enter_context(on_device(bound.devices.first))
        bind_opponents(mapping_of(envs), bound)
        _check_differentiable(bound, envs)

        own_pool = None if settings.workers else pool
        history, teacher = History(settings), None
        if kind_of(settings.data.source) == "policy":
            from surefoot.training.data.teacher import DaggerLoop, Teacher

            teacher = Teacher(settings, bound, source, own_pool, launch.trust)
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
        training = TrainingEnvs(loop, own_pool or stand_in)
        evaluation = plan_evaluation(
            settings, bounds, source, launch, training, stack, notify, is_resumed
        )
        if stand_in and (not goals or (evaluation and evaluation.only_at_end)):
            stand_in.close()

        yield RunParts(
            settings=settings,
            history=history,
            bounds=bounds,
            loop=loop,
            source=source,
            pool=own_pool,
            evaluation_envs=evaluation,
            watch=watch,
            mapping=mapping_of(envs),
            teacher=teacher,
        )


def completed(settings: RunSettings) -> tuple[RunSettings, tuple[str, ...]]:
    """`settings` with what is left to their env filled in, if they name one; and `env_kinds`."""
    if settings.env.id is None:
        return settings, ()
    with one_env(settings) as (settings, pool):
        settings, bounds = _bind(pool, settings, goals=None)
        return settings, shared_kinds(settings, bounds)


def shared_kinds(settings: RunSettings, bounds: BoundTeams) -> tuple[str, ...]:
    """The `env_kinds` that every team calls for."""
    first, *rest = (env_kinds(settings, bound.spaces) for bound in bounds.values())
    return tuple(kind for kind in first if all(kind in own for own in rest))


def _spaces(envs: Envs, settings: RunSettings, team: str = "") -> Spaces:
    if isinstance(envs, Pool):
        return settings.spaces(*envs.team_spaces[team], envs.state_size)
    return settings.spaces(envs.observation_space, envs.action_space)


def _bind(envs: Envs, settings: RunSettings, goals: Goals | None) -> tuple[RunSettings, BoundTeams]:
    """Bind the algorithm for each team, and fill in the network's settings if all agree."""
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
    """The loop for one policy. Only with the run's `callbacks` may it get workers unasked."""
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
