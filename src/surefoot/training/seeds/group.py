"""Training one run for each of several seeds and settings, and carrying such a group on."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import flatten
from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.envs.calls import counting, current_meter
from surefoot.envs.source import EnvSource
from surefoot.policy.policy import Policy
from surefoot.rollout.progress import Progress
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.runs.atomic import patiently, reporting_write_errors, write_json
from surefoot.runs.folder import PathLike, RunFolder, find_runs
from surefoot.runs.meta import update_record
from surefoot.settings.resolving import AlgorithmSpec, read_sources, spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.training.build import RunParts, build_run
from surefoot.training.call_budget import capping
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from surefoot.training.resuming.checks import check_same_run, check_total
from surefoot.training.resuming.reopening import reopen, store_changes
from surefoot.training.seeds.grid import parse_seeds, points_of
from surefoot.training.seeds.running import PlannedRun, Summary, run_all
from surefoot.training.start import new_folder, resume_run, start_run
from surefoot.training.trials.capacity import replay_bytes, runs_at_once
from surefoot.training.trials.cluster import cluster_for, without_ray


@dataclass(frozen=True)
class Group:
    """The runs of several seeds or settings, which have all ended."""

    totals: Summary  # What `--json` prints.
    runs: list[PlannedRun]


@dataclass(frozen=True)
class _Command:
    """What `train` was given for some runs. It may hold objects that cannot be stored."""

    algorithm: AlgorithmSpec
    sources: Sequence[Source]  # The last holds the flags.
    launch: Launch
    preset: bool
    load: Policy | PathLike | None
    resume: bool

    def at(self, point: Mapping[str, Any]) -> "_Command":
        """The same for one point of a grid."""
        *files, flags = self.sources
        named = {"algorithm": self.algorithm, "env": self.launch.env}
        given = {*spelled_out(flags), *(key for key in named if named[key] is not None)}
        if twice := given.intersection(point):
            raise InputError(f"'{min(twice)}' is given twice, in the grid and outside it.")
        return replace(
            self,
            algorithm=point.get("algorithm", self.algorithm),
            sources=[*files, spelled_out(flags) | _settings_of(point)],
            launch=replace(self.launch, env=point.get("env", self.launch.env)),
        )


def train_group(
    algorithm: AlgorithmSpec,
    sources: Sequence[Source],
    launch: Launch,
    seeds: Iterable[int] | str | None,
    out: Path | None,
    *,
    grid: Mapping[str, Any] | None = None,
    preset: bool = True,
    load: Policy | PathLike | None = None,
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
    command = _Command(algorithm, sources, launch, preset, load, resume)
    points = points_of(grid or {}, len(numbers or [0]))
    experiments = [_Experiment(command, numbers, *point, out) for point in points.items()]
    asked = [experiment.run.resolved.settings for experiment in experiments]
    if cluster := None if "ray" in (grid or {}) else cluster_for(asked, load):
        command = replace(command, sources=without_ray(sources))
        experiments = [_Experiment(command, numbers, *point, out) for point in points.items()]
    first, *rest = experiments
    runs: list[PlannedRun] = []
    at_once = count = len(experiments) * len(first.seeds)
    with stopping_cleanly():
        for experiment in rest:  # All are checked before any folder is made.
            with experiment.built() as parts:
                at_once = min(at_once, experiment.runs_at_once(parts, cluster))
                if out is not None:
                    experiment.plan(parts, RunFolder(out))
        with first.built() as parts:
            at_once = min(at_once, first.runs_at_once(parts, cluster))
            group = RunFolder(out or new_folder(parts.settings))
            runs += first.create(parts, group)
            remark = f"{count} {'runs' if grid else 'seeds'}, {at_once} at a time; "
            first.introduce(parts, group, remark)
        for experiment in rest:
            with experiment.built() as parts:
                runs += experiment.create(parts, group)
                experiment.introduce(parts)
    summaries = run_all(group, runs, launch, at_once, parts.settings.log.interval, cluster)
    new = {folder for experiment in experiments for folder in experiment.new}
    for run, summary in zip(runs, summaries, strict=True):
        if run.folder in new:
            summary["resumed_from"] = None
    return Group(_totals(group, summaries, started), runs)


class _Experiment:
    """The seeds of one point of the grid."""

    def __init__(
        self,
        command: _Command,
        seeds: list[int] | None,
        name: str,
        point: dict[str, Any],
        out: Path | None,
    ) -> None:
        self._command = own = command.at(point)
        self._name, self._varied = name, list(_settings_of(point))
        earlier = find_runs(out / name, depth=1) if out and own.resume else []
        folders = {f"seed-{seed}" for seed in seeds or ()}
        begun = next((run for run in earlier if run.path.name in folders or not seeds), None)
        self.run = NewRun(own.algorithm, own.sources, own.launch, own.preset, own.load, begun)
        self.seeds = seeds or [self.run.resolved.settings.seed]
        self.new: list[RunFolder] = []
        self._calls = 0  # Of the env, in checking it.

    @contextmanager
    def built(self) -> Iterator[RunParts]:
        """Build one of its runs, to be checked."""
        cap = self.run.resolved.settings.max_calls
        with capping(cap, None, goes_on=False), self.run.built() as parts:
            self._calls += meter.used if (meter := current_meter()) else 0
            yield parts

    def runs_at_once(self, parts: RunParts, cluster: Cluster | None) -> int:
        """How many of its runs can train at once."""
        launch, command = self.run.launch, self._command
        return runs_at_once(parts.settings, launch, command, replay_bytes(parts), cluster)

    def plan(self, parts: RunParts, group: RunFolder) -> dict[RunFolder, RunSettings]:
        """Each seed's folder and settings, if nothing there is in their way."""
        plan = {
            RunFolder(group.path / self._name / f"seed-{seed}"): parts.settings.changed(seed=seed)
            for seed in self.seeds
        }
        for folder, settings in plan.items():
            if self._command.resume and folder.holds_run:
                check_same_run(folder, settings, self.run.launch.trust)
            else:
                folder.check_is_free(group)
        return plan

    def create(self, parts: RunParts, group: RunFolder) -> list[PlannedRun]:
        """Store every run's settings before any trains, so that `resume` knows the whole group."""
        plan = self.plan(parts, group)
        self.new = [folder for folder in plan if not folder.holds_run]
        varied = read_sources([dict.fromkeys(self._varied, 0)], type(parts.settings.algorithm))
        for folder, settings in plan.items():
            with folder.locked():
                if folder.holds_run:  # Its files may have moved.
                    store_changes(folder, settings)
                    continue
                self.run.prepare_folder(folder, parts, settings)
                update_record(folder, grid=list(flatten(varied)))
                write_json(folder.root / "config.planned", settings.to_data())
        if self._calls:  # They come out of the first run's cap.
            with counting(MAX_COUNT, next(iter(plan)).calls_file) as meter:
                meter.spend(self._calls)
        # The slow writes are done, so the runs come to be at all but the same moment.
        for folder in self.new:
            planned, config = folder.root / "config.planned", folder.config_file
            with reporting_write_errors(config):
                patiently(config, partial(planned.replace, config))
        return [self._planned_run(folder, settings.seed) for folder, settings in plan.items()]

    def _planned_run(self, folder: RunFolder, seed: int) -> PlannedRun:
        command = self._command
        start = partial(
            start_run,
            command.algorithm,
            [*command.sources, {"seed": seed}],
            out=folder.path,
            preset=command.preset,
            load=command.load,
            resume=True,
        )
        return PlannedRun(folder, start, command.launch.env)

    def introduce(self, parts: RunParts, group: RunFolder | None = None, remark: str = "") -> None:
        """Say what is about to be trained."""
        if self._name:
            remark += f"{self._name}; "
        self.run.introduce(Progress(self.run.launch.progress), parts, group, remark)


def _settings_of(point: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in point.items() if key not in ("algorithm", "env")}


def is_group(path: PathLike) -> bool:
    """Whether `path` is a folder of runs, and not itself a run."""
    return any(run.root != RunFolder(path).root for run in find_runs(path))


def resume_group(path: PathLike, sources: Sequence[Source], launch: Launch) -> Summary:
    """Carry on every run below `path`, including those that never started."""
    started, group, folders = time.monotonic(), RunFolder(path), find_runs(path)
    # One run's for each experiment, as its seeds need only one check.
    experiments: dict[str, tuple[RunFolder, RunSettings, EnvSource]] = {}
    needs, at_once = [], len(folders)
    with stopping_cleanly():
        for folder in folders:
            with folder.locked():
                stored = folder.read_config()
                settings, source = reopen(folder, sources, launch)
            if checkpoints := folder.checkpoints.files():
                check_total(settings, stored, int(checkpoints[-1].stem))
            # A checkpoint holds all that came of the data.
            needs.append(settings.changed(data={"source": None}) if checkpoints else settings)
            experiments.setdefault(json.dumps(stored | {"seed": None}), (folder, settings, source))
        if cluster := cluster_for(needs):
            sources = [*map(spelled_out, sources), {"ray": None}]
        for folder, settings, source in experiments.values():
            own = settings.changed(ray=None) if cluster else settings
            with (
                capping(own.max_calls, folder, goes_on=True),
                build_run(own, source, launch, is_resumed=True) as parts,
            ):
                room = runs_at_once(parts.settings, launch, sources, replay_bytes(parts), cluster)
                at_once = min(at_once, room)
    Progress(launch.progress).say(f"Resuming {len(folders)} runs in {path}, {at_once} at a time.")
    runs = [PlannedRun(own, partial(resume_run, own.path, sources), launch.env) for own in folders]
    summaries = run_all(group, runs, launch, at_once, settings.log.interval, cluster)
    return _totals(group, summaries, started)


def _totals(group: RunFolder, runs: list[Summary], started: float) -> Summary:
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
