"""Carrying on many runs: one after another, or side by side."""

import logging
import os
import time
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.errors import InputError, TrainingError
from surefoot.loops.progress import Progress
from surefoot.processes.signals import stopping_cleanly
from surefoot.runs.folder import RunFolder
from surefoot.settings.resolving import Source
from surefoot.training.side_by_side import Failure, in_processes
from surefoot.training.start import Launch, resume_run

logger = logging.getLogger("surefoot")
_TAIL_BYTES = 4096


Outcome = dict[str, Any] | Failure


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
    last_shown = time.monotonic()

    def show(busy: Collection[RunFolder]) -> bool:
        nonlocal last_shown
        if time.monotonic() - last_shown >= interval:
            last_shown = time.monotonic()
            progress.say(" | ".join(map(_latest_episode, busy)))
        return True

    if at_once == 1:
        ended = ((folder, _attempt(folder, sources, launch)) for folder in folders)
    else:
        server = partial(_Server, sources, launch, logger.getEffectiveLevel())
        ended = in_processes(deque(folders), server, at_once, show)
    try:
        with stopping_cleanly(), closing(ended):
            for folder, outcome in ended:
                outcomes[folder] = outcome
                if isinstance(outcome, Failure):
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
    if failed := {str(f.path): o for f, o in ordered.items() if isinstance(o, Failure)}:
        never_ran = len(failed) == len(folders) and all(o.is_a(InputError) for o in failed.values())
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
        return Failure.of(error)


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


def _latest_episode(folder: RunFolder) -> str:
    with suppress(OSError, ValueError, IndexError), folder.table_file("episodes").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        step, _, reward = map(float, log.read().split(b"\n")[-2].split(b",")[:3])
        return f"{folder.path.name}: {step:,.0f} steps, reward {reward:.5g}"
    return f"{folder.path.name}: starting"
