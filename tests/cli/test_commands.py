"""The command line, in processes of its own where the process is what is tested."""

import json
import os
import signal
import stat
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from benchmarks.kills import quick_check
from surefoot.cli.main import app
from tests.support import surefoot

TABLE = ("q-learning", "FrozenLake-v1")
OWN_ENV = """
from tests.support import Corridor
from gymnasium.spaces import Discrete

class Mine(Corridor):
    observation_space = Discrete(3)

    def reset(self, **arguments):
        print("chatter")
        return 0, super().reset(**arguments)[1]

    def step(self, action):
        return self.position + 1, 1 / (self.length - 3), *super().step(action)[2:]
"""


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def as_json(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path.cwd()))
    monkeypatch.chdir(tmp_path)


def test_train_eval_resume_and_config_speak_json(tmp_path):
    (tmp_path / "a.yaml").write_text("gamma: 0.5\nseed: 3")
    flags = "--steps", "2e3", "--config", "a.yaml", "--set", "gamma=0.9"
    trained = as_json("train", *TABLE, *flags)
    assert trained["run"].startswith("runs")
    assert (trained["steps"], trained["updates"]) == (2000, 2000)
    stored = json.loads((tmp_path / trained["run"] / "config.json").read_text())
    assert (stored["algorithm"]["gamma"], stored["seed"]) == (0.9, 3)
    assert as_json("config", *TABLE, *flags[2:], "--set", "steps=2k") == stored
    assert as_json("resume", trained["run"], "--steps", "3k")["resumed_from"] == 2000
    scored = as_json("eval", trained["run"], "--episodes", 4, "--best", "--sample")
    assert scored["mean"] == sum(scored["returns"]) / 4
    short = as_json("eval", trained["run"], "--set", "max_episode_steps=1")
    assert short["lengths"] == [1] * 10
    assert as_json("list")["algorithms"]["dqn"]["supports"]["Box actions"] is False


def test_piped_progress_is_plain_lines_and_quiet_is_silent():
    result = invoke("train", *TABLE, "--steps", 500, "--set", "log.interval=1e-9")
    assert result.stdout == ""
    for expected in ("preset: q-learning/FrozenLake-v1", "Discrete(16)", "500/500", "curve.png"):
        assert expected in result.stderr
    assert invoke("train", *TABLE, "--steps", 500, "--quiet").stderr == ""


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", *TABLE, "--set", "gamma=99"),
        ("train", *TABLE, "--set", "gamma"),
        ("train", *TABLE, "--steps", "5", "--set", "steps=6"),
        ("train", *TABLE, "--config", "absent.yaml"),
        ("train", *TABLE, "--resume"),
        ("train", "ppo"),
        ("train",),
        ("eval", "absent"),
        ("resume", "."),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, tmp_path):
    result = invoke(*arguments)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: ")
    assert result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
    assert "Traceback" in invoke(*arguments, "--debug").stderr


def test_a_users_env_needs_trust_and_its_errors_show_a_traceback(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_ENV)
    command = "train", "q-learning", "mine.py:Mine", "--steps", 10
    as_json(*command, "--out", "run")
    assert "--trust" in invoke("eval", "run").stderr
    assert as_json("eval", "run", "--trust") == as_json("eval", "run", "--env", "mine.py:Mine")
    failed = invoke(*command, "--set", "kwargs.length=3")
    assert failed.exit_code == 1
    assert "ZeroDivisionError" in failed.stderr
    assert "env 0 at step 1" in failed.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["train", "--stpes", "1"]])
def test_help_and_typos_do_not_import_jax(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "surefoot", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Usage" in result.stdout + result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "gymnasium"}


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), pytest.param(signal.SIGTERM, 143, marks=pytest.mark.end_to_end)],
)
def test_a_signal_saves_and_sets_the_exit_status(number, status, tmp_path):
    command = [sys.executable, "-m", "surefoot", "train", *TABLE, "--steps", "1e9", "--out", "run"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        while process.poll() is None and not list(tmp_path.glob("run/checkpoints/*.safetensors")):
            time.sleep(0.05)
        process.send_signal(number)
        assert "To carry on" in process.communicate(timeout=100)[1]
    finally:
        process.kill()
    assert process.returncode == status


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_the_compile_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert surefoot("train", *TABLE, "--steps", 10).returncode == 0
    (folder,) = (tmp_path / "cache" / "surefoot").iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert list(folder.glob("*-cache"))


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.end_to_end
def test_killed_runs_resume_to_the_same_bits():
    tallies = quick_check().values()
    assert [fault for tally in tallies for fault in tally.faults] == []
    assert sum(tally.before_the_end for tally in tallies) > 0
