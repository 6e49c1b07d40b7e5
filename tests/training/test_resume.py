"""Stopping a run, by accident or on purpose, and carrying it on."""

import errno
import os
import pickle
import signal

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper

import surefoot as sf
from surefoot.runs import tensor_file
from surefoot.runs.folder import RunFolder
from tests.support import (
    TINY_DQN,
    TINY_PPO,
    Corridor,
    Wander,
    assert_same_runs,
    read_csv,
    stop_after,
    tiny_ppo,
    train,
)

EVALUATED = {"eval": {"every": 100, "episodes": 2}, "checkpoint": {"every": 100}}


def resume(folder, steps=None, env=Wander, **settings):
    return sf.resume(folder, steps, env=env, progress=False, **settings)


def checkpoints(folder):
    return RunFolder(folder).checkpoints.files()


def failing_at(step, trouble):
    """A factory of envs of which the second runs `trouble` at its `step`th step."""
    made = []

    def make():
        made.append(Wander(trouble=lambda env: env.total_steps == step and trouble()))
        return made[-1] if len(made) == 2 else Wander()

    return make


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    tiny_ppo(Wander, 400, out=folder, **EVALUATED)
    return folder


@pytest.fixture
def stopped(tmp_path):
    tiny_ppo(Wander, 400, out=tmp_path, on_episode=stop_after(30), **EVALUATED)
    return tmp_path


@pytest.mark.parametrize(
    "env", ["LunarLander-v3", "Hopper-v5", "ALE/Breakout-v5", "Taxi-v4", "Blackjack-v1"]
)
def test_real_envs_are_restored_in_mid_episode(env, tmp_path, caplog):
    settings = TINY_PPO | {"n_steps": 15, "max_episode_steps": 40}
    algorithm = "ppo"
    if "Breakout" in env:
        algorithm, settings = "dqn", TINY_DQN | {"cnn": "small", "n_steps": 2, "log.every": 30}
        settings |= {"env.atari.max_frames": 200, "train_freq": 10}
    elif env in ("Taxi-v4", "Blackjack-v1"):
        algorithm, settings = "q-learning", {"log.every": 30, "max_episode_steps": 40}
    train(algorithm, env, 180, out=tmp_path / "a", **settings)
    train(algorithm, env, 180, out=tmp_path / "b", on_update=lambda step, _: step < 110, **settings)
    assert resume(tmp_path / "b", env=None).resumed_from == 120
    assert_same_runs(tmp_path / "a", tmp_path / "b")
    assert "afresh" not in caplog.text


def test_an_env_that_raises_is_located_and_the_run_saved_exactly(whole, tmp_path):
    with pytest.raises(ZeroDivisionError) as raised:
        tiny_ppo(failing_at(70, lambda: 1 / 0), 400, out=tmp_path, **EVALUATED)
    assert raised.value.__notes__ == ["Raised in env 1 at step 140."]
    assert resume(tmp_path).resumed_from == 138
    assert_same_runs(whole, tmp_path)


def test_a_callback_that_raises_loses_nothing(whole, tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiny_ppo(Wander, 400, out=tmp_path, on_update=lambda step, _: 1 / (step - 200), **EVALUATED)
    assert resume(tmp_path).resumed_from == 200
    assert_same_runs(whole, tmp_path)


@pytest.mark.parametrize(
    ("signals", "error"),
    [([signal.SIGINT], sf.Interrupted), ([signal.SIGTERM] * 2, SystemExit)],
)
def test_a_signal_saves_and_stops(signals, error, whole, tmp_path):
    def send(step, _):
        for number in signals * (step == 150):
            signal.raise_signal(number)

    with pytest.raises(error) as raised:
        tiny_ppo(Wander, 400, out=tmp_path, on_update=send, **EVALUATED)
    assert raised.value.code == 143 if error is SystemExit else raised.value.run.steps == 150
    assert resume(tmp_path).resumed_from == 150
    assert_same_runs(whole, tmp_path)


def test_a_second_ctrl_c_stops_at_once_and_the_rows_after_the_checkpoint_are_redone(
    whole, tmp_path
):
    def impatient(step, _):
        for _ in range(2 * (step == 250)):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tiny_ppo(Wander, 400, out=tmp_path, on_update=impatient, **EVALUATED)
    assert read_csv(tmp_path / "updates.csv")[-1]["step"] == "250"
    assert resume(tmp_path).resumed_from == 200
    assert_same_runs(whole, tmp_path)


def test_a_notebook_keeps_the_partial_run(monkeypatch):
    monkeypatch.setattr("surefoot.training.session.session.in_notebook", lambda: True)
    run = tiny_ppo(Wander, 400, on_update=lambda *_: signal.raise_signal(signal.SIGINT))
    assert (run.steps, run.stopped_by) == (50, "signal")


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="POSIX only")
def test_checkpoints_by_signal_episodes_and_time(tmp_path):
    def ask(step, _):
        if step == 50:
            os.kill(os.getpid(), signal.SIGUSR1)

    often = {"every": 0, "every_episodes": 12, "keep": 9}
    run = tiny_ppo(Wander, 150, out=tmp_path / "a", on_update=ask, checkpoint=often)
    steps = [int(file.stem) for file in checkpoints(tmp_path / "a")]
    assert steps == [0, 50, run.episodes[11].step, 150]
    timed = {"every_seconds": 1e-9, "keep": 3}
    tiny_ppo(Wander, 200, out=tmp_path / "b", on_update=lambda *_: None, checkpoint=timed)
    assert [int(file.stem) for file in checkpoints(tmp_path / "b")] == [100, 150, 200]


@pytest.mark.parametrize("damage", ["pickle", "cut", "flipped", "newer"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, whole, stopped, caplog):
    newest = checkpoints(stopped)[-1]
    raw = newest.read_bytes()
    newest.write_bytes(
        {
            "pickle": pickle.dumps({"weights": 1}),
            "cut": raw[:-20],
            "flipped": raw[:-1] + bytes([raw[-1] ^ 1]),
            "newer": raw.replace(b'format\\": %d' % tensor_file.FORMAT, b'format\\": 7'),
        }[damage]
    )
    assert resume(stopped).resumed_from == 200
    assert newest.name in caplog.text
    assert "Falling back" in caplog.text
    assert_same_runs(whole, stopped)


def test_with_no_whole_checkpoint_or_with_none_it_refuses(stopped):
    for file in checkpoints(stopped):
        file.write_bytes(b"")
    with pytest.raises(sf.InputError, match="No checkpoint of this run can be read"):
        resume(stopped)
    for file in checkpoints(stopped):
        file.unlink()
    with pytest.raises(sf.InputError, match="checkpoints are missing"):
        resume(stopped)


def test_a_full_disk_is_a_clear_error_that_keeps_earlier_checkpoints(whole, stopped, monkeypatch):
    def fill(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(sf.TrainingError, match="No space left"):
        resume(stopped, on_update=lambda *_: patch.setattr(tensor_file, "save_file", fill))
    assert not list(stopped.rglob("*.tmp"))
    resume(stopped)
    assert_same_runs(whole, stopped)


@pytest.mark.parametrize("key", ["observation", "reward"])
def test_a_number_that_is_not_finite_is_located(key, tmp_path):
    bad = {"observation": np.float32([np.inf]), "reward": np.nan}[key]
    env = Corridor(9, lambda env: {key: bad} if env.total_steps == 5 else None)
    with pytest.raises(sf.TrainingError, match=f"{key} .*NaN.*env 0 at step 5"):
        train("dqn", env, 99, out=tmp_path, **TINY_DQN)
    assert np.isfinite(sf.load(tmp_path).value([0.0]))
    assert resume(tmp_path, env=Corridor(9)).steps == 99


def test_divergence_keeps_the_last_finite_checkpoint(tmp_path):
    rate = {"type": "piecewise", "points": [[100, 0.001], [101, 1e38]]}
    with pytest.raises(sf.TrainingError, match="diverged at step 200"):
        tiny_ppo(Wander, 400, out=tmp_path, learning_rate=rate, checkpoint={"every": 50})
    assert sf.load(tmp_path).steps == 150
    assert np.isfinite(sf.load(tmp_path).value([0.0]))


class Unseeded(Wander):
    def step(self, action):
        self.place += np.random.default_rng().normal()
        return super().step(action)


@pytest.mark.parametrize("env", [Unseeded, lambda: VectorWrapper(SyncVectorEnv([Wander] * 2))])
def test_an_env_that_cannot_be_restored_starts_afresh_with_one_line(env, tmp_path, caplog):
    tiny_ppo(env, 200, out=tmp_path, on_update=lambda *_: False)
    run = resume(tmp_path, env=env)
    assert run.resumed_from > 0
    assert [episode.number for episode in run.episodes] == list(range(1, len(run.episodes) + 1))
    assert caplog.text.count("start afresh") == 1


def test_train_with_resume_starts_continues_or_is_done_and_refuses_changes(whole, stopped):
    assert tiny_ppo(Wander, 400, out=stopped, resume=True, **EVALUATED).resumed_from > 200
    assert_same_runs(whole, stopped)
    written = {file: file.stat().st_mtime_ns for file in stopped.rglob("[!.]*")}
    assert tiny_ppo(Wander, 400, out=stopped, resume=True, **EVALUATED).resumed_from == 400
    assert written == {file: file.stat().st_mtime_ns for file in stopped.rglob("[!.]*")}
    with pytest.raises(sf.InputError, match=r"algorithm.gamma was 0.99 and is now 0.5"):
        tiny_ppo(Wander, 400, out=stopped, resume=True, gamma=0.5, **EVALUATED)
    with pytest.raises(sf.InputError, match=r"'algorithm.gamma' cannot be changed"):
        resume(stopped, gamma=0.5)


def test_a_finished_run_extends(whole, tmp_path):
    tiny_ppo(Wander, 200, out=tmp_path, **EVALUATED)
    with pytest.raises(sf.InputError, match="less than the 200"):
        resume(tmp_path, 100)
    with pytest.raises(sf.InputError, match="Give it again with env="):
        resume(tmp_path, 400, env=None)
    resume(tmp_path, 400)
    assert_same_runs(whole, tmp_path)


def test_schedules_carry_on_and_those_that_span_the_run_stretch(tmp_path, caplog):
    schedules = {
        "epsilon": {"start": 1, "end": 0.05, "over": 10_000},
        "learning_rate": {"start": 0.001, "end": 0},
    }
    first = train("dqn", "CartPole-v1", 4000, out=tmp_path, **TINY_DQN, **schedules)
    assert first.statistics[-1]["learning_rate"] == 0
    last = resume(tmp_path, 8000, env=None, on_update=lambda *_: False).statistics[-1]
    assert (last["step"], last["epsilon"], last["learning_rate"]) == (5000, 0.525, 0.000375)
    assert "learning_rate now stretches" in caplog.text


@pytest.mark.platform
def test_one_writer_at_a_time(stopped):
    with RunFolder(stopped).locked(), pytest.raises(sf.InputError, match="Another process"):
        resume(stopped)
    assert resume(stopped).steps == 400
