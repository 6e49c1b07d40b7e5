"""Searching for better settings: the work behind `surefoot tune`."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from surefoot.core.config.merging import without
from surefoot.core.config.settings import Count, Settings
from surefoot.core.display import Shown
from surefoot.core.errors import InputError, TrainingError, import_extra
from surefoot.core.seeds import derive_seed
from surefoot.rollout.progress import Progress
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import folder_name
from surefoot.settings.identity import identify, identity_changes, wherever_kept
from surefoot.tools.tuning.studies import (
    BEST_FILE,
    OUTCOME,
    RESULT_FILE,
    check_same,
    close_trial,
    finished_trials,
    open_study,
)
from surefoot.tools.tuning.trials import Scored, Search
from surefoot.training.build import completed

logger = logging.getLogger("surefoot")
_RANDOM_TRIALS = 8  # Before the sampler learns from results.
_TRIALS_BEFORE_PRUNING = 4
_FIRST_LOOK_TO_PRUNE_AT = 2
_SLIGHT_EXCESS = 0.1  # A final policy hovers around its limit.
_LOOKS_APART = 10**6  # Between one seed's evaluations and the next's, on the pruner's one axis.


class Effort(Settings):
    """How hard to search."""

    trials: Count = 20
    trial_seeds: Count = 2
    final_seeds: Count = 3
    prune: bool = True


@dataclass(frozen=True, repr=False)
class Tuned(Shown):
    """A finished search."""

    study: str  # Its folder.
    config: str  # The winner's file.
    metric: str
    best_trial: int
    best_params: dict[str, Any]
    best_score: float  # In the search, and so flattered by having been picked.
    fresh_seeds: list[int]
    fresh_scores: list[float | None]  # None where the run failed.
    trials: list[dict[str, Any]]
    fresh_over_limits: int = 0  # How many of the fresh runs ended over a limit.

    @property
    def fresh_score(self) -> float | None:
        """The mean over the fresh seeds whose runs finished."""
        scores = [score for score in self.fresh_scores if score is not None]
        return fmean(scores) if scores else None

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self) | {"fresh_score": self.fresh_score}

    def to_text(self) -> str:
        """The same for a person."""
        outcomes = [trial[OUTCOME] for trial in self.trials]
        counts = (f"{outcomes.count(name)} {name}" for name in ("complete", "pruned", "failed"))
        scores = [score for score in self.fresh_scores if score is not None]
        fresh = f"{fmean(scores):.5g}" if scores else "none"
        if len(scores) > 1:
            fresh += f" ± {stdev(scores) / math.sqrt(len(scores)):.2g} (standard error)"
        if failed := self.fresh_scores.count(None):
            fresh += f"; {failed} of the runs failed"
        if self.fresh_over_limits:
            fresh += f"; {self.fresh_over_limits} of the runs ended over a limit"
        return "\n".join(
            [
                f"Trials: {', '.join(counts)}",
                f"Best: trial {self.best_trial}, with {_in_words(self.best_params)}",
                f"Its {self.metric} in the search: {self.best_score:.5g}",
                f"Its {self.metric} on fresh seeds ({len(self.fresh_seeds)}): {fresh}",
                f"To train with it: surefoot train --config {self.config}",
            ]
        )


def run_search(
    search: Search, effort: Effort, out: Path | None = None, *, progress: bool = True
) -> Tuned:
    """Run trials until the study in `out` has `effort.trials`; then score and write the winner."""
    optuna, settings = import_extra("optuna", "tune", "Tuning"), search.settings
    if settings.env.id is None and search.launch.env is None:
        raise InputError("No env is named. Give one, or set env.id.")
    completed(settings, search.launch.env_object)  # An unfit env must not leave a folder.
    env_name = settings.env.id or getattr(search.launch.env, "__name__", "your env")
    # The same for the same command, so that running it again carries on.
    folder = out or Path("runs") / folder_name("tune", search.name, env_name)
    say = Progress(progress).say
    with open_study(folder, f"{settings.eval.mode}imize") as study:
        _agree_with(study, search, effort, folder)
        done = len(finished_trials(study))
        say(f"Study: {folder}" + (f", carrying on after {done} trials" if done else ""))
        say(f"Tuning {search.name} on {env_name}: {', '.join(map(_short, search.space))}")
        for count in range(done, effort.trials):
            # Seeded for each trial, so that a search that was stopped draws as an unbroken one.
            study.sampler = optuna.samplers.TPESampler(
                seed=derive_seed(settings.seed, "trial", count), n_startup_trials=_RANDOM_TRIALS
            )
            trial = study.ask()
            summary = _run_trial(search, effort, trial, is_first=not count)
            close_trial(study, trial)
            say(f"Trial {trial.number} ({count + 1} of {effort.trials}): {summary}")
            if count + 1 >= min(effort.trials, _RANDOM_TRIALS):
                _check_metric_is_given(study, settings.eval.metric)
        return _conclude(search, effort, study, folder, say)


def _check_metric_is_given(study: Any, metric: str) -> None:
    """Success may be rare, so one run without it is not enough to give up."""
    answers = {trial.user_attrs.get("has_metric") for trial in finished_trials(study)}
    if False in answers and True not in answers:
        raise InputError(
            f"The env's info never held '{metric}' in any trial, so none can be scored by it. "
            "Check its spelling, or choose another --metric."
        )


def is_behind(study: Any, moment: int, value: float) -> bool:
    """Whether a trial's latest value is worse than the complete trials' median at that moment.

    Optuna's median pruner judges the best value so far, and so spares a trial that has collapsed.
    """
    complete = [
        trial for trial in finished_trials(study) if trial.user_attrs[OUTCOME] == "complete"
    ]
    if len(complete) < _TRIALS_BEFORE_PRUNING or moment < _FIRST_LOOK_TO_PRUNE_AT:
        return False
    others = (trial.intermediate_values.get(moment, math.nan) for trial in complete)
    known = [other for other in others if not math.isnan(other)]
    sign = 1 if study.direction.name == "MAXIMIZE" else -1
    return math.isnan(value) or (bool(known) and sign * value < sign * median(known))


def _agree_with(study: Any, search: Search, effort: Effort, folder: Path) -> None:
    """Record all that a study's trials must share, or hold the search to what was recorded."""
    stored, code = study.user_attrs, identify(search.settings, search.launch.env_object)
    if "identity" in stored:
        settings = without(stored["identity"], ("space", "trial_seeds"))
        search.carry_on_from(settings, stored.get("chosen"), stored.get("used_preset"))
    shared = without(search.settings.to_data(), ["device"])
    shared |= {"space": search.space_data(), "trial_seeds": effort.trial_seeds}
    if "identity" in stored:
        check_same(folder, wherever_kept(stored["identity"]), wherever_kept(shared))
        name = (stored.get("code") or {}).get("env.name")
        if search.launch.env_object is not None and name != code["env.name"]:
            raise InputError(f"The search in {folder} is on another env. Choose another folder.")
        if changes := identity_changes(stored.get("code"), code):
            logger.warning(
                "Your code has changed since this search began: %s. Its trials may not compare.",
                " and ".join(changes),
            )
        return
    facts = {"chosen": search.chosen_keys, "used_preset": search.uses_preset, "code": code}
    for name, value in (facts | {"identity": shared}).items():
        study.set_user_attr(name, value)


def _run_trial(search: Search, effort: Effort, trial: Any, is_first: bool) -> str:
    """Note the trial's outcome in its attributes, and give it in words."""
    drawn = {key: entry.draw(trial, key) for key, entry in search.space.items()}
    trial.set_user_attr("settings", drawn)
    scores: list[float] = []
    runs: list[Scored] = []

    def is_promising(look: int, score: float) -> bool:
        value, moment = fmean([*scores, score]), len(scores) * _LOOKS_APART + look
        trial.report(value, moment)
        # The trials with the most reward may be those that break the limits.
        may_prune = effort.prune and not search.settings.limits
        return not (may_prune and is_behind(trial.study, moment, value))

    outcome, summary = "pruned", "pruned"
    try:
        for seed in range(search.settings.seed, search.settings.seed + effort.trial_seeds):
            if (scored := search.score(drawn, seed, is_promising)) is None:
                break
            scores.append(_finite(scored).score)
            runs.append(scored)
        else:
            trial.set_user_attr("excess", fmean(run.excess for run in runs))
            trial.set_user_attr("has_metric", any(run.has_metric for run in runs))
            trial.set_user_attr("score", fmean(scores))
            outcome, summary = "complete", f"{search.settings.eval.metric} {fmean(scores):.5g}"
            if any(run.excess for run in runs):
                summary += ", over a limit"
    except (InputError, TrainingError) as error:
        if is_first and isinstance(error, InputError):  # Likelier the input than the draw.
            raise
        trial.set_user_attr("error", str(error))
        outcome, summary = "failed", f"failed ({error})"
    trial.set_user_attr("scores", scores)
    trial.set_user_attr(OUTCOME, outcome)
    return f"{summary}; {_in_words(drawn)}"


def _conclude(search: Search, effort: Effort, study: Any, folder: Path, say: Any) -> Tuned:
    trials = [{"number": trial.number, **trial.user_attrs} for trial in finished_trials(study)]
    if not any(trial[OUTCOME] == "complete" for trial in trials):
        raise TrainingError(
            f"No trial finished. The last one failed with: {trials[-1].get('error')} "
            "Narrow the search space, or run more trials."
        )
    best, config = best_trial(study), folder / BEST_FILE
    drawn = best.user_attrs["settings"]
    write_json(config.expanduser(), search.config(drawn))
    first = search.settings.seed + effort.trial_seeds
    seeds = list(range(first, first + effort.final_seeds))
    fresh_scores = [_fresh_score(search, study, best, seed, say) for seed in seeds]
    tuned = Tuned(
        study=str(folder),
        config=str(config),
        metric=search.settings.eval.metric,
        best_trial=best.number,
        best_params=drawn,
        best_score=best.value,
        fresh_seeds=seeds,
        fresh_scores=fresh_scores,
        trials=trials,
        fresh_over_limits=sum(
            study.user_attrs.get(f"{_run_name(best, seed)}: excess", 0) > 0 for seed in seeds
        ),
    )
    write_json(folder.expanduser() / RESULT_FILE, tuned.to_data())
    return tuned


def best_trial(study: Any) -> Any:
    """The best of those that came about as near to the limits as any."""
    complete = [own for own in finished_trials(study) if own.user_attrs[OUTCOME] == "complete"]
    excesses = [own.user_attrs.get("excess", 0.0) for own in complete]
    most = min(excesses) + _SLIGHT_EXCESS
    near = [own for own, excess in zip(complete, excesses, strict=True) if excess <= most]
    pick = max if study.direction.name == "MAXIMIZE" else min
    return pick(near, key=lambda own: own.value)


def _run_name(trial: Any, seed: int) -> str:
    return f"trial {trial.number} on seed {seed}"


def _fresh_score(search: Search, study: Any, best: Any, seed: int, say: Any) -> float | None:
    """Kept in the study, so that it too is never worked out twice."""
    name = _run_name(best, seed)
    if name not in study.user_attrs:
        say(f"Scoring {name}")
        try:
            score, excess, _ = _finite(search.score(best.user_attrs["settings"], seed))
            study.set_user_attr(f"{name}: excess", excess)
        except TrainingError as error:
            logger.warning("The winner failed on seed %d: %s", seed, error)
            score = None
        study.set_user_attr(name, score)
    return study.user_attrs[name]


def _finite(scored: Scored | None) -> Scored:
    if scored is None or not math.isfinite(scored.score):
        raise TrainingError(f"The run's score is {scored and scored.score}.")
    return scored


def _short(key: str) -> str:
    return key.removeprefix("algorithm.")


def _in_words(drawn: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{_short(key)}={f'{value:.3g}' if isinstance(value, float) else json.dumps(value)}"
        for key, value in drawn.items()
    )
