"""A run as `train` describes it: its settings, and the policy that it starts from."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from surefoot.core.config.merging import merge
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.envs.source import EnvSource
from surefoot.learning.resizing.layers import briefly
from surefoot.learning.resizing.weights import Arrays
from surefoot.policy.policy import Policy
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import replacing, write_json
from surefoot.runs.diagram import network_svg
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.meta import Record, describe_run
from surefoot.runs.named_arrays import leaf_names
from surefoot.runs.tensor_file import write_tree
from surefoot.settings.calls import check_calls
from surefoot.settings.identity import RunRequest, identify
from surefoot.settings.resolving import AlgorithmSpec, Resolved, resolve
from surefoot.settings.schema import RunSettings
from surefoot.training.build import RunParts, build_run, shared_kinds
from surefoot.training.launch import Launch
from surefoot.training.resuming.checks import read_request
from surefoot.training.resuming.ownership import owners_mark
from surefoot.training.session.opening_words import describe_variants, introduce
from surefoot.training.training_envs import Notify, seconds_per_step
from surefoot.training.warm_start import Taken, WarmStart

logger = logging.getLogger("surefoot")


class NewRun:
    """A run that has yet to be built: its settings, and any policy that it starts from.

    With `begun`, the folder of an earlier attempt, what the user left open is as it was then.
    """

    def __init__(
        self,
        algorithm: AlgorithmSpec,
        sources: Sequence[Source],
        launch: Launch,
        preset: bool,
        load: Policy | PathLike | None,
        begun: RunFolder | None = None,
    ) -> None:
        self._algorithm, self._sources, self.launch = algorithm, sources, launch
        self._loaded = None if load is None else WarmStart(load, launch.trust)
        self._uses_preset, self._is_new, self._step_seconds = preset, begun is None, 0.0
        self._taken: Taken | None = None
        if begun is None:
            self.resolved = self._resolve({}, preset)
            return
        again = read_request(begun).resolve_again(self._resolve, preset)
        self.resolved = replace(again, preset=begun.read_meta().get("preset"))

    @property
    def weights(self) -> Arrays | None:
        """The loaded policy's arrays that fit, once the run has been built."""
        return self._taken.arrays if self._taken else None

    @property
    def _explores_anew(self) -> bool:
        return self._taken is not None and not self._taken.acts_as_saved

    def _resolve(
        self, kept: Mapping[str, Any], preset: bool, kinds: Sequence[str] = ()
    ) -> Resolved:
        launch, loaded = self.launch, self._loaded
        base = loaded.settings_under(self._algorithm, launch.env, self._sources) if loaded else {}
        resolved = resolve(
            self._algorithm,
            launch.env if isinstance(launch.env, str) else None,
            self._sources,
            preset=preset,
            env_is_object=launch.env_object is not None,
            base=merge(base, kept),
            trust=loaded.trust if loaded and not kept else launch.trust,
            kinds=kinds,
            step_seconds=self._step_seconds,
        )
        if loaded and not (kept or self._explores_anew):
            return replace(resolved, settings=loaded.with_exploration_continued(resolved))
        return resolved

    @contextmanager
    def built(self) -> Iterator[RunParts]:
        """Its parts, with the settings that only the open env can decide."""
        with ExitStack() as stack:
            source = EnvSource(self.resolved.settings.env, self.launch.env_object)
            stack.callback(source.close)
            if self._is_new:
                self._fit_to(source)
            parts = self._build(source, stack, logger.warning)
            kinds = shared_kinds(parts.settings, parts.bounds) if self._is_new else ()
            if kinds or (self._is_new and self._explores_anew):
                # Only the open env could tell which preset suits it, and whether to explore anew.
                resolved = self._resolve({}, self._uses_preset, kinds)
                if resolved.settings != self.resolved.settings:
                    stack.close()
                    self.resolved = resolved
                    source = EnvSource(resolved.settings.env, self.launch.env_object)
                    parts = self._build(source, stack, logger.debug)
            _check_n_envs(self.resolved, parts.settings)
            check_calls(parts.settings)  # A vector env has only now told its size.
            yield parts

    def _build(self, source: EnvSource, stack: ExitStack, notify: Notify) -> RunParts:
        settings, loaded = self.resolved.settings, self._loaded
        parts = stack.enter_context(
            build_run(settings, source, self.launch, notify=notify, is_resumed=not self._is_new)
        )
        self._taken = loaded.take(parts.bounds, parts.mapping) if loaded else None
        return parts

    def _fit_to(self, source: EnvSource) -> None:
        """Look at the env, where it decides a setting that the user has left open."""
        settings, tuned = self.resolved.settings, self.resolved.tuned
        is_timed = settings.steps is None and settings.max_seconds
        has_own_critic = settings.agents.central_critic or settings.network.privileged
        if self._loaded and (has_own_critic or settings.actions.in_force):
            self._loaded.fit_to(source.peek(), settings)
        elif is_timed and "algorithm.learning_starts" in tuned and not settings.data.source:
            # Random play must leave time to learn.
            self._step_seconds = seconds_per_step(source, settings.actions.total)
        else:
            return
        self.resolved = self._resolve({}, self._uses_preset)

    def prepare_folder(self, folder: RunFolder, parts: RunParts, settings: RunSettings) -> None:
        """Write all that its folder holds before `settings`, as `config.json`, make it a run."""
        folder.check_is_free()
        if self.weights:  # A run killed before its first checkpoint must start from these again.
            write_tree(folder.start_file, "weights", self.weights)
        else:
            folder.start_file.unlink(missing_ok=True)  # From an attempt that never became a run.
        for team, bound in parts.bounds.items():
            diagram = network_svg(bound.model(bound.weight_shapes))
            name = f"network-{team}.svg" if team else "network.svg"
            with replacing(folder.root / name) as file:
                file.write_text(diagram, encoding="utf-8")
        meta = describe_run(parts.device, preset=self.resolved.preset, loop=parts.loop.kind)
        chosen, env = self.resolved.chosen, self.launch.env_object
        request = RunRequest.of(settings, chosen, self._uses_preset, env)
        record = Record(
            **vars(request),
            data_scores=parts.history.data_scores,
            owner=owners_mark(meta["id"], request.settings),
        )
        write_json(folder.meta_file, meta | vars(record))

    def introduce(
        self, progress: Progress, parts: RunParts, folder: RunFolder | None, remark: str = ""
    ) -> None:
        """Say what is about to be trained, and how that differs from the loaded policy."""
        introduce(progress, parts, folder, f"{remark}preset: {self.resolved.preset or 'none'}")
        if variants := describe_variants(parts.settings, self.resolved.tuned):
            progress.say(variants)
        if self._loaded:
            identity = identify(parts.settings, self.launch.env_object)
            progress.say(self._loaded.compare(parts.settings, identity))
        if self._taken and (words := self._taken.left_behind):
            logger.warning("The loaded policy fits this run only in part.\n  %s", words)
        if frozen := parts.bound.frozen.names:
            progress.say(f"Frozen: {briefly(frozen, leaf_names(parts.bound.weight_shapes))}.")


def _check_n_envs(resolved: Resolved, settings: RunSettings) -> None:
    """Refuse a number of envs that the user asked for and cannot have."""
    asked, found = resolved.settings.env.n_envs, settings.env.n_envs
    if "n_envs" not in resolved.chosen.get("env", {}) or asked == found:
        return
    if settings.workers:
        raise InputError(
            f"n_envs is {asked}, the total over all workers, but {settings.workers} workers need "
            f"{found}. Set n_envs={found}, or use fewer workers."
        )
    raise InputError(
        f"n_envs is {asked}, but the env that was given holds {found}. "
        "To have Surefoot make copies, give an id or a factory."
    )
