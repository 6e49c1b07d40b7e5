"""A run as `train` describes it: its settings, and the policy that it starts from."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from surefoot.core.config.merging import flatten, merge
from surefoot.core.config.sources import Source
from surefoot.envs.source import EnvSource
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import replacing, write_json
from surefoot.runs.diagram import network_svg
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import Record, describe_run, read_record
from surefoot.runs.named_arrays import to_named
from surefoot.runs.tensor_file import write_tree
from surefoot.settings.identity import identify
from surefoot.settings.ownership import owners_mark
from surefoot.settings.resolving import Resolved, resolve
from surefoot.settings.stored import resolve_as_before
from surefoot.training.build import RunParts, build_run, env_kinds
from surefoot.training.changes import check_length, check_n_envs
from surefoot.training.launch import Launch, describe_variants, introduce
from surefoot.training.pace import seconds_per_step
from surefoot.training.warm_start import WarmStart

logger = logging.getLogger("surefoot")


class NewRun:
    """With `begun`, the folder of an earlier attempt, what the user left open is as it was then."""

    def __init__(
        self,
        algorithm: Any,
        sources: Sequence[Source],
        launch: Launch,
        preset: bool,
        load: Any,
        begun: RunFolder | None = None,
    ) -> None:
        self._algorithm, self._sources, self.launch = algorithm, sources, launch
        self._loaded = None if load is None else WarmStart(load, launch.trust)
        self._uses_preset, self._is_new, self._step_seconds = preset, begun is None, 0.0
        if begun is None:
            self.resolved = self._resolve({}, preset)
            return
        record, name = read_record(begun), begun.read_meta().get("preset")
        # Format 1 recorded only the preset's name, and an upgrade may have added a preset since.
        used_preset = (preset or bool(name)) if record.used_preset is None else record.used_preset
        if preset == used_preset:
            again = resolve_as_before(begun.read_config(), record.chosen, self._resolve, preset)
            self.resolved = replace(again, preset=name)
        else:
            self.resolved = self._resolve({}, preset)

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
        if loaded and not kept:
            return replace(resolved, settings=loaded.with_exploration_continued(resolved))
        return resolved

    @contextmanager
    def built(self) -> Iterator[RunParts]:
        """Its parts. From here on, `weights` holds the loaded policy's, or None."""
        with ExitStack() as stack:
            source = EnvSource(self.resolved.settings.env, self.launch.env_object)
            stack.callback(source.close)
            if self._is_new:
                self._fit_to(source)
            parts = stack.enter_context(self._build(source=source))
            if self._is_new and (kinds := env_kinds(parts.settings, parts.bound.spaces)):
                # Only the open env could tell, and the preset may change the networks.
                resolved = self._resolve({}, self._uses_preset, kinds)
                if resolved.preset != self.resolved.preset:
                    stack.close()
                    self.resolved = resolved
                    parts = stack.enter_context(self._build(notify=logger.debug))
            check_n_envs(self.resolved, parts.settings)
            self.weights = self._loaded.weights_for(parts.bound) if self._loaded else None
            yield parts

    def _fit_to(self, source: EnvSource) -> None:
        """Look at the env, where it decides a setting that the user has left open."""
        settings, tuned = self.resolved.settings, self.resolved.tuned
        is_timed = settings.steps is None and settings.max_seconds
        if self._loaded and settings.agents.central_critic:
            self._loaded.leave_central_critic_unless_served(source.peek())
        elif is_timed and "algorithm.learning_starts" in tuned and not settings.data.source:
            self._step_seconds = seconds_per_step(source)  # Random play must leave time to learn.
        else:
            return
        self.resolved = self._resolve({}, self._uses_preset)

    def _build(self, **options: Any) -> AbstractContextManager[RunParts]:
        launch, settings = self.launch, self.resolved.settings
        check_length(settings)
        envs = launch.env_object, launch.eval_env
        options |= {"render": launch.render, "trust": launch.trust, "is_resumed": not self._is_new}
        return build_run(settings, *envs, **options)

    def furnish(self, folder: RunFolder, parts: RunParts, config: dict[str, Any]) -> None:
        """Write all that its folder holds before `config`, as `config.json`, makes it a run."""
        folder.check_is_free()
        if self.weights:  # A run killed before its first checkpoint must start from these again.
            write_tree(folder.start_file, "weights", to_named(self.weights))
        else:
            folder.start_file.unlink(missing_ok=True)  # From an attempt that never became a run.
        diagram = network_svg(parts.bound.model(parts.bound.weight_shapes))
        with replacing(folder.root / "network.svg") as file:
            file.write_text(diagram, encoding="utf-8")
        meta = describe_run(parts.device, preset=self.resolved.preset, loop=parts.loop.kind)
        record = Record(
            settings=config,
            chosen=list(flatten(self.resolved.chosen)),
            used_preset=self._uses_preset,
            data_scores=parts.history.data_scores,
            identity=identify(parts.settings, self.launch.env_object),
            owner=owners_mark(meta["id"], config),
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
