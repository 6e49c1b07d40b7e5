"""Workers that help the learner, which steps the last shard of the envs itself."""

import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from surefoot.core import machine
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.device_state import DeviceState
from surefoot.rollout.history import History
from surefoot.rollout.workers.exact_loop import ExactLoop
from surefoot.rollout.workers.messages import Failed
from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.pool import LocalTransport, WorkerPool
from surefoot.rollout.workers.shipping import Job, pack
from surefoot.rollout.workers.worker import Worker
from surefoot.settings.schema import RunSettings

_SECONDS_TO_SEND = 5e-4  # Threads write the requests, and need Python's lock for it.
# Nobody asked for these workers, so an env that is slow or raises must fare as it would here.
_AS_IN_ONE_PROCESS = {"timeout": math.inf, "max_restarts": 0}


class HelpedLoop(ExactLoop):
    """An `ExactLoop` that takes over from a host loop, and steps the last of its envs itself."""

    def __init__(
        self,
        bound: BoundAlgorithm,
        source: EnvSource,
        settings: RunSettings,
        history: History,
        pool: EnvList,
        device_state: DeviceState,
        code: list[str],
    ) -> None:
        """`settings.workers` counts this process too."""
        self._pool, self._code = pool, code
        settings = settings.changed(parallel=_AS_IN_ONE_PROCESS)
        super().__init__(bound, source, settings, history, None, None)
        self._device_state, self.n_workers = device_state, self.n_workers - 1

    def _make_workers(self, job: Job) -> WorkerPool:
        self._own = _OwnShard(job, self._pool.from_env(self._shards[-1].first_env))
        return _HelperPool(self._settings, pack(replace(job, code=self._code)), self._own)

    def take_over(self, tree: dict[str, Any]) -> str | None:
        """Go on from a host loop that has only just started. `tree` is as in its snapshot."""
        self._own.is_running = True
        self._workers.launch(self._shards)
        return self._hand_out(tree)

    def _statistics(self, lag: int) -> dict[str, float]:
        return {}


class _OwnShard(Worker):
    """A worker within the learner's process, which it must leave as it is."""

    is_running = False  # Whether its envs are already where its first state has them.
    others_are_waiting: Callable[[], bool]  # To be given more to do.
    error: Exception | None = None

    def __init__(self, job: Job, pool: EnvList) -> None:
        self._job, self._pool = job, pool

    def _unpack(self, packed_job: bytes) -> Job:
        return self._job

    def _open_pool(self, seed: int) -> Pool:
        return self._pool

    def _restore_envs(self, saved: Any, seeds: list[int]) -> str | None:
        return None if self.is_running else super()._restore_envs(saved, seeds)

    def _must_report(self, deadline: float) -> bool:
        return self.others_are_waiting() or super()._must_report(deadline)

    def answer(self, request: bytes) -> bytes:
        method, arguments = pickle.loads(request)
        try:
            with machine.as_one_of_several():
                reply = getattr(self, method)(*arguments)
        except Exception as error:
            self.error, reply = error, Failed(str(error))
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


class _Transport(LocalTransport):
    """Local workers, of which one is `own`. That works while the learner waits for the others."""

    def __init__(self, output: Output, own: _OwnShard, own_index: int) -> None:
        super().__init__(output)
        self._own, self._own_index = own, own_index
        self._request: Any = None

    def launch(self, index: int, is_replacement: bool) -> None:
        if index != self._own_index:
            super().launch(index, is_replacement)

    def send(self, index: int, request: object) -> None:
        if index == self._own_index:
            self._request = request
        else:
            super().send(index, request)

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        replies = super().receive(_SECONDS_TO_SEND if self._request else seconds)
        if replies or self._request is None:
            return replies
        request, self._request = self._request, None
        return [(self._own_index, self._own.answer(request))]

    def end(self, index: int, patience: float = 0) -> str:
        return "failed" if index == self._own_index else super().end(index, patience)


class _HelperPool(WorkerPool):
    """A pool whose last worker is within the learner's process."""

    def __init__(self, settings: RunSettings, job: bytes, own: _OwnShard) -> None:
        super().__init__(settings, job)
        self._own = own

    def _connect(self) -> LocalTransport:
        transport = _Transport(self.output, self._own, (self._settings.workers or 1) - 1)
        self._own.others_are_waiting = transport.has_replies
        return transport

    def _error(self, worker: Any, failure: Failed, what: str) -> Exception:
        """The env's own exception, where it can be had."""
        if self._own.error:
            return self._own.error
        with suppress(Exception):
            if isinstance(error := pickle.loads(failure.error or b""), Exception):
                if failure.traceback:
                    error.add_note(f"In a worker: {failure.traceback}")
                return error
        return super()._error(worker, failure, what)
