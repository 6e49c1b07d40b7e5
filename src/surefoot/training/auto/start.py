"""The work behind `train auto`, and behind resuming one that was stopped in its race."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import AUTO, find_algorithm
from surefoot.core.config.merging import flatten, nest, restricted, without
from surefoot.core.config.settings import MAX_COUNT, parse_count
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError, TrainingError
from surefoot.core.processes.shell import command_line
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.envs.calls import OutOfCallsError, current_meter, probing
from surefoot.envs.source import EnvSource
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.wording import describe_tables
from surefoot.rollout.progress import Progress
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.runner import TrialRunner
from surefoot.runs.folder import PathLike, RunFolder, new_run_path
from surefoot.settings.calls import affordable_steps, judging_calls
from surefoot.settings.combinations import check_combination
from surefoot.settings.identity import RunRequest
from surefoot.settings.resolving import Resolved, read_sources, resolve, spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import revise_stored
from surefoot.settings.trust import CODE, SERVICES, check_trust
from surefoot.training.auto.budget import (
    DEFAULT_SECONDS,
    MOST_RACE_SHARE,
    SECONDS_TO_LEARN_FROM_A_STEP,
    Budget,
    Pace,
)
from surefoot.training.auto.race import Race, dropped_out, judge, with_other_answers
from surefoot.training.auto.reading import Reading, read_env
from surefoot.training.auto.recipes import Recipe, recipes_for, table_settings
from surefoot.training.auto.trials import RecipeTrials
from surefoot.training.build import build_run
from surefoot.training.call_budget import capping
from surefoot.training.launch import Launch
from surefoot.training.result import Run
from surefoot.training.resuming.checks import CHANGEABLE
from surefoot.training.start import resume_run, start_run
from surefoot.training.trials.capacity import runs_at_once
from surefoot.training.trials.cluster import cluster_for, without_ray
from surefoot.training.trials.scoring import TrialScore

logger = logging.getLogger("surefoot")
_SLOW_STEP_SECONDS = 2e-3  # From here, a gradient step for each env step costs less than the step.
_FEWEST_CALLS = 500


@stopping_cleanly()
def start_auto(
    sources: Sequence[Source],
    launch: Launch,
    *,
    out: PathLike | Callable[[RunSettings], Path] | None = None,
    preset: bool = True,
    resume: bool = False,
) -> Run:
    """Choose a recipe and train it. The arguments are those of `start_run`."""
    given = [_without_algorithm_name(source) for source in sources]
    folder = None if out is None or callable(out) else RunFolder(out)
    if resume and folder is None:
        raise InputError("To resume, give the run's folder too (out=, --out).")
    if folder and resume and folder.race_file.is_file():
        if folder.holds_run:  # Its own part of the budget is what it goes on with.
            given = [without(source, ("steps", "max_seconds")) for source in given]
            if not folder.read_config()["workers"]:  # The cluster was for the race.
                given = without_ray(given)
        return resume_auto(folder.path, given, launch)
    if folder:
        folder.check_is_free()
        if folder.holds_only_race:
            raise InputError(
                f"{folder.path} holds a race that was stopped. Choose another folder, or go on "
                f"with: surefoot resume {command_line(folder.path)}"
            )
    choice = _Choice(given, launch, preset)
    cap, name = choice.settings.max_calls, choice.settings.env.id or "env"
    if cap and callable(out):  # The count is kept there.
        folder = RunFolder(new_run_path(AUTO, name))
    with capping(cap, folder, resume):
        choice.read_env()
        if callable(out) and not folder:
            folder = RunFolder(new_run_path(AUTO, name))
        return choice.train(folder)


@stopping_cleanly()
def resume_auto(path: PathLike, sources: Sequence[Source], launch: Launch) -> Run:
    """`resume_run`, for a folder that may hold only a race."""
    if not (folder := RunFolder(path)).holds_only_race:
        return resume_run(path, sources, launch)
    race, trust = Race.read(folder), launch.trust
    settings, named = revise_stored(
        race.settings, sources, CHANGEABLE, "when a run resumes", trust=trust
    )
    if launch.env is not None:
        named.add("env.id")
    check_trust(config := settings.to_data(), [*CODE, *SERVICES], named, trust)
    wanted = nest(dict.fromkeys([*race.chosen, "env.id"]), RunSettings.model_fields, {})
    given = [restricted(config, wanted), *map(spelled_out, sources)]
    launch = replace(launch, began=launch.began - race.seconds)
    choice = _Choice(given, launch, race.used_preset, race.outcomes)
    with capping(choice.settings.max_calls, folder, goes_on=True):
        choice.read_env()
        race.warn_of_other_code(choice.request, "race")
        return choice.train(folder)


def _without_algorithm_name(source: Source) -> dict[str, Any]:
    return without(spelled_out(source), ["algorithm.name"])


class _Choice:
    """The choice of a recipe. Call `read_env`, which writes nothing, and then `train`."""

    def __init__(
        self,
        sources: list[dict[str, Any]],
        launch: Launch,
        preset: bool,
        outcomes: dict[str, TrialScore] | None = None,
    ) -> None:
        self._sources, self._launch, self._preset = sources, launch, preset
        self._outcomes, self._say = dict(outcomes or {}), Progress(launch.progress).say
        # Which algorithm takes the user's other settings is not known yet.
        shared = without(read_sources(sources, find_algorithm("ppo"), []), ["algorithm"])
        resolved = self._resolve("ppo", [shared], preset=False)
        self.settings, self._named = resolved.settings, flatten(resolved.chosen)
        self._cluster = cluster_for([self.settings])
        if self._cluster:
            self._sources, self.settings = without_ray(sources), self.settings.changed(ray=None)
        # A cap has cut `steps` to whole rollouts of an algorithm that may not win.
        steps = parse_count(self._named["steps"]) if self._named.get("steps") else None
        if calls := self.settings.max_calls:
            if calls < _FEWEST_CALLS:
                raise InputError(
                    f"max_calls={calls:,} is too small: auto needs {_FEWEST_CALLS} to read the "
                    "env, learn and judge. Raise it (--calls)."
                )
            steps = min(steps or MAX_COUNT, max(affordable_steps(self.settings), 1))
        seconds = self.settings.max_seconds or (None if steps else DEFAULT_SECONDS)
        self._budget = Budget(steps, seconds, launch.began, calls)
        # Callbacks and a window are for the winner alone.
        self._trial_launch = Launch(env=launch.env, eval_env=launch.eval_env, progress=False)
        self._at_once = runs_at_once(self.settings, self._trial_launch, sources, 0, self._cluster)

    def read_env(self) -> None:
        """Play the env for a moment, and find the recipes that suit it."""
        launch = self._launch
        self._reading = read_env(self.settings, launch.env_object, launch.trust)
        if self.settings.eval.final_env_kwargs:  # No trial plays it, so a mistake would show late.
            source = EnvSource(self.settings.env, launch.env_object)
            with build_run(self.settings, source, eval_env=launch.eval_env, notify=logger.debug):
                pass
        self._why_no_race = _why_steps_are_scarce(self._reading, self._budget)
        self._is_thrifty = bool(self._why_no_race)
        if not (self._is_thrifty or self._budget.can_score_a_trial(self._reading)):
            self._why_no_race = "the episodes are too long to score a race on this budget"
        self._recipes, self._unfit = dict[str, Recipe](), dict[str, str]()
        kind = "thrifty" if self._is_thrifty else "race"
        kind = "goals" if self.settings.hindsight else kind
        self._first = self._gather(kind if self._reading.can_step else "offline")

    @cached_property
    def request(self) -> RunRequest:
        """What the user asked for, as the first recipe's algorithm reads it."""
        first, env = self._first, self._launch.env_object
        return RunRequest.of(first.settings, first.chosen, self._preset, env)

    def _resolve(self, algorithm: str, sources: list[dict[str, Any]], preset: bool) -> Resolved:
        env, is_object = self._launch.env, self._launch.env_object is not None
        name = None if is_object else env
        return resolve(algorithm, name, sources, preset=preset, env_is_object=is_object)

    def _gather(self, kind: str) -> Resolved:
        """Find the recipes that can take the user's settings, as many as there is room for.

        Gives those settings as the first recipe's algorithm reads them.
        """
        room = 1 if self._why_no_race else max(self._budget.room(self._at_once), 1)
        found: list[Resolved] = []
        wholes: list[RunSettings] = []
        for recipe in recipes_for(self._reading, kind, self._budget, self.settings):
            try:
                own = self._resolve(recipe.algorithm, self._sources, self._preset)
                decided = {key.split(".")[1] for key in flatten(own.chosen) if "." in key}
                if own.settings.data.source:  # These would wreck the clone that it begins as.
                    decided |= tables_of("head-start")["general"].keys()
                if own.settings.improve:  # Its noise is in the rule's units.
                    decided |= tables_of("improve")["general"].keys() | {"mean_init"}
                if "n_envs" in decided:
                    decided |= {"n_steps", "group_size"}
                recipe = recipe.without(decided)
                sources = [recipe.settings, *self._sources]
                whole = self._resolve(recipe.algorithm, sources, self._preset).settings
                check_combination(whole)
            except InputError as error:
                self._unfit.setdefault(recipe.algorithm, str(error))
                continue
            if len(found) < room and whole not in wholes:
                self._recipes[str(recipe)] = recipe
                found.append(own)
                wholes.append(whole)
        if not found:
            raise InputError(next(iter(self._unfit.values())))
        if len(found) == 1 and not self._why_no_race:
            self._why_no_race = (
                "no other fits" if room > 1 else "the budget is too short for a race"
            )
        return found[0]

    def train(self, folder: RunFolder | None) -> Run:
        """Race, if that can be done, and then train the winner as an ordinary run."""
        self._say(f"The env: {self._reading}.")
        tables = NetworkSettings(**table_settings(self._reading, self.settings.network))
        if words := describe_tables(self._reading.spaces, tables):
            self._say(words)
        for algorithm, reason in self._unfit.items():
            self._say(f"{algorithm} is left out. {reason}")
        with folder.locked() if folder else nullcontext():
            if self._why_no_race:
                (winner,), why = self._recipes, self._why_no_race
                if self._cluster:
                    logger.warning("With no race, nothing runs on Ray unless you add --workers N.")
            else:
                winner, why = self._race(folder)
            recipe, reading = self._recipes[winner], self._reading
            recipe = with_other_answers(recipe, self._recipes, self._outcomes, self.settings.eval)
            self._record(folder, str(recipe))
        self._say(f"Chose {winner}: {why}.")
        if str(recipe) != winner:
            self._say(f"With what else clearly helped, that makes {recipe}.")
        named = {key.removeprefix("eval.") for key in self._named if key.startswith("eval.")}
        spent = sum(outcome.steps for outcome in self._outcomes.values())
        if self._budget.calls:
            ending = self._budget.for_a_capped_winner(spent, judging_calls(self.settings), reading)
        else:
            ending = self._budget.for_the_winner(
                spent,
                self._pace(winner),
                reading,
                self.settings.eval,
                named,
                bool(self.settings.improve),
            )
        if self.settings.max_calls and not self._named.get("steps") and not spent:
            del ending["steps"]  # The cap decides them.
        alone = {"n_envs": 1, "eval.every": MAX_COUNT} if reading.exists_once else {}
        alone = alone if reading.takes_n_envs else without(alone, ["n_envs"])
        sources = [recipe.settings, alone, *self._sources, ending]
        out = folder.path if folder else None
        launch = replace(self._launch, deadline=self._budget.deadline)
        run = start_run(recipe.algorithm, sources, launch, out=out, preset=self._preset)
        if run.stopped_by == "max_seconds" and not (run.updates or self.settings.data.source):
            raise TrainingError(
                f"Nothing was learned: the time ran out after {run.steps:,} steps, before the "
                "first update. Give it more time (max_seconds=, --time)."
            )
        return run

    def _race(self, folder: RunFolder | None) -> tuple[str, str]:
        budget, recipes = self._budget, self._recipes
        at_once = min(self._at_once, len(recipes))
        length = budget.for_a_trial(len(recipes), at_once)
        trials = RecipeTrials(
            self._sources,
            self._trial_launch,
            self._preset,
            length,
            budget.episodes_for_a_trial(self._reading),
            budget.seconds_to_score_a_trial,
            current_meter(),
        )
        each = f"{length['steps']:,} steps" if length["steps"] else f"{length['max_seconds']:.0f} s"
        self._say(f"Racing {len(recipes)} recipes for {each} each, {at_once} at a time:")
        for name in filter(self._outcomes.__contains__, recipes):
            self._report(name)
        waiting = [recipe for name, recipe in recipes.items() if name not in self._outcomes]
        self._record(folder)
        try:
            with (
                probing(MOST_RACE_SHARE),
                TrialRunner(
                    trials.run, min(at_once, len(waiting)), cluster=self._cluster
                ) as runner,
            ):
                for recipe, outcome in runner.run(waiting, budget.race_deadline):
                    name = str(recipe)
                    if isinstance(outcome, Failure):
                        if outcome.is_a(OutOfCallsError):
                            continue
                        outcome = dropped_out(name, outcome)
                    self._outcomes[name] = outcome
                    self._report(name)
                    self._record(folder)
        except (KeyboardInterrupt, SystemExit):
            if folder:
                with suppress(TrainingError):
                    self._record(folder)
                self._say(f"Stopped. To carry on: surefoot resume {command_line(folder.path)}")
            raise
        late = [name for name in recipes if name not in self._outcomes]
        for name in late:
            self._say(f"  {name}: ran out of {'calls or time' if budget.calls else 'time'}")
        ordered = {name: self._outcomes[name] for name in recipes if name not in late}
        if verdict := judge(ordered, self.settings.eval):
            return verdict
        if late:
            return late[0], "no trial ended in time"
        first, *_ = ordered.values()
        raise TrainingError(f"Every recipe failed. The first: {first.reason}")

    def _report(self, name: str) -> None:
        outcome, metric = self._outcomes[name], self.settings.eval.metric
        result = f"{metric} {outcome.mean:.5g} after {outcome.steps:,} steps"
        self._say(f"  {name}: {f'dropped out. {outcome.reason}' if outcome.reason else result}")

    def _record(self, folder: RunFolder | None, winner: str | None = None) -> None:
        if folder:
            so_far = {"seconds": self._budget.spent, "outcomes": self._outcomes, "winner": winner}
            Race.parse(vars(self.request) | so_far).write(folder)

    def _pace(self, name: str) -> Pace:
        if outcome := self._outcomes.get(name):
            rate = outcome.steps / outcome.seconds
            return Pace(rate, outcome.episode_steps, outcome.episode_seconds)
        step, length = self._reading.step_seconds, self._reading.episode_steps
        updates = self._recipes[name].settings.get("gradient_steps", 1)
        learning = updates * SECONDS_TO_LEARN_FROM_A_STEP if self._is_thrifty else step
        return Pace(1 / (step + learning), length, length * step)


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
