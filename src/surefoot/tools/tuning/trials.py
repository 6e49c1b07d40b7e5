"""What a search is about, and the training run that scores one choice of settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.config.files import read_settings
from surefoot.core.config.merging import flatten, merge, restricted, within
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.policy.evaluation.api import evaluate
from surefoot.policy.evaluation.results import Evaluation, keys_given, metrics, standings_of
from surefoot.policy.policy import inside
from surefoot.runs.logs.limits import logged_standings
from surefoot.settings.resolving import Resolved, read_sources, resolve
from surefoot.settings.stored import resolve_as_before
from surefoot.tools.tuning.search_spaces import SearchSpace, read_space, usual_space
from surefoot.training.diagnosis.logs import evaluation_column
from surefoot.training.launch import Launch
from surefoot.training.result import Run, tables_of
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.session.periodic_evaluation import ONLY_THE_FINAL_POLICY
from surefoot.training.start import start_run

_LOOKS_IN_A_RUN = 5
_NOT_SEARCHABLE = ("seed", "algorithm.name", "env.id", "eval")


class Scored(NamedTuple):
    """How a run's final policy did."""

    score: float
    excess: float  # Over its limits.
    has_metric: bool  # Whether the env ever gave the key of `info` that the score is of.


class Search:
    """The drawn settings win over `files`; those in `fixed` are never drawn."""

    def __init__(
        self,
        algorithm: Any,
        env: Any,
        files: Sequence[Source] = (),
        fixed: Mapping[str, Any] | None = None,
        space: Source | None = None,
        *,
        preset: bool = True,
    ) -> None:
        self.launch, self._algorithm, self._preset = (
            Launch(env=env, progress=False),
            algorithm,
            preset,
        )
        name, is_object = env if isinstance(env, str) else None, self.launch.env_object is not None
        self._resolve_from = partial(resolve, algorithm, name, env_is_object=is_object)
        resolved = self._resolve_from([*files, fixed or {}], preset=preset)
        self.settings, self._chosen = resolved.settings, resolved.chosen
        self.chosen_keys, self.uses_preset = list(flatten(self._chosen)), preset
        self._kept: dict[str, Any] = {}  # An earlier sitting's settings, in place of the preset.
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
        self._check_space()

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

    def carry_on_from(
        self, stored: Mapping[str, Any], chosen: list[str] | None, used_preset: bool | None
    ) -> None:
        """Go on with a study's own settings, though an upgrade may have retuned the preset."""

        def resolve_over(base: Mapping[str, Any], preset: bool) -> Resolved:
            return self._resolve_from([self._chosen], preset=preset, base=base)

        if used_preset in (None, self._preset):
            settings = resolve_as_before(stored, chosen, resolve_over, self._preset).settings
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

    def score(
        self,
        drawn: Mapping[str, Any],
        seed: int,
        is_promising: Callable[[int, float], bool] | None = None,
    ) -> Scored | None:
        """Train, and score the final policy; None if `is_promising` stopped the run.

        That is called after each evaluation but the last, with its number and its metric.
        """
        metric, steps = self.settings.eval.metric, self.settings.steps
        column = evaluation_column(metric)
        every = self.settings.eval.every
        if steps and "every" not in self._chosen.get("eval", {}):
            every = -(-steps // _LOOKS_IN_A_RUN)

        def on_eval(step: int, row: dict[str, float]) -> bool:
            if is_promising is None or (steps and step >= steps):
                return True
            return is_promising(step // every, row[column])

        run = start_run(
            self._algorithm,
            [
                self._kept,
                self._chosen,
                drawn,
                {"seed": seed, "eval.every": every},
                ONLY_THE_FINAL_POLICY,
            ],
            replace(self.launch, callbacks=Callbacks(on_eval=on_eval)),
            preset=self._preset,
        )
        if run.stopped_by == "callback":
            return None
        trained = inside(run.policy)
        has_metric = metric in ("reward", "length", *trained.info_keys)
        if run.evals and (last := run.evals[-1])["step"] == run.steps:
            rows = tables_of(run)["evals"], slice(-1, None)
            score, standings = last[column], logged_standings(*rows, trained.settings.limits)
        else:
            result = self._evaluate(run, seed)
            score, standings = metrics(result)[metric], standings_of(result)
            has_metric |= metric in keys_given(result)
        return Scored(float(score), sum(own.excess for own in standings), has_metric)

    def _evaluate(self, run: Run, seed: int) -> Evaluation:
        wanted = self.settings.eval
        return evaluate(
            run.policy,
            None if self.launch.factory else self.launch.env_object,
            episodes=wanted.episodes,
            steps=wanted.steps,
            seed=seed * wanted.episodes,
            max_episode_steps=wanted.max_episode_steps,
            env_kwargs=wanted.env_kwargs,
        )

    def _resolve(self, drawn: Mapping[str, Any]) -> Resolved:
        sources = [self._kept, self._chosen, drawn]
        return self._resolve_from(sources, preset=self._preset)
