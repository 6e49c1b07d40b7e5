import json
import pickle
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from surefoot.core.errors import InputError
from surefoot.envs.settings import EnvSettings
from surefoot.envs.wrappers.chain import (
    foreign_wrappers,
    normalise_wrapper,
    wrapper_chain,
)

TIME_AWARE = {"type": "gymnasium.wrappers:TimeAwareObservation"}
BONUS = """
import gymnasium as gym

class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount
"""


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("grey", {"type": "grey"}),
        ({"grey": None}, {"type": "grey"}),
        ({"type": "frame_stack", "size": 4}, {"type": "frame_stack", "size": 4}),
        ({"frame_stack": {"size": np.int64(4)}}, {"type": "frame_stack", "size": 4}),
        ({"keep": {"entries": (0, 2)}}, {"type": "keep", "entries": [0, 2]}),
        ("Frame_Stack", {"type": "frame_stack"}),
        ("ClipReward", {"type": "gymnasium.wrappers:ClipReward"}),
        ("timeawareobservation", TIME_AWARE),
        ("TimeAwareObservation", TIME_AWARE),
        ("gymnasium.wrappers.TimeAwareObservation", TIME_AWARE),
        ("gymnasium.wrappers:TimeAwareObservation", TIME_AWARE),
        (gym.wrappers.TimeAwareObservation, TIME_AWARE),
        ({"type": gym.wrappers.TimeAwareObservation}, TIME_AWARE),
        ({"not.installed:Mine": {"a": 1}}, {"type": "not.installed:Mine", "a": 1}),
    ],
)
def test_every_spelling_becomes_the_same_plain_data(entry, expected):
    data = normalise_wrapper(entry)
    assert data == expected
    assert normalise_wrapper(json.loads(json.dumps(data))) == expected


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("gray", "did you mean 'grey'"),
        ("discretize", "did you mean 'discretise'"),
        ("gymnasium.wrappers:TimeAwareObservaton", "did you mean 'TimeAwareObservation'"),
        ("gymnasium.wrappers:importlib", "no wrapper called 'importlib'"),
        ({"type": "frame_stack", "sise": 4}, "did you mean 'size'"),
        ({"type": "frame_stack", "size": 0}, "size is 0, but it must be between 1"),
        ({"frame_stack": 4}, "like this"),
        ({"size": 4, "times": 2}, "like this"),
        ("end_reward", "needs the argument 'reward'"),
        ({"type": "clip_reward", "low": 2}, "low must be below high"),
        ({"type": "scale", "low": -1, "factor": 2}, "not both"),
        ({"type": "resize", "size": [1, 2, 3]}, "a height and a width"),
        ({"type": "keep", "entries": []}, "a list of indices or a list of keys"),
        ({"type": "keep", "entries": [1, 1]}, "each entry once"),
        ("my.module.Class", "module:Class"),
        (dict, "subclass of gymnasium.Wrapper"),
        ({"type": ["grey"]}, "must be a name"),
        ({"type": "clip_reward", "low": abs}, "cannot be stored as JSON"),
    ],
)
def test_bad_entries_are_refused_with_their_place_and_a_reason(entry, reason):
    with pytest.raises(InputError, match=rf"env\.wrappers\.1.*{reason}"):
        EnvSettings.parse({"wrappers": ["grey", entry]}, "env")


def test_checking_runs_none_of_the_users_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("raise RuntimeError('imported')")
    entries = ["grey", "ClipAction", "mine.py:Mine", "gymnasium.wrappers_of_mine:ClipAction"]
    assert foreign_wrappers(entries) == [
        f"{tmp_path.resolve() / 'mine.py'}:Mine",
        "gymnasium.wrappers_of_mine:ClipAction",
    ]


def test_a_chain_with_a_users_file_runs_in_another_process(tmp_path):
    file = tmp_path / "bonus.py"
    file.write_text(BONUS)
    chain = wrapper_chain([{"clip_reward": {"high": 0.5}}, {f"{file}:Bonus": {"amount": 2}}])
    script = (
        "import pickle, sys, gymnasium\n"
        "env = pickle.load(sys.stdin.buffer)(gymnasium.make('CartPole-v1'))\n"
        "env.reset(); print(env.step(0)[1])"
    )
    file.unlink()
    output = subprocess.check_output([sys.executable, "-c", script], input=cloudpickle.dumps(chain))
    assert float(output) == 2.5


def test_a_class_defined_in_a_function_serves():
    class Double(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    chain = wrapper_chain(EnvSettings.parse({"wrappers": [Double]}).wrappers)
    env = pickle.loads(cloudpickle.dumps(chain))(gym.make("CartPole-v1"))
    env.reset(seed=0)
    assert env.step(0)[1] == 2


def test_gymnasiums_wrappers_get_tuples_and_arrays_for_lists():
    chain = wrapper_chain(
        [
            {"ReshapeObservation": {"shape": [3, 1]}},
            {"RescaleAction": {"min_action": [0], "max_action": [1]}},
        ]
    )
    env = chain(gym.make("Pendulum-v1"))
    assert env.observation_space.shape == (3, 1)
    assert env.action_space == gym.spaces.Box(0, 1, (1,))


def test_an_empty_list_leaves_the_env_alone():
    env = gym.make("CartPole-v1")
    assert wrapper_chain([])(env) is env


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"DelayObservation": {"dely": 1}}, r"wrappers\.0\) has bad arguments.*takes: delay"),
        ("os:system", "must be a subclass of Wrapper"),
    ],
)
def test_bad_classes_and_arguments_are_found_before_any_env_is_made(entry, message):
    with pytest.raises(InputError, match=message):
        wrapper_chain([entry])


@pytest.mark.parametrize("name", ["grey", "GrayscaleObservation", "discretise_actions"])
def test_a_misfit_names_the_wrapper_and_closes_the_env(name):
    env = gym.make("CartPole-v1")
    closed = []
    env.close = lambda: closed.append(True)
    with pytest.raises(InputError, match=rf"{name}' \(env\.wrappers\.1\).*actions are Discrete"):
        wrapper_chain(["clip_reward", name])(env)
    assert closed
