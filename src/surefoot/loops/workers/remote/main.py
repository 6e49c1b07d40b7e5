"""The program of a local worker. It never outlives the process that started it."""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
from queue import SimpleQueue
from typing import IO

from surefoot.loops.workers.remote.service import Service
from surefoot.processes.children import read_message, take_standard_streams, write_message

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_BE_SAVED = 10.0


def main(index: int) -> None:
    """Answer requests until the learner's end of the pipe closes."""
    incoming, outgoing = take_standard_streams()
    faulthandler.enable()
    if sys.platform == "linux":  # This works even on a worker that is stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Handlers, since the env's own subprocesses would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    # A scheduler signals all of a job's processes at once, and the learner has yet to save us.
    signal.signal(signal.SIGTERM, lambda *_: _exit_later())
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    service = Service(index)
    while True:
        write_message(outgoing, service.answer(requests.get()))


def _listen(incoming: IO[bytes], requests: SimpleQueue[bytes]) -> None:
    while (request := read_message(incoming)) is not None:
        requests.put(request)
    os._exit(0)


def _exit_later() -> None:
    threading.Timer(_SECONDS_TO_BE_SAVED, os._exit, (128 + signal.SIGTERM,)).start()


if __name__ == "__main__":
    main(int(sys.argv[1]))
