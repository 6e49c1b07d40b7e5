"""Whatever a subclass overrides or keeps is honoured."""

from dataclasses import dataclass, replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import kit
from surefoot.algorithms.registry import BUILT_IN, find_algorithm
from surefoot.algorithms.trpo import _one_column_in
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.learners.choice import learning_for

BOX, CHOICE = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)


def traced(cls, observation=CHOICE, **settings):
    action = BOX if cls.refusal(kit.Spaces(observation, CHOICE)) else CHOICE
    network = NetworkSettings(hidden=[2]) if cls.has_network else NetworkSettings()
    bound = bind(cls(**settings), kit.Spaces(observation, action), network)
    state, _ = learning_for(bound, 2, False).trace()
    return state.algorithm


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in BUILT_IN), ("iql", {"n_models": 2})]
)
def test_extras_are_carried_and_the_optimiser_is_the_subclasss(name, settings):
    steps = []

    @dataclass(frozen=True)
    class Noted(kit.Adam):
        def step(self, *arguments):
            steps.append(self)
            return super().step(*arguments)

    class Mine(find_algorithm(name)):
        @property
        def optimiser(self):
            return Noted()

        def init(self, setup, key):
            state = super().init(setup, key)
            return replace(state, extras=state.extras | {"mine": jnp.zeros(7)})

    assert traced(Mine, **settings).extras["mine"].shape == (7,)
    assert bool(steps) == Mine.has_network


def test_q_learning_on_the_host_starts_from_the_subclasss_table():
    class Hinted(sf.QLearning):
        def init(self, setup, key):
            hint = jnp.array([[1.0, 2], [3, 4]])
            return eqx.tree_at(lambda state: state.policy.table, super().init(setup, key), hint)

    assert sf.Agent(Hinted, CHOICE, CHOICE).policy.q_table.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(("whole", "rows"), [(False, 64), (True, 256)])
def test_a_loss_on_images_sees_slices_unless_it_asks_for_whole_batches(whole, rows):
    sizes = set()

    class Mine(sf.PPO):
        whole_batches = whole

        def loss(self, policy, batch, clock):
            sizes.add(batch.valid.size)
            return super().loss(policy, batch, clock)

    traced(Mine, spaces.Box(0, 255, (1, 8, 8), np.uint8), batch_size=256)
    assert sizes == {rows}


@pytest.mark.parametrize(("n_envs", "factor"), [(16, 8), (6, 4), (4, 16), (5, 1)])
def test_trpos_subsample_takes_distinct_rows_evenly_from_every_env(n_envs, factor):
    numbers = np.arange(128 * n_envs).reshape(128, n_envs)
    batch = jax.tree.map(
        jnp.asarray, kit.Batch(None, {}, None, {}, numbers, None, None, None, numbers >= 0)
    )
    chosen = np.ravel(_one_column_in(factor, batch.sequences()).reward)
    assert len(set(chosen)) == numbers.size // factor
    assert np.bincount(chosen % n_envs).tolist() == [128 // factor] * n_envs
