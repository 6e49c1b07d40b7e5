"""Carrying on many runs: one after another, or in processes that each take several in turn.

A process keeps its compiled programs, so only its first seed waits for the compiler.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from surefoot.errors import InputError, SurefootError, TrainingError, is_users_fault
from surefoot.loops.progress import Progress
from surefoot.runs.folder import RunFolder
from surefoot.settings.resolving import Source
from surefoot.training.session.signals import Signals
from surefoot.training.start import Launch, resume_run

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_STOPS = 5
_SECONDS_TO_QUIT = 10
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class _Failure:
    message: str
    is_bad_input: bool = False
    trace: str = ""


Outcome = dict[str, Any] | _Failure


def run_all(
    group: RunFolder,
    folders: Sequence[RunFolder],
    sources: Sequence[Source],
    launch: Launch,
    at_once: int,
    interval: float,
) -> list[dict[str, Any]]:
    """Each run's summary. A run that fails is reported once the others have ended."""
    progress, outcomes = Progress(launch.progress), dict[RunFolder, Outcome]()

    def note(folder: RunFolder, outcome: Outcome) -> None:
        outcomes[folder] = outcome
        if isinstance(outcome, _Failure):
            logger.warning("%s%s failed: %s", outcome.trace, folder.path, outcome.message)
        else:
            progress.say(
                f"[{len(outcomes)}/{len(folders)}] {folder.path}: {outcome['steps']:,} steps and "
                f"{outcome['episodes']:,} episodes in {outcome['seconds']:.1f} s"
            )

    try:
        if at_once == 1:
            with exiting_on_sigterm():
                for folder in folders:
                    note(folder, _attempt(folder, sources, launch))
        else:
            job = partial(_attempt, sources=sources, launch=replace(launch, progress=False))
            _in_processes(deque(folders), job, at_once, note, progress, interval)
    except (KeyboardInterrupt, SystemExit):
        progress.say(f"Stopped. To carry on: surefoot resume {group.path}")
        raise
    ordered = {folder: outcomes[folder] for folder in folders}
    if failed := {str(f.path): o for f, o in ordered.items() if isinstance(o, _Failure)}:
        never_ran = len(failed) == len(folders) and all(o.is_bad_input for o in failed.values())
        raise (InputError if never_ran else TrainingError)(
            f"{len(failed)} of {len(folders)} runs failed, as told above: {', '.join(failed)}. "
            f"Once the cause is mended, carry on with: surefoot resume {group.path}"
        )
    progress.say(f"Saved in {group.path}. To see the scores: surefoot compare {group.path}")
    return [outcome for outcome in ordered.values() if isinstance(outcome, dict)]


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Between runs there is nothing to save, but envs must be closed and the status be 143."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _attempt(folder: RunFolder, sources: Sequence[Source], launch: Launch) -> Outcome:
    try:
        return resume_run(folder.path, sources, launch).summary()
    except Exception as error:
        is_ours = isinstance(error, SurefootError)
        is_traced = is_users_fault(error) or not is_ours or logger.isEnabledFor(logging.DEBUG)
        return _Failure(
            str(error) if is_ours else f"{type(error).__name__}: {error}",
            isinstance(error, InputError),
            traceback.format_exc() if is_traced else "",
        )


class _Child:
    """A process that takes runs down one pipe. The other carries signals, and is its lifeline."""

    def __init__(self, job: Callable[[RunFolder], Outcome]) -> None:
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.work, their_work = context.Pipe()
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (their_work, their_lifeline, job, logger.getEffectiveLevel())
        self._process = context.Process(target=_serve, args=arguments)
        # The child inherits this, so that Ctrl-C cannot break into its imports.
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, previous)
        their_work.close()
        their_lifeline.close()

    def give(self, folder: RunFolder | None) -> None:
        with suppress(OSError):  # If it has died, the next read says so.
            self.work.send(folder)

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            self._lifeline.send(number)

    def close(self, patience: float) -> int | None:
        """End it, and give its exit status."""
        self.give(None)
        self._process.join(patience)
        self._process.kill()
        self._process.join()
        self._lifeline.close()
        self.work.close()
        return self._process.exitcode


def _in_processes(
    waiting: deque[RunFolder],
    job: Callable[[RunFolder], Outcome],
    at_once: int,
    note: Callable[[RunFolder, Outcome], None],
    progress: Progress,
    interval: float,
) -> None:
    busy: dict[_Child, RunFolder] = {}
    idle: list[_Child] = []
    last_shown = next_stop = time.monotonic()
    with Signals() as signals:
        try:
            while busy or (waiting and not signals.stop):
                while waiting and not signals.stop and len(busy) < at_once:
                    child = idle.pop() if idle else _Child(job)
                    busy[child] = waiting.popleft()
                    child.give(busy[child])
                ready = wait([child.work for child in busy], _SECONDS_BETWEEN_LOOKS)
                for child in [child for child in busy if child.work in ready]:
                    try:
                        note(busy[child], child.work.recv())
                        idle.append(child)
                    except (EOFError, OSError):
                        status = child.close(_SECONDS_TO_QUIT)
                        if not signals.stop:
                            note(busy[child], _Failure(f"its process ended with status {status}."))
                    del busy[child]
                if signals.stop and time.monotonic() >= next_stop:
                    # More than once, since Python drops an exit raised inside a finaliser.
                    next_stop = time.monotonic() + _SECONDS_BETWEEN_STOPS
                    for child in busy:
                        child.send_signal(signal.SIGTERM)
                if signals.wants_checkpoint:
                    signals.wants_checkpoint = False
                    for child in busy:
                        child.send_signal(signal.SIGUSR1)
                if busy and time.monotonic() - last_shown >= interval:
                    last_shown = time.monotonic()
                    progress.say(" | ".join(map(_latest_episode, busy.values())))
        finally:
            for child in idle:
                child.give(None)  # So that they all wind down together.
            for child in [*busy, *idle]:
                child.close(0 if child in busy else _SECONDS_TO_QUIT)
    if signals.stop == signal.SIGTERM:
        raise SystemExit(128 + signal.SIGTERM)
    if signals.stop:
        raise KeyboardInterrupt


def _latest_episode(folder: RunFolder) -> str:
    with suppress(OSError, ValueError, IndexError), folder.table_file("episodes").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        step, _, reward = map(float, log.read().split(b"\n")[-2].split(b",")[:3])
        return f"{folder.path.name}: {step:,.0f} steps, reward {reward:.5g}"
    return f"{folder.path.name}: starting"


def _serve(
    work: Connection, lifeline: Connection, job: Callable[[RunFolder], Outcome], log_level: int
) -> None:
    """A child's whole life."""
    os.dup2(2, 1)  # Standard output is the parent's, for --json.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(log_level)
    with exiting_on_sigterm(), suppress(KeyboardInterrupt, EOFError, ConnectionError):
        threading.Thread(target=_watch, args=(lifeline,), daemon=True).start()
        while folder := work.recv():
            name = folder.path.name.replace("%", "%%")
            handler.setFormatter(logging.Formatter(f"{name}: %(message)s"))
            work.send(job(folder))


def _watch(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            signal.raise_signal(lifeline.recv())
    os._exit(1)  # The parent was killed. A run survives that, and its lock must be free at once.
