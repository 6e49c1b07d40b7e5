"""The worker pool: sending requests, noticing workers that die or hang, and replacing them."""

import logging
import math
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from surefoot.core.errors import InputError
from surefoot.core.processes.child import serve
from surefoot.core.processes.supervisor import Supervisor
from surefoot.rollout.workers.messages import (
    SLICE_SECONDS,
    CollectRequest,
    EnvShard,
    Failed,
    Rollout,
)
from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.ray.transport import RayTransport
from surefoot.rollout.workers.shipping import dumps
from surefoot.rollout.workers.worker import Worker
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")
_SECONDS_PER_POLL = 0.1
# Longer gaps between polls mean that the learner was busy or suspended, not that a worker hung.
_LONGEST_COUNTED_GAP = 1.0
_SECONDS_TO_SAVE = 10.0
_SECONDS_TO_CLOSE = 3.0


class LocalTransport(Supervisor):
    """Workers as processes on this machine."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def launch(self, index: int, is_replacement: bool) -> None:
        """Begin to start a worker. Requests may be sent at once."""
        self.start(index, partial(serve, Worker), partial(self._output.write, index))


@dataclass
class _WorkerState:
    """How the worker that holds one shard of the envs is doing."""

    shard: EnvShard
    restarts: int = 0
    failures: int = 0  # In a row.
    version: int = -1  # Of the weights that the worker has.
    request: str | None = None  # The method that it is busy with.
    opened_at: float | None = None
    polled_at: float = 0.0
    waited: float = 0.0  # For the present request.
    longest_wait: float = 0.0  # For any but the first.
    why_afresh: str | None = None
    replies: dict[str, Any] = field(default_factory=dict)  # By method, for `_ask_all`.
    failure: Failed | None = None
    has_exited: bool = False


class WorkerPool:
    """A run's workers. Each has one request at most, so nothing piles up if learning is slow."""

    def __init__(self, settings: RunSettings, job: bytes) -> None:
        self.output, self._job = Output(), job
        self._settings, self._parallel = settings, settings.parallel
        self._workers: list[_WorkerState] = []
        self._changes: dict[str, bytes] = {}  # What a callback has set, for workers yet to start.
        self.rollouts: list[Rollout] = []
        """Those that have arrived, oldest first. The loop takes them away."""

    @property
    def are_running(self) -> bool:
        """Whether they have been launched, and not yet closed."""
        return bool(self._workers)

    @property
    def restarts(self) -> int:
        """How many workers have been replaced in the whole run."""
        return sum(worker.restarts for worker in self._workers)

    def launch(self, shards: Sequence[EnvShard]) -> None:
        """Begin to start the workers, which takes them a few seconds."""
        self._transport = self._connect()
        self._workers = [_WorkerState(shard) for shard in shards]
        for shard in shards:
            self._transport.launch(shard.index, is_replacement=False)

    def _connect(self) -> RayTransport | LocalTransport:
        settings, output = self._settings, self.output
        return RayTransport(settings, output) if settings.ray else LocalTransport(output)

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
        worker.version, changes = request.version, [*self._changes.values()]
        self._send(
            worker, "open", self._job, worker.shard, worker.restarts, request, state, changes
        )

    def _send(self, worker: _WorkerState, method: str, *arguments: object) -> None:
        worker.replies.clear()  # One that came too late is out of date from here on.
        worker.request, worker.waited, worker.polled_at = method, 0.0, time.monotonic()
        request = pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)
        self._transport.send(worker.shard.index, request)

    def idle(self) -> list[int]:
        """The workers that can take a request."""
        return [
            worker.shard.index for worker in self._workers if not (worker.request or worker.failure)
        ]

    def assign(self, index: int, request: CollectRequest) -> None:
        """Have an idle worker collect."""
        worker = self._workers[index]
        if worker.version == request.version:
            request = replace(request, weights=None)
        self._send(worker, "collect", request)
        worker.version = request.version

    def poll(self) -> None:
        """Wait a moment for replies, and note any worker that has died or hung."""
        for index, reply in self._transport.receive(_SECONDS_PER_POLL):
            if not (worker := self._workers[index]).failure:
                self._handle_reply(worker, reply)
        now = time.monotonic()
        for worker in self._workers:
            if worker.request:
                worker.waited += min(now - worker.polled_at, _LONGEST_COUNTED_GAP)
                worker.polled_at = now
                name = "start_timeout" if worker.opened_at is None else "timeout"
                if worker.waited > (seconds := getattr(self._parallel, name)) + SLICE_SECONDS:
                    summary = f"it gave no answer for {seconds:g} s (parallel.{name})"
                    worker.request, worker.failure = None, Failed(summary)

    def _handle_reply(self, worker: _WorkerState, packed: bytes | None) -> None:
        method, worker.request, index = worker.request, None, worker.shard.index
        if packed is None:
            fate, worker.has_exited = self._transport.end(index), True
            worker.failure = Failed(f"it {fate}", self.output.take_tail(index))
            return
        reply = pickle.loads(packed)
        if isinstance(reply, Failed) and method != "call_envs":
            worker.failure = reply
        elif worker.opened_at is None:
            worker.opened_at, worker.why_afresh = time.monotonic(), worker.why_afresh or reply
        elif method == "collect":
            worker.longest_wait = max(worker.longest_wait, worker.waited)
            if time.monotonic() - worker.opened_at > self._parallel.forgive_after:
                worker.failures = 0
            if reply is not None:
                self.rollouts.append(reply)
        elif method:
            worker.replies[method] = reply

    def replace_failed(self, next_request: Callable[[], CollectRequest]) -> None:
        """Replace the workers that have failed, or raise if one has failed too often."""
        for index, worker in enumerate(self._workers):
            if (failure := worker.failure) is None:
                continue
            if not worker.has_exited:
                self._transport.end(index)
                self.output.take_tail(index)
            worker.failures += 1
            if failure.will_recur or worker.failures > self._parallel.max_restarts:
                count = f" {worker.failures} times in a row" if worker.failures > 1 else ""
                raise self._error(worker, failure, f"failed{count}")
            event = (
                f"Worker {index} failed at step {next_request().step:,} and is replaced, "
                f"with a fresh seed: {failure.summary}"
            )
            logger.warning("%s", event)
            self.output.note(index, event)
            self._workers[index] = _WorkerState(
                worker.shard, worker.restarts + 1, worker.failures, why_afresh=worker.why_afresh
            )
            self._transport.launch(index, is_replacement=True)
            self._open(self._workers[index], next_request(), None)

    def _error(self, worker: _WorkerState, failure: Failed, what: str) -> Exception:
        message = f"Worker {worker.shard.index} {what}: {failure.summary}"
        self.output.note(worker.shard.index, message)
        return failure.kind(f"{message}\n{failure.traceback}".strip())

    def snapshot(self) -> dict[str, Any]:
        """Each worker's state, or None for one that is dead, hung or still starting."""
        longest_wait = max(worker.longest_wait for worker in self._workers)
        states = self._ask_all(_SECONDS_TO_SAVE + 2 * longest_wait, "state")
        pairs = zip(self._workers, states, strict=True)
        return {
            "states": states,
            # One that was not saved must not repeat its seeds when the run resumes.
            "lives": [own.restarts if state else own.restarts + 1 for own, state in pairs],
            "deliveries": [vars(rollout) for rollout in self.rollouts],
        }

    def call_envs(self, method: str, name: str, value: Any) -> list[Any]:
        """Call `set_envs` or `call_envs` in each worker. One that has died gives no result."""
        try:
            call, _ = dumps((method, name, value))
        except Exception as error:
            raise InputError(f"{method} cannot send that to the workers: {error}.") from None
        replies = self._ask_all(math.inf, "call_envs", call)  # `poll` gives up on one that hangs.
        for worker, reply in zip(self._workers, replies, strict=True):
            if isinstance(reply, Failed):
                raise self._error(worker, reply, "could not do what the callback asked")
        if method == "set_envs":
            self._changes[name] = call
        return [pickle.loads(reply) for reply in replies if reply]

    def _ask_all(self, seconds: float, method: str, *arguments: object) -> list[Any]:
        """Put a request to each working worker once it is free. Gives each one's reply, or None."""
        # A change must not pass by one that is still starting.
        everyone = method == "call_envs"
        working = [worker for worker in self._workers if everyone or worker.opened_at is not None]
        unasked, deadline = {worker.shard.index for worker in working}, time.monotonic() + seconds
        while time.monotonic() < deadline:
            for index in unasked.intersection(self.idle()):
                unasked.remove(index)
                self._send(self._workers[index], method, *arguments)
            if not any(worker.request for worker in working):
                break
            self.poll()
        return [worker.replies.pop(method, None) for worker in self._workers]

    def close(self, seconds: float = _SECONDS_TO_CLOSE) -> None:
        """Let the workers close their envs, and end them."""
        if self.are_running:
            try:
                self._ask_all(seconds, "close")
            finally:
                self._workers = []
                self._transport.close()
