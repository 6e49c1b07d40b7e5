"""The worker pool: sending requests, noticing workers that die or hang, and replacing them."""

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
    EnvCall,
    EnvCallResult,
    EnvShard,
    Failed,
    Open,
    Opened,
    Rollout,
    Save,
    Saved,
)
from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.transport import Transport
from surefoot.settings.parallel import ParallelSettings

logger = logging.getLogger("surefoot")
_SECONDS_PER_POLL = 0.1
# Longer gaps between polls mean that the learner was busy or suspended, not that a worker hung.
_LONGEST_COUNTED_GAP = 1.0
_SECONDS_TO_SAVE = 10.0
_SECONDS_TO_CLOSE = 3.0


@dataclass
class _WorkerState:
    """How the worker that holds one shard of the envs is doing."""

    shard: EnvShard
    restarts: int = 0
    failures: int = 0  # In a row.
    version: int = -1  # Of the weights that the worker has.
    is_busy: bool = False
    opened_at: float | None = None
    polled_at: float = 0.0
    waited: float = 0.0  # For the present request.
    longest_wait: float = 0.0  # For any but the first.
    why_afresh: str | None = None
    state: dict[str, Any] | None = None
    call_result: EnvCallResult | None = None
    failure: Failed | None = None
    has_exited: bool = False


class WorkerPool:
    """A run's workers. Each has one request at most, so nothing piles up if learning is slow."""

    def __init__(
        self,
        transport: Transport,
        output: Output,
        settings: ParallelSettings,
        job: bytes,
        shards: Sequence[EnvShard],
        changes: Iterable[EnvCall],
    ) -> None:
        """`changes` is read again for each worker that starts."""
        self._changes = changes
        self._transport, self._output, self._settings, self._job = transport, output, settings, job
        self._workers = [_WorkerState(shard) for shard in shards]
        self.rollouts: list[Rollout] = []
        """Those that have arrived, oldest first. The loop takes them away."""

    @property
    def restarts(self) -> int:
        """How many workers have been replaced in the whole run."""
        return sum(worker.restarts for worker in self._workers)

    def launch(self) -> None:
        """Begin to start the workers, which takes them a few seconds."""
        for worker in self._workers:
            self._transport.launch(worker.shard.index, is_replacement=False)

    def open(self, request: CollectRequest, saved: dict[str, Any] | None) -> str | None:
        """Wait until all have their envs. If any saved ones start afresh, gives the reason."""
        for index, worker in enumerate(self._workers):
            state = None
            if saved:
                worker.restarts, state = saved["lives"][index], saved["states"][index]
                worker.why_afresh = None if state else f"worker {index} was not there to be saved"
            self._open(worker, request, state)
        self.rollouts = [Rollout(**fields) for fields in saved["deliveries"]] if saved else []
        while any(worker.opened_at is None for worker in self._workers):
            self.poll()
            for worker in self._workers:
                # One that raised or hung would do so again.
                if worker.failure and not worker.has_exited:
                    raise self._error(worker, worker.failure, "could not start")
                if worker.failure:
                    worker.why_afresh = f"worker {worker.shard.index} died while starting"
            self.replace_failed(lambda: request)
        reasons = (worker.why_afresh for worker in self._workers if worker.why_afresh)
        return next(reasons, None) if saved else None

    def _open(
        self, worker: _WorkerState, request: CollectRequest, state: dict[str, Any] | None
    ) -> None:
        worker.version = request.version
        changes = [*self._changes]
        self._send(worker, Open(self._job, worker.shard, worker.restarts, request, state, changes))

    def _send(self, worker: _WorkerState, request: object) -> None:
        worker.is_busy, worker.waited, worker.polled_at = True, 0.0, time.monotonic()
        self._transport.send(worker.shard.index, pickle.dumps(request, pickle.HIGHEST_PROTOCOL))

    def idle(self) -> list[int]:
        """The workers that can take a request."""
        return [
            worker.shard.index for worker in self._workers if not (worker.is_busy or worker.failure)
        ]

    def assign(self, index: int, request: CollectRequest) -> None:
        """Have an idle worker collect."""
        worker = self._workers[index]
        if worker.version == request.version:
            request = replace(request, weights=None)
        self._send(worker, request)
        worker.version = request.version

    def poll(self) -> None:
        """Wait a moment for replies, and note any worker that has died or hung."""
        for index, reply in self._transport.receive(_SECONDS_PER_POLL):
            if not (worker := self._workers[index]).failure:
                self._handle_reply(worker, reply)
        now = time.monotonic()
        for worker in self._workers:
            if worker.is_busy:
                worker.waited += min(now - worker.polled_at, _LONGEST_COUNTED_GAP)
                worker.polled_at = now
                name = "start_timeout" if worker.opened_at is None else "timeout"
                if worker.waited > (seconds := getattr(self._settings, name)) + SLICE_SECONDS:
                    summary = f"it gave no answer for {seconds:g} s (parallel.{name})"
                    worker.is_busy, worker.failure = False, Failed(summary, "", is_bad_input=False)

    def _handle_reply(self, worker: _WorkerState, packed: bytes | None) -> None:
        worker.is_busy, index = False, worker.shard.index
        if packed is None:
            fate, worker.has_exited = self._transport.end(index), True
            worker.failure = Failed(f"it {fate}", self._output.take_tail(index), is_bad_input=False)
            return
        reply = pickle.loads(packed)
        if isinstance(reply, Failed):
            worker.failure = reply
        elif isinstance(reply, Opened):
            worker.opened_at = time.monotonic()
            worker.why_afresh = worker.why_afresh or reply.why_afresh
        elif isinstance(reply, EnvCallResult):
            worker.call_result = reply
        elif isinstance(reply, Saved):
            worker.state = reply.state
        elif worker.opened_at is not None:
            worker.longest_wait = max(worker.longest_wait, worker.waited)
            if time.monotonic() - worker.opened_at > self._settings.forgive_after:
                worker.failures = 0
            if isinstance(reply, Rollout):
                self.rollouts.append(reply)

    def replace_failed(self, next_request: Callable[[], CollectRequest]) -> None:
        """Replace the workers that have failed, or raise if one has failed too often."""
        for index, worker in enumerate(self._workers):
            if (failure := worker.failure) is None:
                continue
            if not worker.has_exited:
                self._transport.end(index)
                self._output.take_tail(index)
            worker.failures += 1
            if failure.is_bad_input or worker.failures > self._settings.max_restarts:
                count = f" {worker.failures} times in a row" if worker.failures > 1 else ""
                raise self._error(worker, failure, f"failed{count}")
            event = (
                f"Worker {index} failed at step {next_request().step:,} and is replaced, "
                f"with a fresh seed: {failure.summary}"
            )
            logger.warning("%s", event)
            self._output.note(index, event)
            self._workers[index] = _WorkerState(
                worker.shard, worker.restarts + 1, worker.failures, why_afresh=worker.why_afresh
            )
            self._transport.launch(index, is_replacement=True)
            self._open(self._workers[index], next_request(), None)

    def _error(self, worker: _WorkerState, failure: Failed, what: str) -> Exception:
        message = f"Worker {worker.shard.index} {what}: {failure.summary}"
        self._output.note(worker.shard.index, message)
        kind = InputError if failure.is_bad_input else TrainingError
        return kind(f"{message}\n{failure.traceback}".strip())

    def snapshot(self) -> dict[str, Any]:
        """Each worker's state, or None for one that is dead, hung or still starting."""
        for worker in self._workers:
            worker.state = None
        longest_wait = max(worker.longest_wait for worker in self._workers)
        self._ask_all(Save(), _SECONDS_TO_SAVE + 2 * longest_wait)
        states = [worker.state for worker in self._workers]
        return {
            "states": states,
            # One that was not saved must not repeat its seeds when the run resumes.
            "lives": [own.restarts if own.state else own.restarts + 1 for own in self._workers],
            "deliveries": [vars(rollout) for rollout in self.rollouts],
        }

    def call_envs(self, request: EnvCall) -> list[Any]:
        """The result from each worker, in their order. One that has died gives none."""
        for worker in self._workers:
            worker.call_result = None
        self._ask_all(request, math.inf)  # `poll` gives up on one that hangs.
        replies = [
            (worker, worker.call_result.result) for worker in self._workers if worker.call_result
        ]
        for worker, result in replies:
            if isinstance(result, Failed):
                raise self._error(worker, result, "could not do what the callback asked")
        return [pickle.loads(result) for _, result in replies if isinstance(result, bytes)]

    def _ask_all(self, request: Save | Close | EnvCall, seconds: float) -> None:
        """Put a request to each working worker once it is free, and wait for the replies."""
        # A change must not pass by one that is still starting.
        everyone = isinstance(request, EnvCall)
        working = [worker for worker in self._workers if everyone or worker.opened_at is not None]
        unasked, deadline = {worker.shard.index for worker in working}, time.monotonic() + seconds
        while time.monotonic() < deadline:
            for index in unasked.intersection(self.idle()):
                unasked.remove(index)
                self._send(self._workers[index], request)
            if not any(worker.is_busy for worker in working):
                return
            self.poll()

    def close(self, seconds: float = _SECONDS_TO_CLOSE) -> None:
        """Let the workers close their envs, and end them."""
        try:
            self._ask_all(Close(), seconds)
        finally:
            self._transport.close()
