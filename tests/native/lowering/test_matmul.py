"""Large products and convolutions give JAX's numbers, and the same bits however they are run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.kit.networks.layers.feedforward import Pooling
from surefoot.native.lowering import llvm, threads
from tests.native.lowering.test_llvm import LANES, natively

pytestmark = pytest.mark.platform
PIXELS_LAST, PIXELS_FIRST = ("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")


def convolution(layout=PIXELS_FIRST, strides=(1, 1), padding="VALID", **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, **options
    )


CASES = {
    "rows that no number of bands divides": (jnp.dot, (263, 300), (300, 27)),
    "few rows and many columns": (jnp.dot, (33, 40), (40, 300)),
    "one row": (jnp.dot, (1, 300), (300, 70)),
    "a sum that is split unevenly": (lambda x, y: x.T @ y, (4201, 9), (4201, 5)),
    "attention's heads": (
        lambda q, k: jnp.einsum("bihd,bjhd->bhij", q, k),
        (3, 30, 2, 9),
        (3, 26, 2, 9),
    ),
    "a total": (lambda x, y: jnp.dot(x, y).sum(), (256, 2), (2, 128)),
    "strides that leave a margin": (convolution(strides=(3, 2)), (5, 21, 20, 3), (4, 5, 3, 19)),
    "padding": (convolution(padding=((2, 0), (1, 3))), (7, 6, 5, 4), (3, 3, 4, 8)),
    "pooling, whose gradient pads between entries": (
        lambda x, w: Pooling(3, 2, takes_max=True)(convolution()(x, w)),
        (2, 9, 10, 2),
        (2, 2, 2, 5),
    ),
    "many images": (convolution(strides=(2, 2)), (53, 20, 20, 2), (4, 4, 2, 3)),
    "channels first, with gaps in the window": (
        convolution(PIXELS_LAST, (2, 1), "SAME", rhs_dilation=(1, 2)),
        (2, 3, 9, 8),
        (10, 3, 3, 2),
    ),
}


def with_gradients(function):
    def all_three(x, y):
        result, backward = jax.vjp(function, x, y)
        slope = jnp.linspace(-1, 2, result.size).reshape(result.shape)
        return result, *backward(slope)

    return all_three


def random(*shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_the_result_and_its_gradients(name, monkeypatch):
    function, *shapes = CASES[name]
    function, inputs = with_gradients(function), random(*shapes)
    alone = natively(function, *inputs, lanes=min(LANES, 8))
    for own, jaxs in zip(alone, jax.jit(function)(*inputs), strict=True):
        assert_allclose(own, jaxs, atol=1e-4 * np.abs(jaxs).max())

    monkeypatch.setattr(llvm, "_SMALLEST_PRODUCT_FOR_THREADS", 0)
    monkeypatch.setattr(llvm, "_LEAST_WORK_TO_SHARE", 1)
    monkeypatch.setattr(threads, "n_threads", lambda: 3)
    for shared, own in zip(natively(function, *inputs), alone, strict=True):
        assert_array_equal(shared, own)


@pytest.mark.parametrize("spread", [(1, 1), (2, 3)])
def test_groups_of_channels(spread):
    function = convolution(padding=((2, 3), (-1, 4)), lhs_dilation=spread, feature_group_count=2)
    inputs = random((2, 5, 6, 4), (3, 2, 2, 6))
    assert_allclose(natively(function, *inputs)[0], function(*inputs), atol=1e-5)


@pytest.mark.parametrize("n_terms", [300, 4100])
def test_a_row_does_not_depend_on_how_many_others_there_are(n_terms):
    x, w = random((70, n_terms), (n_terms, 20))
    assert_array_equal(natively(jnp.dot, x[:1], w)[0], natively(jnp.dot, x, w)[0][:1])
