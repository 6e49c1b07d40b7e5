"""C gives the numbers that JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.native.lowering.c99 import C99, c_type, define_table
from surefoot.native.lowering.program import Program
from surefoot.native.lowering.translation import translate, view_of
from tests.native.lowering.operations import FUNCTIONS
from tests.native.lowering.test_llvm import MORE, X
from tests.tools.exporting.compiler import build, run


def in_c(folder, function, x):
    program, code = Program.of(jax.make_jaxpr(function)(x)), C99("own", "work_")
    outputs = {f"y{number}": slot for number, slot in enumerate(program.outputs)}
    views = [view_of(*output) for output in outputs.items()]
    translate(code, program, [view_of("x", *program.inputs)], views)
    tables, body = code.finish()
    sizes = {name: int(np.prod(slot.shape)) for name, slot in outputs.items()}
    lines = [
        *(f"#include <{name}.h>" for name in ("math", "stdbool", "stdint", "stdio", "string")),
        *(define_table(*table) for table in tables.items()),
        f"{c_type(x.dtype)} x[{x.size}];",
        *(f"{c_type(kind)} work_{kind.name}[{size}];" for kind, size in code.work_sizes.items()),
        *(f"{c_type(y.dtype)} {name}[{sizes[name] or 1}];" for name, y in outputs.items()),
        "int main(void) { if (!fread(x, sizeof x, 1, stdin)) return 1;",
        body,
        *(f"fwrite({name}, sizeof *{name}, {size}, stdout);" for name, size in sizes.items()),
        "return 0; }\n",
    ]
    (folder / "main.c").write_text("\n".join(lines))
    printed = run(build(folder / "main", folder / "main.c"), x.tobytes())
    record = np.dtype([(name, slot.dtype, slot.shape) for name, slot in outputs.items()])
    (results,) = np.frombuffer(printed, record)
    return [results[name] for name in outputs]


@pytest.mark.parametrize("name", FUNCTIONS | MORE)
def test_agrees_with_jax(name, tmp_path):
    function = jax.vmap((FUNCTIONS | MORE)[name])
    for found, expected in zip(in_c(tmp_path, function, X), jax.jit(function)(X), strict=True):
        assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)


def assert_same(folder, function, x):
    for found, expected in zip(in_c(folder, function, x), jax.jit(function)(x), strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_whole_numbers_wrap_around_as_in_jax(dtype, tmp_path):
    def function(x):
        a, b = jnp.meshgrid(x, x)
        arithmetic = [a + b, a - b, a * b, lax.div(a, b), lax.rem(a, b), a << b, -a, lax.sign(a)]
        return [*arithmetic, a < 0, a <= np.array(limits.max, dtype), a.max(0), x[x]]

    limits = np.iinfo(dtype)
    assert_same(tmp_path, function, np.array([limits.min, limits.max, -1, 0, 1, 7]).astype(dtype))


def test_floats_are_exact_and_stop_at_the_ends_of_whole_types(tmp_path):
    ends = np.float32([-np.inf, -3.4e38, -(2**31), -1.5, 1.2e-38, 0.1, 255.5, 2**31, 2**32, np.nan])

    def function(x):
        return [jnp.asarray(ends), *(x.astype(t) for t in ("int8", "uint8", "int32", "uint32"))]

    assert_same(tmp_path, function, ends)


def test_open_loops_and_random_draws(tmp_path):
    def function(words):
        key = jax.random.wrap_key_data(words)
        halved = lax.while_loop(lambda n: n > 9, lambda n: n // 2, words[0])
        return [halved, jax.random.randint(key, (9,), -3, 40), jnp.sort(words[:1])]

    assert_same(tmp_path, function, np.uint32([2**32 - 1, 5]))
