"""Workers as processes on this machine."""

from functools import partial

from surefoot.loops.workers.output import Output
from surefoot.loops.workers.remote.service import Service
from surefoot.loops.workers.transport import Transport
from surefoot.processes.child import serve
from surefoot.processes.supervisor import Supervisor


class LocalTransport(Supervisor, Transport):
    """Each worker is a child of the learner."""

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def launch(self, index: int, is_replacement: bool) -> None:
        program = partial(serve, Service)
        self.start(index, program, partial(self._output.write, index))
