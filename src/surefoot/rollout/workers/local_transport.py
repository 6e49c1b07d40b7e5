"""Workers as processes on this machine."""

from functools import partial

from surefoot.core.processes.child import serve
from surefoot.core.processes.supervisor import Supervisor
from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.remote.service import Service
from surefoot.rollout.workers.transport import Transport


class LocalTransport(Supervisor, Transport):
    """Each worker is a child of the learner."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def launch(self, index: int, is_replacement: bool) -> None:
        program = partial(serve, Service)
        self.start(index, program, partial(self._output.write, index))
