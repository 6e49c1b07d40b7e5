"""Large products and convolutions give JAX's numbers, and the same bits however they are run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.kit.networks.layers.feedforward import Pooling, convolve
from surefoot.kit.networks.layers.products import product
from surefoot.native.lowering import llvm, machine, threads
from surefoot.native.lowering.program import Program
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


IN_BFLOAT16 = {
    "dense": (lambda x, w: product(x, w, "bfloat16"), (112, 96), (96, 112)),
    "convolution": (lambda x, w: convolve(x, w, 2, "bfloat16"), (6, 15, 15, 16), (5, 5, 16, 32)),
}


@pytest.mark.parametrize("name", IN_BFLOAT16)
def test_bfloat16_gives_the_same_bits_with_the_processors_instruction_or_without(name, monkeypatch):
    function, *shapes = IN_BFLOAT16[name]
    function, inputs = with_gradients(function), random(*shapes)
    assert "@add_pairs" in llvm.lower(Program.of(jax.make_jaxpr(function)(*inputs))).text
    found = natively(function, *inputs)
    # A convolution's sum is rounded to bfloat16, which its last bit can tip by 1 part in 128.
    for own, jaxs in zip(found, jax.jit(function)(*inputs), strict=True):
        assert_allclose(own, jaxs, rtol=1e-2, atol=1e-5 * np.abs(jaxs).max())

    monkeypatch.setattr(machine, "_multiplies_pairs", lambda: False)
    for emulated, own in zip(natively(function, *inputs, lanes=4), found, strict=True):
        assert_array_equal(emulated, own)


def test_a_row_in_bfloat16_is_the_same_alone_as_in_a_batch_that_is_multiplied_in_pairs():
    function, *shapes = IN_BFLOAT16["dense"]
    x, w = random(*shapes)
    assert_array_equal(natively(function, x[:1], w)[0], natively(function, x, w)[0][:1])


def test_whole_numbers_are_not_taken_for_pairs():
    x = np.arange(32 * 32, dtype=np.uint32).reshape(32, 32) % 7
    (found,) = natively(lambda x: jnp.dot(x, x, preferred_element_type="float32"), x)
    assert_array_equal(found, x @ x)


@pytest.mark.parametrize("n_planes", [2, 3, 4, 8, 19])
def test_planes_become_the_last_axis(n_planes):
    pixels = np.random.default_rng(0).integers(256, size=(3, n_planes, 5, 7), dtype=np.uint8)
    (found,) = natively(lambda x: jnp.moveaxis(x, 1, -1).astype("float32") / 2, pixels)
    assert_array_equal(found, np.moveaxis(pixels, 1, -1) / 2)
