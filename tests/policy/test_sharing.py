"""Threads that share a policy."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import surefoot as sf
from surefoot.learning.bound_algorithm import bind
from surefoot.policy.policy import inside
from surefoot.rollout.runner import PolicyPlayer
from tests.tools.exporting.policies import SMALL, THRUST, VECTOR, random_policy

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (4, 100, 5)).astype(np.float32)
RECURRENT = SMALL | {"memory": "gru"}


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def assert_same_side_by_side(policy, play):
    """The threads come first, so that they also race to compile."""
    ready = threading.Barrier(len(OBSERVATIONS))

    def when_all_are_ready(number):
        ready.wait()
        return play(policy, number)

    with ThreadPoolExecutor(ready.parties) as pool:
        together = list(pool.map(when_all_are_ready, range(ready.parties)))
    np.testing.assert_equal(together, [play(policy, number) for number in range(ready.parties)])


@pytest.mark.parametrize("engine", ["native", "jax"])
def test_each_call_answers_its_own_observation(engine):
    trained = inside(random_policy("ppo", VECTOR, THRUST, SMALL))
    bound = bind(trained.settings.algorithm, trained.bound.spaces, trained.settings.network, engine)

    def play(policy, number):
        return [
            (policy.act(row), policy.act_batch([row, -row]), policy.value(row))
            for row in OBSERVATIONS[number]
        ]

    assert_same_side_by_side(sf.Policy(replace(trained, bound=bound)), play)


def test_a_thread_that_resets_has_its_own_memory_and_draws():
    def play(policy, number):
        policy.reset(seed=number)
        return [(policy.act(row, False), policy.act_batch([row])) for row in OBSERVATIONS[number]]

    assert_same_side_by_side(random_policy("ppo", VECTOR, THRUST, RECURRENT), play)


def test_a_named_memory_needs_no_thread_of_its_own():
    policy = random_policy("ppo", VECTOR, THRUST, RECURRENT)

    def play(policy, number):
        agent = object()
        return [policy.act(row, agent=agent) for row in OBSERVATIONS[number]]

    assert_same_side_by_side(policy, play)


def test_threads_can_serve_one_episode_in_turns():
    policy, rows = random_policy("ppo", VECTOR, THRUST, RECURRENT), OBSERVATIONS[0, :4]
    expected = [policy.act(row) for row in rows]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for first, second in ((one, other), (other, one), (one, other)):
            first.submit(policy.reset).result()
            turns = zip((second, first) * 2, rows, strict=True)
            actions = [pool.submit(policy.act, row).result() for pool, row in turns]
            np.testing.assert_equal(actions, expected)


def test_calls_that_overlap_in_one_memory_are_refused(monkeypatch):
    policy, row = random_policy("ppo", VECTOR, THRUST, RECURRENT), OBSERVATIONS[0, 0]

    def act_while_another_thread_does(*_):
        with pytest.raises(sf.InputError, match=r"reset\(\).*agent="):
            pool.submit(policy.act, row).result(timeout=30)
        return [None]

    monkeypatch.setattr(PolicyPlayer, "act", act_while_another_thread_does)
    with ThreadPoolExecutor(1) as pool:
        policy.act(row)
