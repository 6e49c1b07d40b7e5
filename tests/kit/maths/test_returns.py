import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot import kit

pytestmark = pytest.mark.usefixtures("strict_ranks")


@pytest.fixture
def rollout():
    """Rewards, discounts, endings, values and next values, with both kinds of ending."""
    random = np.random.default_rng(0)
    reward, value, next_value = random.normal(size=(3, 9, 2)).astype(np.float32)
    terminated, truncated = random.random((2, 9, 2)) < 0.2
    ended = terminated | truncated
    next_value[:-1] = np.where(ended[:-1], next_value[:-1], value[1:])
    return tuple(map(jnp.asarray, (reward, 0.9 * ~terminated, ended, value, next_value)))


def test_advantages_by_hand():
    reward, value, next_value = jnp.array([[1.0, 2, 3], [0.5, 1, 2], [1, 2, 4]])
    discount, ended = jnp.full(3, 0.5), jnp.zeros(3, bool)
    advantages = kit.generalised_advantages(reward, discount, ended, value, next_value, 0.5)
    assert_allclose(advantages, [1 + 0.25 * 2.75, 2 + 0.25 * 3, 3])


@pytest.mark.parametrize(("discount", "target"), [(0.99, 10.9), (0.0, 1.0)])
def test_an_ending_bootstraps_from_the_final_state_or_not_at_all(discount, target):
    reward, value, next_value = jnp.array([[1.0, 100], [0, 5], [10, 0]])
    discounts, ended = jnp.array([discount, 0.99]), jnp.array([True, False])
    advantages = kit.generalised_advantages(reward, discounts, ended, value, next_value, 0.95)
    assert advantages[0] == pytest.approx(target)
    assert kit.n_step_returns(reward, discounts, ended, next_value, 3)[0] == pytest.approx(target)


def test_returns_stop_at_endings():
    ended = jnp.array([False, True, False, True])
    returns = kit.discounted_returns(jnp.array([1.0, 2, 4, 8]), jnp.full(4, 0.5), ended)
    assert_allclose(returns, [2, 2, 8, 8])


@pytest.mark.parametrize(("lambda_", "n"), [(0.0, 1), (1.0, 9)])
def test_gae_at_its_extremes_is_an_n_step_return(rollout, lambda_, n):
    reward, discount, ended, value, next_value = rollout
    returns = kit.n_step_returns(reward, discount, ended, next_value, n)
    assert_allclose(kit.generalised_advantages(*rollout, lambda_) + value, returns, atol=1e-5)


def test_two_step_returns_by_hand():
    ones, tens = jnp.ones(3), jnp.full(3, 10.0)
    assert_allclose(kit.n_step_returns(ones, ones / 2, ones < 0, tens, 2), [4, 4, 6])


def test_vtrace_on_policy_is_gae(rollout):
    target, advantage = kit.vtrace(*rollout, jnp.ones((9, 2)))
    expected = kit.generalised_advantages(*rollout, 1.0)
    assert_allclose(target - rollout[3], expected, atol=1e-5)
    assert_allclose(advantage, expected, atol=1e-5)


def test_vtrace_caps_its_ratios():
    ones, zeros = jnp.ones(2), jnp.zeros(2)
    ratio = jnp.array([0.5, 3.0])
    target, advantage = kit.vtrace(ones, ones, zeros > 0, zeros, zeros, ratio, max_rho=2)
    assert_allclose(target, [0.5 + 0.5 * 2, 2])
    assert_allclose(advantage, [0.5 * (1 + 2), 2])


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        kit.discounted_returns(jnp.ones(3), jnp.ones((3, 1)), jnp.zeros(3, bool))
