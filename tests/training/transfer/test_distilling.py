"""A policy as data."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.training.data import teacher as distilling
from tests.support import assert_same_runs, train

STACKED = {"wrappers": [{"type": "previous"}, {"type": "frame_stack", "size": 2}]}


class Walk(gym.Env):
    """Each action moves it, and one action is forbidden at each step. Keeps what was done."""

    observation_space, action_space = Box(-9, 9, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.normal(size=2), 0
        return self.shown()

    def shown(self):
        return np.float32(self.place), {"action_mask": np.arange(3) != self.time % 3}

    def step(self, action):
        self.place, self.time = self.place[::-1] * 0.8 + (action - 1), self.time + 1
        seen, info = self.shown()
        return seen, float(action), False, self.time == 5, info


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(distilling, "_FIRST_ROUND", 5)
    monkeypatch.setattr(distilling, "_ROUND", range(20, 99))


def test_the_teacher_labels_the_students_episodes_through_its_own_wrappers(monkeypatch):
    teacher = train("ppo", Walk, max_episodes=1, hidden=[8], memory="gru", **STACKED).policy
    rounds, play = [], distilling.Teacher.play

    def noting(self, step=0, student=None):
        rounds.append((data := play(self, step, student), student))
        return data

    monkeypatch.setattr(distilling.Teacher, "play", noting)
    train("bc", Walk, 46, data=teacher, hidden=[8], learning_rate=0)
    # After steps 0, 5 and 20. One after step 45 would come too late to learn from.
    assert [student is None for _, student in rounds] == [True, False, False]
    (data, student), env, disagreed = rounds[-1], teacher.make_env(Walk), False
    for row, is_first in zip(data.here, data.first, strict=True):
        place = data.rows.observation.reals[row]
        if is_first:
            teacher.reset()
            env.unwrapped.np_random = StartingAt(place)
            seen, info = env.reset()
        np.testing.assert_allclose(env.unwrapped.place, place, atol=1e-5)
        label, action = teacher.act(seen, info=info), student.act(place, info=info)
        assert data.rows.action.choices[row] == label
        disagreed |= label != action
        seen, *_, info = env.step(action)
    assert disagreed


class StartingAt:
    def __init__(self, place):
        self.place = place

    def normal(self, size):
        return self.place


def test_it_resumes_exactly_once_the_teacher_is_gone(tmp_path):
    train("ppo", Walk, max_episodes=1, hidden=[8], out=tmp_path / "teacher")
    settings = {"data": tmp_path / "teacher", "hidden": [8], "log": {"every": 5}}
    train("bc", Walk, 40, out=tmp_path / "whole", **settings)
    cut = train("bc", Walk, 40, out=tmp_path / "cut", on_update=lambda n, _: n < 20, **settings)
    assert cut.steps == 20
    shutil.rmtree(tmp_path / "teacher")
    sf.resume(tmp_path / "cut", env=Walk, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_what_cannot_be_taught_is_refused():
    other = sf.Agent("ppo", Box(0, 1, (3,)), Discrete(3), hidden=[8]).policy
    with pytest.raises(sf.InputError, match="The policy in data cannot play this env"):
        train("bc", Walk, 1, data=other, hidden=[8])
    with pytest.raises(sf.InputError, match="has its actions changed otherwise"):
        train("bc", Walk, 1, data=other, hidden=[8], wrappers=["repeat_action"])
    with pytest.raises(sf.InputError, match="cannot keep to max_calls"):
        train("bc", Walk, 1, data=other, max_calls=9999)
