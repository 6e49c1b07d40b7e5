"""The trial runner's processes, on a cluster."""

import logging
import os
import pickle
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from surefoot.core.errors import TrainingError
from surefoot.core.machine import XLA_THREADS, xla_threads
from surefoot.core.processes.child import Server
from surefoot.core.processes.terminal import Outlet
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.ray.actor import TrialActor
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.rollout.trials.ray.folders import HomeFolder
from surefoot.rollout.trials.ray.users_files import UsersFiles
from surefoot.rollout.workers.ray.connection import home_variables, import_ray
from surefoot.runs.folder import RunFolder

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_CLOSE = 0.1, 5
_SHARED_VARIABLES = ("XLA_FLAGS", "JAX_ENABLE_X64", "WANDB_MODE", "WANDB_PROJECT", "WANDB_ENTITY")


class _LostError(Exception):
    """A trial's process, its actor or its node has gone. The text follows "Its process"."""


class RayProcesses:
    """Runs jobs on Ray actors, with a `Supervisor`'s methods. It needs a connection to the cluster.

    A thread sees each job through. It takes whichever actor is free, so a job whose node is lost
    waits for the next one, and never for that node. Ray ends the actors if this process dies.
    """

    def __init__(
        self,
        cluster: Cluster,
        make_server: Callable[[], Server],
        folder_of: Callable[[Any], RunFolder | None],
    ) -> None:
        self._ray, self._parallel = import_ray(), cluster.settings.parallel
        self._folder_of = folder_of
        variables = {name: os.environ[name] for name in _SHARED_VARIABLES if name in os.environ}
        # With as many threads as here, XLA rounds as it does here, whatever the node's size.
        variables |= {XLA_THREADS: str(xla_threads()), "JAX_PLATFORMS": "cpu"}
        variables |= home_variables(cluster.settings)
        arguments = pickle.dumps(make_server), UsersFiles(cluster.files), variables
        options = {"scheduling_strategy": "SPREAD", **cluster.reservation}
        actor_class = self._ray.remote(TrialActor).options(**options)
        self._make_actor = partial(actor_class.remote, *map(self._ray.put, arguments))
        self._actors: dict[Any, bool] = {}  # Each with whether Ray has placed it.
        self._idle: SimpleQueue[tuple[Any, bool]] = SimpleQueue()  # Each with whether it is new.
        self._threads: dict[int, Thread] = {}
        self._signals: dict[int, list[signal.Signals]] = {}
        self._outcomes: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._last_answer = time.monotonic()
        self._is_stopping = self._is_closed = False

    def send(self, index: int, request: object) -> None:
        """Start a job under this number, or signal the one that has it."""
        if isinstance(request, signal.Signals):
            self._is_stopping |= request == signal.SIGTERM
            self._signals[index].append(request)
            return
        if index not in self._threads:
            self._add_actor()
        self._signals[index] = []
        self._threads[index] = Thread(target=self._see_through, args=(index, request), daemon=True)
        self._threads[index].start()

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        """A job's number and outcome, if one ends within `seconds`. None: it was stopped."""
        with suppress(Empty):
            return [self._outcomes.get(timeout=seconds)]
        return []

    def end(self, index: int, patience: float = 0) -> str:
        """How a job with no outcome ended."""
        return "was stopped"

    def close(self, patience: float = 0) -> None:
        """End every actor."""
        self._is_stopping = self._is_closed = True
        actors = dict(self._actors)
        closing = [actor.close.remote(patience) for actor, is_placed in actors.items() if is_placed]
        self._ray.wait(closing, num_returns=len(closing), timeout=patience + _SECONDS_TO_CLOSE)
        for actor in actors:
            self._ray.kill(actor)
        for thread in self._threads.values():
            thread.join(_SECONDS_TO_CLOSE)

    def _see_through(self, index: int, job: object) -> None:
        folder = self._folder_of(job)
        try:
            with folder.locked() if folder else nullcontext():
                outcome = self._run(job, folder, self._signals[index])
        except Exception as error:
            outcome = Failure.of(error)
        self._outcomes.put((index, outcome))

    def _run(self, job: object, folder: RunFolder | None, signals: list[signal.Signals]) -> object:
        """The job's outcome, on as many actors as it takes."""
        losses = Counter[object]()  # By the checkpoints that it had, so that progress is forgiven.
        while actor := self._take_actor():
            try:
                outcome = self._run_on(actor, job, folder, signals)
            except _LostError as loss:
                self._replace(actor)
                saved = tuple(folder.checkpoints.files() if folder else ())
                losses[saved] += 1
                if self._is_stopping:
                    break
                if losses[saved] > self._parallel.max_restarts:
                    return Failure(f"Its process {loss}.")
                step = int(saved[-1].stem) if saved else 0
                logger.warning("%s: Its process %s. It goes on from step %d.", job, loss, step)
            except Exception:  # Its files cannot be kept here, and it must not train on.
                self._replace(actor)
                raise
            else:
                self._idle.put((actor, False))
                return outcome
        return None

    def _run_on(
        self, actor: Any, job: object, folder: RunFolder | None, signals: list[signal.Signals]
    ) -> object:
        self._call(actor.prepare, folder and folder.root)
        if home := folder and HomeFolder(folder, partial(self._call, actor.in_folder)):
            home.send()
        files = self._call(actor.start, pickle.dumps(job))
        if home:
            home.on_node = files
        while True:
            report = self._call(actor.poll, [signals.pop() for _ in range(len(signals))])
            Outlet(sys.stderr).write(report.printed.decode(errors="replace"))
            if home and report.snapshot:
                home.fetch(report.snapshot)
            if report.fate:
                raise _LostError(report.fate)
            if report.outcome:
                return pickle.loads(report.outcome)

    def _take_actor(self) -> Any:
        """An actor that has no job, once there is one. None: the trials are stopping."""
        while not self._is_stopping:
            try:
                actor, is_new = self._idle.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except Empty:
                if time.monotonic() - self._last_answer > self._parallel.start_timeout:
                    raise TrainingError(
                        "The Ray cluster had no room for a trial within parallel.start_timeout. "
                        "Free or add a node, or lower parallel.ray_cpus."
                    ) from None
                continue
            with suppress(_LostError):  # One that was lost while idle is not held against the job.
                if is_new or self._call(actor.__ray_ready__):
                    return actor
            self._replace(actor)
        return None

    def _add_actor(self) -> None:
        def offer(_: object) -> None:
            self._actors[actor] = True
            self._idle.put((actor, True))

        self._actors[actor := self._make_actor()] = False
        actor.__ray_ready__.remote().future().add_done_callback(offer)

    def _replace(self, actor: Any) -> None:
        if not self._is_stopping:
            del self._actors[actor]
            self._ray.kill(actor)
            self._add_actor()

    def _call(self, method: Any, *arguments: object) -> Any:
        if self._is_closed:  # With no connection, Ray would start a cluster of its own.
            raise _LostError
        try:
            answer = self._ray.get(method.remote(*arguments), timeout=self._parallel.timeout)
        except self._ray.exceptions.RayError as error:
            raise _LostError(f"was lost ({' '.join(str(error).split())})") from None
        self._last_answer = time.monotonic()
        return answer
