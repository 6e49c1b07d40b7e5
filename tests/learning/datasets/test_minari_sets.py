"""Minari's data sets, made here and never downloaded."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import surefoot as sf
from surefoot.kit import Spaces
from surefoot.learning.datasets.minari_sets import read_minari
from tests.learning.datasets.reading import moves
from tests.support import train

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            id=number,
            observations=np.arange(12, dtype="f").reshape(3, 4) + number,
            actions=np.array([1, 0]),
            rewards=[1.0, 2.0],
            terminations=[False, not number],
            truncations=[False, bool(number)],
        )
        for number in range(2)
    ]
    with pytest.warns(UserWarning):  # It asks for an author.
        minari.create_dataset_from_buffers("made/here-v0", episodes, gym.make("CartPole-v1"))


def test_an_episode_has_one_more_observation_than_actions():
    env = gym.make("CartPole-v1")
    data = read_minari("made/here-v0", Spaces(env.observation_space, env.action_space))
    firsts = data.rows.observation.reals[:, 0]
    assert_array_equal([firsts[data.here], firsts[data.there]], [[0, 4, 1, 5], [4, 8, 5, 9]])
    assert data.rows.action.choices[data.here, 0].tolist() == [1, 0, 1, 0]
    assert data.terminated.tolist() == [False, True, False, False]
    assert data.truncated.tolist() == [False, False, False, True]


def test_an_episode_that_lacks_its_final_observation_is_cut():
    from minari.data_collector import EpisodeBuffer

    env = gym.make("CartPole-v1")
    episodes = [
        EpisodeBuffer(
            id=number,
            observations=np.arange(8, dtype="f").reshape(2, 4) + number,
            actions=np.array([1, 0]),
            rewards=[1.0, 2.0],
            terminations=[False, bool(number)],
            truncations=[False, not number],
        )
        for number in range(2)
    ]
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("made/short-v0", episodes, env)
    data = read_minari("made/short-v0", Spaces(env.observation_space, env.action_space))
    assert len(data) == 4
    assert moves(data) == {0: 4, 1: 5, 5: "end"}


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        ("CartPole-v1", "made/gone-v0", "minari download"),
        ("Acrobot-v1", "made/here-v0", "space of the data set"),
    ],
)
def test_one_that_is_missing_or_for_another_env_is_refused(env, name, message):
    with pytest.raises(sf.InputError, match=message):
        train("bc", env, 1, data=f"minari:{name}")
