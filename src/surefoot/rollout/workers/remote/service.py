"""Answering the learner's requests, in a local process or a Ray actor."""

import os
import pickle
import sys
import traceback
from contextlib import suppress
from typing import Any

import cloudpickle

from surefoot.core.errors import InputError, SurefootError
from surefoot.rollout.workers.messages import (
    CollectRequest,
    EnvCall,
    EnvCallResult,
    Failed,
    Open,
    Opened,
    Save,
    Saved,
)
from surefoot.rollout.workers.remote.worker import Worker


class Service:
    """Turns this process into a worker."""

    def __init__(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"  # A GPU is the learner's.
        # Acting waits for each result at once, so a hand-over between threads is pure cost.
        os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"
        self._worker: Worker

    def answer(self, request: bytes) -> bytes:
        """The pickled reply to a pickled request."""
        try:
            return pickle.dumps(self._reply(pickle.loads(request)), pickle.HIGHEST_PROTOCOL)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            with suppress(Exception):  # Its replacement may need what the envs hold.
                self._worker.close()
            return pickle.dumps(_describe(error))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()

    def _reply(self, request: Any) -> Any:
        if isinstance(request, CollectRequest):
            return self._worker.collect(request)
        if isinstance(request, Open):
            self._worker = Worker(request)
            return Opened(self._worker.why_afresh)
        if isinstance(request, Save):
            return Saved(self._worker.state())
        if isinstance(request, EnvCall):
            try:
                return EnvCallResult(cloudpickle.dumps(self._worker.call_envs(request)))
            except Exception as error:
                return EnvCallResult(_describe(error))
        return self._worker.close()


def _describe(error: BaseException) -> Failed:
    if isinstance(error, SurefootError):
        return Failed(str(error), "", isinstance(error, InputError))
    return Failed(f"{type(error).__name__}: {error}", traceback.format_exc(), is_bad_input=False)
