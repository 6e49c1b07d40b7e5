"""What a search is about: its fixed settings, and the space of the others."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, Literal

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.config.files import read_settings
from surefoot.core.config.merging import flatten, merge, restricted, within
from surefoot.core.config.settings import Count, Settings
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.envs.durations import gamma_for
from surefoot.envs.source import EnvSource
from surefoot.policy.evaluation.api import RuleWithEnv, evaluate
from surefoot.settings.identity import RunRequest
from surefoot.settings.resolving import AlgorithmSpec, Resolved, read_sources, resolve
from surefoot.tools.tuning.search_spaces import Choices, SearchSpace, read_space, usual_space
from surefoot.tools.tuning.trials import SearchTrials
from surefoot.training.build import build_run
from surefoot.training.launch import Launch
from surefoot.training.lone_env import why_not_replay
from surefoot.training.trials.capacity import replay_bytes, runs_at_once
from surefoot.training.trials.cluster import cannot_leave, cluster_for, without_ray

logger = logging.getLogger("surefoot")
_EVALUATIONS_IN_A_RUN, _STEPS_TO_TIME = 5, 200
_NOT_SEARCHABLE = ("seed", "algorithm.name", "env.id", "eval", "max_calls")


class Effort(Settings):
    """How hard to search."""

    trials: Count = 20
    trial_seeds: Count = 2
    final_seeds: Count = 3
    prune: bool = True


class Search:
    """A search's settings. Drawn ones win over `files`; those in `fixed` are never drawn."""

    def __init__(
        self,
        algorithm: AlgorithmSpec,
        env: Any,
        files: Sequence[Source] = (),
        fixed: Mapping[str, Any] | None = None,
        space: Source | None = None,
        *,
        preset: bool = True,
    ) -> None:
        self.launch, self._algorithm = Launch(env=env, progress=False), algorithm
        self._preset = self._asked_for_preset = preset
        name, is_object = env if isinstance(env, str) else None, self.launch.env_object is not None
        self._resolve_from = partial(resolve, algorithm, name, env_is_object=is_object)
        resolved = self._resolve_from([*files, fixed or {}], preset=preset)
        if resolved.settings.max_calls:
            raise InputError(
                "A search trains many runs, so it cannot keep to max_calls. Give each its steps, "
                "or use 'train auto', which shares the cap with its race."
            )
        self.cluster = cluster_for([resolved.settings])
        if self.cluster:
            resolved = self._resolve_from(without_ray([resolved.chosen]), preset=preset)
        self.settings, self._chosen = resolved.settings, resolved.chosen
        self._kept: dict[str, Any] = {}  # A stored study's settings, in place of the preset.
        cls = type(self.settings.algorithm)
        self.name = algorithm_name(cls)
        data = usual_space(cls) if space is None else space
        data = data if isinstance(data, Mapping) else read_settings(data)
        held = flatten(read_sources([fixed or {}], cls))
        self.space: SearchSpace = {
            key: entry
            for key, entry in read_space(data, cls, flatten(self.settings.to_data())).items()
            if not any(within(key, other) or within(other, key) for other in held)
        }
        if space is None:
            self._fit_gammas_to_step_time()
        self._check_space()

    def _fit_gammas_to_step_time(self) -> None:
        """Rescale the default gammas, which are per step, to the unit of `env.step_time`."""
        key, gammas = self.settings.env.step_time, self.space.get("algorithm.gamma")
        if key and isinstance(gammas, Choices):
            rule, env = RuleWithEnv(env=self.settings.env), self.launch.env_object
            played = evaluate(rule, env, steps=_STEPS_TO_TIME, info={key: "sum"})
            # One digit, so that a search that carries on finds the same.
            duration = float(f"{played.info[key] / fmean(played.lengths):.1g}")
            gammas[:] = dict.fromkeys(gamma_for(gamma, duration) for gamma in gammas)

    @property
    def direction(self) -> Literal["maximize", "minimize"]:
        """`eval.mode`, in Optuna's words."""
        return "maximize" if self.settings.eval.mode == "max" else "minimize"

    def runs_at_once(self) -> int:
        """How many of its runs can train at once. An env that they cannot train on is refused."""
        settings, launch = self.settings, self.launch
        if settings.env.id is None and launch.env is None:
            raise InputError("No env is named. Give one, or set env.id.")
        source = EnvSource(settings.env, launch.env_object)
        with build_run(settings, source=source, notify=logger.debug) as parts:
            if not why_not_replay(parts, flatten(self._chosen)):
                trials, n_bytes = self.trials(), replay_bytes(parts)
                return runs_at_once(parts.settings, launch, trials, n_bytes, self.cluster)
        if self.cluster:
            raise cannot_leave("the env may be a real device. If it is not, set env.restore=true")
        return 1

    def _check_space(self) -> None:
        if not self.space:
            raise InputError(
                "There is nothing to search: the space is empty, or --set fixes all that it "
                "holds. Name other settings in a file, with --space."
            )
        for key, entry in self.space.items():
            if any(within(key, other) or within(other, key) for other in _NOT_SEARCHABLE):
                raise InputError(f"'{key}' cannot be searched, since all trials must share it.")
            for value in entry if isinstance(entry, list) else entry.extremes:
                try:
                    self._resolve({key: value})
                except InputError as error:
                    raise InputError(f"The search space for {key} is not usable. {error}") from None

    def request(self) -> RunRequest:
        """What the user asked of its runs."""
        return RunRequest.of(
            self.settings, self._chosen, self._asked_for_preset, self.launch.env_object
        )

    def carry_on_from(self, earlier: RunRequest) -> None:
        """Go on with a study's own settings, though an upgrade may have retuned the preset."""

        def resolve_over(base: Mapping[str, Any], preset: bool) -> Resolved:
            return self._resolve_from([self._chosen], preset=preset, base=base)

        settings = earlier.resolve_again(resolve_over, self._preset).settings
        if settings != self.settings:
            self.settings, self._kept, self._preset = settings, settings.to_data(), False

    def space_data(self) -> dict[str, Any]:
        """The space, in the form that `--space` reads."""
        return {key: entry.to_data() for key, entry in self.space.items()}

    def config(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """Settings for `train --config` that repeat a trial, but for its seed."""
        resolved = self._resolve(drawn)
        config = resolved.settings.to_data()
        # `train` applies the preset, so a search without it has to spell everything out.
        if self._preset:
            named = {"algorithm": {"name": None}, "env": {"id": None}}
            config = restricted(config, merge(named, resolved.chosen))
        return {key: value for key, value in config.items() if key != "seed"}

    def trials(self) -> SearchTrials:
        """What trains and scores its trials."""
        steps, evaluation = self.settings.steps, self.settings.eval
        every = evaluation.every
        if steps and "every" not in self._chosen.get("eval", {}):
            every = -(-steps // _EVALUATIONS_IN_A_RUN)
        sources = [self._kept, self._chosen, {"eval.every": every}]
        return SearchTrials(
            self._algorithm, sources, self.launch, self._preset, evaluation.metric, steps, every
        )

    def _resolve(self, drawn: Mapping[str, Any]) -> Resolved:
        sources = [self._kept, self._chosen, drawn]
        return self._resolve_from(sources, preset=self._preset)
