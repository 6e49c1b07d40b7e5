"""Answering the learner's requests, in a local process or a Ray actor. JAX is imported late."""

import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from surefoot.errors import InputError, SurefootError
from surefoot.loops.workers.messages import Failed, Open, Opened, Order, Save, Saved


class Service:
    """Turns this process into a worker."""

    def __init__(self, index: int) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"  # A GPU is the learner's.
        with _on_one_core(index):
            import jax

            # Acting waits for each result at once, so a hand-over between threads is pure cost.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
            jax.devices()
        from surefoot.loops.workers.remote.worker import Worker

        self._open = Worker
        self._worker: Worker

    def answer(self, request: bytes) -> bytes:
        """The pickled reply to a pickled request."""
        try:
            return pickle.dumps(self._reply(pickle.loads(request)), pickle.HIGHEST_PROTOCOL)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return pickle.dumps(_describe(error))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()

    def _reply(self, request: Any) -> Any:
        if isinstance(request, Order):
            return self._worker.collect(request)
        if isinstance(request, Open):
            self._worker = self._open(request)
            return Opened(self._worker.afresh)
        if isinstance(request, Save):
            return Saved(self._worker.state())
        return self._worker.close()


def _describe(error: BaseException) -> Failed:
    if isinstance(error, SurefootError):
        return Failed(str(error), "", isinstance(error, InputError))
    return Failed(f"{type(error).__name__}: {error}", traceback.format_exc(), is_bad_input=False)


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
