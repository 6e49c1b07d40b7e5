"""Machine code gives the numbers that JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.native.lowering.llvm import lower
from surefoot.native.lowering.machine import widest_lanes
from surefoot.native.lowering.program import Program, UnsupportedError
from surefoot.native.machine_function import NativeFunction
from tests.native.lowering.operations import FUNCTIONS, whole

pytestmark = pytest.mark.platform
X = np.random.default_rng(0).normal(size=(5, 4, 6)).astype(np.float32)
LANES = 4 if widest_lanes() == 4 else 16  # Any x86 can run the code for the widest.


def natively(function, *inputs, lanes=LANES):
    program = Program.of(jax.make_jaxpr(function)(*inputs))
    ports = [(slot.shape, slot.dtype) for slot in (*program.inputs, *program.outputs)]
    outputs = [np.zeros((1, *slot.shape), slot.dtype) for slot in program.outputs]
    NativeFunction(lower(program, lanes=lanes), [], ports).bind([x[None] for x in inputs], outputs)(
        0
    )
    return [output[0] for output in outputs]


MORE = {
    "entries out of range": lambda x: [
        jnp.take(x, whole(x)[0], 1),
        jnp.take(x, whole(x), mode="clip"),
    ],
    "whole numbers at their limits": lambda x: [
        lax.div(whole(x), whole(x) % 3),
        lax.rem(whole(x), whole(x) % 3),
        whole(x) << 9 * whole(x),
        (1e30 * x).astype(jnp.int32),
        lax.div(whole(x) * 0 - 2**30 - 2**30, whole(x) % 3 - 2),
        ~whole(x).astype(jnp.uint8),
    ],
    "bfloat16": lambda x: [
        jnp.dot(x.astype("bfloat16"), x.T.astype("bfloat16"), preferred_element_type="float32")
    ],
    "sorting": lambda x: [jnp.sort(x.at[0, 0].set(np.nan), 0), jnp.argsort(whole(x).ravel() // 5)],
    "updates": lambda x: [
        x.at[whole(x)[0, :3] % 9].add(x[:3], mode="drop"),
        x.at[1, 2:4].set(7) + x,
        x.at[:, whole(x)[0] % 6].max(x),
        lax.dynamic_update_slice(x, x[:2, :2], (whole(x)[0, 0], 3)),
        lax.cummax(x, 1),
    ],
    "long sums": lambda x: [jnp.tile(x, (9, 7)).sum(axis) / 9 for axis in (0, 1, None)],
    "a loop that swaps": lambda x: lax.fori_loop(
        0, 3, lambda i, c: (c[1], c[0].T.reshape(4, 6) + i), (x, -x)
    ),
    "gradients": lambda x: [jax.grad(lambda w: jnp.tanh(x @ w.T @ w).sum() / 9)(x)],
    "transposing": lambda x: [
        jnp.tile(x, (8, 8)).T.ravel(),
        jnp.tile(x, (8, 1)).T @ jnp.tile(x, (8, 1)),
    ],
    "the maths library": lambda x: [
        f(x / 5) for f in (jnp.arcsinh, jnp.arctanh, jnp.cbrt, jnp.exp2)
    ],
    "nothing": lambda x: [x[:, :0].sum(1), jnp.concatenate([x[:, :0], x], 1), x[:0] + 1],
}


@pytest.mark.parametrize("name", FUNCTIONS | MORE)
def test_agrees_with_jax(name):
    function = jax.vmap((FUNCTIONS | MORE)[name])
    for found, expected in zip(natively(function, X), jax.jit(function)(X), strict=True):
        assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)


def test_loops_and_branches_leave_their_inputs_alone_and_update_in_place():
    def fill(log, limit):
        def step(carry):
            count, seen, log = carry
            value = lax.cond(count % 2 == 0, lambda: log[count - 1], lambda: log[0] + count)
            return count + 1, seen + (old := log[count]), log.at[count].set(value + old)

        return lax.while_loop(lambda carry: carry[0] < limit, step, (1, 0.0, log))[:0:-1]

    log, limit = np.arange(100_000, dtype=np.float32), np.array(50, np.int32)
    for found, expected in zip(natively(fill, log, limit), jax.jit(fill)(log, limit), strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(log, np.arange(100_000))
    assert lower(Program.of(jax.make_jaxpr(fill)(log, limit)), n_in_place=1).scratch_bytes == 0


@pytest.mark.parametrize(("rows", "terms", "columns"), [(1, 1, 1), (7, 5, 71), (4, 64, 64)])
def test_a_product_is_the_same_whatever_the_batch(rows, terms, columns):
    random = np.random.default_rng(1)
    left, right = (np.float32(random.normal(size=s)) for s in ((rows, terms), (terms, columns)))
    (product,), (last,) = natively(jnp.dot, left, right), natively(jnp.dot, left[-1:], right)
    assert_allclose(product, left.astype(float) @ right, atol=1e-5)
    assert_array_equal(product[-1:], last)


def test_exp_and_tanh_are_right_to_a_few_roundings_everywhere():
    x = np.float32(np.concatenate([np.linspace(-86, 88, 20_001), np.geomspace(1e-20, 3, 20_000)]))
    exp, tanh = natively(lambda x: (jnp.exp(x), jnp.tanh(x)), x)
    assert_allclose(exp, np.exp(x.astype(float)), rtol=3e-7)
    assert_allclose(tanh, np.tanh(x.astype(float)), rtol=6e-7)
    assert_allclose(*natively(jnp.expm1, x), np.expm1(x.astype(float)), rtol=4e-7)
    ends = np.float32([-np.inf, -1e30, 89, np.inf, np.nan])
    exp, tanh = natively(lambda x: (jnp.exp(x), jnp.tanh(x)), ends)
    assert_array_equal(exp, [0, 0, np.inf, np.inf, np.nan])
    assert_array_equal(tanh, [-1, -1, 1, 1, np.nan])


def test_logarithms_are_right_to_a_few_roundings_everywhere():
    x = np.float32(np.concatenate([np.geomspace(1e-37, 3e38, 20_000), np.linspace(0, 3, 20_000)]))
    near = np.concatenate([x, -x[x < 1]])
    assert_allclose(*natively(jnp.log, x[x > 0]), np.log(x[x > 0].astype(float)), rtol=2e-7)
    assert_allclose(*natively(jnp.log1p, near), np.log1p(near.astype(float)), rtol=3e-7)
    ends = np.float32([-np.inf, -2, -1, -0.0, 0, np.inf, np.nan])
    log, log1p = natively(lambda x: (jnp.log(x), jnp.log1p(x)), ends)
    assert_array_equal(log, [np.nan, np.nan, np.nan, -np.inf, -np.inf, np.inf, np.nan])
    assert_array_equal(log1p, [np.nan, np.nan, -np.inf, 0, 0, np.inf, np.nan])


def test_subnormal_numbers_count_as_zero_only_while_it_runs():
    x = np.float32([1e-30, 1e-40])
    (product,) = natively(jnp.multiply, x, np.float32([1e-10, 1e10]))
    assert not product.view(np.uint32).any()
    assert (x * np.float32(0.5)).view(np.uint32).all()


def test_random_draws_are_jaxs_own():
    def draw(words):
        keys = jax.random.wrap_key_data(words)
        first, second = jax.random.split(jax.random.fold_in(keys[0], 7))
        seeded = jax.random.fold_in(jax.random.key(words[0, 0].astype(jnp.int32)), 1)
        exact = [
            jax.vmap(lambda key: jax.random.bits(key, (3, 5)))(keys),
            jax.random.key_data(seeded),
            jax.random.randint(first, (9,), -3, 40),
            jax.random.categorical(second, jnp.zeros((50, 4))),
        ]
        return [*exact, jax.random.normal(first, (5000,))]

    words = np.uint32([[2**32 - 1, 5], [6, 7]])
    (*found, normal), (*expected, jaxs_normal) = natively(draw, words), jax.jit(draw)(words)
    for own, jaxs in zip(found, expected, strict=True):
        assert_array_equal(own, jaxs)
    assert_allclose(normal, jaxs_normal, rtol=1e-5)


def test_what_has_no_translation_is_named():
    with pytest.raises(UnsupportedError, match="'fft'"):
        natively(lambda x: jnp.fft.rfft(x).real, X)
    with pytest.raises(UnsupportedError, match="on float16"):
        natively(lambda x: x.astype("float16").astype("float32"), X)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_a_matrix_is_transposed_in_squares(lanes):
    x = np.arange(32 * 48, dtype=np.float32).reshape(32, 48)
    assert_array_equal(natively(jnp.transpose, x, lanes=lanes), [x.T])


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("shape", [(37, 300, 51), (64, 600, 7), (33, 5, 91)])
def test_a_large_product_has_the_bits_of_its_rows_taken_alone(shape, lanes):
    n_rows, n_terms, n_columns = shape
    generator = np.random.default_rng(0)
    left = generator.normal(size=(2, n_rows, n_terms)).astype(np.float32)
    right = generator.normal(size=(2, n_terms, n_columns)).astype(np.float32)
    (together,) = natively(lambda a, b: [a @ b], left, right, lanes=lanes)
    (alone,) = natively(lambda a, b: [a[:, -1:] @ b], left, right, lanes=lanes)
    assert_allclose(together, left.astype(float) @ right, atol=1e-3)
    assert_array_equal(together[:, -1:], alone)


@pytest.mark.parametrize("n_outputs", [5, 12])
def test_the_width_of_vectors_changes_no_bit(n_outputs):
    def gradients(x, w):
        return jax.grad(lambda x, w: jnp.log1p(jnp.exp(w @ x).sum(1)).sum(), (0, 1))(x, w)

    random = np.random.default_rng(0)
    x, w = (np.float32(random.normal(size=s)) for s in ((9, 70), (n_outputs, 9)))

    def sums(x, w):
        return [(x.T @ w.T).sum(0), (w @ x).T.sum(0), *gradients(x, w)]

    for narrow, *wider in zip(*(natively(sums, x, w, lanes=n) for n in (4, 8, 16)), strict=True):
        assert_array_equal(wider, [narrow, narrow])


@pytest.mark.parametrize("lanes", [4, 16])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4096, 20), (0,)),
        ((4099, 3), (0,)),
        ((1, 24, 14, 14, 5), (0, 1, 2, 3)),
        ((3, 4104), (1,)),
        ((70, 3, 60), (0, 2)),
        ((1030, 4), (0, 1)),
    ],
)
def test_a_reduction_that_is_split_into_parts_takes_each_term_once(shape, axes, lanes):
    def reductions(x):
        return [x.sum(axes), x.max(axes), x.min(axes)]

    # Whole numbers, whose sums are exact in any order.
    x = np.float32(np.random.default_rng(0).integers(-2000, 2000, shape))
    for own, expected in zip(natively(reductions, x, lanes=lanes), reductions(x), strict=True):
        assert_array_equal(own, expected)
