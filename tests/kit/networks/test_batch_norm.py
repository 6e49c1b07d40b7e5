from dataclasses import replace

import jax
import numpy as np
from numpy.testing import assert_allclose

from surefoot.kit.networks.layers.batch_norm import BatchNorm

ROWS, COUNTED = np.float32([[1], [5], [1000]]), np.array([True, True, False])
LAYER = replace(BatchNorm.of(1), scale=np.float32([2]), bias=np.float32([10]))


def test_a_batch_is_standardised_by_its_counted_rows_which_are_then_remembered():
    result, after = LAYER.on_batch(ROWS, COUNTED)
    assert_allclose(result[:2, 0], [8, 12], atol=1e-3)
    assert_allclose(after(ROWS), result, rtol=1e-5)
    _, later = replace(after, batches=np.float32(500)).on_batch(ROWS + 100, COUNTED)
    assert_allclose([later.mean[0], later.variance[0]], [4, 4], rtol=1e-5)


def test_after_the_warm_up_a_batch_follows_the_running_statistics_within_limits():
    def old(mean, variance):
        return replace(LAYER, mean=np.float32([mean]), variance=np.float32([variance]), batches=1e5)

    assert_allclose(old(2, 9).on_batch(ROWS, COUNTED)[0], old(2, 9)(ROWS), rtol=1e-5)
    # The ratio of spreads stops at 3, and the shift at 5.
    assert_allclose(old(-50, 0.01).on_batch(ROWS, COUNTED)[0][:2, 0], [14, 26], atol=1e-2)


def test_no_gradient_reaches_the_statistics():
    gradient = jax.grad(lambda layer: (layer(ROWS) + layer.on_batch(ROWS, COUNTED)[0]).sum())(LAYER)
    assert not any(np.any(x) for x in (gradient.mean, gradient.variance, gradient.batches))
    assert gradient.scale.all()
