import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot import kit
from surefoot.kit.networks.layers.products import product
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.learners.choice import learning_for
from surefoot.native.lowering.program import Program


def rounded(x):
    return x.astype(jnp.bfloat16).astype(float)


def test_factors_are_rounded_and_sums_are_not_forward_and_backward():
    random = np.random.default_rng(0)
    x, w, g = (np.float32(random.normal(size=shape)) for shape in ((5, 40), (40, 7), (5, 7)))
    result, pull_back = jax.vjp(lambda x, w: product(x, w, "bfloat16"), x, w)
    wanted = rounded(x) @ rounded(w), rounded(g) @ rounded(w).T, rounded(x).T @ rounded(g)
    for found, expected in zip((result, *pull_back(g)), wanted, strict=True):
        assert found.dtype == np.float32
        assert_allclose(found, expected, atol=1e-5)
    assert np.abs(result - x @ w).max() > 1e-3


def test_a_narrow_product_keeps_its_digits():
    assert_array_equal(product(np.float32([[1001]]), np.float32([[1]]), "bfloat16"), [[1001]])


@pytest.mark.parametrize("algorithm", [sf.TRPO(), sf.SAC(buffer_size=9)])
def test_every_kind_of_layer_learns_in_bfloat16_with_a_float32_state(algorithm):
    pair = kit.Spaces(spaces.Box(0, 255, (4, 8, 8), np.uint8), spaces.Box(-1, 1))
    network = NetworkSettings(precision="bfloat16", memory="gru", frame_differences=True)
    bound = bind(algorithm, pair, network)
    state, _ = learning_for(bound, 2, False).trace()
    assert jnp.bfloat16 not in {leaf.dtype for leaf in jax.tree.leaves(state)}

    def act(weights, seen, memory):
        return bound.model(weights).step(seen, memory)[0].distribution.mean

    traced = jax.make_jaxpr(act)(bound.weight_shapes, pair.blank_seen(2), bound.blank_memory(2))
    kinds = [str(step.inputs[0].dtype) for step in Program.of(traced).steps if step.work]
    # The frames' differences, two convolutions, a dense layer, the memory's two, and the head.
    assert kinds == ["float32", *["bfloat16"] * 5, "float32"]
