import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot import kit


def test_the_loss_of_two_quantiles_by_hand(strict_ranks):
    # τ is 1/4 and 3/4. The errors are 0.5 and 3 from the first, and -0.5 and 2 from the second.
    terms = [0.25 * 0.5, 0.25 * 3, 0.25 * 0.5, 0.75 * 2]
    assert_allclose(
        kit.quantile_loss(np.float32([[0, 1]]), np.float32([[0.5, 3]])), [np.mean(terms)]
    )


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-6])
def test_the_loss_is_least_at_the_targets_own_quantiles(scale):
    targets = scale * np.linspace(0, 1000, 2001, dtype=np.float32)
    slope = jax.grad(kit.quantile_loss)
    best = scale * np.float32([125, 375, 625, 875])
    assert slope(best, targets) == pytest.approx(np.zeros(4), abs=5e-4)
    assert (slope(best + 20 * scale, targets) > 4e-3).all()


def test_each_quantile_gets_the_n_step_return():
    reward, discount, ended = np.float32([1, 2]), np.float32([0.5, 0.5]), np.zeros(2, bool)
    returns = kit.quantile_returns(
        reward, discount, jax.numpy.asarray(ended), np.float32([[9, 9], [4, 8]]), 2
    )
    assert_allclose(returns, [[3, 4], [4, 6]])
