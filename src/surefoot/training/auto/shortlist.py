"""From what the user gave `auto` to the recipes that are worth a trial."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import find_algorithm
from surefoot.core.config.merging import flatten, without
from surefoot.core.config.settings import MAX_COUNT, parse_count
from surefoot.core.errors import InputError
from surefoot.envs.source import EnvSource
from surefoot.settings.calls import affordable_steps
from surefoot.settings.combinations import check_combination
from surefoot.settings.identity import RunRequest
from surefoot.settings.resolving import Resolved, read_sources, resolve
from surefoot.settings.schema import RunSettings
from surefoot.training.auto.budget import (
    DEFAULT_SECONDS,
    Budget,
)
from surefoot.training.auto.reading import Reading, read_env
from surefoot.training.auto.recipes import Recipe, recipes_for
from surefoot.training.build import build_run
from surefoot.training.launch import Launch
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.trials.capacity import runs_at_once
from surefoot.training.trials.cluster import cluster_for, without_ray

logger = logging.getLogger("surefoot")
_SLOW_STEP_SECONDS = 2e-3  # From here, a gradient step for each env step costs less than the step.
_FEWEST_CALLS = 500


class AutoRequest:
    """What the user gave `auto`, read as far as it can be before an algorithm is chosen."""

    def __init__(self, sources: list[dict[str, Any]], launch: Launch, preset: bool) -> None:
        self.launch, self.preset = launch, preset
        shared = without(read_sources(sources, find_algorithm("ppo"), []), ["algorithm"])
        resolved = self.resolve("ppo", [shared], preset=False)
        self.settings, self.named = resolved.settings, flatten(resolved.chosen)
        self.sources, self.cluster = sources, cluster_for([self.settings])
        if self.cluster:
            self.sources, self.settings = without_ray(sources), self.settings.changed(ray=None)
        self.budget = self._budget()
        # Callbacks and a window are for the winner alone.
        self.trial_launch = replace(launch, callbacks=Callbacks(), render=False, progress=False)
        self.at_once = runs_at_once(self.settings, self.trial_launch, sources, 0, self.cluster)

    def resolve(self, algorithm: str, sources: list[dict[str, Any]], preset: bool) -> Resolved:
        """The settings of a run on the user's env."""
        is_object = self.launch.env_object is not None
        name = None if is_object else self.launch.env
        return resolve(algorithm, name, sources, preset=preset, env_is_object=is_object)

    def _budget(self) -> Budget:
        # A cap has cut the resolved `steps` to whole rollouts of an algorithm that may not win.
        steps = parse_count(self.named["steps"]) if self.named.get("steps") else None
        if calls := self.settings.max_calls:
            if calls < _FEWEST_CALLS:
                raise InputError(
                    f"max_calls={calls:,} is too small: auto needs {_FEWEST_CALLS} to read the "
                    "env, learn and judge. Raise it (--calls)."
                )
            steps = min(steps or MAX_COUNT, max(affordable_steps(self.settings), 1))
        seconds = self.settings.max_seconds or (None if steps else DEFAULT_SECONDS)
        return Budget(steps, seconds, self.launch.began, calls)


class Shortlist:
    """The recipes that suit the env and the user's settings, as many as the budget has room for.

    Making it plays the env for a moment, and writes nothing.
    """

    def __init__(self, asked: AutoRequest) -> None:
        self._asked, settings, launch = asked, asked.settings, asked.trial_launch
        self.reading = read_env(settings, launch.env_object, launch.trust)
        if settings.eval.final_env_kwargs:  # No trial plays it, so a mistake would show late.
            source = EnvSource(settings.env, launch.env_object)
            with build_run(settings, source, launch, notify=logger.debug):
                pass
        self.why_no_race = _why_steps_are_scarce(self.reading, asked.budget)
        self.are_steps_scarce = bool(self.why_no_race)
        if not (self.why_no_race or asked.budget.can_score_a_trial(self.reading)):
            self.why_no_race = "the episodes are too long to score a race on this budget"

        self.unfit: dict[str, str] = {}  # Why each algorithm that is left out cannot be used.
        room = 1 if self.why_no_race else max(asked.budget.room(asked.at_once), 1)
        if not (found := list(self._fitting())[:room]):
            raise InputError(next(iter(self.unfit.values())))
        if len(found) == 1 and not self.why_no_race:
            self.why_no_race = "no other fits" if room > 1 else "the budget is too short for a race"
        self.recipes = {str(recipe): recipe for recipe, _ in found}
        _, self._first = found[0]

    @cached_property
    def request(self) -> RunRequest:
        """What the user asked for, as the first recipe's algorithm reads it."""
        first, asked = self._first, self._asked
        return RunRequest.of(first.settings, first.chosen, asked.preset, asked.launch.env_object)

    @property
    def _kind(self) -> str:
        """Which list of `recipes.toml` to take."""
        if not self.reading.can_step:
            return "offline"
        if self._asked.settings.hindsight:
            return "goals"
        return "thrifty" if self.are_steps_scarce else "race"

    def _fitting(self) -> Iterator[tuple[Recipe, Resolved]]:
        """Each distinct recipe that can take the user's settings, and how it reads those."""
        asked, seen = self._asked, list[RunSettings]()
        for recipe in recipes_for(self.reading, self._kind, asked.budget, asked.settings):
            try:
                own = asked.resolve(recipe.algorithm, asked.sources, asked.preset)
                recipe = recipe.without(_decided(own))
                sources = [recipe.settings, *asked.sources]
                settings = asked.resolve(recipe.algorithm, sources, asked.preset).settings
                check_combination(settings)
            except InputError as error:
                self.unfit.setdefault(recipe.algorithm, str(error))
                continue
            if settings not in seen:
                seen.append(settings)
                yield recipe, own


def _decided(own: Resolved) -> set[str]:
    """The names of the settings that a recipe must leave alone."""
    decided = {key.split(".")[1] for key in flatten(own.chosen) if "." in key}
    if own.settings.data.source:  # These would wreck the clone that it begins as.
        decided |= tables_of("head-start")["general"].keys()
    if own.settings.improve:  # Its noise is in the rule's units.
        decided |= tables_of("improve")["general"].keys() | {"mean_init"}
    if "n_envs" in decided:
        decided |= {"n_steps", "group_size"}
    return decided


def _why_steps_are_scarce(reading: Reading, budget: Budget) -> str | None:
    if not reading.can_step:
        return "there is no simulator, and this learns from the data alone"
    if reading.exists_once:
        return (
            "there is only one of this env, so there is no race, and this learns much from a step"
        )
    if reading.step_seconds > _SLOW_STEP_SECONDS:
        return "the env's steps are slow, so there is no race, and this learns much from each"
    if budget.has_few_steps and (budget.calls or not budget.has_steps_to_race):
        return "the steps are too few for a race, and this learns much from each"
    return None
