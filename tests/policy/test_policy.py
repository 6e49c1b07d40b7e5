import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector.utils import concatenate, create_empty_array

import surefoot as sf
from surefoot.runs.folder import RunFolder
from tests.support import TINY_DQN, TINY_PPO, Wander, train
from tests.tools.exporting.policies import random_policy

SMALL, VECTOR, SEEN = {"hidden": [8]}, Box(-1, 1, (3,)), np.array([0.1, -0.4, 0.7], np.float32)
WIDE = Box(np.float32(2), np.float32(8), (1,))


@pytest.mark.parametrize("size", [0, 3, 70])
def test_a_batch_gets_the_actions_that_its_rows_would(size):
    space = Dict({"a": VECTOR, "b": Discrete(4)}, seed=0)
    policy = random_policy("ppo", space, Discrete(5), SMALL)
    rows = [space.sample() for _ in range(size)]
    masks = np.random.default_rng(0).random((size, 5)) < 0.5
    masks[:, 4] = True
    expected = [policy.act(row, mask=mask) for row, mask in zip(rows, masks, strict=True)]
    assert policy.act_batch(rows, masks).tolist() == expected
    if size:
        stacked = concatenate(space, rows, create_empty_array(space, size))
        assert policy.act_batch(stacked, masks).tolist() == expected


def test_each_row_of_a_batch_has_its_own_memory():
    policy = random_policy("ppo", VECTOR, WIDE, SMALL | {"memory": "gru"})
    expected = [policy.act(SEEN) for _ in range(2)]
    assert expected[0] != expected[1]
    np.testing.assert_allclose(policy.act_batch([SEEN] * 20), [expected[0]] * 20, 1e-5)
    again = policy.act_batch([SEEN] * 20, first=np.arange(20) == 19)
    np.testing.assert_allclose(again, [expected[1]] * 19 + [expected[0]], 1e-5)


def test_samples_of_a_batch_follow_the_log_probabilities():
    policy, mask = random_policy("ppo", VECTOR, Discrete(3), SMALL), [1, 0, 1]
    chances = np.exp([policy.log_prob(SEEN, action, mask) for action in range(3)])
    np.testing.assert_allclose(chances, policy.probabilities(SEEN, mask), atol=1e-6)
    drawn = policy.act_batch([SEEN] * 4000, [mask] * 4000, greedy=False)
    np.testing.assert_allclose(np.bincount(drawn) / 4000, chances, atol=0.03)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_density_is_in_the_envs_units(algorithm):
    policy = sf.Agent(algorithm, VECTOR, WIDE, log_std_init=-2, **SMALL).policy
    places = np.linspace(2, 8, 601)[1:-1]
    density = np.exp([policy.log_prob(SEEN, [place]) for place in places])
    assert density.sum() * 0.01 == pytest.approx(1, abs=0.02)
    drawn = policy.act_batch([SEEN] * 4000, greedy=False)
    spread = np.sqrt(np.average((places - drawn.mean()) ** 2, weights=density))
    assert drawn.std() == pytest.approx(spread, rel=0.06)


def test_the_greedy_action_has_the_highest_q_value():
    policy = random_policy("dqn", VECTOR, MultiDiscrete([2, 3]), SMALL)
    every = policy.q_values(SEEN)
    each = [policy.q_values(SEEN, action=[a, b]) for a in range(2) for b in range(3)]
    assert sorted(each) == sorted(every)
    assert policy.q_values(SEEN, policy.act(SEEN)) == every.max()


def test_each_critic_values_a_real_action():
    policy = random_policy("td3", VECTOR, WIDE, SMALL)
    low, high = policy.q_values(SEEN, [2.0]), policy.q_values(SEEN, [8.0])
    assert low.shape == (2,) and (low != high).all()
    with pytest.raises(sf.InputError, match=r"q_values\(obs, action\)"):
        policy.q_values(SEEN)
    with pytest.raises(sf.InputError, match="no log_prob"):
        policy.log_prob(SEEN, [3.0])


def test_weights_are_a_copy():
    policy = random_policy("ppo", VECTOR, Discrete(3), SMALL)
    before = policy.probabilities(SEEN)
    for array in policy.weights.values():
        array[...] = 0
    assert any(array.any() for array in policy.weights.values())
    np.testing.assert_equal(policy.probabilities(SEEN), before)


@pytest.mark.parametrize(
    ("given", "words"), [(SEEN, "For a single one"), ([SEEN, SEEN[:2]], "row 1 of the batch")]
)
def test_a_bad_batch_is_named(given, words):
    with pytest.raises(sf.InputError, match=words):
        random_policy("ppo", VECTOR, Discrete(3), SMALL).act_batch(given)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", Wander, TINY_PPO),
        ("dqn", "CartPole-v1", TINY_DQN),
        ("q-learning", lambda: gym.make("CliffWalking-v1"), {}),
    ],
)
def test_a_kept_checkpoint_is_the_policy_of_its_step(tmp_path, algorithm, env, settings):
    policies, kept = {}, {"checkpoint": {"every": 100, "keep": 5}, "out": tmp_path / "run"}
    note = {"callback": lambda live: policies.update({live.step: live.policy})}
    train(algorithm, env, 300, **kept, **note, **settings)
    file = shutil.copy(tmp_path / "run/checkpoints/0000000200.safetensors", tmp_path)
    loaded = sf.load(file)
    assert loaded.steps == 200
    np.testing.assert_equal(loaded.weights, policies[200].weights)


def test_every_released_checkpoint_loads_as_its_runs_policy():
    stored = Path(__file__).parents[1].glob("fixtures/format-*/**/checkpoints")
    runs = [RunFolder(folder.parent) for folder in stored]
    built_in = [run for run in runs if ":" not in str(run.read_config()["network"]["custom"])]
    built_in = [run for run in built_in if ":" not in run.read_config()["algorithm"]["name"]]
    assert len(built_in) > 5
    for run in built_in:
        loaded = sf.load(run.checkpoints.files()[-1])
        np.testing.assert_equal(loaded.weights, sf.load(run.path).weights)
