"""Fitting a run's settings to workers, and choosing its loop."""

from surefoot.algorithms.registry import algorithm_name
from surefoot.config.machine import usable_cores
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.kit import Replay, Rollouts
from surefoot.training.blueprint import Blueprint
from surefoot.training.history import History
from surefoot.training.loop import Loop
from surefoot.training.schema import RunSettings
from surefoot.training.workers.asynchronous import LaggedRolloutLoop, ReplayLoop
from surefoot.training.workers.ray_connection import import_ray
from surefoot.training.workers.synchronous import SynchronousLoop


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


def open_worker_loop(blueprint: Blueprint, source: EnvSource, history: History) -> Loop:
    """The loop for the experience that the algorithm wants. No worker starts before it does."""
    needs = blueprint.algorithm.experience()
    if isinstance(needs, Replay):
        return ReplayLoop(blueprint, source, history)
    if isinstance(needs, Rollouts) and needs.tolerates_lag:
        return LaggedRolloutLoop(blueprint, source, history)
    return SynchronousLoop(blueprint, source, history)
