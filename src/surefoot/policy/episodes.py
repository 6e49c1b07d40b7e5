"""What a policy keeps between calls, and how threads share it."""

import threading
from functools import cached_property
from itertools import count
from typing import Any

import jax
import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.policy.batches import BatchPerformer
from surefoot.policy.runner import PolicyRunner, programs_of
from surefoot.policy.trained import Trained

_ONE_MEMORY = (
    "Two threads are acting in the same episode of a policy with a memory. Call policy.reset() in "
    "each thread to give it an episode of its own, or name each one's memory with agent=."
)


class Episode:
    """A policy's memory, random draws and working arrays, which serve one call at a time."""

    def __init__(self, trained: Trained, seed: int) -> None:
        self._trained, self._seed = trained, seed
        self._lock = threading.Lock()
        self._begun = set[Any]()  # The agents that have acted in it.
        self.thread = threading.get_ident()  # The one that starts it.
        self.is_shared = False  # Whether another thread has carried it on.

    @cached_property
    def _performer(self) -> PolicyRunner:
        performer = PolicyRunner(self._trained.bound, self._trained.weights, n_envs=1)
        performer.reseed(0, derive_seed(self._seed, "sample"))
        return performer

    @cached_property
    def _batches(self) -> BatchPerformer:
        return BatchPerformer(self._trained.bound, self._trained.weights, self._seed)

    def restart(self, seed: int | None) -> None:
        """Clear the memory. A seed restarts the draws too."""
        with self._lock:
            self._begun.clear()
            self.is_shared = False
            if seed is not None:
                self._performer.reseed(0, derive_seed(seed, "sample"))
                self._batches = BatchPerformer(self._trained.bound, self._trained.weights, seed)
            self._batches.forget()

    def act(self, obs: Any, mask: Any, agent: Any, greedy: bool) -> Any:
        """One action. The agent's memory moves on by a step."""
        if not self._lock.acquire(False):  # Quicker than `with`, which shows in so brief a call.
            self._wait(shares_memory=agent is None)
        try:
            performer = self._performer
            performer.act_for(0, agent)
            performer.show(0, obs, mask, agent not in self._begun)
            self._begun.add(agent)
            return performer.act(greedy)[0]
        finally:
            self._lock.release()

    def act_batch(self, observations: Any, masks: Any, greedy: bool, first: Any) -> Any:
        """As `BatchPerformer.act`."""
        if not self._lock.acquire(False):
            self._wait(shares_memory=first is None or not all(first))
        try:
            return self._batches.act(observations, masks, greedy, first)
        finally:
            self._lock.release()

    def describe(self, obs: Any, mask: Any, agent: Any, action: Any) -> dict[str, np.ndarray]:
        """As `PolicyRunner.describe`."""
        with self._lock:
            self._performer.act_for(0, agent)
            self._performer.show(0, obs, mask, agent not in self._begun)
            return self._performer.describe(action)

    def _wait(self, shares_memory: bool) -> None:
        """Take the lock. Steps of one episode come in turn, so calls that overlap belong to two."""
        if shares_memory and jax.tree.leaves(programs_of(self._trained.bound).memory_shapes):
            raise InputError(_ONE_MEMORY)
        self._lock.acquire()


class Episodes:
    """Each thread that starts an episode has its own. Any other carries on the latest one.

    So threads can play side by side, and a pool of threads can serve one episode in turns.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained, self._numbers, self._local = trained, count(), threading.local()
        self._latest = self._local.episode = Episode(trained, trained.settings.seed)

    def current(self) -> Episode:
        """The one that the calling thread is in."""
        latest = self._latest
        if latest.thread == threading.get_ident():
            return latest
        own = getattr(self._local, "episode", None)
        if own and not own.is_shared:
            return own
        latest.is_shared = True
        return latest

    def start(self, seed: int | None) -> None:
        """Start the calling thread's next one."""
        if not hasattr(self._local, "episode"):
            own_seed = derive_seed(self._trained.settings.seed, "thread", next(self._numbers))
            self._local.episode = Episode(self._trained, own_seed)
        episode = self._local.episode
        episode.restart(seed)
        self._latest = episode
