"""Carrying on many runs: one after another, or in processes that each take several in turn.

A process keeps its compiled programs, so only its first seed waits for the compiler.
"""

import logging
import os
import signal
import time
import traceback
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from surefoot.errors import InputError, SurefootError, TrainingError, is_users_fault
from surefoot.loops.progress import Progress
from surefoot.processes.child import serve
from surefoot.processes.signals import Signals, stopping_cleanly
from surefoot.processes.supervisor import Supervisor
from surefoot.runs.folder import RunFolder
from surefoot.settings.resolving import Source
from surefoot.training.start import Launch, resume_run

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_STOPS = 1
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
    if at_once == 1:
        ended = ((folder, _attempt(folder, sources, launch)) for folder in folders)
    else:
        server = partial(_Server, sources, launch, logger.getEffectiveLevel())
        ended = _in_processes(deque(folders), server, at_once, progress, interval)
    try:
        with stopping_cleanly(), closing(ended):
            for folder, outcome in ended:
                outcomes[folder] = outcome
                if isinstance(outcome, _Failure):
                    logger.warning("%s%s failed: %s", outcome.trace, folder.path, outcome.message)
                    continue
                progress.say(
                    f"[{len(outcomes)}/{len(folders)}] {folder.path}: {outcome['steps']:,} steps "
                    f"and {outcome['episodes']:,} episodes in {outcome['seconds']:.1f} s"
                )
    except (KeyboardInterrupt, SystemExit):
        progress.say(f"Stopped. To carry on: surefoot resume {group.path}")
        raise
    ordered = {folder: outcomes[folder] for folder in folders}
    if failed := {str(f.path): o for f, o in ordered.items() if isinstance(o, _Failure)}:
        never_ran = len(failed) == len(folders) and all(o.is_bad_input for o in failed.values())
        raise (InputError if never_ran else TrainingError)(
            f"{len(failed)} of {len(folders)} runs failed, as told above: {', '.join(failed)}. "
            f"Fix the cause, then resume with: surefoot resume {group.path}"
        )
    progress.say(f"Saved in {group.path}. To see the scores: surefoot compare {group.path}")
    return [outcome for outcome in ordered.values() if isinstance(outcome, dict)]


def _attempt(folder: RunFolder, sources: Sequence[Source], launch: Launch) -> Outcome:
    try:
        with stopping_cleanly():
            return resume_run(folder.path, sources, launch).summary()
    except Exception as error:
        is_ours = isinstance(error, SurefootError)
        is_traced = is_users_fault(error) or not is_ours or logger.isEnabledFor(logging.DEBUG)
        return _Failure(
            str(error) if is_ours else f"{type(error).__name__}: {error}",
            isinstance(error, InputError),
            traceback.format_exc() if is_traced else "",
        )


class _Server:
    """Carries on runs in a child process."""

    def __init__(self, sources: Sequence[Source], launch: Launch, log_level: int) -> None:
        self._sources, self._launch = sources, replace(launch, progress=False)
        self._handler = logging.StreamHandler()
        logger.addHandler(self._handler)
        logger.setLevel(log_level)

    def answer(self, folder: RunFolder) -> Outcome:
        name = folder.path.name.replace("%", "%%")
        self._handler.setFormatter(logging.Formatter(f"{name}: %(message)s"))
        return _attempt(folder, self._sources, self._launch)


def _in_processes(
    waiting: deque[RunFolder], server: Any, at_once: int, progress: Progress, interval: float
) -> Generator[tuple[RunFolder, Outcome], None, None]:
    children, busy = Supervisor(), dict[int, RunFolder]()
    last_shown = next_stop = time.monotonic()
    with Signals() as signals:
        try:
            while busy or (waiting and not signals.stop):
                while waiting and not signals.stop and len(busy) < at_once:
                    if (index := min(set(range(at_once)) - busy.keys())) not in children:
                        children.start(index, partial(serve, server))
                    busy[index] = waiting.popleft()
                    children.send(index, busy[index])
                for index, outcome in children.receive(_SECONDS_BETWEEN_LOOKS):
                    fate = None if outcome else children.end(index, _SECONDS_TO_QUIT)
                    if (folder := busy.pop(index, None)) and (outcome or not signals.stop):
                        yield folder, outcome or _Failure(f"its process {fate}.")
                if signals.stop and time.monotonic() >= next_stop:
                    # More than once, since a child that is still starting lets it pass.
                    next_stop = time.monotonic() + _SECONDS_BETWEEN_STOPS
                    for index in busy:
                        children.send(index, signal.SIGTERM)
                if signals.wants_checkpoint:
                    signals.wants_checkpoint = False
                    for index in busy:
                        children.send(index, signal.SIGUSR1)
                if busy and time.monotonic() - last_shown >= interval:
                    last_shown = time.monotonic()
                    progress.say(" | ".join(map(_latest_episode, busy.values())))
        finally:
            children.close(0 if busy else _SECONDS_TO_QUIT)
    signals.exit_unless_ctrl_c()
    if signals.stop:
        raise KeyboardInterrupt


def _latest_episode(folder: RunFolder) -> str:
    with suppress(OSError, ValueError, IndexError), folder.table_file("episodes").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        step, _, reward = map(float, log.read().split(b"\n")[-2].split(b",")[:3])
        return f"{folder.path.name}: {step:,.0f} steps, reward {reward:.5g}"
    return f"{folder.path.name}: starting"
