"""What a policy keeps between calls, and how threads share it."""

import threading
from collections.abc import Hashable
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.policy.batches import BatchPlayer, proposer_for
from surefoot.policy.serving import Served
from surefoot.rollout.runner import PolicyPlayer

if TYPE_CHECKING:
    from surefoot.policy.proposals import Info
    from surefoot.policy.resizing import PolicySizes

_ONE_MEMORY = (
    "Two threads are acting in the same episode of a policy with a memory. Call policy.reset() in "
    "each thread to give it an episode of its own, or name each one's memory with agent=."
)


class ActingState:
    """One episode's memory, random draws and working arrays, which serve one call at a time."""

    def __init__(self, served: Served, seed: int) -> None:
        self._served, self._seed = served, seed
        self._lock = threading.Lock()
        self._player: PolicyPlayer | None = None  # Made on first use, since that compiles.
        self._counts_rows = served.traits.counts_rows
        self._batches = BatchPlayer(served, lambda: self._sizes, seed)
        self._proposer = proposer_for(served)
        self._begun: set[Hashable] = set()  # The agents that have acted in the episode.
        self.thread = threading.get_ident()  # The one that starts it.
        self.is_shared = False  # Whether another thread has carried it on.

    @cached_property
    def _sizes(self) -> "PolicySizes":
        from surefoot.policy.resizing import PolicySizes

        return PolicySizes(self._served.trained.bound, self._served.trained.weights)

    def _player_for(self, greedy: bool) -> PolicyPlayer:
        if self._player is None:
            self._player = self._served.player(1, greedy)
            self._player.reseed(0, derive_seed(self._seed, "sample"))
        self._player.set_greedy(greedy)
        return self._player

    def restart(self, seed: int | None) -> None:
        """Clear the memory. A seed restarts the draws too."""
        with self._lock:
            self._begun.clear()
            self.is_shared = False
            if seed is not None:
                self._seed = seed
                self._batches = BatchPlayer(self._served, lambda: self._sizes, seed)
                if self._player:
                    self._player.reseed(0, derive_seed(seed, "sample"))
            self._batches.forget()

    def act(self, obs: Any, mask: Any, agent: Hashable, greedy: bool, info: "Info") -> Any:
        """The action for one observation. The agent's memory moves on by a step."""
        if not self._lock.acquire(False):  # Quicker than `with`, which shows in so brief a call.
            self._wait(shares_memory=agent is None)
        try:
            player = self._player
            if player is None or player.greedy is not greedy:
                player = self._player_for(bool(greedy))
            is_first = agent not in self._begun
            if self._proposer:
                obs = self._proposer.propose(agent, obs, info, is_first)
            try:
                player.show(0, agent, obs, mask, is_first, False)
                resized = self._sizes.suiting([(obs, mask)]) if self._counts_rows else None
            except InputError:
                if (resized := self._sizes.suiting([(obs, mask)])) is None:
                    raise
            if resized:
                with resized.standing_in_for(player) as other:
                    other.show(0, agent, obs, mask, is_first, False)
                    self._begun.add(agent)
                    return other.act()[0]
            if is_first:
                self._begun.add(agent)
            return player.act()[0]
        finally:
            self._lock.release()

    def act_batch(self, observations: Any, masks: Any, greedy: bool, first: Any, info: Any) -> Any:
        """The actions for a batch, from `BatchPlayer.act`."""
        if not self._lock.acquire(False):
            self._wait(shares_memory=first is None or not all(first))
        try:
            return self._batches.act(observations, masks, greedy, first, info)
        finally:
            self._lock.release()

    def describe(
        self, obs: Any, mask: Any, agent: Hashable, action: Any, info: "Info"
    ) -> dict[str, np.ndarray]:
        """Values and probabilities, from `PolicyPrograms.describe`. The memory stays as it is."""
        from surefoot.policy.programs import programs_of

        with self._lock:
            player = self._player or self._player_for(greedy=True)
            programs = programs_of(self._served.trained.bound)
            if self._proposer:
                obs = self._proposer.peek(agent, obs, info, agent not in self._begun)
            if resized := self._sizes.suiting([(obs, mask)]):
                programs, player = resized.programs, resized.player_after(player)
            player.show(0, agent, obs, mask, agent not in self._begun, False)
            return programs.describe(player, action)

    def is_mask(self, obs: Any, candidate: Any) -> bool:
        """Whether `candidate` has the size of this observation's mask, and so is no action."""
        with self._lock:
            resized = self._sizes.suiting([(obs, candidate)])
        spaces = resized.spaces if resized else self._served.spaces
        return spaces.action.masks.is_mask(candidate)

    def _wait(self, shares_memory: bool) -> None:
        """Take the lock. Steps of one episode come in turn, so calls that overlap belong to two."""
        if shares_memory and self._served.step(1, True).memory:
            raise InputError(_ONE_MEMORY)
        self._lock.acquire()


class ThreadStates:
    """The `ActingState` of each thread that has started an episode. Any other uses the latest.

    So threads can play side by side, and a pool of threads can serve one episode in turns.
    """

    def __init__(self, served: Served) -> None:
        self.spaces = served.spaces
        self._served, self._numbers, self._local = served, count(), threading.local()
        self._latest = self._local.state = ActingState(served, served.traits.seed)

    def current(self) -> ActingState:
        """The state of the calling thread's episode."""
        latest = self._latest
        if latest.thread == threading.get_ident():
            return latest
        own = getattr(self._local, "state", None)
        if own and not own.is_shared:
            return own
        latest.is_shared = True
        return latest

    def start(self, seed: int | None) -> None:
        """Start the calling thread's next episode."""
        if not hasattr(self._local, "state"):
            own_seed = derive_seed(self._served.traits.seed, "thread", next(self._numbers))
            self._local.state = ActingState(self._served, own_seed)
        state = self._local.state
        state.restart(seed)
        self._latest = state
