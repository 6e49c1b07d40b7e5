"""Training one run for each of several seeds and settings, and carrying such a group on."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import flatten
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.learners.replay_capacity import replay_capacity_for
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import reporting_write_errors, write_json
from surefoot.runs.finding import find_runs
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.meta import update_record
from surefoot.settings.ownership import check_links
from surefoot.settings.resolving import read_sources, spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.training.build import RunParts, build_run
from surefoot.training.changes import check_total, check_unchanged
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from surefoot.training.results_guard import check_resumable
from surefoot.training.resuming import reopen, store_changes
from surefoot.training.seeds.grid import parse_seeds, points_of
from surefoot.training.seeds.pool import Work, run_all
from surefoot.training.side_by_side import room_for
from surefoot.training.start import new_folder, resume_run, start_run


@dataclass(frozen=True)
class Group:
    """Runs that have all ended."""

    totals: dict[str, Any]  # What `--json` prints.
    works: dict[RunFolder, Work]


def train_group(
    algorithm: Any,
    sources: Sequence[Source],
    launch: Launch,
    seeds: Any,
    out: Path | None,
    *,
    grid: Mapping[str, Any] | None = None,
    preset: bool = True,
    load: Any = None,
    resume: bool = False,
) -> Group:
    """Train into `out/KEY=VALUE/seed-N`. The last of `sources` holds the flags."""
    started, numbers = time.monotonic(), None if seeds is None else parse_seeds(seeds)
    if numbers and "seed" in spelled_out(sources[-1]):
        raise InputError("--seed and --seeds cannot go together. Keep one of them.")
    if resume and out is None:
        raise InputError("To resume, give the group's folder too (--out).")
    if out is not None:
        RunFolder(out).check_is_free()
    options = {"preset": preset, "load": load}
    first, *others = experiments = [
        _Experiment(algorithm, sources, launch, options, numbers, name, point, out, resume)
        for name, point in points_of(grid or {}, len(numbers or [0])).items()
    ]
    works: dict[RunFolder, Work] = {}
    at_once = count = len(experiments) * len(first.seeds)
    with stopping_cleanly():
        for experiment in others:  # All are checked before any folder is made.
            with experiment.run.built() as parts:
                at_once = min(at_once, _room_for(parts, launch))
                if out is not None:
                    experiment.plan(parts, RunFolder(out))
        for experiment in experiments:
            with experiment.run.built() as parts:
                group = RunFolder(out := out or new_folder(parts.settings))
                works |= experiment.create(parts, group)
                at_once = min(at_once, _room_for(parts, launch))
                remark = f"{count} {'runs' if grid else 'seeds'}, {at_once} at a time; "
                experiment.introduce(parts, *((group, remark) if experiment is first else ()))
    runs = run_all(group, works, launch, at_once, parts.settings.log.interval)
    new = {folder for experiment in experiments for folder in experiment.new}
    for folder, summary in zip(works, runs, strict=True):
        if folder in new:
            summary["resumed_from"] = None
    return Group(_totals(group, runs, started), works)


class _Experiment:
    """The seeds of one point of the grid."""

    def __init__(
        self,
        algorithm: Any,
        sources: Sequence[Source],
        launch: Launch,
        options: dict[str, Any],
        seeds: list[int] | None,
        name: str,
        point: dict[str, Any],
        out: Path | None,
        resume: bool,
    ) -> None:
        *files, flags = sources
        named = {"algorithm": algorithm, "env": launch.env}
        given = {*spelled_out(flags), *(key for key in named if named[key] is not None)}
        if twice := given.intersection(point):
            raise InputError(f"'{min(twice)}' is given twice, in the grid and outside it.")
        self._varied = {key: value for key, value in point.items() if key not in named}
        self._algorithm, self._env = (point.get(key, named[key]) for key in named)
        self._sources = [*files, spelled_out(flags) | self._varied]
        self._options, self._name, self._resume = options, name, resume
        self._progress = Progress(launch.progress)
        earlier = find_runs(out / name, depth=1) if out and resume else []
        folders = {f"seed-{seed}" for seed in seeds or ()}
        begun = next((own for own in earlier if own.path.name in folders or not seeds), None)
        launch = replace(launch, env=self._env)
        self.run = NewRun(self._algorithm, self._sources, launch, **options, begun=begun)
        self.seeds = seeds or [self.run.resolved.settings.seed]
        self.new: list[RunFolder] = []

    def plan(self, parts: RunParts, group: RunFolder) -> dict[RunFolder, RunSettings]:
        """Each seed's folder and settings, if nothing there is in their way."""
        plan = {
            RunFolder(group.path / self._name / f"seed-{seed}"): parts.settings.changed(seed=seed)
            for seed in self.seeds
        }
        for folder, settings in plan.items():
            if not (self._resume and folder.holds_run):
                _check_is_free(folder, group)
                continue
            check_links(folder, self.run.launch.trust)
            check_unchanged(folder, settings)
            check_resumable(folder)
        return plan

    def create(self, parts: RunParts, group: RunFolder) -> dict[RunFolder, Work]:
        """Store every run's settings before any trains, so that `resume` knows the whole group."""
        plan = self.plan(parts, group)
        self.new = [folder for folder in plan if not folder.holds_run]
        varied = read_sources([dict.fromkeys(self._varied, 0)], type(parts.settings.algorithm))
        for folder, settings in plan.items():
            with folder.locked():
                if folder.holds_run:  # Its files may have moved.
                    store_changes(folder, settings)
                    continue
                self.run.furnish(folder, parts, config := settings.to_data())
                update_record(folder, grid=list(flatten(varied)))
                write_json(folder.root / "config.planned", config)
        # The slow writes are done, so the runs come to be at all but the same moment.
        for folder in self.new:
            with reporting_write_errors(folder.config_file):
                (folder.root / "config.planned").replace(folder.config_file)
        return {folder: self._work(folder, settings.seed) for folder, settings in plan.items()}

    def _work(self, folder: RunFolder, seed: int) -> Work:
        """It starts from what the user gave, which may hold objects that cannot be stored."""
        sources = [*self._sources, {"seed": seed}]
        options = {"out": folder.path, "resume": True, **self._options}
        return Work(partial(start_run, self._algorithm, sources, **options), self._env)

    def introduce(self, parts: RunParts, group: RunFolder | None = None, remark: str = "") -> None:
        """Say what is about to be trained."""
        self.run.introduce(
            self._progress, parts, group, remark + f"{self._name}; " * bool(self._name)
        )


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
                with build_run(settings, source=source, is_resumed=True) as parts:
                    room[experiment] = _room_for(parts, launch)
    at_once = min(len(folders), *room.values())
    Progress(launch.progress).say(f"Resuming {len(folders)} runs in {path}, {at_once} at a time.")
    works = {own: Work(partial(resume_run, own.path, sources), launch.env) for own in folders}
    runs = run_all(group, works, launch, at_once, settings.log.interval)
    return _totals(group, runs, started)


def _check_is_free(folder: RunFolder, group: RunFolder) -> None:
    if folder.holds_run:
        raise InputError(
            f"{folder.path} already holds a run, which is never overwritten. Choose another "
            f"folder or other seeds, or carry on with: surefoot resume {group.path}"
        )
    folder.check_is_free()


def _room_for(parts: RunParts, launch: Launch) -> int:
    if launch.render or any(vars(launch.callbacks).values()):  # They belong to this process.
        return 1
    learning = learning_for(parts.bound, parts.settings.env.n_envs, parts.loop.kind != "compiled")
    replay = replay_capacity_for(learning, parts.history.totals[0], parts.settings.hindsight)
    return room_for(parts.settings, parts.device, replay.most_bytes if replay else 0)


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
