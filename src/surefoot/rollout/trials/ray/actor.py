"""The Ray actor that keeps a process for trials on its node."""

import os
import pickle
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from surefoot.core.naming import paths
from surefoot.core.processes.child import Server, leave_signals_to_parent, send, serve
from surefoot.core.processes.supervisor import Supervisor
from surefoot.native.compile_cache import use_compile_cache
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.ray.folders import Listing, NodeFolder, list_files
from surefoot.rollout.trials.ray.users_files import UsersFiles

_SECONDS_TO_WAIT, _SECONDS_TO_DIE, _SECONDS_TO_START = 0.25, 10, 60


@dataclass
class Report:
    """What a trial has done since the last report."""

    outcome: bytes | None = None
    fate: str | None = None  # How its process ended, if it has.
    snapshot: Listing | None = None
    printed: bytes = b""


class TrialActor:
    """Runs jobs in a child process, as the trial runner does on one machine.

    So a trial takes signals as usual, and the actor can answer however busy the trial is. Jobs and
    outcomes pass through as bytes, since reading them would import JAX.
    """

    def __init__(self, make_server: bytes, files: UsersFiles, variables: Mapping[str, str]) -> None:
        leave_signals_to_parent()
        os.environ.update(variables)
        use_compile_cache()
        self._keeper, self._children = Supervisor(), Supervisor()
        self._printed = SimpleQueue[bytes]()
        self._keeper.start(0, _keep_scratch_folder, self._printed.put)
        [(_, self._scratch), *_] = self._keeper.receive(_SECONDS_TO_START)
        files.lay_out(self._scratch)
        server = partial(_NodeServer, make_server, self._scratch, files.full_paths)
        self._children.start(0, partial(serve, server), self._printed.put)
        self._folder: NodeFolder | None = None

    def prepare(self, root: Path | None) -> None:
        """Drop the last job's folder, and be ready for a copy of the next one's, if it has one."""
        if self._folder:
            shutil.rmtree(self._folder.run.root.parent)
        self._folder = NodeFolder(paths.place_of_copy(root, self._scratch)) if root else None

    def in_folder(self, method: str, *arguments: object) -> Any:
        """Call a method of that copy."""
        return getattr(self._folder, method)(*arguments)

    def start(self, job: bytes) -> Listing:
        """Begin a job. Gives the files that it begins with."""
        files = list_files(self._folder.run) if self._folder else {}
        self._children.send(0, job)
        return files

    def poll(self, signals: Sequence[signal.Signals]) -> Report:
        """Pass on some signals, and wait a moment for the job to end."""
        for number in signals:
            self._children.send(0, number)
        report, replies = Report(), self._children.receive(_SECONDS_TO_WAIT)
        if replies:
            [(_, report.outcome), *_] = replies
            report.fate = None if report.outcome else self._children.end(0, _SECONDS_TO_DIE)
        if self._folder:
            report.snapshot = self._folder.snapshot(has_ended=bool(replies))
        report.printed = b"".join(self._printed.get() for _ in range(self._printed.qsize()))
        return report

    def close(self, patience: float) -> None:
        """End the child, and leave no file."""
        self._children.close(patience)
        shutil.rmtree(self._scratch, ignore_errors=True)


class _NodeServer:
    """The child's side. Work that this node cannot unpack fails each job, with the reason."""

    def __init__(self, make_server: bytes, scratch: Path, full_paths: dict[str, Path]) -> None:
        paths.copies_folder, paths.full_paths = scratch, full_paths
        self._make_server = make_server
        self._server: Server | None = None

    def answer(self, job: bytes) -> bytes:
        try:
            self._server = self._server or pickle.loads(self._make_server)()
            return pickle.dumps(self._server.answer(pickle.loads(job)))
        except Exception as error:
            return pickle.dumps(Failure.of(error))


def _keep_scratch_folder(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    """Make a folder, and delete it once the actor has gone, however it went."""
    if hasattr(os, "fork") and os.fork():  # Ray kills an actor's own children along with it.
        os._exit(0)
    folder = Path(tempfile.mkdtemp(prefix="surefoot-"))
    try:
        send(outgoing, folder)
        incoming.read()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
