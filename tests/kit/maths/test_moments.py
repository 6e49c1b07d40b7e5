import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.kit.maths.moments import RunningMoments


@jax.jit
def row_by_row(moments, rows):
    def add(moments, row):
        return moments.including(row[None], jnp.ones(1, bool)), None

    return jax.lax.scan(add, moments, rows)[0]


def test_two_million_single_rows_that_drift_give_what_float64_gives():
    rows = np.float32(
        np.linspace(300, 310, 2_000_000) + np.random.default_rng(0).normal(size=2_000_000)
    )
    moments = row_by_row(RunningMoments.start(), rows)
    assert moments.mean == pytest.approx(rows.mean(dtype=float), rel=1e-6)
    assert moments.variance == pytest.approx(rows.var(dtype=float), rel=1e-4)


def test_the_count_goes_on_past_the_whole_numbers_of_float32():
    start = RunningMoments(*np.float32([0, 1, 2**24, 0, 0, 0]))
    moments = row_by_row(start, np.ones(2**20, np.float32))
    assert (moments.count, moments.mean) == (2**24 + 2**20, pytest.approx(1 / 17, rel=1e-5))
