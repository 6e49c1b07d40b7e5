"""The commands that train: `train` and `resume`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common, flags
from surefoot.cli.common import Configs, Sets, Trust
from surefoot.cli.flags import command, option, switch


@command
def train(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    steps: flags.Steps = None,
    seed: Annotated[str | None, option("S", "The random seed. Default: 0.")] = None,
    seeds: Annotated[str | None, option("0-9", "Train a run for each seed, in OUT/seed-N.")] = None,
    out: Annotated[Path | None, option("DIR", "The run's folder. Default: new, in runs/.")] = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    load: Annotated[Path | None, option("RUN", "Fine-tune a run's or a file's policy.")] = None,
    resume: Annotated[bool, switch("--resume", "Resume if --out already holds this run.")] = False,
    render: Annotated[bool, switch("--render", "Watch the first env in a window.")] = False,
    workers: Annotated[str | None, option("N", "Step the envs in N worker processes.")] = None,
    ray: Annotated[str | None, option("ADDRESS", "Run workers on Ray: local or a cluster.")] = None,
    trust: Trust = False,
    quiet: bool = False,
) -> tuple[Any, str]:
    """Train an agent, and save its policy, logs and checkpoints in a folder."""
    given = common.sources(config, set_, steps=steps, seed=seed, workers=workers, ray=ray)

    with common.importing():
        from surefoot.training.seeds.group import train_seeds
        from surefoot.training.start import Launch, new_folder, start_run

    launch = Launch(env=env, progress=not quiet, trust=trust, render=render)
    options: dict[str, Any] = {"preset": not no_preset, "load": load, "resume": resume}
    if seeds is not None:
        return train_seeds(algorithm, given, launch, seeds, out, **options), ""
    return start_run(algorithm, given, launch, out=out or new_folder, **options).summary(), ""


@command
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of runs.")],
    steps: Annotated[str | None, option("N", "Train until the run has N steps in total.")] = None,
    env: Annotated[str | None, option("ENV", "Name the run's own env again.", "--env")] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    quiet: bool = False,
) -> tuple[Any, str]:
    """Resume a stopped run from its last checkpoint, or train a finished one for longer."""
    given = common.sources(config, set_, steps=steps)

    with common.importing():
        from surefoot.training.seeds.group import is_group, resume_group
        from surefoot.training.start import Launch, resume_run

    launch = Launch(env=env, progress=not quiet, trust=trust)
    if is_group(run):
        return resume_group(run, given, launch), ""
    return resume_run(run, given, launch).summary(), ""
