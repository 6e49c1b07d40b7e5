"""Lasting noise, and subclasses that were written before a setting was."""

import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import kit
from tests.support import Corridor

SEEN, WIDE = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (200,))
NEVER = {"learning_starts": 10**6, "buffer_size": 100}


def actions(name, episode_length=100, **settings):
    agent = sf.Agent(name, SEEN, WIDE, hidden=[2], noise_steps=5, **settings)
    taken = []
    for step in range(1, 41):
        taken.append(agent.act([0.0]))
        agent.observe([0.0], 0, step % episode_length == 0, False)
    return np.array(taken)


def correlation(taken, lag):
    return np.corrcoef(taken[:-lag].ravel(), taken[lag:].ravel())[0, 1]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"log_std_init": np.log(0.1)}),
        ("trpo", {"log_std_init": np.log(0.1)}),
        ("sac", NEVER | {"log_std_init": np.log(0.1), "learning_starts": 0, "train_freq": 99}),
        ("td3", NEVER | {"noise_std": 0.1, "learning_starts": 0, "train_freq": 99}),
    ],
)
def test_noise_keeps_its_size_and_fades_over_noise_steps(name, settings):
    taken = actions(name, **settings)
    assert [taken[0].std(), taken.std()] == pytest.approx([0.1, 0.1], rel=0.15)
    assert [correlation(taken, lag) for lag in (1, 5)] == pytest.approx([0.8, 0.8**5], abs=0.06)


def test_random_play_before_learning_is_as_smooth_and_still_uniform():
    taken = actions("sac", **NEVER)
    assert np.quantile(taken, [0.1, 0.5, 0.9]) == pytest.approx([-0.8, 0, 0.8], abs=0.08)
    assert correlation(taken, 1) == pytest.approx(0.8, abs=0.06)


def test_noise_starts_afresh_with_each_episode():
    taken = actions("ppo", episode_length=1, log_std_init=np.log(0.1))
    assert (correlation(taken, 1), taken.std()) == pytest.approx((0, 0.1), abs=0.04)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_lasting_noise_needs_box_actions(name):
    with pytest.raises(sf.InputError, match="noise_steps is for Box actions"):
        sf.train(name, Corridor, noise_steps=3)


def test_a_subclass_may_already_use_a_later_settings_name():
    class Mine(sf.PPO):
        weight_decay: float = 0.5

        @property
        def optimizer(self):
            return kit.Adam(epsilon=0.25)

        def noise_steps(self):
            return "mine"

    mine = Mine()
    assert (mine.optimizer.epsilon, mine.noise_steps(), mine.weight_decay) == (0.25, "mine", 0.5)
    assert mine.optimiser == sf.PPO().optimiser
    assert sf.train(mine, Corridor, 50, n_steps=25, n_envs=1, progress=False).updates == 2
