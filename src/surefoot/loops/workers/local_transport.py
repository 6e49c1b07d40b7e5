"""Workers as processes on this machine."""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from surefoot.loops.workers.output import Output
from surefoot.loops.workers.transport import Transport
from surefoot.processes.children import kill_group, read_message, start_module, write_message

_SECONDS_FOR_LAST_WORDS = 2.0


class _Process:
    """Threads do all its reading and writing, so that a stuck worker cannot block the learner."""

    def __init__(
        self, index: int, replies: SimpleQueue[tuple["_Process", bytes | None]], output: Output
    ) -> None:
        self.index, self._replies, self._output = index, replies, output
        self.requests: SimpleQueue[bytes | None] = SimpleQueue()
        self.child: Any = start_module(
            "surefoot.loops.workers.remote.main",
            str(index),
            environment=os.environ,
            stderr=subprocess.PIPE,
        )
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._exchange, self._listen)
        ]
        for thread in self._threads:
            thread.start()

    def _exchange(self) -> None:
        with suppress(OSError), self.child.stdout as incoming, self.child.stdin as outgoing:
            while (request := self.requests.get()) is not None:
                write_message(outgoing, request)
                self._replies.put((self, read_message(incoming)))
        self._replies.put((self, None))

    def _listen(self) -> None:
        with self.child.stderr as printed:
            while text := printed.read1():
                self._output.write(self.index, text)

    def end(self) -> int:
        status = kill_group(self.child)
        self.requests.put(None)
        for thread in self._threads:
            thread.join(_SECONDS_FOR_LAST_WORDS)
        return status


class LocalTransport(Transport):
    """Pickles over each worker's standard input and output: nothing listens on any socket."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._processes: dict[int, _Process] = {}
        self._replies: SimpleQueue[tuple[_Process, bytes | None]] = SimpleQueue()

    def launch(self, index: int, is_replacement: bool) -> None:
        self._processes[index] = _Process(index, self._replies, self._output)

    def send(self, index: int, request: bytes) -> None:
        self._processes[index].requests.put(request)

    def receive(self, seconds: float) -> list[tuple[int, bytes | None]]:
        try:
            replies = [self._replies.get(timeout=seconds)]
        except Empty:  # A dead worker's pipe stays open if its env has forked.
            replies = [(p, None) for p in self._processes.values() if p.child.poll() is not None]
        while not self._replies.empty():
            replies.append(self._replies.get())
        return [(p.index, reply) for p, reply in replies if self._processes.get(p.index) is p]

    def end(self, index: int) -> str:
        status = self._processes.pop(index).end()
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def close(self) -> None:
        for index in list(self._processes):
            self.end(index)
