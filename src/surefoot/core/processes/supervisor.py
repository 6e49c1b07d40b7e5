"""The parent's side: starting child processes, talking to them, and ending them."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from surefoot.core.processes import child
from surefoot.core.processes.child import Program, messages, send
from surefoot.core.processes.signals import signals_held

_SECONDS_FOR_LAST_OUTPUT = 2.0
OnPrint = Callable[[bytes], None]


class Supervisor:
    """Numbered children, reached by pickles over pipes: nothing listens on any socket."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._variables = variables or {}
        self._children: dict[int, _Child] = {}
        self._replies: SimpleQueue[tuple[int, _Child, Any]] = SimpleQueue()

    def __contains__(self, index: int) -> bool:
        return index in self._children

    def start(self, index: int, program: Program, on_print: OnPrint | None = None) -> None:
        """Run `program` in a new process. Without `on_print`, it shares our standard error."""
        self._children[index] = _Child(
            self._variables,
            on_print,
            lambda sender, reply: self._replies.put((index, sender, reply)),
        )
        self.send(index, program)

    def send(self, index: int, request: object) -> None:
        """Send a request, or a `signal.Signals` for the child to raise, without waiting."""
        self._children[index].requests.put(request)

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        """The replies so far, after waiting up to `seconds` for one. None: the child is gone."""
        try:
            replies = [self._replies.get(timeout=seconds)]
        except Empty:  # A dead child's pipe stays open if its env has forked.
            return [(i, None) for i, own in self._children.items() if own.popen.poll() is not None]
        while not self._replies.empty():
            replies.append(self._replies.get())
        return [(i, reply) for i, sender, reply in replies if self._children.get(i) is sender]

    def has_replies(self) -> bool:
        """Whether `receive` would return at once."""
        return not self._replies.empty()

    def end(self, index: int, patience: float = 0) -> str:
        """Give a child `patience` seconds to finish, kill it, and forget it. Gives how it went."""
        status = self._children.pop(index).end(patience)
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def close(self, patience: float = 0) -> None:
        """End every child."""
        for index in self._children:
            self.send(index, None)  # So that they all wind down together.
        for index in list(self._children):
            self.end(index, patience)


class _Child:
    """One child process. Threads do its reading and writing, so it cannot block its parent."""

    def __init__(
        self, variables: Mapping[str, str], on_print: OnPrint | None, on_reply: Callable[..., None]
    ) -> None:
        self._on_print, self._on_reply = on_print, on_reply
        self.requests: SimpleQueue[object] = SimpleQueue()
        path = os.pathsep.join(str(folder) or os.curdir for folder in sys.path)
        # One that shares our terminal stays in our group, so that Ctrl-Z suspends it too.
        group: dict[str, Any] = {"process_group": 0 if on_print else None}
        if sys.platform == "win32":
            group = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        if on_print:  # Windows would write to a pipe in a legacy code page.
            variables = {**variables, "PYTHONIOENCODING": "utf-8"}
        # A fork is unsafe after JAX, and multiprocessing's spawn would rerun the user's script.
        with signals_held():
            self.popen: Any = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", child.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if on_print else None,
                env={**os.environ, **variables, "PYTHONPATH": path},
                **group,
            )
        jobs = (self._write, self._read, self._pass_on_prints)
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def _write(self) -> None:
        with suppress(OSError), self.popen.stdin as pipe:
            for request in iter(self.requests.get, None):
                send(pipe, request)
            send(pipe, None)

    def _read(self) -> None:
        with self.popen.stdout as pipe:
            for reply in messages(pipe):
                self._on_reply(self, reply)
        self._on_reply(self, None)

    def _pass_on_prints(self) -> None:
        if self._on_print:
            with self.popen.stderr as pipe:
                while text := pipe.read1():
                    self._on_print(text)

    def end(self, patience: float) -> int:
        self.requests.put(None)
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(patience)
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)  # With any processes of its own.
        self.popen.kill()
        for thread in self._threads:
            thread.join(_SECONDS_FOR_LAST_OUTPUT)
        return self.popen.wait()
