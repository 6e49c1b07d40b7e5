"""Stopping a trial that is behind the median of the complete trials before it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

SEED_STRIDE = 10**6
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
