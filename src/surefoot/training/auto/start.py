"""The work behind `train auto`, and behind resuming one that was stopped in its race."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surefoot.algorithms.registry import AUTO
from surefoot.core.config.merging import nest, restricted, without
from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError, TrainingError
from surefoot.core.processes.shell import command_line
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.envs.calls import OutOfCallsError, current_meter, probing
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.wording import describe_tables
from surefoot.rollout.progress import Progress
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.runner import TrialRunner
from surefoot.runs.folder import PathLike, RunFolder, new_run_path
from surefoot.settings.calls import judging_calls
from surefoot.settings.resolving import spelled_out
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import revise_stored
from surefoot.settings.trust import CODE, SERVICES, check_trust
from surefoot.training.auto.budget import (
    MOST_RACE_SHARE,
    SECONDS_TO_LEARN_FROM_A_STEP,
    Pace,
)
from surefoot.training.auto.race import Race, dropped_out, judge, with_other_answers
from surefoot.training.auto.recipes import table_settings
from surefoot.training.auto.shortlist import AutoRequest, Shortlist
from surefoot.training.auto.trials import RecipeTrials
from surefoot.training.call_budget import capping
from surefoot.training.launch import Launch
from surefoot.training.result import Run
from surefoot.training.resuming.checks import CHANGEABLE
from surefoot.training.start import resume_run, start_run
from surefoot.training.trials.cluster import without_ray
from surefoot.training.trials.scoring import TrialScore

logger = logging.getLogger("surefoot")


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
    given = [without(spelled_out(source), ["algorithm.name"]) for source in sources]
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
    asked = AutoRequest(given, launch, preset)
    cap, name = asked.settings.max_calls, asked.settings.env.id or "env"
    if cap and callable(out):  # The count is kept there.
        folder = RunFolder(new_run_path(AUTO, name))
    with capping(cap, folder, resume):
        shortlist = Shortlist(asked)
        if callable(out) and not folder:
            folder = RunFolder(new_run_path(AUTO, name))
        return _Choice(asked, shortlist, folder, {}).train()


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
    asked = AutoRequest(given, launch, race.used_preset)
    with capping(asked.settings.max_calls, folder, goes_on=True):
        shortlist = Shortlist(asked)
        race.warn_of_other_code(shortlist.request, "race")
        return _Choice(asked, shortlist, folder, dict(race.outcomes)).train()


@dataclass
class _Choice:
    """Chooses a recipe from a shortlist, and trains it."""

    asked: AutoRequest
    shortlist: Shortlist
    folder: RunFolder | None
    outcomes: dict[str, TrialScore]  # Of the trials so far, by recipe.

    def train(self) -> Run:
        """Race, if that can be done, and then train the winner as an ordinary run."""
        asked, recipes, folder = self.asked, self.shortlist.recipes, self.folder
        self._introduce()
        with folder.locked() if folder else nullcontext():
            if why := self.shortlist.why_no_race:
                (winner,) = recipes
                if asked.cluster:
                    logger.warning("With no race, nothing runs on Ray unless you add --workers N.")
            else:
                self._race()
                winner, why = self._judge()
            recipe = with_other_answers(
                recipes[winner], recipes, self.outcomes, asked.settings.eval
            )
            self._record(winner=str(recipe))
        self._say(f"Chose {winner}: {why}.")
        if str(recipe) != winner:
            self._say(f"With what else clearly helped, that makes {recipe}.")

        sources = [recipe.settings, self._for_one_env(), *asked.sources, self._ending(winner)]
        launch = replace(asked.launch, deadline=asked.budget.deadline)
        out = folder.path if folder else None
        run = start_run(recipe.algorithm, sources, launch, out=out, preset=asked.preset)
        if run.stopped_by == "max_seconds" and not (run.updates or asked.settings.data.source):
            raise TrainingError(
                f"Nothing was learned: the time ran out after {run.steps:,} steps, before the "
                "first update. Give it more time (max_seconds=, --time)."
            )
        return run

    def _say(self, words: str) -> None:
        Progress(self.asked.launch.progress).say(words)

    def _introduce(self) -> None:
        reading = self.shortlist.reading
        self._say(f"The env: {reading}.")
        tables = NetworkSettings(**table_settings(reading, self.asked.settings.network))
        if words := describe_tables(reading.spaces, tables):
            self._say(words)
        for algorithm, reason in self.shortlist.unfit.items():
            self._say(f"{algorithm} is left out. {reason}")

    def _race(self) -> None:
        """Give a trial to each recipe that has had none, while the time and the calls last."""
        asked, budget, recipes = self.asked, self.asked.budget, self.shortlist.recipes
        at_once = min(asked.at_once, len(recipes))
        length = budget.for_a_trial(len(recipes), at_once)
        trials = RecipeTrials(
            asked.sources,
            asked.trial_launch,
            asked.preset,
            length,
            budget.episodes_for_a_trial(self.shortlist.reading),
            budget.seconds_to_score_a_trial,
            current_meter(),
        )
        each = f"{length['steps']:,} steps" if length["steps"] else f"{length['max_seconds']:.0f} s"
        self._say(f"Racing {len(recipes)} recipes for {each} each, {at_once} at a time:")
        for name in recipes:
            if name in self.outcomes:
                self._report(name)
        waiting = [recipe for name, recipe in recipes.items() if name not in self.outcomes]
        self._record()
        try:
            with (
                probing(MOST_RACE_SHARE),
                TrialRunner(
                    trials.run, min(at_once, len(waiting)), cluster=asked.cluster
                ) as runner,
            ):
                for recipe, outcome in runner.run(waiting, budget.race_deadline):
                    self._note(str(recipe), outcome)
        except (KeyboardInterrupt, SystemExit):
            if self.folder:
                with suppress(TrainingError):
                    self._record()
                self._say(f"Stopped. To carry on: surefoot resume {command_line(self.folder.path)}")
            raise

    def _note(self, name: str, outcome: TrialScore | Failure) -> None:
        if isinstance(outcome, Failure):
            if outcome.is_a(OutOfCallsError):
                return
            outcome = dropped_out(name, outcome)
        self.outcomes[name] = outcome
        self._report(name)
        self._record()

    def _report(self, name: str) -> None:
        outcome, metric = self.outcomes[name], self.asked.settings.eval.metric
        result = f"{metric} {outcome.mean:.5g} after {outcome.steps:,} steps"
        self._say(f"  {name}: {f'dropped out. {outcome.reason}' if outcome.reason else result}")

    def _record(self, winner: str | None = None) -> None:
        if self.folder:
            spent = self.asked.budget.spent
            so_far = {"seconds": spent, "outcomes": self.outcomes, "winner": winner}
            Race.parse(vars(self.shortlist.request) | so_far).write(self.folder)

    def _judge(self) -> tuple[str, str]:
        """The race's winner, and why."""
        recipes, lacking = (
            self.shortlist.recipes,
            "calls or time" if self.asked.budget.calls else "time",
        )
        late = [name for name in recipes if name not in self.outcomes]
        for name in late:
            self._say(f"  {name}: ran out of {lacking}")
        ordered = {name: self.outcomes[name] for name in recipes if name not in late}
        if verdict := judge(ordered, self.asked.settings.eval):
            return verdict
        if late:
            return late[0], "no trial ended in time"
        first, *_ = ordered.values()
        raise TrainingError(f"Every recipe failed. The first: {first.reason}")

    def _for_one_env(self) -> dict[str, Any]:
        """The settings that keep a run from copying an env that exists only once."""
        reading = self.shortlist.reading
        if not reading.exists_once:
            return {}
        return {"eval.every": MAX_COUNT} | ({"n_envs": 1} if reading.takes_n_envs else {})

    def _ending(self, winner: str) -> dict[str, Any]:
        """The settings that end the winner's run within what is left of the budget."""
        asked, settings, reading = self.asked, self.asked.settings, self.shortlist.reading
        spent = sum(outcome.steps for outcome in self.outcomes.values())
        if asked.budget.calls:
            ending = asked.budget.for_a_capped_winner(spent, judging_calls(settings), reading)
            is_left_to_the_cap = not (spent or asked.named.get("steps"))
            return without(ending, ["steps"]) if is_left_to_the_cap else ending
        named = {key.removeprefix("eval.") for key in asked.named if key.startswith("eval.")}
        pace, improves = self._pace(winner), bool(settings.improve)
        return asked.budget.for_the_winner(spent, pace, reading, settings.eval, named, improves)

    def _pace(self, name: str) -> Pace:
        if outcome := self.outcomes.get(name):
            rate = outcome.steps / outcome.seconds
            return Pace(rate, outcome.episode_steps, outcome.episode_seconds)
        shortlist = self.shortlist
        step, length = shortlist.reading.step_seconds, shortlist.reading.episode_steps
        updates = shortlist.recipes[name].settings.get("gradient_steps", 1)
        learning = updates * SECONDS_TO_LEARN_FROM_A_STEP if shortlist.are_steps_scarce else step
        return Pace(1 / (step + learning), length, length * step)
