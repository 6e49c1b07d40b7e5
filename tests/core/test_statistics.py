import math

import numpy as np
import pytest
from scipy import stats

from surefoot.core.statistics import SampleMean, paired_gap


def gap_of(ours, theirs):
    return paired_gap(np.array(ours, float), np.array(theirs, float), [], [])


def test_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 12))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert gap_of(ours, theirs).interval == pytest.approx(expected)
    assert SampleMean.of(ours).error == pytest.approx(stats.sem(ours))


def test_a_missing_score_leaves_its_episode_out():
    gap = gap_of([1, math.nan, 3, 9], [0, 0, 0])
    assert (gap.mean, gap.played) == (2, 2)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_few_episodes_make_no_lead_clear(count):
    assert not gap_of([1] * count, [0] * count).is_clear


def test_equal_scores_are_a_tie_and_gaps_that_cancel_are_not():
    tie = gap_of([1] * 6, [1] * 6)
    assert tie.is_tie and not tie.is_clear and tie.interval == (0, 0)
    assert not gap_of([1, -1], [0, 0]).is_tie


def test_luck_seldom_makes_a_lead_clear():
    draws = np.random.default_rng(0).normal(size=(1000, 2, 10))
    assert sum(gap_of(*pair).is_clear for pair in draws) < 50
