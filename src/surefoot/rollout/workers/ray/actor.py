"""The Ray actor that holds a worker."""

import os
import tempfile
from collections.abc import Mapping

from surefoot.core.processes.child import leave_signals_to_parent
from surefoot.rollout.workers.worker import Worker


class WorkerActor:
    """A `Worker` on Ray. Its node may not see the run's folder, so output goes with its replies."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        import ray

        leave_signals_to_parent()
        os.environ.update(variables)
        self._node = ray.get_runtime_context().get_node_id()
        self._printed = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        for stream in (1, 2):
            os.dup2(self._printed.fileno(), stream)
        self._worker = Worker()

    def answer(self, request: bytes) -> tuple[bytes, bytes, str]:
        """The reply, what has been printed since the last one, and the actor's node."""
        reply = self._worker.answer(request)
        self._printed.seek(0)
        printed = self._printed.read()
        self._printed.truncate(0)
        return reply, printed, self._node
