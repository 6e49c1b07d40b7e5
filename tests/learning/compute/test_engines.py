"""Native code does what JAX does, over the matrix of algorithms and spaces."""

import copy
import logging
import pickle
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

import surefoot as sf
from surefoot import kit
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.compute import engines
from surefoot.learning.device_state import DeviceState
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.segment import segment_layout
from surefoot.learning.traced_settings import split_numbers
from surefoot.native.lowering import threads
from surefoot.policy.programs import programs_of
from surefoot.rollout.host.collector import Collector
from surefoot.settings.resolving import resolve
from tests.algorithms.test_matrix import CELLS, Strict, pair_for, settings_for
from tests.support import ONLINE, TINY_DQN, Corridor, tiny_ppo, train

CLOSE = {"rtol": 2e-3, "atol": 2e-4}
# A mask is data that every row carries, so it does not change what is compiled.
PROGRAMS = [cell[:3] for cell in CELLS if cell[3] == "none"]
QUICK = {
    *(("ppo", "nested", "lstm"), ("trpo", "flat", "none"), ("pg", "flat", "none")),
    *(("dqn", "flat", "gru"), ("td3", "flat", "none"), ("sac", "flat", "none")),
    *(("impala", "pixels", "none"), ("dqn", "pixels", "none")),
}


def play(name, space, memory, engine):
    """The actions, reports and last state of a few updates, and then the policy's actions."""
    settings = resolve(name, None, [settings_for(name, memory)], preset=False).settings
    pair = kit.Spaces(*pair_for(name, space))
    bound = bind(settings.algorithm, pair, settings.network, engine)
    learning, env = learning_for(bound, 2, True), Strict(*pair_for(name, space), "info")
    state = DeviceState(learning, seed=0)
    collector = Collector(
        segment_layout(bound).policy_step(2), pair, learning.segment_rows or 6, (1, 2)
    )
    for part in (state, collector):
        part.set_totals(np.float32([100, 100, *split_numbers(settings.algorithm)[1]]))
    state.start(None)
    env.reset(seed=0)
    actions, reports, start = [], [], 0

    def shown():
        observation, info = env.look()
        return observation, info["action_mask"] if pair.action.options else None

    for index in range(2):
        collector.show(index, *shown())
    for step in range(2, 26, 2):
        collector.runner.set_weights(state.weight_leaves)
        actions += collector.act(step, 0)
        for index in range(2):
            collector.record(index, *shown(), np.sin(step + index), step == 8, step == 14)
        if collector.commit([]):
            reports.append(state.learn(collector.take_segment(), Window(start, 0, step, 0)))
            start = step
    player = programs_of(bound).player(state.weights(), 1, greedy=True)
    for greedy in (True, False, False):
        player.set_greedy(greedy)
        player.show(0, None, *shown(), first=greedy, is_final=False)
        actions += player.act()
    flat = [spaces.flatten(env.action_space, action) for action in actions]
    return flat, np.concatenate(reports), learning.to_arrays(state.state)


@pytest.mark.parametrize(
    ("name", "space", "memory"),
    [
        pytest.param(*each, marks=() if each in QUICK else pytest.mark.exhaustive)
        for each in PROGRAMS
    ],
)
def test_acting_and_learning_agree_with_jax(name, space, memory, monkeypatch):
    reasons = []
    monkeypatch.setattr(engines, "on_jax", lambda *reason: reasons.append(reason))
    actions, reports, state = play(name, space, memory, "native")
    assert not reasons
    jaxs_actions, jaxs_reports, jaxs_state = play(name, space, memory, "jax")
    assert_allclose(actions, jaxs_actions, **CLOSE)
    assert_allclose(reports, jaxs_reports, **CLOSE)
    assert state.keys() == jaxs_state.keys()
    for key in state.keys() - {"replay.rows.0"}:  # Those hold floats as words.
        assert_allclose(state[key], jaxs_state[key], err_msg=key, **CLOSE)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("a2c", "dqn") else pytest.mark.exhaustive)
        for name in ONLINE
        if name != "q-learning"
    ],
)
def test_the_compiled_loop_agrees_with_jax(name, caplog):
    caplog.set_level(logging.DEBUG, "surefoot")
    env = "Pendulum-v1" if name in ("ddpg", "td3", "sac", "crossq") else "CartPole-v1"
    settings = settings_for(name, "none") | {"max_episode_steps": 9, "backend": "compiled"}
    own, jaxs = (train(name, env, 48, engine=engine, **settings) for engine in ("native", "jax"))
    assert "The compiled loop runs as native code" in caplog.text
    assert_allclose(*([(e.step, e.reward) for e in run.episodes] for run in (own, jaxs)), **CLOSE)
    for row, jaxs_row in zip(own.statistics, jaxs.statistics, strict=True):
        assert row == pytest.approx(jaxs_row, rel=2e-3, abs=2e-4)


def test_state_that_is_overwritten_without_being_read_keeps_its_type():
    def copy_to_target(state, _):
        online, _ = state
        return [online, online], []

    state = [np.float32([0.5, -300.25]), np.zeros(2, np.float32)]
    runner = engines.InPlace("Copying", copy_to_target).runner(state, [], None)
    (_, target), _ = runner(state, [])
    assert engines.is_native(runner) and target.tolist() == [0.5, -300.25]


def test_replay_is_updated_in_place():
    dqn = sf.DQN(buffer_size=10**6, prioritized=True, n_steps=3)
    pair = kit.Spaces(Corridor.observation_space, Corridor.action_space)
    learning = learning_for(bind(dqn, pair, NetworkSettings(hidden=[4])), 1, True)
    batch = jax.tree.map(lambda x: np.zeros((4, 1, *x.shape), x.dtype), learning.bound.row_shapes)
    rest = Window(*np.zeros(5, np.int32)), np.ones(2, np.float32), np.zeros(2, np.uint32)
    traced = jax.make_jaxpr(learning.learn)(learning.shapes, batch, *rest)
    _, source = engines.native_source("", traced, len(jax.tree.leaves(learning.shapes)))
    assert source.scratch_bytes < 10**6


def test_native_code_refuses_an_argument_that_would_only_fit_by_broadcasting():
    state, pair = [np.zeros(2, np.float32)], np.float32([1, 2])
    add = engines.InPlace("Adding", lambda state, arguments: ([state[0] + arguments[0]], []))
    run = add.runner(state, [pair], None)
    state, _ = run(state, [pair])
    assert state[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        run(state, [pair[:1]])


def test_wide_layers_learn_natively_with_the_same_bits_on_any_number_of_threads(
    caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG, "surefoot")
    settings = {"hidden": [256, 256], "learning_starts": 256, "buffer_size": 256, "n_envs": 1}
    weights = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "n_threads", lambda count=count: count)
        run = train("dqn", "CartPole-v1", 280, backend="gymnasium", batch_size=512, **settings)
        assert run.updates > 1
        weights.append(run.policy.weights)
    assert "Learning runs as native code" in caplog.text
    assert_equal(*weights)


class Unusual(sf.Network):
    prints: bool = eqx.field(static=True)

    def __init__(self, setup, prints):
        self.prints = prints

    def __call__(self, observation):
        if self.prints:
            jax.debug.print("seen")
            return observation
        return jax.scipy.special.gammaln(2 + jnp.abs(observation))


@pytest.mark.parametrize(
    ("prints", "reason"), [(False, "no native form of 'lgamma'"), (True, "callbacks")]
)
def test_what_cannot_be_native_runs_on_jax_and_says_why(prints, reason, caplog, capfd):
    caplog.set_level(logging.DEBUG, "surefoot")
    network = {"custom": Unusual, "kwargs": {"prints": prints}}
    assert train("dqn", Corridor, 20, network=network, **TINY_DQN).updates > 0
    for task in ("Acting", "Learning"):
        assert any(
            line.startswith(f"{task} runs on JAX") and reason in line for line in caplog.messages
        )
    assert ("seen" in capfd.readouterr().out) == prints


@pytest.mark.parametrize("engine", ["native", "jax"])
def test_a_worker_imports_jax_only_if_it_acts_on_it(engine):
    def make_env():
        import gymnasium as gym

        class Reporting(gym.Wrapper):
            def step(self, action):
                *rest, _ = self.env.step(action)
                return *rest, {"has_jax": "jax" in sys.modules}

        return Reporting(gym.make("CartPole-v1", max_episode_steps=5))

    run = tiny_ppo(make_env, 50, workers=1, engine=engine, log={"info": {"has_jax": "max"}})
    assert {episode.info["has_jax"] for episode in run.episodes} == {engine == "jax"}


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))]
)
def test_a_policy_that_has_acted_can_be_copied(clone):
    policy = tiny_ppo(Corridor).policy
    observations = np.float32([[-9], [0], [9]])
    actions = [policy.act(observation) for observation in observations]
    twin = clone(policy)
    assert [twin.act(observation) for observation in observations] == actions
    assert_allclose(twin.probabilities([5]), policy.probabilities([5]))
