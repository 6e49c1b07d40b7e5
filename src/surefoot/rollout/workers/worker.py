"""One worker, in a local process or a Ray actor. It imports JAX only if its policy needs that."""

import copy
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from surefoot.core.errors import DivergedError, InputError, SurefootError, TrainingError
from surefoot.core.seeds import derive_seed, derive_words
from surefoot.envs.code import EnvCode
from surefoot.envs.multi_agent.policy_mapping import map_agents
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.global_generators import seed_global_generators
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.pool import OutgrownError, Pool
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.policy_step import PolicyStep
from surefoot.rollout.host.collector import Collector
from surefoot.rollout.host.turn_collector import TurnCollector
from surefoot.rollout.workers.messages import (
    SLICE_SECONDS,
    CollectRequest,
    EnvShard,
    Failed,
    Rollout,
)
from surefoot.rollout.workers.shipping import Job, unpack


class Worker:
    """A shard of the envs, and a copy of the policy to step them with.

    A request is the name of one of its methods, with the arguments. Each gets exactly one reply.
    """

    # With the version whose segment it began last: the collector's snapshot then, and the envs'.
    _start: tuple[int, dict[str, Any], Callable[[], Any]] | None = None

    def __init__(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"  # A GPU is the learner's.
        # Acting waits for each result at once, so a hand-over between threads is pure cost.
        os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"

    def answer(self, request: bytes) -> bytes:
        """The pickled reply to a pickled request."""
        method = ""
        try:
            method, arguments = pickle.loads(request)
            return pickle.dumps(getattr(self, method)(*arguments), pickle.HIGHEST_PROTOCOL)
        except (Exception, SystemExit) as error:
            if method != "call_envs":  # That failure is the callback's, and the worker goes on.
                traceback.print_exc()
                with suppress(Exception):  # Its replacement may need what the envs hold.
                    self.close()
            return pickle.dumps(_describe(error))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()

    def open(
        self,
        packed_job: bytes,
        shard: EnvShard,
        restarts: int,
        request: CollectRequest,
        state: dict[str, Any] | None,
        changes: list[bytes],
    ) -> str | None:
        """Make the envs, and bring them to any saved `state`. If they start afresh, says why.

        `restarts` workers have held this shard before. `changes` are what a callback has set.
        """
        job = self._unpack(packed_job)
        self._shard, self._job = shard, job
        spaces, width = Spaces.from_data(job.spaces), job.n_envs or shard.n_envs
        if job.policy_steps:
            policy_step = job.policy_steps[width]
        else:
            policy_step = _jax_policy_step(job, spaces, width, shard.index)
        global_seed = derive_seed(job.seed, "global", shard.index, restarts, request.step)
        self._pool = self._open_pool(global_seed)
        if self._pool.size != shard.n_envs:
            raise InputError(
                f"The factory made {self._pool.size} envs here and {shard.n_envs} before. "
                "Let it make the same number at each call."
            )
        key = derive_words(job.seed, "act", shard.index, restarts)
        if job.n_envs:
            key, policy_step = derive_words(job.seed, "act"), policy_step.for_envs(shard.envs)
        collector = TurnCollector if job.mapping else Collector
        self._collector = collector(
            policy_step, spaces, job.rows, key, self._pool, job.signals, shard.exploration
        )
        self._step = self._oldest_version = 0
        self._episodes: list[list[Any]] = []
        self._steps: list[int] | None = [] if job.mapping else None
        for change in changes:
            self.call_envs(change)
        envs = range(shard.envs.start, shard.envs.stop)
        life = ("life", restarts) if restarts else ()
        groups = (env // job.group_size for env in envs)
        seeds = [derive_seed(job.seed, "env", request.step, group, *life) for group in groups]
        why_afresh = self._begin(seeds, state)
        self._follow(request)
        self._collector.act(self._step, request.episode)  # Compile while the longer timeout holds.
        return why_afresh

    def _unpack(self, packed_job: bytes) -> Job:
        job = unpack(packed_job)
        _follow_x64(job.uses_x64)
        return job

    def _open_pool(self, seed: int) -> Pool:
        job = self._job
        # This process is Surefoot's own, so even an env that draws from these repeats.
        seed_global_generators(seed)
        pool = open_pool(
            job.source,
            self._shard.n_envs,
            job.reductions,
            make_mapping=lambda env: job.mapping or map_agents(env),
        )
        if job.code is not None and job.code != EnvCode(job.source, pool.first).facts:
            pool.close()
            raise InputError("The env's code or constants have changed since they were imported.")
        return pool

    def _begin(self, seeds: list[int], state: dict[str, Any] | None) -> str | None:
        with self._pool.locating_faults(lambda: 0, self._shard.first_env):
            if state is None:
                self._pool.start(self._collector, seeds)
                return None
            self._step, self._oldest_version = state["step"], state["oldest_version"]
            self._episodes, self._steps = state["episodes"], state["steps"]
            self._collector.restore(state["collector"])
            if start := state.get("start"):
                self._start = start["version"], start["collector"], lambda: start["envs"]
            return self._restore_envs(state["envs"], seeds)

    def _restore_envs(self, saved: Any, seeds: list[int]) -> str | None:
        return self._pool.restore(saved, self._collector, seeds)

    def _follow(self, request: CollectRequest) -> None:
        if request.weights is not None:
            self._collector.runner.set_weights(request.weights)
        self._collector.set_totals(np.array(request.spans, np.float32))
        if self._collector.row == 0:
            self._oldest_version = request.version
        # The step picks the random draws, so it must never go back.
        self._step = max(self._step, request.step)

    def collect(self, request: CollectRequest) -> Rollout | None:
        """Step the envs for one slice of time. Gives the segment as soon as it is complete.

        Where a slice ends never changes what is collected.
        """
        self._follow(request)
        pool, collector, first_env = self._pool, self._collector, self._shard.first_env
        deadline, steps_per_row = time.monotonic() + SLICE_SECONDS, self._job.steps_per_row
        if steps_per_row and not (self._start and self._start[0] == request.version):
            assert isinstance(pool, EnvList)
            self._start = request.version, copy.deepcopy(collector.snapshot()), pool.mark()
        with pool.locating_faults(lambda: self._step + 1, first_env):
            while True:
                actions = collector.act(self._step, request.episode)
                n_steps, finished = pool.step(actions, collector, collector.active)
                pool.current = None
                self._step += steps_per_row or n_steps
                if self._steps is not None:
                    self._steps.append(n_steps)
                self._episodes += (
                    [collector.row, first_env + ended.env, ended.reward, ended.length, ended.info]
                    for ended in finished
                )
                if collector.commit([ended.env for ended in finished]):
                    return self._take_rollout()
                if self._must_report(deadline):
                    return None

    def _must_report(self, deadline: float) -> bool:
        return time.monotonic() > deadline

    def _take_rollout(self) -> Rollout:
        segment = self._collector.take_segment()
        if self._collector.active is not None:
            self._pool.start_round(self._collector)
        episodes, self._episodes = self._episodes, []
        steps, self._steps = self._steps, None if self._steps is None else []
        has_masks = self._collector.was_given_masks
        return Rollout(self._shard.index, self._oldest_version, segment, episodes, steps, has_masks)

    def call_envs(self, call: bytes) -> bytes:
        """Do what a callback asks of the envs. Both ways, the user's own classes may travel."""
        method, name, value = pickle.loads(call)
        return cloudpickle.dumps(getattr(self._pool, method)(name, value))

    def state(self) -> dict[str, Any]:
        """The envs and the unfinished segment; and any `start`, as they were when it began."""
        start = None
        if self._start:
            version, collector, envs = self._start
            start = {"version": version, "collector": collector, "envs": envs()}
        return {
            "start": start,
            "step": self._step,
            "oldest_version": self._oldest_version,
            "episodes": self._episodes,
            "steps": self._steps,
            "collector": self._collector.snapshot(),
            "envs": self._pool.snapshot(),
        }

    def close(self) -> None:
        """Close the envs."""
        self._pool.close()


def _describe(error: BaseException) -> Failed:
    pickled = None
    with suppress(Exception):
        pickled = cloudpickle.dumps(error)
    if not isinstance(error, SurefootError):
        return Failed(f"{type(error).__name__}: {error}", traceback.format_exc(), error=pickled)
    kinds = (kind for kind in (InputError, DivergedError) if isinstance(error, kind))
    will_recur = isinstance(error, InputError | OutgrownError)
    return Failed(str(error), "", next(kinds, TrainingError), will_recur, pickled)


def _follow_x64(uses_x64: bool) -> None:
    """Have JAX, if it is or will be imported here, use the learner's width of numbers."""
    os.environ["JAX_ENABLE_X64"] = str(uses_x64)
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_x64", uses_x64)


def _jax_policy_step(job: Job, spaces: Spaces, n_envs: int, index: int) -> PolicyStep:
    """The step for the job's `model`, on one thread."""
    with _on_one_core(index):
        import jax

        jax.devices()
    from surefoot.learning.bound_algorithm import bind
    from surefoot.learning.segment import segment_layout

    assert job.model is not None
    algorithm, network, engine = job.model
    return segment_layout(bind(algorithm, spaces, network, engine)).policy_step(n_envs)


@contextmanager
def _on_one_core(index: int) -> Iterator[None]:
    """Thread pools made inside get one thread. After it the system may place them anywhere."""
    if sys.platform != "linux":
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[index % len(cores)]})
    yield
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cores)
