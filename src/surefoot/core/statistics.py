"""A mean with its standard error, and whether a difference is more than luck.

Every verdict on episodes comes from here. Statistics over seeds are in `tools.analysis`.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

Identities = Sequence[Hashable | None]
"""One for each episode, equal for episodes that repeat one another. None: chance had a part."""

CONFIDENCE = 0.95
# The standard errors that make a difference clear. The more often a question is asked, the more
# chances luck has: a lead is tested after each round of a play-off, and a trend many ways.
ERRORS_FOR_A_LIMIT, ERRORS_FOR_A_LEAD, ERRORS_FOR_A_TREND = 2.0, 2.5, 3.0
FEWEST_FOR_A_LEAD = 5  # Distinct episodes, below which their spread is not known.
_FEWEST_TO_BE_DETERMINISTIC = 5  # Episodes that are all one, to believe that there is no other.


@dataclass(frozen=True)
class SampleMean:
    """The mean of some scores, and its standard error."""

    mean: float
    error: float

    @staticmethod
    def of(values: np.ndarray, distinct: int | None = None) -> "SampleMean":
        """The mean of `values`. If some of them repeat others, `distinct` says how many count."""
        if len(values) < 2:
            return SampleMean(float(values[0]) if len(values) else math.nan, math.inf)
        error = values.std(ddof=1) / math.sqrt(distinct or len(values))
        return SampleMean(float(values.mean()), float(error))

    def differs_from(self, level: float, errors: float) -> bool:
        """Whether it is at least so many standard errors from `level`."""
        return self.mean != level and abs(self.mean - level) >= errors * self.error

    def is_above(self, other: "SampleMean") -> bool:
        """Whether it is clearly higher than the mean of other episodes."""
        gap = SampleMean(self.mean - other.mean, math.hypot(self.error, other.error))
        return gap.mean > 0 and gap.differs_from(0, ERRORS_FOR_A_TREND)


@dataclass(frozen=True)
class Gap(SampleMean):
    """The mean difference between two players' scores on the same episodes."""

    distinct: int  # The episodes that it rests on.
    played: int  # With their repeats.

    @property
    def is_clear(self) -> bool:
        """Whether one of the two is ahead by more than luck explains."""
        is_spread_known = self.distinct == 1 or self.distinct >= FEWEST_FOR_A_LEAD
        return is_spread_known and self.differs_from(0, ERRORS_FOR_A_LEAD)

    @property
    def is_tie(self) -> bool:
        """Whether no episode told the two apart."""
        return not self.distinct or (self.mean == 0 and (self.distinct == 1 or self.error == 0))

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval. Its ends are NaN if the episodes are too few for one."""
        if math.isinf(self.error):
            return math.nan, math.nan
        reach = float(errors_in_interval(self.distinct)) * self.error if self.error else 0.0
        return self.mean - reach, self.mean + reach


def errors_in_interval(count: int | np.ndarray) -> np.ndarray:
    """How many standard errors the 95% interval of so many scores reaches. NaN for one score."""
    from scipy.special import stdtrit

    return stdtrit(count - 1, (1 + CONFIDENCE) / 2)


def count_distinct(identities: Identities) -> int:
    """How many episodes there are, if repeats count once."""
    return len(identities) if None in identities else len(set(identities))


def paired_gap(
    ours: np.ndarray, theirs: np.ndarray, our_ids: Identities, their_ids: Identities
) -> Gap:
    """Compare scores on the same seeds, so that a seed's luck cancels. NaN marks a missing one.

    Repeats count once. If only one player met chance, the other's episodes tell which seeds gave
    the same situation, and the differences in each situation are averaged.
    """
    count = min(len(ours), len(theirs))
    known = [ids[:count] for ids in (our_ids, their_ids) if len(ids) and None not in ids]
    if len(known) == 1 and len(set(known[0])) == 1:  # Then the other's luck is all that varies.
        known = []
    situations: dict[Hashable, list[float]] = defaultdict(list)
    for number, gap in enumerate(ours[:count] - theirs[:count]):
        if not np.isnan(gap):
            situations[tuple(ids[number] for ids in known) or number].append(gap)
    distinct, played = len(situations), sum(map(len, situations.values()))
    sample = SampleMean.of(np.array([np.mean(gaps) for gaps in situations.values()]))
    is_deterministic = distinct == 1 and played >= _FEWEST_TO_BE_DETERMINISTIC
    return Gap(sample.mean, 0.0 if is_deterministic else sample.error, distinct, played)
