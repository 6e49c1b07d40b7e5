"""The child's side: the program that every process of a `Supervisor` runs."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

Program = Callable[[IO[bytes], IO[bytes]], None]
"""Takes the pipes from and to the parent."""
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_BE_SAVED = 10.0


def send(pipe: IO[bytes], message: Any) -> None:
    """Write one message."""
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Each message, until the other side has gone."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def hold_signals(is_held: bool) -> None:
    """A child that is started while they are held gets no Ctrl-C until it is ready for it."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_held else signal.SIG_UNBLOCK, [signal.SIGINT])


def serve(make_server: Callable[[], Any], incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    """A `Program` that gives each request to a server's `answer`, and dies with its parent."""
    if sys.platform == "linux":  # This works even on a child that is stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A scheduler signals all of a job's processes at once, and the parent has yet to save us.
    exit_later = (_SECONDS_TO_BE_SAVED, os._exit, (128 + signal.SIGTERM,))
    signal.signal(signal.SIGTERM, lambda *_: threading.Timer(*exit_later).start())
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    server = make_server()
    for request in iter(requests.get, None):
        send(outgoing, server.answer(request))


def _listen(incoming: IO[bytes], requests: SimpleQueue[Any]) -> None:
    for request in messages(incoming):
        # Windows cannot send signals between processes.
        (signal.raise_signal if isinstance(request, signal.Signals) else requests.put)(request)
        if request is None:
            return
    os._exit(1)  # The parent was killed. A run survives that, and its lock must be free at once.


def _main() -> None:
    # The pipes are put out of the reach of other code, whose prints go to standard error.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, lambda *_: None)  # An env's subprocesses would inherit SIG_IGN.
    hold_signals(False)
    with suppress(KeyboardInterrupt):  # A run that Ctrl-C stopped has been saved.
        pickle.load(incoming)(incoming, outgoing)


if __name__ == "__main__":
    _main()
