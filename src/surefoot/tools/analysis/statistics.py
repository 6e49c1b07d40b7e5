"""Statistics for a few runs (Agarwal et al., 2021, "Deep RL at the Edge of the Statistical
Precipice"). A stratum is one env's scores, with one score for each seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surefoot.core.statistics import CONFIDENCE, SampleMean, errors_in_interval

# With fewer, a bootstrap interval is far narrower than the truth.
FEWEST_SEEDS = 5
_RESAMPLES = 10_000
_ENDS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2


@dataclass(frozen=True)
class BootstrapEstimate:
    """A value and its 95% interval, which is NaN if there is nothing to resample."""

    value: float
    low: float
    high: float


def interquartile_mean(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter.

    Each env weighs the same, however many seeds it has.
    """
    scores, sizes = np.concatenate(strata, axis=-1), [own.shape[-1] for own in strata]
    weights, order = np.repeat([max(sizes) / size for size in sizes], sizes), np.argsort(scores)
    total = max(sizes) * len(sizes)
    cut = total * (sum(sizes) // 4) / sum(sizes)
    kept = np.diff(np.clip(weights[order].cumsum(axis=-1), cut, total - cut), prepend=cut)
    return np.average(np.take_along_axis(scores, order, -1), axis=-1, weights=kept)


def standard_error(scores: np.ndarray) -> float:
    """The standard error of the mean; NaN for one score."""
    return SampleMean.of(scores).error if len(scores) > 1 else np.nan


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean and the ends of its Student's t interval. NaN marks a missing value."""
    count, mean = np.isfinite(values).sum(axis=0), np.nanmean(values, axis=0)
    freedom = np.where(count > 1, count - 1, np.nan)
    variance = np.nansum((values - mean) ** 2, axis=0) / freedom
    reach = errors_in_interval(count) * np.sqrt(variance / count)
    return mean, mean - reach, mean + reach


def estimate_iqm(strata: Sequence[np.ndarray]) -> BootstrapEstimate:
    """The interquartile mean of all the scores, with seeds resampled within each env."""
    generator = np.random.default_rng(0)
    resampled = [generator.choice(np.sort(scores), (_RESAMPLES, len(scores))) for scores in strata]
    return _estimate(interquartile_mean(strata), interquartile_mean(resampled), strata)


def performance_profile(
    strata: Sequence[np.ndarray], thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs above each threshold, averaged over envs, and the ends of its interval."""
    generator = np.random.default_rng(0)
    share, resampled = np.zeros(len(thresholds)), np.zeros((_RESAMPLES, len(thresholds)))
    for scores in strata:
        n = len(scores)
        counted = (np.sort(scores)[:, None] > thresholds) / (n * len(strata))
        share += counted.sum(axis=0)
        resampled += generator.multinomial(n, [1 / n] * n, _RESAMPLES) @ counted
    low, high = np.quantile(resampled, _ENDS, axis=0)
    return share, low, high


def estimate_improvement(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> BootstrapEstimate:
    """The chance that a run of `first` outscores one of `second`, averaged over envs.

    A tie counts half, so in each env it is the Mann-Whitney U statistic over the number of pairs.
    """
    generator = np.random.default_rng(0)
    values, resampled = [], []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(np.sort(ours)[:, None] - np.sort(theirs)) + 1) / 2
        # A resample is how often each seed is drawn, so the pairs are compared only once.
        rows, columns = (generator.multinomial(n, [1 / n] * n, _RESAMPLES) for n in wins.shape)
        values.append(wins.mean())
        resampled.append(((rows @ wins) * columns).sum(axis=1) / wins.size)
    return _estimate(np.mean(values), np.mean(resampled, axis=0), [*first, *second])


def permutation_p_value(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    """The two-sided p-value of `estimate_improvement`, by a permutation test within each env."""
    generator = np.random.default_rng(0)
    observed, permuted_leads = 0.0, np.zeros(_RESAMPLES)
    for ours, theirs in zip(first, second, strict=True):
        scores = np.concatenate([np.sort(ours), np.sort(theirs)])
        # Each run's wins less its losses. Those among one group's own runs cancel.
        leads = np.sign(scores[:, None] - scores).sum(axis=1) / (len(ours) * len(theirs))
        observed += leads[: len(ours)].sum()
        shuffled = generator.permuted(np.tile(np.sort(leads), (_RESAMPLES, 1)), axis=1)
        permuted_leads += shuffled[:, : len(ours)].sum(axis=1)
    as_extreme = np.sum(np.abs(permuted_leads) >= abs(observed) - 1e-9)
    return float((1 + as_extreme) / (1 + _RESAMPLES))  # The observed order is one of them.


def holm_test(p_values: Sequence[float]) -> list[bool]:
    """Which tests are significant at a family-wise error rate of 5% (Holm, 1979)."""
    found = [False] * len(p_values)
    for rank, index in enumerate(np.argsort(p_values)):
        if p_values[index] > (1 - CONFIDENCE) / (len(p_values) - rank):
            break
        found[index] = True
    return found


def _estimate(
    value: np.ndarray | np.floating, resampled: np.ndarray, strata: Sequence[np.ndarray]
) -> BootstrapEstimate:
    if min(map(len, strata)) < 2:
        return BootstrapEstimate(float(value), np.nan, np.nan)
    low, high = np.quantile(resampled, _ENDS)
    return BootstrapEstimate(float(value), float(low), float(high))
