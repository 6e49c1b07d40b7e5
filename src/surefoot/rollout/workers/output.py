"""Keeping what the workers print."""

import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from surefoot.core.errors import TrainingError
from surefoot.core.processes.terminal import Outlet
from surefoot.runs.atomic import open_to_append

_MOST_HELD_BYTES = 2**20
_TAIL_BYTES = 2000


class Output:
    """Holds the workers' output until it is known where that goes. Any thread may write."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[int, bytes] | None = defaultdict(bytes)
        self._tails: dict[int, bytes] = defaultdict(bytes)
        self._folder: Path | None = None

    def release(self, folder: Path | None) -> None:
        """Write to a file for each worker in `folder`, or to standard error. Only once."""
        with self._lock:
            if self._held is not None:
                held, self._held, self._folder = self._held, None, folder
                for index, text in held.items():
                    self._pass_on(index, text)

    def write(self, index: int, text: bytes) -> None:
        """Take some of a worker's output."""
        with self._lock:
            self._tails[index] = (self._tails[index] + text)[-_TAIL_BYTES:]
            if self._held is None:
                self._pass_on(index, text)
            else:
                self._held[index] = (self._held[index] + text)[-_MOST_HELD_BYTES:]

    def note(self, index: int, event: str) -> None:
        """Add a line of our own to a worker's file."""
        with self._lock:
            if self._folder:
                self._pass_on(index, f"[surefoot] {event}\n".encode())

    def take_tail(self, index: int) -> str:
        """The last that a worker printed. Its successor starts with none."""
        with self._lock:
            return self._tails.pop(index, b"").decode(errors="replace").strip()

    def _pass_on(self, index: int, text: bytes) -> None:
        with suppress(OSError, TrainingError):  # A full disk is reported by the run's own files.
            if self._folder is None:
                Outlet(sys.stderr).write(text.decode(errors="replace"))
            else:
                self._folder.mkdir(exist_ok=True)
                with open_to_append(self._folder / f"{index}.log") as file:
                    file.write(text)
