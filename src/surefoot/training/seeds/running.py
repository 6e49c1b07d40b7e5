"""Training a group's runs to their ends, and telling how they get on."""

import logging
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

from surefoot.core.errors import InputError, TrainingError
from surefoot.core.processes.shell import command_line
from surefoot.rollout.progress import Progress
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.rollout.trials.runner import TrialRunner
from surefoot.runs.folder import RunFolder
from surefoot.training.launch import Launch
from surefoot.training.result import Run
from surefoot.training.trials.scoring import unless_interrupted

logger = logging.getLogger("surefoot")
_TAIL_BYTES = 4096
_SECONDS_TO_QUIT = 10  # A process may have logs to send to a service.
Summary = dict[str, Any]


@dataclass
class PlannedRun:
    """One run of a group, whose folder is ready. `start` trains it on from wherever it is."""

    folder: RunFolder
    start: Callable[[Launch], Run]
    env: Any
    stopped: Run | None = None  # If a callback stopped it, since it would go on if opened again.

    def train(self, launch: Launch) -> Run:
        """Train it to its end, or only open it if it has ended."""
        return self.stopped or self.start(replace(launch, env=self.env))


def run_all(
    group: RunFolder,
    runs: Collection[PlannedRun],
    launch: Launch,
    at_once: int,
    interval: float,
    cluster: Cluster | None,
) -> list[Summary]:
    """Each run's summary. A run that fails is reported once the others have ended."""
    named = {str(run.folder.path.relative_to(group.path)): run for run in runs}
    progress, last_shown = Progress(launch.progress), time.monotonic()

    def show(running: Collection[str]) -> None:
        nonlocal last_shown
        if time.monotonic() - last_shown >= interval:
            last_shown = time.monotonic()
            lines = (f"{name}: {_latest_episode(named[name].folder)}" for name in running)
            progress.say(" | ".join(lines))

    resume = f"surefoot resume {command_line(group.path)}"
    if cluster:
        resume += f" --ray {cluster.settings.ray}"
    if cluster or at_once > 1:
        launch = replace(launch, progress=False, describes_data=launch.progress)
    work, folders = partial(_train, named, launch), {name: named[name].folder for name in named}
    summaries, failures = dict[str, Summary](), dict[str, Failure]()
    try:
        with TrialRunner(work, at_once, _SECONDS_TO_QUIT, cluster, folders.get) as runner:
            for count, (name, outcome) in enumerate(runner.run(named, on_poll=show), 1):
                path = named[name].folder.path
                if isinstance(outcome, Failure):
                    failures[name] = outcome
                    logger.warning("%s%s failed: %s", outcome.trace, path, outcome.message)
                    continue
                summaries[name] = outcome
                progress.say(
                    f"[{count}/{len(runs)}] {path}: {outcome['steps']:,} steps "
                    f"and {outcome['episodes']:,} episodes in {outcome['seconds']:.1f} s"
                )
    except (KeyboardInterrupt, SystemExit):
        progress.say(f"Stopped. To carry on: {resume}")
        raise
    if failures:
        never_ran = not summaries and all(own.is_a(InputError) for own in failures.values())
        paths = (str(run.folder.path) for name, run in named.items() if name in failures)
        raise (InputError if never_ran else TrainingError)(
            f"{len(failures)} of {len(runs)} runs failed, as told above: {', '.join(paths)}. "
            f"Fix the cause, then resume with: {resume}"
        )
    compare = f"surefoot compare {command_line(group.path)}"
    progress.say(f"Saved in {group.path}. To see the scores: {compare}")
    return [summaries[name] for name in named]


def _train(runs: Mapping[str, PlannedRun], launch: Launch, name: str) -> Summary:
    siblings = (other for other in runs if PurePath(other).parent == PurePath(name).parent)
    if name != next(siblings):  # The seeds of an experiment read the same data.
        launch = replace(launch, describes_data=False)
    run = unless_interrupted(runs[name].train(launch))
    if run.stopped_by == "callback":
        runs[name].stopped = run
    return run.summary()


def _latest_episode(folder: RunFolder) -> str:
    with suppress(OSError, ValueError, IndexError), folder.table_file("episodes").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        step, _, reward = map(float, log.read().split(b"\n")[-2].split(b",")[:3])
        return f"{step:,.0f} steps, reward {reward:.5g}"
    return "starting"
