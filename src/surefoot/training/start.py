"""Starting a run, and carrying one on: the work behind `train` and `resume`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.processes.signals import Signals, stopping_cleanly
from surefoot.policy.policy import Policy
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import PathLike, RunFolder, new_run_path
from surefoot.runs.meta import began_on_gpu
from surefoot.settings.combinations import check_combination
from surefoot.settings.resolving import AlgorithmSpec
from surefoot.settings.schema import RunSettings
from surefoot.training.build import build_run
from surefoot.training.call_budget import capping
from surefoot.training.data.beginning import begin
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from surefoot.training.result import Run
from surefoot.training.resuming.checks import check_same_run
from surefoot.training.resuming.reopening import carry_on, reopen
from surefoot.training.session.session import Session


@stopping_cleanly()
def start_run(
    algorithm: AlgorithmSpec,
    sources: Sequence[Source],
    launch: Launch,
    *,
    out: PathLike | Callable[[RunSettings], Path] | None = None,
    preset: bool = True,
    load: Policy | PathLike | None = None,
    resume: bool = False,
) -> Run:
    """Train. `out` may be a function, which is called only once the input is known to be good."""
    if resume and (out is None or callable(out)):
        raise InputError("To resume, give the run's folder too (out=, --out).")
    folder = None if out is None or callable(out) else RunFolder(out)
    begun = folder if folder and resume and folder.holds_run else None
    new = NewRun(algorithm, sources, launch, preset, load, begun)
    if out is None and (new.resolved.settings.eval.video or new.resolved.settings.log.video_every):
        raise InputError("Videos are recorded in the run's folder, so give one (out=).")
    if folder and not begun:
        folder.check_is_free()
    if (cap := new.resolved.settings.max_calls) and callable(out):  # The count is kept there.
        check_combination(new.resolved.settings)
        folder = RunFolder(out := out(new.resolved.settings))
    with capping(cap, folder, resume), new.built() as parts, ExitStack() as stack:
        if folder and resume and folder.holds_run:
            stack.enter_context(folder.locked())
            check_same_run(folder, parts.settings, launch.trust)
            return carry_on(folder, parts, launch)
        data_lines = begin(parts, new.weights)
        signals = stack.enter_context(Signals())
        if out is not None:
            folder = RunFolder(out(parts.settings) if callable(out) else out)
            stack.enter_context(folder.locked())
            new.prepare_folder(folder, parts, parts.settings)
            write_json(folder.config_file, parts.settings.to_data())
        new.introduce(progress := Progress(launch.progress), parts, folder)
        if data_lines:
            Progress(launch.progress or launch.describes_data).say(data_lines)
        session = Session(parts, folder, progress, was_loaded=new.weights is not None)
        return session.run(launch.callbacks, signals, launch.deadline)


def new_folder(settings: RunSettings) -> Path:
    """A new folder under `runs/`, named for the algorithm and the env."""
    return new_run_path(algorithm_name(type(settings.algorithm)), settings.env.id or "env")


@stopping_cleanly()
def resume_run(path: PathLike, sources: Sequence[Source], launch: Launch) -> Run:
    """Carry on the run in a folder. `sources` may change when it ends, saves and evaluates."""
    folder = RunFolder.existing(path)
    with folder.locked():
        settings, source = reopen(folder, sources, launch)
        had_gpu = began_on_gpu(folder)
        with (
            capping(settings.max_calls, folder, goes_on=True),
            build_run(settings, source, launch, is_resumed=True, had_gpu=had_gpu) as parts,
        ):
            return carry_on(folder, parts, launch)
