"""Noticing the signals of terminals and schedulers, so that a run stops where it can be saved."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any, Self

# SIGUSR1 asks for a checkpoint, and all the others for a stop.
_NAMES = "INT TERM USR1 HUP QUIT USR2 XCPU ALRM VTALRM PWR BREAK".split()  # noqa: SIM905
HANDLED = [signal.Signals[f"SIG{name}"] for name in _NAMES if hasattr(signal, f"SIG{name}")]
_SAVE = getattr(signal, "SIGUSR1", None)
_SECONDS_TO_CLEAR_UP = 5.0


class Abandoned(BaseException):
    """A signal broke into work that is not worth finishing. No `except Exception` catches it."""


class Handler:
    """A signal handler that is installed while it is entered, on the main thread only.

    A signal that is ignored, as under `nohup`, or that the user's program handles, is left alone.
    """

    def __enter__(self) -> Self:
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in HANDLED:
                if self._takes(number, signal.getsignal(number)):
                    self._previous[number] = signal.signal(number, self)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            if self._takes(number, signal.getsignal(number)):  # An env may have set an alarm.
                signal.signal(number, handler)

    def _takes(self, number: int, present: object) -> bool:
        is_default = present in (signal.SIG_DFL, signal.default_int_handler)
        return is_default or isinstance(present, Handler)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        """Do nothing. Unlike SIG_IGN, that is not passed on to an env's own subprocesses."""


class Signals(Handler):
    """A handler that only raises flags, for a loop to look at."""

    def __init__(self) -> None:
        self.stop: int | None = None
        """The first signal that asked for a stop."""
        self.wants_checkpoint = False
        self.is_forced = False
        """Whether Ctrl-C came twice, so that nothing more should be saved."""
        self._had_ctrl_c = self._may_abandon = False

    def __enter__(self) -> Self:
        self._guard = _present_guard()
        super().__enter__()
        if self._guard and self._guard.stop:  # Python drops what is raised inside a finaliser.
            self.stop = self._guard.stop
        return self

    def __exit__(self, *_: object) -> None:
        if self._guard and self.stop and self.stop != signal.SIGINT:
            self._guard.note(self.stop)
        super().__exit__()

    def _takes(self, number: int, present: object) -> bool:
        if number in (signal.SIGINT, signal.SIGTERM, _SAVE):
            return present is not None  # One that was set from C could not be put back.
        return super()._takes(number, present)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if number == _SAVE:
            self.wants_checkpoint = True
            return
        self.stop = self.stop or number
        if number == signal.SIGINT and self._had_ctrl_c:
            self.is_forced = True
            raise KeyboardInterrupt
        self._had_ctrl_c |= number == signal.SIGINT
        if self._may_abandon:
            self._may_abandon = False
            raise Abandoned

    @contextmanager
    def abandoning(self) -> Iterator[None]:
        """Around work that can be done again: a stop raises `Abandoned` at once."""
        try:
            self._may_abandon = True
            if self.stop:
                raise Abandoned
            yield
        finally:
            self._may_abandon = False
        if self.stop:  # The user's code may have swallowed it.
            raise Abandoned

    def exit_unless_ctrl_c(self) -> None:
        """If a signal other than Ctrl-C asked for a stop, exit with its usual status."""
        if self.stop and self.stop != signal.SIGINT:
            raise SystemExit(128 + self.stop)


class _Guard(Handler):
    """A handler that raises `Abandoned`, but not again while the first stop is cleared up."""

    def __init__(self) -> None:
        self.stop: int | None = None
        self.has_raised = False
        self._quiet_until = 0.0

    def _takes(self, number: int, present: object) -> bool:
        return number != signal.SIGINT and super()._takes(number, present)

    def note(self, number: int) -> None:
        self.stop = self.stop or number
        self._quiet_until = time.monotonic() + _SECONDS_TO_CLEAR_UP

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if number != _SAVE and time.monotonic() >= self._quiet_until:
            self.note(number)
            self.has_raised = True
            raise Abandoned


def _present_guard() -> _Guard | None:
    return next((own for own in map(signal.getsignal, HANDLED) if isinstance(own, _Guard)), None)


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Where there is nothing to save, a stop closes the envs and exits, and SIGUSR1 is harmless."""
    enclosing = _present_guard()
    with nullcontext(enclosing) if enclosing else _Guard() as guard:
        try:
            yield
        except BaseException:
            if not guard.has_raised:  # Otherwise it is ours, though perhaps turned into another.
                raise
    if guard.stop:
        raise SystemExit(128 + guard.stop)


@contextmanager
def signals_held() -> Iterator[None]:
    """A process started inside gets none of these signals until it calls `release_signals`."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def release_signals() -> None:
    """Let in the signals that were held when this process was started."""
    if sys.platform != "win32":
        for number in HANDLED:  # Many at once would overflow the stack that faulthandler sets up.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
