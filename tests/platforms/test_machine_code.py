"""Machine code keeps each system's calling convention, and finds its maths library."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from surefoot.native.lowering import machine
from surefoot.native.lowering.rules.arithmetic import _LIBRARY
from tests.native.lowering.test_llvm import natively
from tests.support import train

pytestmark = pytest.mark.platform


def test_every_function_of_the_maths_library_is_found():
    def each(x):
        lone = [getattr(lax, name)(x + (name == "acosh")) for name in _LIBRARY if name != "atan2"]
        return [*lone, lax.atan2(x, 1 - x), x**x, lax.rem(7 * x, x + 1), jnp.round(9 * x)]

    x = np.linspace(0.05, 0.95, 19, dtype=np.float32)
    assert_allclose(natively(each, x), jax.jit(each)(x), rtol=1e-5, atol=1e-6)


def test_a_stack_frame_of_many_pages_and_its_code_from_the_cache(tmp_path, monkeypatch):
    """Windows grows a stack a page at a time, so such a function must call its probe."""
    text = """define void @program(ptr %table, i64 %row, ptr %scratch) nounwind noinline {
    %frame = alloca [50000 x i64]
    %place = getelementptr i64, ptr %frame, i64 %row
    store volatile i64 %row, ptr %place
    %kept = load volatile i64, ptr %place
    %out = load ptr, ptr %table
    store i64 %kept, ptr %out
    ret void
    }"""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    for row in (3, 49_999):
        machine.compiled.cache_clear()
        routine = machine.Routine(machine.Source(text, 0), 1, is_brief=False)
        routine.point(0, out := np.zeros(1, np.int64))
        routine(row)
        assert_array_equal(out, [row])
    assert len(list((tmp_path / "native").iterdir())) == 1


@pytest.mark.end_to_end
def test_wide_layers_learn_as_in_jax(caplog):
    caplog.set_level(logging.DEBUG, "surefoot")
    wide = {"hidden": [256, 256], "batch_size": 256, "learning_starts": 8, "backend": "gymnasium"}
    own = train("sac", "Pendulum-v1", 12, engine="native", **wide)
    assert "Learning runs as native code" in caplog.text
    jaxs = train("sac", "Pendulum-v1", 12, engine="jax", **wide)
    assert own.updates >= 4
    assert own.statistics[-1] == pytest.approx(jaxs.statistics[-1], rel=2e-3, abs=2e-4)
