import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot import kit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conjugate_gradient_solves_in_the_input_dtype(dtype):
    with jax.enable_x64(True):
        diagonal = jnp.array([2, 4], dtype)
        solution = kit.conjugate_gradient(lambda v: diagonal * v, diagonal, 10)
    assert solution.dtype == dtype
    assert_allclose(np.asarray(solution), [1, 1], rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("curvature", [0.0, -1.0, np.nan, np.inf])
def test_conjugate_gradient_does_not_move_without_positive_curvature(curvature):
    assert not kit.conjugate_gradient(lambda v: curvature * v, jnp.ones(2), 10).any()


@jax.custom_vjp
def tanh_with_only_a_reverse_rule(x):
    return jnp.tanh(x)


tanh_with_only_a_reverse_rule.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, g: (g * (1 - y * y),))


@pytest.mark.parametrize("activation", [jnp.tanh, tanh_with_only_a_reverse_rule])
def test_the_fisher_product_equals_the_explicit_matrix(activation):
    random = np.random.default_rng(0)
    inputs, (parameters, vector) = random.normal(size=(5, 2)), random.normal(size=(2, 22))

    def network(parameters, activation):  # The last parameter is never used.
        hidden = activation(inputs @ parameters[:6].reshape(2, 3))
        outputs = hidden @ parameters[6:21].reshape(3, 5)
        return kit.Distribution(outputs[:, :3], outputs[:, 3:4], outputs[:, 4:] / 4, (3,))

    def mean_kl(old, new):
        return old.kl(new).mean()

    old = network(jnp.array(parameters), jnp.tanh)
    fisher = jax.jit(jax.hessian(lambda p: mean_kl(old, network(p, jnp.tanh))))(parameters)
    product = jax.jit(
        lambda p, v: kit.fisher_vector_product(lambda q: network(q, activation), mean_kl, p, v)
    )(parameters, vector)
    assert_allclose(product, fisher @ vector, atol=1e-4)
