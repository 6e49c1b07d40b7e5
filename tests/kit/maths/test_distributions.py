import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from surefoot import kit
from surefoot.kit.maths.distributions import forbid
from surefoot.kit.maths.moments import RunningMoments, masked_mean

pytestmark = pytest.mark.usefixtures("strict_ranks")
LOGITS = np.array([0.3, -1, 2, 0, 1], np.float32)


def mixed(logits=LOGITS, mean=0.5, std=2.0):
    return kit.Distribution(jnp.array(logits), jnp.array([mean]), jnp.log(jnp.array([std])), (3, 2))


def test_a_product_matches_scipy():
    first, second = special.softmax(LOGITS[:3]), special.softmax(LOGITS[3:])
    action = kit.Action(jnp.array([2, 0]), jnp.array([1.5]))
    expected = np.log(first[2] * second[0]) + stats.norm(0.5, 2).logpdf(1.5)
    assert mixed().log_prob(action) == pytest.approx(expected, abs=1e-5)
    entropy = stats.entropy(first) + stats.entropy(second) + stats.norm(0.5, 2).entropy()
    assert mixed().entropy() == pytest.approx(entropy, abs=1e-5)
    kl = stats.entropy(first, [1] * 3) + stats.entropy(second, [1] * 2) + (2.125 - 0.5 - np.log(2))
    assert mixed().kl(mixed(0 * LOGITS, 0.0, 1.0)) == pytest.approx(kl, abs=1e-5)


def test_samples_follow_the_probabilities_and_the_mask():
    masked = mixed(forbid(LOGITS, jnp.array([True, True, False, True, True])))
    drawn = jax.jit(jax.vmap(masked.sample))(jax.random.split(jax.random.key(0), 5000))
    shares = np.bincount(drawn.choices[:, 0], minlength=3) / 5000
    assert shares[2] == 0
    assert_allclose(shares, masked.probabilities()[:3], atol=0.02)
    assert (drawn.reals.mean(), drawn.reals.std()) == pytest.approx((0.5, 2), abs=0.1)
    assert np.isfinite(jax.grad(lambda d: d.entropy() + d.kl(masked))(masked).logits).all()


def test_the_squashed_density_follows_the_change_of_variables():
    gaussian = kit.Distribution.gaussian(jnp.full((50, 1), 0.3), -0.5)
    action, log_prob = kit.squashed_sample(gaussian, jax.random.key(0))
    action = np.asarray(action, float)[:, 0]
    expected = stats.norm(0.3, np.exp(-0.5)).logpdf(np.arctanh(action)) - np.log1p(-(action**2))
    assert_allclose(log_prob, expected, atol=1e-3)


def test_running_moments_equal_those_of_all_valid_rows():
    values = np.random.default_rng(0).normal(10, 2, (3, 20, 2)).astype(np.float32)
    valid, moments = np.arange(20) % 4 > 0, RunningMoments.start((2,))
    for rows in np.where(valid[None, :, None], values, np.nan):
        moments = moments.including(jnp.array(rows), jnp.array(valid))
    assert_allclose(moments.mean, values[:, valid].mean((0, 1)), rtol=1e-5)
    assert_allclose(moments.variance, values[:, valid].var((0, 1)), rtol=1e-4)


def test_degenerate_rows_give_zeros():
    zeros, valid = jnp.zeros(4), jnp.ones(4, bool)
    assert not kit.standardise(zeros, valid).any()
    assert kit.explained_variance(zeros + 1, zeros, valid) == masked_mean(zeros + 1, ~valid) == 0


def test_huber_is_quadratic_and_then_linear():
    assert_allclose(kit.huber(jnp.array([-3, -0.5, 0, 1])), [2.5, 0.125, 0, 0.5])
