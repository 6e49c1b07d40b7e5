"""Tables of like things, and residual layers."""

from dataclasses import replace

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.algorithms.registry import find_algorithm
from surefoot.kit import Spaces
from surefoot.kit.networks.layers.stack import Stack
from surefoot.kit.networks.rows import find_table
from surefoot.kit.networks.settings import Layer, NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.policy.policy import inside
from tests.support import assert_same_runs, stop_after, train
from tests.tools.exporting.policies import random_policy

JOBS, ORDER = Box(-9, 9, (4, 3)), [2, 0, 3, 1]
SHOP = Dict(clock=Box(0, 1, (2,)), jobs=JOBS, shift=Discrete(2), wear=Box(0, 1, (1,)))
TABLE = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def shop(table):
    return {"clock": [0.2, 0.7], "jobs": table, "shift": 1, "wear": [0.4]}


@pytest.mark.parametrize(
    ("algorithm", "action", "places"),
    [
        (sf.PPO(), Discrete(4), ORDER),
        (sf.PPO(), Discrete(5), [*ORDER, 4]),
        (sf.PPO(), Discrete(2), [0, 1]),
        (sf.PPO(), MultiBinary(4), [2 * row + option for row in ORDER for option in (0, 1)]),
        (sf.DQN(dueling=True, quantiles=3, normalize_observations=True), Discrete(5), [*ORDER, 4]),
    ],
)
def test_reordering_the_rows_reorders_their_actions_and_changes_nothing_else(
    algorithm, action, places
):
    policy = random_policy(
        algorithm, SHOP, action, {"rows": True, "hidden": [8], "activation": "elu"}
    )
    trained = inside(policy)
    no_window = eqx.tree_at(lambda w: w.normaliser.shifts, trained.weights, np.float32([0, 200]))
    policy = sf.Policy(replace(trained, weights=no_window))
    ask = policy.q_values if isinstance(algorithm, sf.DQN) else policy.probabilities
    before, after, other = (np.ravel(ask(shop(x))) for x in (TABLE, TABLE[ORDER], TABLE * 0.5))
    assert_allclose(after, before[places], rtol=1e-3, atol=1e-6)
    assert len(set(before)) == len(before)
    assert not np.allclose(other, before)
    assert policy.value(shop(TABLE[ORDER])) == pytest.approx(policy.value(shop(TABLE)), rel=1e-4)


def test_a_columns_moments_are_those_of_all_its_cells():
    reals = np.random.default_rng(0).normal(np.arange(8), np.arange(1, 9), (500, 8))
    seen = Dict(a=Box(0, 1), b=Box(0, 1, (3, 2)), c=Box(0, 1))
    table = find_table(Spaces(seen, Discrete(2)), NetworkSettings(rows=True))
    mean, variance = table.pooled_moments(reals.mean(0), reals.var(0))
    columns = [[0], *[[1, 3, 5], [2, 4, 6]] * 3, [7]]
    assert_allclose(mean, [reals[:, each].mean() for each in columns], rtol=1e-5)
    assert_allclose(variance, [reals[:, each].var() for each in columns], rtol=1e-5)


@pytest.mark.parametrize(
    ("seen", "rows", "message"),
    [
        (Box(0, 1, (12,)), True, r"a Box of shape \(rows, columns\)"),
        (SHOP, "job", "key of one table: jobs"),
        (Dict(a=JOBS, b=JOBS), True, "key of one table: a, b"),
        (Box(0, 255, (8, 8), np.uint8), True, "env.channels"),
    ],
)
def test_what_is_no_single_table_is_refused(seen, rows, message):
    with pytest.raises(sf.InputError, match=message):
        sf.Agent("ppo", seen, Discrete(4), rows=rows)


@pytest.mark.parametrize(
    ("algorithm", "action"),
    [
        ("ppo", MultiDiscrete([4, 2])),
        ("ppo", Discrete(8)),
        ("ppo", Box(0, 1, (4, 2))),
        ("ppo", Dict(row=Discrete(4), amounts=Box(0, 1, (4,)))),
        ("sac", Box(0, 1, (4,))),
        ("dqn", MultiBinary(4)),
        ("iql", MultiBinary(4)),
    ],
)
def test_an_action_that_names_a_row_with_no_head_for_it_is_refused(algorithm, action):
    own, both = find_algorithm(algorithm)(), Spaces(JOBS, action)
    with pytest.raises(sf.InputError, match="which row the action"):
        bind(own, both, NetworkSettings(rows=True))
    assert bind(own, both, NetworkSettings(rows=True, flat_rows=False, hidden=(4,)))


@pytest.mark.parametrize(
    ("action", "is_flat"),
    [(Discrete(3), False), (Box(0, 1, (2,)), False), (Discrete(6), True), (Box(0, 1, (7,)), True)],
)
def test_an_action_with_room_to_name_a_row_sees_their_order(action, is_flat):
    table = find_table(Spaces(JOBS, action), NetworkSettings(rows=True))
    assert (table.is_flat and not table.is_in_doubt) == is_flat


class Window(gym.Env):
    """Shows its last few draws, and pays for naming the largest of the one before the newest."""

    def __init__(self, size=6, order=1):
        self.observation_space, self.action_space = Box(0, 1, (size, size)), Discrete(size)
        self.order = order

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.past = self.np_random.random(self.observation_space.shape, np.float32)
        return self.past[:: self.order], {}

    def step(self, action):
        reward = float(action == self.past[-2].argmax())
        self.past = np.vstack([self.past[1:], self.np_random.random(len(self.past), np.float32)])
        return self.past[:: self.order], reward, False, False, {}


class Queue(Window):
    """The rows behind the one that is served move up."""

    def step(self, action):
        fresh = self.np_random.random(len(self.past), np.float32)
        self.past = np.vstack([np.delete(self.past, action, 0), fresh])
        return self.past, 0.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "rows", "is_window"),
    [(Window(), "auto", True), (Window(order=-1), True, True), (Queue(), "auto", False)],
)
def test_the_first_steps_tell_a_window_from_a_table(env, rows, is_window):
    policy = inside(train("ppo", env, 256, rows=rows, n_epochs=1, hidden=[8]).policy)
    seen = policy.weights.normaliser.seen(policy.bound.spaces.blank_seen(1))
    assert seen.is_window.tolist() == [is_window]


@pytest.mark.end_to_end
@pytest.mark.parametrize("size", [4, 6])
def test_a_window_with_as_many_steps_as_actions_is_learned_as_if_flat(size):
    settings = {"gamma": 0.0, "n_epochs": 4, "hidden": [32], "learning_rate": 5e-3}
    settings |= {"env_kwargs": {"size": size}, "max_episode_steps": 100, "n_steps": 64}
    flat, auto = (
        sf.evaluate(train("ppo", Window, 8192, rows=rows, **settings).policy, episodes=10).mean
        for rows in (False, "auto")
    )
    assert auto > 0.9 * flat > 50


class Largest(gym.Env):
    """Pays for the row whose first cell, in raw units, is largest of those that are allowed."""

    observation_space, action_space = Box(0, 1000, (12, 2)), Discrete(12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.table = self.np_random.uniform(0, 1000, (12, 2)).astype(np.float32)
        self.mask = np.arange(12) != self.np_random.integers(12)
        return self.table, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        return self.table, self.table[action, 0] - self.table[self.mask, 0].max(), True, False, {}


def test_rows_learn_at_once_what_a_flat_network_does_not_and_resume_exactly(tmp_path):
    settings = {"n_steps": 32, "n_epochs": 4, "hidden": [8], "learning_rate": 3e-3}
    flat = train("ppo", Largest, 2048, **settings)
    whole = train("ppo", Largest, 2048, out=tmp_path / "whole", rows="auto", **settings)
    assert sf.evaluate(whole.policy, episodes=50).mean > -30
    assert sf.evaluate(flat.policy, episodes=50).mean < -100
    broken = tmp_path / "broken"
    train("ppo", Largest, 2048, out=broken, rows="auto", on_episode=stop_after(700), **settings)
    sf.resume(broken, env=Largest, progress=False)
    assert_same_runs(tmp_path / "whole", broken)
    assert "rows pooled" in (broken / "network.svg").read_text("utf-8")


def test_a_residual_layer_adds_a_normalised_block_to_its_input():
    plan = [(0, Layer(type="residual", size=4)), (1, Layer(type="residual"))]
    stack, x = Stack(plan, (3,), "relu", "", jax.random.key(0)), TABLE
    first, second = stack.layers
    assert second.entry is None
    expected = x @ first.entry.weight
    for layer in stack.layers:
        standard = (expected - expected.mean(1)[:, None]) / expected.std(1)[:, None]
        expected += np.maximum(standard @ layer.inner.weight, 0) @ layer.outer.weight
    assert_allclose(stack(x, None, {})[0], expected, atol=1e-3)
