"""Writing to standard output and error: stored text stays text, and a failed write ends nothing."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

from surefoot.core.errors import printable


class Outlet:
    """A stream that may be closed or full. It keeps the first failure instead of raising it."""

    def __init__(self, stream: Any, clean: Callable[[str], str] = str) -> None:
        self._stream, self._clean = stream, clean
        self.failure: str | None = None

    def write(self, text: str) -> int:
        """Write what can be written."""
        if not isinstance(text, str):
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        if text:
            self._attempt(lambda: self._stream.write(self._clean(text)))
        return len(text)

    def flush(self) -> None:
        """Flush what can be flushed."""
        if self._stream is not None:
            self._attempt(self._stream.flush)

    def isatty(self) -> bool:
        """Whether it is an open terminal."""
        with suppress(OSError, ValueError, AttributeError):
            return self._stream.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[[], object]) -> None:
        if self._stream is None:
            self.failure = "it is closed"
            return
        try:
            action()
        except (OSError, ValueError) as error:
            self.failure = self.failure or getattr(error, "strerror", None) or str(error)
            self._drop_unwritten()

    def _drop_unwritten(self) -> None:
        """Python would try the buffer again as it exits, and turn status 0 into 120."""
        with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            descriptor = self._stream.fileno()
            original = os.dup(descriptor)
            try:
                os.dup2(nowhere.fileno(), descriptor)
                self._stream.flush()
            finally:
                os.dup2(original, descriptor)
                os.close(original)


def say(message: str) -> None:
    """Write a line of our own to standard error."""
    print(message, file=Outlet(sys.stderr, printable), flush=True)


@contextmanager
def guarded_streams() -> Iterator[Outlet]:
    """In a process of our own, no print can fail. Gives the standard output, for its `failure`."""
    # A closed standard stream's number would go to the next file opened, such as a run's log.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    results: Any = Outlet(sys.stdout, printable)
    messages: Any = Outlet(sys.stderr)  # The live display and the user's envs need their colours.
    with redirect_stdout(results), redirect_stderr(messages):
        try:
            yield results
        finally:
            results.flush()
            messages.flush()
