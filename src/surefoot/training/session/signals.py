"""Noticing signals, so that a run can stop at a point where it can be saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Signals:
    """While entered, signals only raise flags. Off the main thread, it does nothing."""

    names: tuple[str, ...] = ("SIGINT", "SIGTERM", "SIGUSR1")

    def __init__(self) -> None:
        self.stop: int | None = None
        """The first SIGINT or SIGTERM."""
        self.wants_checkpoint = False
        self.is_forced = False
        """Whether Ctrl-C came again, so that nothing more should be saved."""
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (number for number in signal.Signals if number.name in self.names):
                if signal.getsignal(number) is not None:  # One set from C could not be put back.
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number not in (signal.SIGINT, signal.SIGTERM):
            self.wants_checkpoint = True
        elif self.stop is None:
            self.stop = number
        elif number == signal.SIGINT:
            self.is_forced = True
            raise KeyboardInterrupt


class ExitOnSigterm(Signals):
    """Between runs there is nothing to save, but envs must be closed and the status be 143."""

    names = ("SIGTERM",)

    def _note(self, number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)
