"""Training one run for each of several seeds, and carrying such a group on."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot.errors import InputError
from surefoot.learning.choice import learning_for
from surefoot.loops.progress import Progress
from surefoot.processes.signals import stopping_cleanly
from surefoot.runs.atomic import reporting_write_errors, write_json
from surefoot.runs.finding import find_runs
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.settings.ownership import check_links
from surefoot.settings.resolving import Source, spelled_out
from surefoot.training.build import RunParts, build_run
from surefoot.training.changes import check_total, check_unchanged
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from surefoot.training.results_guard import check_resumable
from surefoot.training.resuming import reopen, store_changes
from surefoot.training.seeds.pool import run_all
from surefoot.training.side_by_side import room_for
from surefoot.training.start import new_folder

_MOST_SEEDS = 10_000
_SEED_RANGE = re.compile(r"\s*(?P<first>[0-9]{1,20})\s*(?:-\s*(?P<last>[0-9]{1,20})\s*)?")


def parse_seeds(text: str) -> list[int]:
    """The seeds in `0-9` or `1,4,7-9`."""
    seeds: list[int] = []
    for part in text.split(","):
        match = _SEED_RANGE.fullmatch(part)
        first, last = map(int, match.groups(match["first"])) if match else (1, 0)
        if not first <= last < 2**64:
            raise InputError(
                f"Cannot read '{part:.80}' in --seeds. Give seeds and rising ranges of them, "
                "between 0 and 2**64 - 1, such as 0-9 or 1,4,7-9."
            )
        if len(seeds) + last - first >= _MOST_SEEDS:
            raise InputError(f"--seeds names more than {_MOST_SEEDS:,} seeds. Give fewer.")
        if twice := set(seeds).intersection(range(first, last + 1)):
            raise InputError(f"--seeds names seed {min(twice)} twice. Give each seed once.")
        seeds += range(first, last + 1)
    return seeds


def train_seeds(
    algorithm: Any,
    sources: Sequence[Source],
    launch: Launch,
    seeds: str,
    out: Path | None,
    *,
    preset: bool = True,
    load: PathLike | None = None,
    resume: bool = False,
) -> dict[str, Any]:
    """Train into `out/seed-N`. The last of `sources` holds the flags."""
    started, numbers = time.monotonic(), parse_seeds(seeds)
    if sources and "seed" in spelled_out(sources[-1]):
        raise InputError("--seed and --seeds cannot go together. Keep one of them.")
    if resume and out is None:
        raise InputError("To resume, give the group's folder too (--out).")
    if out is not None:
        RunFolder(out).check_is_free()
    folders = (RunFolder(out / f"seed-{n}") for n in numbers if out and resume)
    begun = next((folder for folder in folders if folder.holds_run), None)
    run = NewRun(algorithm, sources, launch, preset, load, begun)
    with stopping_cleanly(), run.built() as parts:
        settings = parts.settings
        group = RunFolder(out or new_folder(settings))
        plan = {RunFolder(group.path / f"seed-{n}"): settings.changed(seed=n) for n in numbers}
        new = {}
        for folder, own in plan.items():
            if resume and folder.holds_run:
                check_links(folder, launch.trust)
                check_unchanged(folder, own)
                check_resumable(folder, folder.read_config())
            else:
                _check_is_free(folder, group)
                new[folder] = own.to_data()
        _create(new, run, parts)
        for folder in plan.keys() - new.keys():  # Its files may have moved.
            with folder.locked():
                store_changes(folder, plan[folder])
        at_once = 1 if launch.render else min(_room_for(parts), len(plan))
        remark = f"{len(plan)} seeds, {at_once} at a time; "
        run.introduce(Progress(launch.progress), parts, group, remark)
    # The stored settings are the ones that the user has just given, so their code is trusted.
    trusting = replace(launch, env=None, trust=True)
    placement = {"device": settings.device, "ray": settings.ray}
    runs = run_all(group, list(plan), [placement], trusting, at_once, settings.log.interval)
    for folder, summary in zip(plan, runs, strict=True):
        if folder in new:
            summary["resumed_from"] = None
    return _totals(group, runs, started)


def is_group(path: PathLike) -> bool:
    """Whether `path` is a folder of runs, and not itself a run."""
    return any(run.root != RunFolder(path).root for run in find_runs(path))


def resume_group(path: PathLike, sources: Sequence[Source], launch: Launch) -> dict[str, Any]:
    """Carry on every run below `path`, including those that never started."""
    started, group, folders = time.monotonic(), RunFolder(path), find_runs(path)
    room: dict[str, int] = {}  # For each experiment, as its seeds need only one check.
    with stopping_cleanly():
        for folder in folders:
            with folder.locked():
                stored = folder.read_config()
                settings, source = reopen(folder, sources, launch)
            if checkpoints := folder.checkpoints.files():
                check_total(settings, stored, int(checkpoints[-1].stem))
            if (experiment := json.dumps(stored | {"seed": None})) not in room:
                with build_run(settings, source=source) as parts:
                    room[experiment] = _room_for(parts)
    at_once = min(len(folders), *room.values())
    Progress(launch.progress).say(f"Resuming {len(folders)} runs in {path}, {at_once} at a time.")
    runs = run_all(group, folders, sources, launch, at_once, settings.log.interval)
    return _totals(group, runs, started)


def _check_is_free(folder: RunFolder, group: RunFolder) -> None:
    if folder.holds_run:
        raise InputError(
            f"{folder.path} already holds a run, which is never overwritten. Choose another "
            f"folder or other seeds, or carry on with: surefoot resume {group.path}"
        )
    folder.check_is_free()


def _create(configs: dict[RunFolder, Any], run: NewRun, parts: RunParts) -> None:
    """Store every run's settings before any trains, so that `resume` knows the whole group."""
    for folder, config in configs.items():
        with folder.locked():
            run.furnish(folder, parts, config)
            write_json(folder.root / "config.planned", config)
    # The slow writes are done, so the runs come to be at all but the same moment.
    for folder in configs:
        with reporting_write_errors(folder.config_file):
            (folder.root / "config.planned").replace(folder.config_file)


def _room_for(parts: RunParts) -> int:
    learning = learning_for(parts.bound, parts.settings.env.n_envs, parts.loop.kind != "compiled")
    return room_for(parts.settings, parts.device, learning.replay_bytes)


def _totals(group: RunFolder, runs: list[dict[str, Any]], started: float) -> dict[str, Any]:
    counts = {key: sum(run[key] for run in runs) for key in ("steps", "episodes", "updates")}
    resumed = [run["resumed_from"] for run in runs if run["resumed_from"] is not None]
    return {
        "run": str(group.path),
        **counts,
        "seconds": round(sum(run["seconds"] for run in runs), 3),
        "wall_seconds": round(time.monotonic() - started, 3),
        "resumed_from": sum(resumed) if resumed else None,
        "runs": runs,
    }
