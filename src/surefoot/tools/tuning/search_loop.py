"""Running a search's trials, several at once, and then scoring its winner."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from optuna import Study, Trial

from surefoot.core.errors import InputError, TrainingError
from surefoot.rollout.progress import Progress
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.runner import TrialRunner
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import folder_name
from surefoot.tools.tuning.result import Tuned, in_words, short_key
from surefoot.tools.tuning.search import Effort, Search
from surefoot.tools.tuning.studies import (
    BEST_FILE,
    RANDOM_TRIALS,
    RESULT_FILE,
    add_trial,
    best_trial,
    complete_trials,
    draw,
    finished_trials,
    history_length,
    open_study,
)
from surefoot.tools.tuning.trials import Pruner, TrialResult, TrialRun

logger = logging.getLogger("surefoot")
_UNDER_WAY = "under way"  # A study's attribute: the results of trials that have yet to join it.


def search_and_score(search: Search, effort: Effort, out: Path | None, progress: bool) -> Tuned:
    """Run trials until the study in `out` has `effort.trials`; then score and write the winner."""
    at_once = search.runs_at_once()  # First, since an unfit env must not leave a folder.
    env_name = search.settings.env.id or getattr(search.launch.env, "__name__", "your env")
    # The same for the same command, so that running it again carries on.
    folder = out or Path("runs") / folder_name("tune", search.name, env_name)
    say = Progress(progress).say
    with open_study(folder, search, effort.trial_seeds) as study:
        done = len(finished_trials(study))
        at_once = min(at_once, max(effort.trials - done, effort.final_seeds))
        say(f"Study: {folder}" + (f", carrying on after {done} trials" if done else ""))
        keys = ", ".join(map(short_key, search.space))
        say(f"Tuning {search.name} on {env_name}, {at_once} at a time: {keys}")
        with TrialRunner(search.trials().run, at_once, cluster=search.cluster) as runner:
            loop = _SearchLoop(search, effort, study, runner, progress)
            loop.run_trials()
            tuned = loop.score_winner(folder)
        write_json(folder.expanduser() / RESULT_FILE, tuned.to_data())
        return tuned


class _SearchLoop:
    """A search in progress. Trials end in any order, but join the study in the order drawn."""

    def __init__(
        self,
        search: Search,
        effort: Effort,
        study: Study,
        runner: TrialRunner[TrialRun, TrialResult],
        progress: bool,
    ) -> None:
        self._search, self._effort, self._study = search, effort, study
        self._runner, self._progress, self._say = runner, progress, Progress(progress).say
        self._finished = finished_trials(study)
        # The rest are by a trial's index.
        self._draws: dict[int, Trial] = {}
        self._running: set[int] = set()
        self._results = {
            index: TrialResult(**result)
            for index, result in study.user_attrs.get(_UNDER_WAY, ())
            if index >= len(self._finished)
        }

    def run_trials(self) -> None:
        """Run the trials that the study lacks."""
        self._add_in_order()
        for job, result in self._run(self._next_run() for _ in itertools.count()):
            self._running.remove(job.index)
            self._results[job.index] = result.judged_by(self._pruner_for(job.index))
            self._add_in_order()
            under_way = [(index, asdict(own)) for index, own in self._results.items()]
            self._study.set_user_attr(_UNDER_WAY, under_way)

    def _run(self, jobs: Iterator[TrialRun | None]) -> Iterator[tuple[TrialRun, TrialResult]]:
        for job, outcome in self._runner.run(jobs):
            if isinstance(outcome, Failure):
                raise outcome.report(f"The search stopped at {job}, with {in_words(job.drawn)}.")
            yield job, outcome

    def _next_run(self) -> TrialRun | None:
        """The next run of the earliest trial that has one. A trial's runs come one at a time."""
        for index in range(len(self._finished), self._effort.trials):
            if len(self._finished) < history_length(index):
                break
            if index in self._running or self._has_ended(index):
                continue
            self._running.add(index)
            so_far = self._results.get(index, TrialResult())
            seed = self._search.settings.seed + len(so_far.scores)
            drawn = self._draw(index).user_attrs["settings"]
            describes_data = self._progress and index == 0 and not so_far.scores
            return TrialRun(index, drawn, seed, so_far, self._pruner_for(index), describes_data)
        return None

    def _has_ended(self, index: int) -> bool:
        result = self._results.get(index, TrialResult())
        return result.outcome != "complete" or len(result.scores) == self._effort.trial_seeds

    def _draw(self, index: int) -> Trial:
        if index not in self._draws:
            self._draws[index] = draw(self._search, index, self._finished)
        return self._draws[index]

    def _pruner_for(self, index: int) -> Pruner | None:
        settings = self._search.settings
        # The trials with the most reward may be those that break the limits.
        if settings.limits or not self._effort.prune:
            return None
        curves = [trial.intermediate_values for trial in complete_trials(self._finished)]
        earlier = map(self._results.get, range(len(self._finished), index))
        undecided = sum(result is None or result.outcome == "complete" for result in earlier)
        return Pruner(curves, settings.eval.mode, undecided)

    def _add_in_order(self) -> None:
        while (index := len(self._finished)) < self._effort.trials and self._has_ended(index):
            drawn = self._draw(index)
            result = self._results.pop(index).judged_by(self._pruner_for(index))
            if index == 0 and result.is_bad_input:  # Likelier the user's input than the draw.
                self._study.set_user_attr(_UNDER_WAY, [])  # They will have failed likewise.
                raise InputError(result.error)
            self._finished.append(trial := add_trial(self._study, drawn, result))
            self._say(
                f"Trial {trial.number} ({index + 1} of {self._effort.trials}): "
                f"{self._describe(result)}; {in_words(drawn.user_attrs['settings'])}"
            )
            if index + 1 >= min(self._effort.trials, RANDOM_TRIALS):
                self._check_metric_is_given()

    def _describe(self, result: TrialResult) -> str:
        if result.outcome != "complete":
            return "pruned" if result.is_pruned else f"failed ({result.error})"
        score = f"{self._search.settings.eval.metric} {fmean(result.scores):.5g}"
        return f"{score}, over a limit" if any(result.excesses) else score

    def _check_metric_is_given(self) -> None:
        """Stop if no trial has reported the metric. One is too few, since success may be rare."""
        answers = {trial.user_attrs.get("has_metric") for trial in self._finished}
        if False in answers and True not in answers:
            raise InputError(
                f"The env's info never held '{self._search.settings.eval.metric}' in any trial, "
                "so none can be scored by it. Check its spelling, or choose another --metric."
            )

    def score_winner(self, folder: Path) -> Tuned:
        """Write the best trial's settings, and train them on seeds that the search never used."""
        trials = [{"number": trial.number, **trial.user_attrs} for trial in self._finished]
        if not complete_trials(self._finished):
            raise TrainingError(
                f"No trial finished. The last one failed with: {trials[-1].get('error')} "
                "Narrow the search space, or run more trials."
            )
        best, config = best_trial(self._study), folder / BEST_FILE
        write_json(config.expanduser(), self._search.config(best.user_attrs["settings"]))
        first = self._search.settings.seed + self._effort.trial_seeds
        seeds = list(range(first, first + self._effort.final_seeds))
        fresh = [TrialRun(best.number, best.user_attrs["settings"], seed) for seed in seeds]
        self._score(fresh)
        stored = self._study.user_attrs
        evaluation = self._search.settings.eval
        return Tuned(
            study=str(folder),
            config=str(config),
            metric=self._search.settings.eval.metric,
            best_trial=best.number,
            best_params=best.user_attrs["settings"],
            best_score=best.values[0],
            fresh_seeds=seeds,
            fresh_scores=[stored[str(job)] for job in fresh],
            trials=trials,
            period=evaluation.choosing_period if evaluation.final_env_kwargs else None,
            fresh_over_limits=sum(stored.get(f"{job}: excess", 0) > 0 for job in fresh),
        )

    def _score(self, fresh: list[TrialRun]) -> None:
        """Keep each run's score in the study, by its name, so that none is worked out twice."""

        def unscored() -> Iterator[TrialRun]:
            for job in fresh:
                if str(job) not in self._study.user_attrs:
                    self._say(f"Scoring {job}")
                    yield job

        for job, result in self._run(unscored()):
            if result.error is None:
                self._study.set_user_attr(f"{job}: excess", result.excesses[0])
                self._study.set_user_attr(str(job), result.scores[0])
            else:
                logger.warning("The winner failed on seed %d: %s", job.seed, result.error)
                self._study.set_user_attr(str(job), None)
