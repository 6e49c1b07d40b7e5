"""Carrying on many runs: one after another, or side by side."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.core.errors import InputError, TrainingError
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.rollout.progress import Progress
from surefoot.rollout.workers.shipping import can_be_sent, pack, unpack
from surefoot.runs.folder import RunFolder
from surefoot.training.launch import Launch
from surefoot.training.result import Run
from surefoot.training.side_by_side import Failure, in_processes

logger = logging.getLogger("surefoot")
_TAIL_BYTES = 4096


Outcome = dict[str, Any] | Failure


@dataclass
class Work:
    """What carries one run on to its end."""

    start: Callable[[Launch], Run]
    env: Any
    result: Run | None = None  # Kept only if a callback stopped it.

    def __call__(self, launch: Launch) -> Run:
        return self.start(replace(launch, env=self.env))


def run_all(
    group: RunFolder, works: Mapping[RunFolder, Work], launch: Launch, at_once: int, interval: float
) -> list[dict[str, Any]]:
    """Each run's summary. A run that fails is reported once the others have ended."""
    progress, outcomes, folders = Progress(launch.progress), dict[RunFolder, Outcome](), list(works)
    last_shown = time.monotonic()

    def show(busy: Collection[RunFolder]) -> bool:
        nonlocal last_shown
        if time.monotonic() - last_shown >= interval:
            last_shown = time.monotonic()
            progress.say(" | ".join(_latest_episode(folder, group) for folder in busy))
        return True

    sent = {folder.path: work for folder, work in works.items()}, replace(launch, progress=False)
    if at_once == 1 or not can_be_sent(sent):
        ended = ((folder, _attempt(work, launch)) for folder, work in works.items())
    else:
        server = partial(_Server, pack(sent), group.path, logger.getEffectiveLevel())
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


def _attempt(work: Work, launch: Launch) -> Outcome:
    try:
        with stopping_cleanly():
            run = work(launch)
    except Exception as error:
        return Failure.of(error)
    if run.stopped_by == "signal":  # In a notebook, that does not raise.
        raise KeyboardInterrupt
    work.result = run if run.stopped_by == "callback" else None  # It would go on if opened again.
    return run.summary()


class _Server:
    """Carries on runs in a child process."""

    def __init__(self, packed: bytes, group: Path, log_level: int) -> None:
        (self._works, self._launch), self._group = unpack(packed), group
        self._handler = logging.StreamHandler()
        logger.addHandler(self._handler)
        logger.setLevel(log_level)

    def answer(self, folder: RunFolder) -> Outcome:
        name = str(folder.path.relative_to(self._group)).replace("%", "%%")
        self._handler.setFormatter(logging.Formatter(f"{name}: %(message)s"))
        return _attempt(self._works[folder.path], self._launch)


def _latest_episode(folder: RunFolder, group: RunFolder) -> str:
    name = folder.path.relative_to(group.path)
    with suppress(OSError, ValueError, IndexError), folder.table_file("episodes").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        step, _, reward = map(float, log.read().split(b"\n")[-2].split(b",")[:3])
        return f"{name}: {step:,.0f} steps, reward {reward:.5g}"
    return f"{name}: starting"
