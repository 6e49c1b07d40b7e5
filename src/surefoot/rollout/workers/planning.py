"""Fitting a run's settings to workers, and choosing its loop."""

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.errors import InputError
from surefoot.core.machine import usable_cores
from surefoot.envs.goals import Goals
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.source import EnvSource
from surefoot.kit import Replay, Rollouts
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.rollout.history import History
from surefoot.rollout.loop import Loop
from surefoot.rollout.workers.asynchronous import LaggedRolloutLoop, ReplayLoop
from surefoot.rollout.workers.ray.connection import import_ray
from surefoot.rollout.workers.synchronous import SynchronousLoop
from surefoot.settings.schema import RunSettings


def plan_workers(settings: RunSettings, source: EnvSource) -> RunSettings:
    """Settle the number of workers and of envs in all, or refuse what workers cannot do."""
    if source.is_single_object:
        raise InputError(
            "Workers make their own envs, so they cannot use one that is already made. "
            "Give its id or a factory, such as lambda: MyEnv(), or set workers=0."
        )
    if not settings.algorithm.has_network:
        raise InputError(
            f"{algorithm_name(type(settings.algorithm))} changes its table at every step, so a "
            "worker's copy would always be out of date. Run it without workers, or use dqn."
        )
    if settings.ray:
        import_ray()
    n_envs, workers = settings.env.n_envs, settings.workers
    if not workers:
        workers = usable_cores() if n_envs == 1 else min(usable_cores(), n_envs)
    if not isinstance(source.origin, str) and (vector := source.vector(1)) is not None:
        n_envs = workers * vector.num_envs  # Each worker calls the factory once.
        vector.close()
    return settings.changed(workers=workers, env={"n_envs": max(n_envs, workers)})


def open_worker_loop(
    bound: BoundAlgorithm,
    source: EnvSource,
    settings: RunSettings,
    history: History,
    goals: Goals | None,
    mapping: PolicyMapping | None,
) -> Loop:
    """The loop for the experience that the algorithm wants. No worker starts before it does."""
    needs = bound.algorithm.experience()
    if isinstance(needs, Replay):
        return ReplayLoop(bound, source, settings, history, goals, mapping)
    if isinstance(needs, Rollouts) and needs.tolerates_lag:
        return LaggedRolloutLoop(bound, source, settings, history, goals, mapping)
    return SynchronousLoop(bound, source, settings, history, goals, mapping)
