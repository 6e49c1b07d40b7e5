"""Which runs give the same bits with any number of workers, and which may get workers unasked."""

import inspect
import logging
import re
import sys
from pathlib import Path

from surefoot.algorithms.registry import BUILT_IN, algorithm_name
from surefoot.core import machine
from surefoot.envs.code import EnvCode
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.kit import Episodes, Rollouts, Schedule
from surefoot.kit.networks.layers.feedforward import runs_on_cpu
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.segment import segment_layout
from surefoot.native.machine_function import NativeFunction
from surefoot.rollout.progress import in_notebook
from surefoot.settings.schema import RunSettings
from surefoot.training.session.callbacks import Callbacks

logger = logging.getLogger("surefoot")
_MAIN_GUARD = re.compile(r"""__name__ *== *["']__main__["']""")


def is_exact(settings: RunSettings, bound: BoundAlgorithm, pool: Pool) -> bool:
    """Whether workers can collect the very segments that one process would.

    In a game, one env's turns decide where the segment ends for all. XLA may round a large network
    otherwise on another number of threads.
    """
    needs = bound.algorithm.experience()
    waits = isinstance(needs, Episodes) or (isinstance(needs, Rollouts) and not needs.tolerates_lag)
    if not waits or settings.parallel.independent or type(pool) is not EnvList:
        return False
    return (bound.is_tiny and runs_on_cpu()) or _acts_natively(settings, bound)


def movable_code(
    settings: RunSettings,
    bound: BoundAlgorithm,
    source: EnvSource,
    pool: Pool,
    callbacks: Callbacks,
) -> EnvCode | None:
    """The env's code, if nothing but speed could tell that some of its copies run in workers."""
    if settings.workers is not None or pool.size == 1 or machine.usable_cores() == 1:
        return None
    try:
        if not (reason := _why_the_run_would_differ(settings, bound, pool, callbacks)):
            code = EnvCode(source, pool.first)
            if not (code.is_users and (reason := _why_the_caller_may_reach_it(callbacks))):
                return code
    except Exception as error:  # Code that cannot be read is in doubt too.
        reason = f"of the env's code: {error}"
    logger.debug("The envs stay in this process, because %s.", reason)
    return None


def _why_the_run_would_differ(
    settings: RunSettings, bound: BoundAlgorithm, pool: Pool, callbacks: Callbacks
) -> str | None:
    if machine.shares_cores():
        return "other runs share the cores"
    if not (is_exact(settings, bound, pool) and _acts_natively(settings, bound)):
        return "workers would change this run's result"
    if algorithm_name(type(settings.algorithm)) not in BUILT_IN or settings.network.custom:
        return "your own algorithm or network may read several envs at once"
    rates = settings.algorithm.rates().values()
    if (
        settings.max_episodes
        or settings.target_reward is not None
        or callbacks.on_episode
        or any(isinstance(rate, Schedule) and rate.unit == "episodes" for rate in rates)
    ):
        return "the run follows each episode as it ends"
    if callbacks.callback or not pool.owns_envs:
        return "you can reach them"
    if settings.data.source or settings.env.max_rows or settings.max_calls:
        return "they are stepped before training, or their calls are capped"
    return None


def _why_the_caller_may_reach_it(callbacks: Callbacks) -> str | None:
    if callbacks != Callbacks():
        return "a callback may change what the env reads"
    return _why_the_script_is_unsafe()


def _why_the_script_is_unsafe() -> str | None:
    script = getattr(sys.modules["__main__"], "__file__", None)
    if in_notebook() or not script or not Path(script).is_file():
        return "the env belongs to an interactive session"
    # A worker imports the env's module, which must not start the training again.
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return "training was started by an import"
    has_guard = _MAIN_GUARD.search(Path(script).read_text("utf-8", "replace"))
    return None if has_guard else "the script has no __main__ guard"


def _acts_natively(settings: RunSettings, bound: BoundAlgorithm) -> bool:
    step = segment_layout(bound).policy_step(settings.env.n_envs)
    return isinstance(step.function, NativeFunction)
