import numpy as np
import pytest
from scipy import stats

from surefoot.tools.analysis import statistics


def scores(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 10, 23])
def test_the_iqm_is_scipys_trimmed_mean(count):
    found = statistics.estimate_iqm([scores(count)]).value
    assert found == pytest.approx(stats.trim_mean(scores(count), 0.25))


def test_the_iqm_interval_is_scipys_bootstrap_within_each_env():
    strata = [scores(12), 0.5 + 2 * scores(12, seed=1)]
    expected = stats.bootstrap(
        strata,
        lambda *each, axis: stats.trim_mean(np.concatenate(each, axis), 0.25, axis),
        method="percentile",
    ).confidence_interval
    found = statistics.estimate_iqm(strata)
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.08)


def test_seeds_are_never_swapped_between_envs():
    found = statistics.estimate_iqm([np.zeros(6), np.ones(6)])
    assert (found.low, found.value, found.high) == (0.5, 0.5, 0.5)


def test_improvement_is_mann_whitney_u_averaged_over_envs():
    first, second = [scores(9).round(), scores(5, 1)], [scores(7, 2).round(), scores(6, 3)]
    shares = [
        stats.mannwhitneyu(x, y).statistic / (len(x) * len(y))
        for x, y in zip(first, second, strict=True)
    ]
    assert statistics.estimate_improvement(first, second).value == pytest.approx(np.mean(shares))


def test_the_improvement_interval_is_scipys_bootstrap():
    x, y = scores(15) + 0.5, scores(11, 1)
    expected = stats.bootstrap(
        (x, y),
        lambda x, y, axis: (x[..., None] > y[..., None, :]).mean(axis=(-2, -1)),
        method="percentile",
    ).confidence_interval
    found = statistics.estimate_improvement([x], [y])
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.03)


def test_one_seed_has_no_interval():
    assert np.isnan(statistics.estimate_iqm([scores(1)]).low)
    assert np.isnan(statistics.estimate_improvement([scores(1)], [scores(9)]).high)


def test_the_band_is_students_interval_and_the_error_is_scipys():
    values = scores(6)
    _, low, high = statistics.mean_interval(np.append(values, np.nan)[:, None])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (low[0], high[0]) == pytest.approx(tuple(expected))
    assert statistics.standard_error(values) == pytest.approx(stats.sem(values))
