"""A search's trial: one choice of settings, trained and scored on a few seeds, or pruned."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

from surefoot.core.errors import InputError, TrainingError
from surefoot.settings.resolving import AlgorithmSpec
from surefoot.training.diagnosis.logs import evaluation_column
from surefoot.training.launch import Launch
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.trials.scoring import score_final_policy, train_trial

_SEED_STRIDE = 10**6
"""A trial's evaluations are numbered on one axis, where each seed's begin at a multiple of this."""
_TRIALS_BEFORE_PRUNING = 4
_FIRST_EVALUATION_TO_PRUNE_AT = 2


@dataclass(frozen=True)
class Pruner:
    """A median pruner that judges a trial's latest value.

    Optuna's judges the best value so far, and so spares a trial that has collapsed.

    While some earlier trials are `undecided`, it stops only a trial that is behind however they
    end. Once they have ended, the trial is judged again. So which trials are pruned does not
    depend on how many run at once.
    """

    curves: Sequence[Mapping[int, float]]  # Each complete trial's values, by evaluation.
    mode: str  # As `eval.mode`.
    undecided: int = 0

    def is_behind(self, evaluation: int, value: float) -> bool:
        """Whether a trial with this value, at this evaluation, is to be pruned."""
        if len(self.curves) < _TRIALS_BEFORE_PRUNING or evaluation < _FIRST_EVALUATION_TO_PRUNE_AT:
            return False
        if math.isnan(value):
            return True
        sign = 1 if self.mode == "max" else -1
        values = (sign * curve.get(evaluation, math.nan) for curve in self.curves)
        known = [other for other in values if not math.isnan(other)]
        return bool(known) and sign * value < median(known + [-math.inf] * self.undecided)


@dataclass
class TrialResult:
    """All that a trial's runs have shown so far, as JSON data."""

    curve: list[tuple[int, float]] = field(default_factory=list)  # Its value at each evaluation.
    scores: list[float] = field(default_factory=list)  # Of each run that ended.
    excesses: list[float] = field(default_factory=list)  # Likewise, over the limits.
    has_metric: bool = False
    is_pruned: bool = False
    error: str | None = None
    is_bad_input: bool = False

    @property
    def outcome(self) -> str:
        """`complete`, `pruned` or `failed`, were it to end here."""
        if self.is_pruned:
            return "pruned"
        return "complete" if self.error is None else "failed"

    def judged_by(self, pruner: Pruner | None) -> "TrialResult":
        """The result that it would have had, if `pruner` had watched its runs."""
        for count, (evaluation, value) in enumerate(self.curve, 1):
            if pruner and pruner.is_behind(evaluation, value):
                scores = self.scores[: evaluation // _SEED_STRIDE]
                return TrialResult(self.curve[:count], scores, is_pruned=True)
        return self


@dataclass(frozen=True)
class TrialRun:
    """One run of a trial: its drawn settings, on its next seed."""

    index: int
    drawn: dict[str, Any]
    seed: int
    so_far: TrialResult = field(default_factory=TrialResult)
    pruner: Pruner | None = None
    describes_data: bool = False

    def __str__(self) -> str:
        return f"trial {self.index} on seed {self.seed}"


@dataclass(frozen=True)
class SearchTrials:
    """What all the trials of a search have in common."""

    algorithm: AlgorithmSpec
    sources: Sequence[dict[str, Any]]  # The drawn settings win over these.
    launch: Launch
    preset: bool
    metric: str
    steps: int | None
    eval_every: int

    def run(self, job: TrialRun) -> TrialResult:
        """The trial's result, with this run added."""
        result = deepcopy(job.so_far)
        try:
            self._add_run(result, job)
        except (InputError, TrainingError) as error:
            result.error, result.is_bad_input = str(error), isinstance(error, InputError)
        return result

    def _add_run(self, result: TrialResult, job: TrialRun) -> None:
        def on_eval(step: int, row: dict[str, float]) -> bool:
            if self.steps and step >= self.steps:
                return True
            evaluation = len(result.scores) * _SEED_STRIDE + step // self.eval_every
            value = fmean([*result.scores, row[evaluation_column(self.metric)]])
            result.curve.append((evaluation, value))
            return not (job.pruner and job.pruner.is_behind(evaluation, value))

        callbacks = Callbacks(on_eval=on_eval)
        launch = replace(self.launch, callbacks=callbacks, describes_data=job.describes_data)
        sources = [*self.sources, job.drawn, {"seed": job.seed}]
        run = train_trial(self.algorithm, sources, launch, self.preset)
        if run.stopped_by == "callback":
            result.is_pruned = True
            return
        score = score_final_policy(run, self.launch)
        if not math.isfinite(score.mean):
            raise TrainingError(f"The run's score is {score.mean}.")
        result.scores.append(score.mean)
        result.excesses.append(score.excess)
        result.has_metric |= score.has_metric
