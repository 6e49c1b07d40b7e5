import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import surefoot as sf
from surefoot import kit
from surefoot.policy.policy import inside
from tests.support import TINY_DQN, Corridor, Wander, assert_same_weights, train

SMALL = {
    "ppo": {"n_steps": 8, "n_epochs": 1, "hidden": [4], "memory": "gru"},
    "reinforce": {"baseline": False, "hidden": [4]},
    "dqn": TINY_DQN,
    "q-learning": {"log.every": 10},
}


def play(agent, env, observation, steps, mask=None):
    actions = []
    for _ in range(steps):
        actions.append(agent.act(observation, mask))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(observation, reward, terminated, truncated, mask)
        if terminated or truncated:
            observation, _ = env.reset()
    return actions, observation


@pytest.mark.parametrize("name", SMALL)
def test_saving_and_loading_is_exact_even_between_act_and_observe(name, tmp_path):
    outcomes = []
    for interrupted in (False, True):
        env = gym.make("FrozenLake-v1") if name == "q-learning" else Wander()
        agent = sf.Agent(name, env.observation_space, env.action_space, steps=99, **SMALL[name])
        _, observation = play(agent, env, env.reset(seed=0)[0], 21)
        action = agent.act(observation)
        if interrupted:
            agent.save(tmp_path / "agent")
            agent = sf.Agent.load(tmp_path / "agent")
        agent.observe(*env.step(action)[:2], False, True)
        outcomes.append((play(agent, env, env.reset()[0], 30)[0], agent.updates))
        agent.policy.save(tmp_path / f"{interrupted}")
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1] > 0
    assert_same_weights(tmp_path / "False", tmp_path / "True")


def test_calls_out_of_order_and_bad_values_are_refused_and_harm_nothing():
    env = Wander()
    agent = sf.Agent("dqn", env.observation_space, env.action_space, steps=99, **TINY_DQN)
    with pytest.raises(sf.InputError, match="Call act first"):
        agent.observe([0], 0, False, False)
    with pytest.raises(sf.InputError, match="allows no action"):
        agent.act([0], mask=[0, 0])
    agent.act([0])
    with pytest.raises(sf.InputError, match="twice in a row"):
        agent.act([0])
    with pytest.raises(sf.InputError, match="reward is NaN"):
        agent.observe([0], np.nan, False, False)
    agent.observe([0], 0, True, False)
    assert play(agent, env, env.reset(seed=0)[0], 30, mask=[0, 1])[0] == [1] * 30
    assert agent.policy.q_values([0], mask=[0, 1])[0] == -np.inf
    with pytest.raises(sf.InputError, match="no probabilities"):
        agent.policy.probabilities([0])


def test_the_table_on_the_host_and_in_jax_learn_alike():
    class InJax(sf.QLearning):
        def update(self, *arguments):
            return super().update(*arguments)

    tables = []
    for algorithm in (sf.QLearning, InJax):
        seen, random = spaces.MultiDiscrete([2, 3], seed=0), np.random.default_rng(0)
        agent = sf.Agent(algorithm, seen, spaces.Discrete(3), steps=200, gamma=0.9)
        for _ in range(200):
            agent.act(seen.sample(), mask=np.arange(3) == random.integers(3))
            reward, ended = random.normal(), random.random() < 0.2
            agent.observe(seen.sample(), reward, ended, False, np.arange(3) != random.integers(3))
        tables.append(agent.policy.q_table)
    assert tables[0].all()
    np.testing.assert_allclose(*tables, atol=1e-5)


def test_the_normaliser_is_saved_with_the_policy(tmp_path):
    agent = sf.Agent("ppo", Corridor.observation_space, Corridor.action_space, **SMALL["ppo"])
    for observation in [8, 12] * 4:
        agent.act([observation])
        agent.observe([0], 1, True, False)
    agent.policy.save(tmp_path / "policy")
    policy = sf.load(tmp_path / "policy")
    seen = inside(policy).bound.spaces.blank_seen()
    seen.observation.reals[0] = 12
    assert inside(policy).weights.normaliser.seen(seen).observation.reals[0] == pytest.approx(1)
    before = policy.probabilities([9])
    assert before.tolist() == agent.policy.probabilities([9]).tolist()
    policy.act([20])
    assert policy.probabilities([9]).tolist() != before.tolist()
    policy.reset()
    assert policy.probabilities([9]).tolist() == before.tolist()


class Counting(sf.DQN):
    """Learns nothing, and folds the order of its updates and target copies into a number."""

    def init(self, setup, key):
        return kit.State(kit.QNetwork(setup, key), extras={"order": jax.numpy.array(0)})

    def act(self, policy, memory, seen, key, clock):
        return kit.Decision(policy.actions.action(seen.first * 0), memory)

    def noting(self, state, event):
        return kit.State(
            state.policy, extras={"order": (state.extras["order"] * 7 + event) % 99991}
        )

    def update(self, state, batch, key, clock):
        return kit.Update(self.noting(state, clock.step))

    def sync_targets(self, state):
        return self.noting(state, -1)


class Picture(gym.ObservationWrapper):
    observation_space = spaces.Box(0, 255, (1, 2, 2), np.uint8)

    def observation(self, observation):
        return np.zeros((1, 2, 2), np.uint8)


counts = st.integers(1, 9)


@pytest.mark.parametrize(
    "loop",
    ["host", *(pytest.param(x, marks=pytest.mark.end_to_end) for x in ("frames", "compiled"))],
)
@settings(max_examples=4)
@given(counts, st.integers(0, 30), counts, st.integers(1, 3), counts, st.integers(1, 5))
def test_updates_and_target_copies_fall_exactly_as_the_rule_says(
    tmp_path_factory, loop, freq, starts, interval, repeats, capacity, n_envs
):
    folder = tmp_path_factory.mktemp("run")
    env = {"host": Corridor, "frames": lambda: Picture(Corridor()), "compiled": "CartPole-v1"}[loop]
    algorithm = Counting(
        train_freq=freq,
        learning_starts=starts,
        target_update_interval=interval,
        gradient_steps=repeats,
        buffer_size=capacity,
    )
    run = train(algorithm, env, 50, n_envs=n_envs, layers=[], out=folder)
    order = updates = 0
    for step in range(1, run.steps + 1):
        due = [step] * repeats * (step >= starts and step % freq == 0)
        updates += len(due)
        for event in due + [-1] * (step % interval == 0):
            order = (order * 7 + event) % 99991
    saved = sf.runs.folder.RunFolder(folder).checkpoints.load_newest()["loop"]["state"]
    assert run.steps == -(-50 // n_envs) * n_envs
    assert (run.updates, saved["target_updates"]) == (updates, run.steps // interval)
    assert saved["algorithm.extras.order"] == order


def test_dqn_has_the_squared_loss_unless_another_is_asked_for():
    def loss_of(algorithm, **settings):
        env = Corridor()
        agent = sf.Agent(algorithm, env.observation_space, env.action_space, **TINY_DQN, **settings)
        return agent.policy.config["algorithm"]["loss"]

    assert loss_of("dqn") == "squared"
    assert loss_of("dqn", loss="huber") == loss_of(sf.DQN(loss="huber")) == "huber"


def test_measures_of_info_are_not_logged_as_zeros_since_it_is_given_none(caplog):
    env = gym.make("FrozenLake-v1")
    pair = env.observation_space, env.action_space
    agent = sf.Agent("q-learning", *pair, log={"info": {"cost": "sum"}})
    play(agent, env, env.reset(seed=0)[0], 120)

    episodes = agent._history.tables["episodes"]
    assert len(episodes)
    assert not any("cost" in name for name in episodes.columns)
    assert "no info" in caplog.text
    with pytest.raises(sf.InputError, match="limits"):
        sf.Agent("q-learning", *pair, limits={"cost": 1})
