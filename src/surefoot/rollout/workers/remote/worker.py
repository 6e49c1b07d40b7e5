"""One worker: its shard of the envs, and a copy of the policy to step them with."""

import pickle
import time
from typing import Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed, derive_words
from surefoot.envs.pools.faults import locating_faults
from surefoot.envs.pools.global_generators import seed_global_generators
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.spaces.pair import Spaces
from surefoot.rollout.host.turn_collector import collector_for
from surefoot.rollout.workers.messages import SLICE_SECONDS, CollectRequest, EnvCall, Open, Rollout
from surefoot.rollout.workers.remote.jax_policy import follow_x64, jax_policy_step
from surefoot.rollout.workers.shipping import unpack


class Worker:
    """Collects segments in slices of time. Where a slice ends never changes what it collects."""

    def __init__(self, opening: Open) -> None:
        job, shard = unpack(opening.job), opening.shard
        follow_x64(job.uses_x64)
        spaces = Spaces.from_data(job.spaces)
        if job.policy_steps:
            policy_step = job.policy_steps[shard.n_envs]
        else:
            policy_step = jax_policy_step(job.model, spaces, shard)
        self._job, self._shard = job, shard
        # This process is Surefoot's own, so even an env that draws from these repeats.
        seed_global_generators(
            derive_seed(job.seed, "global", shard.index, opening.restarts, opening.collect.step)
        )
        self._pool = open_pool(
            job.source, shard.n_envs, job.reductions, make_mapping=lambda _: job.mapping
        )
        if self._pool.size != shard.n_envs:
            raise InputError(
                f"The factory made {self._pool.size} envs here and {shard.n_envs} before. "
                "Let it make the same number at each call."
            )
        key = derive_words(job.seed, "act", shard.index, opening.restarts)
        self._collector = collector_for(
            self._pool, policy_step, spaces, job.rows, key, job.signals, shard.exploration
        )
        self._step = self._oldest_version = 0
        self._episodes: list[list[Any]] = []
        self._steps: list[int] | None = [] if job.mapping else None
        for change in opening.changes:
            self.call_envs(change)
        self.why_afresh = self._begin(opening)
        self._follow(opening.collect)
        # Compile now, while the longer timeout holds.
        self._collector.act(self._step, opening.collect.episode)

    def _begin(self, opening: Open) -> str | None:
        shard, state = self._shard, opening.state
        envs = range(shard.first_env, shard.first_env + shard.n_envs)
        step, restart = opening.collect.step, ("life", opening.restarts) if opening.restarts else ()
        seeds = [derive_seed(self._job.seed, "env", step, env, *restart) for env in envs]
        with locating_faults(self._pool, lambda: 0, shard.first_env):
            if state is None:
                self._pool.start(self._collector, seeds)
                return None
            self._step, self._oldest_version = state["step"], state["oldest_version"]
            self._episodes, self._steps = state["episodes"], state["steps"]
            self._collector.restore(state["collector"])
            return self._pool.restore(state["envs"], self._collector, seeds)

    def _follow(self, request: CollectRequest) -> None:
        if request.weights is not None:
            self._collector.runner.set_weights(request.weights)
        self._collector.set_totals(np.array(request.spans, np.float32))
        if self._collector.row == 0:
            self._oldest_version = request.version
        # The step picks the random draws, so it must never go back.
        self._step = max(self._step, request.step)

    def collect(self, request: CollectRequest) -> Rollout | None:
        """Step the envs for one slice of time. Gives the segment as soon as it is complete."""
        self._follow(request)
        pool, collector, first_env = self._pool, self._collector, self._shard.first_env
        deadline = time.monotonic() + SLICE_SECONDS
        with locating_faults(pool, lambda: self._step + 1, first_env):
            while True:
                actions = collector.act(self._step, request.episode)
                n_steps, finished = pool.step(actions, collector, collector.active)
                pool.current = None
                self._step += n_steps
                if self._steps is not None:
                    self._steps.append(n_steps)
                self._episodes += (
                    [collector.row, first_env + ended.env, ended.reward, ended.length, ended.info]
                    for ended in finished
                )
                if collector.commit([ended.env for ended in finished]):
                    return self._take_rollout()
                if time.monotonic() > deadline:
                    return None

    def _take_rollout(self) -> Rollout:
        segment = self._collector.take_segment()
        if self._collector.active is not None:
            self._pool.start_round(self._collector)
        episodes, self._episodes = self._episodes, []
        steps, self._steps = self._steps, None if self._steps is None else []
        has_masks = self._collector.was_given_masks
        return Rollout(self._shard.index, self._oldest_version, segment, episodes, steps, has_masks)

    def call_envs(self, call: EnvCall) -> Any:
        """Do what a callback asks of the envs."""
        return getattr(self._pool, call.method)(*pickle.loads(call.arguments))

    def state(self) -> dict[str, Any]:
        """The envs and the unfinished segment."""
        return {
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
