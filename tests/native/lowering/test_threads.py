"""Helpers only add speed: a call gives the same with none, late ones, or other calls beside it."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from surefoot.core import machine
from surefoot.native.lowering import threads
from surefoot.native.lowering.llvm import lower
from surefoot.native.lowering.machine import Routine, widest_lanes
from surefoot.native.lowering.program import Program

pytestmark = pytest.mark.platform
# Whole numbers, so that NumPy's sums are exact too.
LEFT, RIGHT = np.random.default_rng(0).integers(-9, 9, (2, 128, 128)).astype(np.float32)


def product(left=LEFT, right=RIGHT):
    """A routine for a product that threads share, and its result."""
    program = Program.of(jax.make_jaxpr(lambda x, y: x @ y)(left, right))
    source, result = lower(program, lanes=widest_lanes()), np.zeros_like(left)
    assert source.scratch_for_a_thread is not None
    routine = Routine(source, 3, is_brief=True)
    for number, array in enumerate((left, right, result)):
        routine.point(number, array)
    return routine, result


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "n_threads", lambda: 4)


def test_a_call_ends_without_helpers_and_they_leave_if_they_come_late(four_threads, monkeypatch):
    waiting = []
    monkeypatch.setattr(threads, "_helpers", lambda _: SimpleNamespace(submit=waiting.append))
    routine, result = product()
    routine()
    assert_array_equal(result, LEFT @ RIGHT)
    assert len(waiting) == 3
    del routine
    result[...] = 0
    for stand_by in waiting:
        stand_by()
    assert not result.any()


def test_several_callers_share_the_helpers(four_threads):
    def n_wrong(scale):
        routine, result = product(scale * LEFT)
        expected, count = scale * LEFT @ RIGHT, 0
        for _ in range(20):
            result[...] = 0
            routine()
            count += (result != expected).any()
        return count

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(n_wrong, (1, 2, 3))) == [0, 0, 0]


def test_helpers_count_subnormal_numbers_as_zero_too(four_threads):
    routine, result = product(np.full_like(LEFT, 1e-39), np.full_like(RIGHT, 1e20))
    for _ in range(20):
        routine()
        assert not result.any()


def test_how_many_threads_a_process_takes(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 6)
    monkeypatch.setattr(machine, "is_one_of_several", False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    assert threads.n_threads() == 6
    with machine.as_one_of_several():
        assert threads.n_threads() == 1
    for asked, taken in (("2", 2), ("64", 6), ("0", 6), ("", 6)):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert threads.n_threads() == taken


def test_a_small_network_has_no_shared_loops():
    program = Program.of(jax.make_jaxpr(lambda x, y: x @ y)(LEFT[:, :64], RIGHT[:64, :64]))
    assert lower(program).scratch_for_a_thread is None
