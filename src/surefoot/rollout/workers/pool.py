"""Keeping a run's workers at work: giving orders, noticing deaths and hangs, and replacing."""

import logging
import math
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surefoot.core.errors import InputError, TrainingError
from surefoot.rollout.workers.messages import (
    SLICE_SECONDS,
    Close,
    CollectRequest,
    EnvShard,
    Failed,
    Open,
    Opened,
    Reach,
    Reached,
    Rollout,
    Save,
    Saved,
)
from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.transport import Transport
from surefoot.settings.parallel import ParallelSettings

logger = logging.getLogger("surefoot")
_SECONDS_PER_LOOK = 0.1
# Longer gaps between looks mean that the learner was busy or suspended, not that a worker hung.
_LONGEST_COUNTED_GAP = 1.0
_SECONDS_TO_SAVE = 10.0
_SECONDS_TO_CLOSE = 3.0


@dataclass
class _WorkerState:
    """One share of the envs, and how its present worker is doing."""

    share: EnvShard
    life: int = 0
    deaths: int = 0  # In a row.
    version: int = -1  # Of the weights that the worker has.
    is_busy: bool = False
    opened_at: float | None = None
    looked_at: float = 0.0
    waited: float = 0.0  # For the present request.
    longest_wait: float = 0.0  # For any but the first.
    afresh: str | None = None
    state: dict[str, Any] | None = None
    reached: Reached | None = None
    failure: Failed | None = None
    is_vacant: bool = False


class WorkerPool:
    """A worker has one request at most, so nothing piles up when the learner is slow."""

    def __init__(
        self,
        transport: Transport,
        output: Output,
        settings: ParallelSettings,
        job: bytes,
        shares: Sequence[EnvShard],
        changes: Iterable[Reach],
    ) -> None:
        """`changes` is read again for each worker that starts."""
        self._changes = changes
        self._transport, self._output, self._settings, self._job = transport, output, settings, job
        self._posts = [_WorkerState(share) for share in shares]
        self.deliveries: list[Rollout] = []
        """Oldest first. The loop takes them away."""

    @property
    def restarts(self) -> int:
        """How many workers have been replaced in the whole run."""
        return sum(post.life for post in self._posts)

    def launch(self) -> None:
        """Begin to start the workers, which takes them a few seconds."""
        for post in self._posts:
            self._transport.launch(post.share.index, is_replacement=False)

    def open(self, order: CollectRequest, saved: dict[str, Any] | None) -> str | None:
        """Wait until all have their envs. If any saved ones start afresh, gives the reason."""
        for index, post in enumerate(self._posts):
            state = None
            if saved:
                post.life, state = saved["lives"][index], saved["states"][index]
                post.afresh = None if state else f"worker {index} was not there to be saved"
            self._open(post, order, state)
        self.deliveries = [Rollout(**fields) for fields in saved["deliveries"]] if saved else []
        while any(post.opened_at is None for post in self._posts):
            self.listen()
            for post in self._posts:
                if post.failure and not post.is_vacant:  # It raised or hung, and would do again.
                    raise self._error(post, post.failure, "could not start")
                if post.failure:
                    post.afresh = f"worker {post.share.index} died while starting"
            self.mend(lambda: order)
        return next((post.afresh for post in self._posts if post.afresh), None) if saved else None

    def _open(
        self, post: _WorkerState, order: CollectRequest, state: dict[str, Any] | None
    ) -> None:
        post.version = order.version
        self._send(post, Open(self._job, post.share, post.life, order, state, [*self._changes]))

    def _send(self, post: _WorkerState, request: object) -> None:
        post.is_busy, post.waited, post.looked_at = True, 0.0, time.monotonic()
        self._transport.send(post.share.index, pickle.dumps(request, pickle.HIGHEST_PROTOCOL))

    def idle(self) -> list[int]:
        """The workers that can take an order."""
        return [post.share.index for post in self._posts if not (post.is_busy or post.failure)]

    def assign(self, index: int, order: CollectRequest) -> None:
        """Have an idle worker collect."""
        post = self._posts[index]
        self._send(post, replace(order, weights=None) if post.version == order.version else order)
        post.version = order.version

    def listen(self) -> None:
        """Wait a moment for replies, and note any worker that has died or hung."""
        for index, reply in self._transport.receive(_SECONDS_PER_LOOK):
            if not (post := self._posts[index]).failure:
                self._hear(post, reply)
        now = time.monotonic()
        for post in self._posts:
            if post.is_busy:
                post.waited += min(now - post.looked_at, _LONGEST_COUNTED_GAP)
                post.looked_at = now
                name = "start_timeout" if post.opened_at is None else "timeout"
                if post.waited > (seconds := getattr(self._settings, name)) + SLICE_SECONDS:
                    summary = f"it gave no answer for {seconds:g} s (parallel.{name})"
                    post.is_busy, post.failure = False, Failed(summary, "", is_bad_input=False)

    def _hear(self, post: _WorkerState, packed: bytes | None) -> None:
        post.is_busy, index = False, post.share.index
        if packed is None:
            fate, post.is_vacant = self._transport.end(index), True
            post.failure = Failed(f"it {fate}", self._output.take_tail(index), is_bad_input=False)
            return
        reply = pickle.loads(packed)
        if isinstance(reply, Failed):
            post.failure = reply
        elif isinstance(reply, Opened):
            post.opened_at, post.afresh = time.monotonic(), post.afresh or reply.afresh
        elif isinstance(reply, Reached):
            post.reached = reply
        elif isinstance(reply, Saved):
            post.state = reply.state
        elif post.opened_at is not None:
            post.longest_wait = max(post.longest_wait, post.waited)
            if time.monotonic() - post.opened_at > self._settings.forgive_after:
                post.deaths = 0
            if isinstance(reply, Rollout):
                self.deliveries.append(reply)

    def mend(self, order: Callable[[], CollectRequest]) -> None:
        """Replace the workers that have failed, or raise if one has failed too often."""
        for index, post in enumerate(self._posts):
            if (failure := post.failure) is None:
                continue
            if not post.is_vacant:
                self._transport.end(index)
                self._output.take_tail(index)
            post.deaths += 1
            if failure.is_bad_input or post.deaths > self._settings.max_restarts:
                count = f" {post.deaths} times in a row" if post.deaths > 1 else ""
                raise self._error(post, failure, f"failed{count}")
            event = (
                f"Worker {index} failed at step {order().step:,} and is replaced, "
                f"with a fresh seed: {failure.summary}"
            )
            logger.warning("%s", event)
            self._output.note(index, event)
            self._posts[index] = _WorkerState(
                post.share, post.life + 1, post.deaths, afresh=post.afresh
            )
            self._transport.launch(index, is_replacement=True)
            self._open(self._posts[index], order(), None)

    def _error(self, post: _WorkerState, failure: Failed, what: str) -> Exception:
        message = f"Worker {post.share.index} {what}: {failure.summary}"
        self._output.note(post.share.index, message)
        kind = InputError if failure.is_bad_input else TrainingError
        return kind(f"{message}\n{failure.traceback}".strip())

    def snapshot(self) -> dict[str, Any]:
        """Each worker's state, or None for one that is dead, hung or still starting."""
        for post in self._posts:
            post.state = None
        self._ask_all(Save(), _SECONDS_TO_SAVE + 2 * max(p.longest_wait for p in self._posts))
        states = [post.state for post in self._posts]
        return {
            "states": states,
            # One that was not saved must not repeat its seeds when the run resumes.
            "lives": [post.life + (post.state is None) for post in self._posts],
            "deliveries": [vars(delivery) for delivery in self.deliveries],
        }

    def reach(self, request: Reach) -> list[Any]:
        """The result from each worker, in their order. One that has died gives none."""
        for post in self._posts:
            post.reached = None
        self._ask_all(request, math.inf)  # `listen` gives up on one that hangs.
        replies = [(post, post.reached.result) for post in self._posts if post.reached]
        for post, result in replies:
            if isinstance(result, Failed):
                raise self._error(post, result, "could not do what the callback asked")
        return [pickle.loads(result) for _, result in replies if isinstance(result, bytes)]

    def _ask_all(self, request: Save | Close | Reach, seconds: float) -> None:
        """Put a request to each working worker once it is free, and wait for the replies."""
        # A change must not pass by one that is still starting.
        everyone = isinstance(request, Reach)
        working = [post for post in self._posts if everyone or post.opened_at is not None]
        unasked, deadline = {post.share.index for post in working}, time.monotonic() + seconds
        while time.monotonic() < deadline:
            for index in unasked.intersection(self.idle()):
                unasked.remove(index)
                self._send(self._posts[index], request)
            if not any(post.is_busy for post in working):
                return
            self.listen()

    def close(self, seconds: float = _SECONDS_TO_CLOSE) -> None:
        """Let the workers close their envs, and end them."""
        try:
            self._ask_all(Close(), seconds)
        finally:
            self._transport.close()
