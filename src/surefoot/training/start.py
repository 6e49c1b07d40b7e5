"""Starting a run, and carrying one on: the work behind `train` and `resume`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.algorithms.registry import algorithm_name
from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.kit import Schedule, Spaces
from surefoot.loops.progress import Progress
from surefoot.policies.policy import Policy
from surefoot.runs.atomic import replacing, write_json
from surefoot.runs.diagram import network_svg
from surefoot.runs.folder import PathLike, RunFolder, new_run_path
from surefoot.runs.meta import describe_run, platform_changes
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import read_tree, write_tree
from surefoot.settings.resolving import Source, resolve
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import revise_stored, stored_env
from surefoot.training.build import RunParts, build_run
from surefoot.training.changes import CHANGEABLE, check_n_envs, check_total, check_unchanged
from surefoot.training.result import Run
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.session.session import Session
from surefoot.training.session.signals import Signals
from surefoot.training.warm_start import WarmStart

logger = logging.getLogger("surefoot")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that a run is given besides its settings."""

    env: Any = None  # An id, or an object that cannot be stored.
    eval_env: Any = None
    callbacks: Callbacks = field(default_factory=Callbacks)
    progress: bool = True
    trust: bool = False
    render: bool = False

    @property
    def env_object(self) -> Any:
        """`env`, unless it is an id."""
        return None if isinstance(self.env, str) else self.env


class NewRun:
    """A run that is yet to start: its settings, and the policy that it starts from."""

    def __init__(
        self, algorithm: Any, sources: Sequence[Source], launch: Launch, preset: bool, load: Any
    ) -> None:
        self._launch = launch
        self._loaded = None if load is None else WarmStart(load, launch.trust)
        base = self._loaded.settings_under(algorithm, launch.env, sources) if self._loaded else None
        self.resolved = resolve(
            algorithm,
            launch.env if isinstance(launch.env, str) else None,
            sources,
            preset=preset,
            env_is_object=launch.env_object is not None,
            base=base,
        )
        self.origin = f"preset: {self.resolved.preset or 'none'}"

    @contextmanager
    def built(self) -> Iterator[RunParts]:
        """Its parts. From here on, `weights` holds the loaded policy's, or None."""
        launch, settings = self._launch, self.resolved.settings
        with build_run(settings, launch.env_object, launch.eval_env, render=launch.render) as parts:
            check_n_envs(self.resolved, parts.settings)
            self.weights = self._loaded.weights_for(parts.bound) if self._loaded else None
            yield parts

    def furnish(self, folder: RunFolder, parts: RunParts) -> None:
        """Write all that its folder holds before its `config.json` makes it a run."""
        folder.check_is_free()
        if self.weights:  # A run killed before its first checkpoint must start from these again.
            write_tree(folder.start_file, "weights", to_named(self.weights))
        diagram = network_svg(parts.bound.model(parts.bound.weight_shapes))
        with replacing(folder.root / "network.svg") as file:
            file.write_text(diagram, encoding="utf-8")
        meta = describe_run(parts.device, preset=self.resolved.preset, loop=parts.loop.kind)
        write_json(folder.meta_file, meta)


def start_run(
    algorithm: Any,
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
    new = NewRun(algorithm, sources, launch, preset, load)
    if out is None and (new.resolved.settings.eval.video or new.resolved.settings.log.video_every):
        raise InputError("Videos are recorded in the run's folder, so give one (out=).")
    folder = None if out is None or callable(out) else RunFolder(out)
    if folder and not (resume and folder.holds_run):
        folder.check_is_free()
    with new.built() as parts, ExitStack() as stack:
        settings = parts.settings
        if folder and resume and folder.holds_run:
            stack.enter_context(folder.locked())
            check_unchanged(folder, settings)
            return _carry_on(folder, parts, launch)
        parts.loop.start(new.weights)
        signals = stack.enter_context(Signals())
        if out is not None:
            folder = RunFolder(out(settings) if callable(out) else out)
            stack.enter_context(folder.locked())
            new.furnish(folder, parts)
            write_json(folder.config_file, settings.to_data())
        progress = Progress(launch.progress)
        introduce(progress, parts, folder, new.origin)
        return Session(parts, folder, progress, _factory(launch)).run(launch.callbacks, signals)


def new_folder(settings: RunSettings) -> Path:
    """A new folder under `runs/`, named for the algorithm and the env."""
    return new_run_path(algorithm_name(type(settings.algorithm)), settings.env.id or "env")


def resume_run(path: PathLike, sources: Sequence[Source], launch: Launch) -> Run:
    """Carry on the run in a folder. `sources` may change when it ends, saves and evaluates."""
    folder = RunFolder.existing(path)
    with folder.locked():
        settings, source = reopen(folder.read_config(), sources, launch)
        env, eval_env = launch.env_object, launch.eval_env
        with build_run(settings, env, eval_env, source, launch.render) as parts:
            return _carry_on(folder, parts, launch)


def reopen(
    stored: Mapping[str, Any], sources: Sequence[Source], launch: Launch
) -> tuple[RunSettings, EnvSource]:
    """The settings that a stored run goes on with, and the source of its envs."""
    env, trust = launch.env, launch.trust
    settings, named = revise_stored(stored, sources, CHANGEABLE, "when a run resumes", trust=trust)
    if _is_plain_id(settings.env.id) and _is_plain_id(env) and env != settings.env.id:
        raise InputError(
            f"The run is on {settings.env.id}, not {env}. To train its policy on "
            "another env, start a new run with --load."
        )
    renamed = "env.wrappers" in named
    return settings, stored_env(settings.env, env, trust=trust, wrappers_named=renamed)


def _carry_on(folder: RunFolder, parts: RunParts, launch: Launch) -> Run:
    settings, progress = parts.settings, Progress(launch.progress)
    earlier, checkpoint = folder.read_config(), folder.checkpoints.load_newest()
    session = Session(parts, folder, progress, _factory(launch))
    if checkpoint is None:
        weights = None
        if folder.start_file.exists():
            saved = read_tree(folder.start_file, "weights")
            weights = from_named(parts.bound.weight_shapes, saved, str(folder.start_file))
        parts.loop.start(weights)
    else:
        Spaces.from_data(checkpoint["spaces"]).check_serves(parts.bound.spaces, "the env")
        if checkpoint["kind"] != parts.loop.kind:
            raise InputError(
                "The run was trained in another loop than this env gets. "
                "Resume it on the env, id or factory that it started with."
            )
        check_total(settings, earlier, checkpoint["history"]["step"])
    if settings.env.n_envs != earlier["env"]["n_envs"]:
        raise InputError(
            f"The run has {earlier['env']['n_envs']} envs, and this env makes "
            f"{settings.env.n_envs}. Give the same kind of env or factory that it started with."
        )
    with Signals() as signals:
        session.restore(checkpoint)
        del checkpoint
        if changes := platform_changes(folder.read_meta(), parts.device):
            logger.warning(
                "The platform has changed (%s), so results may not match an unbroken run's "
                "to the bit.",
                "; ".join(changes),
            )
        _store_changes(folder, earlier, settings)
        introduce(progress, parts, folder, f"from step {parts.history.step:,}")
        return session.run(launch.callbacks, signals)


def _is_plain_id(env: Any) -> bool:
    return isinstance(env, str) and ":" not in env


def _factory(launch: Launch) -> Any:
    """What `run.policy.make_env` can make more envs with, if the env has no id."""
    return launch.env_object if callable(launch.env) or isinstance(launch.env, JaxEnv) else None


def _store_changes(folder: RunFolder, earlier: Mapping[str, Any], settings: RunSettings) -> None:
    config = settings.to_data()
    if config == earlier:
        return
    write_json(folder.config_file, config)
    if any(config[total] != earlier[total] for total in ("steps", "max_episodes")):
        rates = settings.algorithm.rates().items()
        if names := [name for name, rate in rates if isinstance(rate, Schedule) and rate.spans_run]:
            logger.warning(
                "The schedule of %s now stretches to the new total.", " and ".join(names)
            )


def introduce(progress: Progress, parts: RunParts, folder: RunFolder | None, origin: str) -> None:
    """Say what is about to be trained, and how."""
    settings = parts.settings
    name, count = algorithm_name(type(settings.algorithm)), settings.env.n_envs
    if folder:
        progress.say(f"Run: {folder.path}")
    progress.say(
        f"Training {name} on {settings.env.id or 'your env'}; {origin}; device: {parts.device}"
    )
    progress.say(parts.bound.spaces.describe())
    progress.say(f"Stepping {count} env{'s' * (count > 1)} in {parts.backend}.")
