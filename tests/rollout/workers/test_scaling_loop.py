"""Workers that nobody asked for must change nothing but the speed."""

import logging
import os
from collections import Counter

import numpy as np
import pytest

import surefoot as sf
from surefoot.core import machine
from surefoot.rollout.workers import scaling_loop
from surefoot.rollout.workers.scaling_loop import processes_for
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import read_record
from surefoot.training import scaling
from tests.games import Nim
from tests.rollout.workers.helpers import local_workers
from tests.rollout.workers.test_exact_loop import PPO, STEPS, Walk
from tests.support import TINY_DQN, assert_same_runs, train

BONUS = 0.0


class Logged(Walk):
    """Notes the process of each step in a file, reuses its array, and grows with each episode."""

    def __init__(self, file=os.devnull, fails_in=None):
        self.file, self.fails_in, self.episodes = file, fails_in, 0
        self.shown = np.zeros(2, np.float32)

    def step(self, action):
        with open(self.file, "a") as file:  # noqa: PTH123
            file.write(f"{os.getpid()}\n")
        if self.fails_in and (self.fails_in > 0) == (os.getpid() == abs(self.fails_in)):
            raise ZeroDivisionError("of the env's own")
        self.shown[:], reward, ended, cut, info = super().step(action)
        self.episodes += ended
        return self.shown, reward + self.episodes + BONUS, ended, cut, info


@pytest.fixture(autouse=True)
def every_env_is_costly(monkeypatch):
    for name in ("_COSTLY_STEP_SECONDS", "_LEAST_SAVING", "_LEAST_SAVING_PER_SEGMENT"):
        monkeypatch.setattr(scaling_loop, name, 1e-12)
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(machine, "is_one_of_several", False)
    monkeypatch.setattr(scaling, "_why_the_script_is_unsafe", lambda: None)


def steps_by_process(tmp_path, name, algorithm="ppo", **settings):
    file = tmp_path / f"{name}.txt"
    settings = PPO | settings if algorithm == "ppo" else settings
    train(algorithm, Logged, STEPS, out=tmp_path / name, env_kwargs={"file": str(file)}, **settings)
    counts = Counter(map(int, file.read_text().split()))
    return [counts.pop(os.getpid()), *counts.values()]


def test_the_learner_and_a_worker_share_the_very_steps_of_one_process(tmp_path):
    assert steps_by_process(tmp_path, "alone", workers=0) == [STEPS]
    assert steps_by_process(tmp_path, "helped") == [STEPS * 2 // 5, STEPS * 3 // 5]
    assert_same_runs(tmp_path / "helped", tmp_path / "alone")
    assert not local_workers()


def test_timing_a_cheap_env_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(scaling_loop, "_COSTLY_STEP_SECONDS", 1000)
    assert steps_by_process(tmp_path, "timed") == steps_by_process(tmp_path, "alone", workers=0)
    assert_same_runs(tmp_path / "timed", tmp_path / "alone")


def test_the_run_stays_here_if_a_worker_would_have_another_env(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "surefoot")
    monkeypatch.setitem(globals(), "BONUS", 5.0)
    assert steps_by_process(tmp_path, "patched") == steps_by_process(tmp_path, "alone", workers=0)
    assert_same_runs(tmp_path / "patched", tmp_path / "alone")
    assert "workers could not start" in caplog.text


@pytest.mark.end_to_end
def test_a_helped_run_resumes_with_help_and_without(tmp_path, caplog):
    caplog.set_level(logging.INFO, "surefoot")
    once = {"on_update": lambda *_: False}
    train("ppo", "Pendulum-v1", STEPS, out=tmp_path / "a", backend="gymnasium", workers=0, **PPO)
    train("ppo", "Pendulum-v1", STEPS, out=tmp_path / "b", backend="gymnasium", **PPO, **once)
    sf.resume(tmp_path / "b", progress=False, **once)
    sf.resume(tmp_path / "b", progress=False, workers=0)
    assert caplog.text.count("in 2 processes") == 2
    assert_same_runs(tmp_path / "b", tmp_path / "a")


@pytest.mark.end_to_end
@pytest.mark.parametrize("fails_in", [os.getpid(), -os.getpid()], ids=["learner", "worker"])
def test_an_envs_own_exception_ends_the_run(fails_in):
    with pytest.raises(ZeroDivisionError, match="of the env's own"):
        train("ppo", Logged, STEPS, env_kwargs={"fails_in": fails_in}, **PPO)
    assert not local_workers()


def test_an_env_that_raises_before_the_first_update_shows_its_own_error(tmp_path, monkeypatch):
    monkeypatch.setattr(scaling_loop, "_COSTLY_STEP_SECONDS", 1000)
    with pytest.raises(ZeroDivisionError, match="of the env's own"):
        train("ppo", Logged, STEPS, out=tmp_path, env_kwargs={"fails_in": os.getpid()}, **PPO)
    assert read_record(RunFolder(tmp_path)).status == "failed"


@pytest.mark.parametrize(
    "settings",
    [
        {"max_episodes": 1000},
        {"target_reward": 1e9},
        {"on_episode": lambda episode: None},
        {"on_update": lambda step, row: None},
        {"callback": lambda live: None},
        {"parallel": {"independent": True}},
        pytest.param({"algorithm": "dqn", "n_envs": 2, **TINY_DQN}, marks=pytest.mark.end_to_end),
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_no_workers_are_chosen_where_the_result_could_differ(settings, tmp_path):
    assert steps_by_process(tmp_path, "run", **settings) == [STEPS]


def test_no_workers_are_chosen_beside_other_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "is_one_of_several", True)
    assert steps_by_process(tmp_path, "run") == [STEPS]


@pytest.mark.end_to_end
def test_no_workers_are_chosen_for_a_game(caplog):
    caplog.set_level(logging.DEBUG, "surefoot")
    train("ppo", Nim, 40, **PPO)
    assert "workers would change this run's result" in caplog.text


@pytest.mark.parametrize(
    ("step_seconds", "steps", "rows", "cores", "expected"),
    [
        (1e-4, 10**6, 256, 2, 2),
        (1e-4, 10**6, 256, 7, 4),  # Some process must step two of the eight envs.
        (1e-4, 10**6, 256, 64, 8),
        (1e-4, 10**6, 256, 1, 1),
        (1e-5, 10**9, 10**4, 2, 1),
        (1e-4, 10**4, 256, 2, 1),
        (1e-4, 10**6, 5, 2, 1),
    ],
)
def test_workers_must_repay_their_start_and_their_messages(
    step_seconds, steps, rows, cores, expected, monkeypatch
):
    monkeypatch.undo()
    assert processes_for(step_seconds, steps, rows, 8, cores) == expected
