"""The command line in real processes: workers, kills, the keyboard, locks and awkward names."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

import surefoot as sf
from surefoot.runs.folder import RunFolder, find_runs
from tests.rollout.workers.helpers import running, wait_until
from tests.support import TINY_PPO, Wander, assert_same_runs, assert_same_weights, tiny_ppo

pytestmark = [pytest.mark.platform, pytest.mark.end_to_end]
IS_WINDOWS = sys.platform == "win32"
ENV = """
import os, pathlib, signal, time
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        order = pathlib.Path(__file__).with_name("order")
        if self.steps == 60 and order.exists():
            what = order.read_text()
            order.unlink()
            print("λ é", what)
            if what == "hang":
                time.sleep(600)
            else:  # As the keyboard does, to every process of the terminal.
                os.kill(0, signal.Signals[what])
                time.sleep(2)
        return super().step(action)
"""
SETTINGS = TINY_PPO | {"eval": {"every": 0}, "checkpoint": {"every": 50}, "backend": "gymnasium"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with an awkward name, which holds an env and an unbroken run of it."""
    home = tmp_path_factory.mktemp("home") / "Zoë & José's λ runs"
    home.mkdir()
    (home / "pôle.py").write_text(ENV, "utf-8")
    (home / "tiny.json").write_text(json.dumps(SETTINGS))
    env = f"{home / 'pôle.py'}:Pole"
    sf.train("ppo", env, 300, out=home / "whole", preset=False, progress=False, **SETTINGS)
    return home


@pytest.fixture
def start(home):
    """Starts a run on a terminal of its own, with its output redirected in a legacy encoding."""
    started = []

    def start(order, encoding, *flags):
        (home / "order").write_text(order)
        words = ["train", "ppo", f"{home / 'pôle.py'}:Pole", "--config", "tiny.json", "--no-preset"]
        process = subprocess.Popen(
            [sys.executable, "-m", "surefoot", *words, "--steps", "300", *flags],
            cwd=home,
            env=os.environ | {"PYTHONIOENCODING": encoding},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding=encoding,
            start_new_session=True,
            creationflags=subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_killed_run_frees_its_lock_and_its_worker_and_resumes_exactly(home, start):
    process, out = start("hang", "cp437", "--workers=1", "--calls=1M", "--out=é λ"), home / "é λ"
    log, saved = out / "workers/0.log", out / "checkpoints/0000000100.safetensors"
    wait_until(lambda: (saved.exists() and b"hang" in read(log)) or process.poll(), 300)
    assert process.poll() is None, process.stdout.read()
    with pytest.raises(sf.InputError, match="Another process"), RunFolder(out).locked():
        pass
    workers = psutil.Process(process.pid).children(recursive=True)
    assert workers
    process.kill()
    assert "é \\u03bb" in process.communicate()[0]
    wait_until(lambda: not running(workers), 30)
    assert "λ é" in log.read_text("utf-8")
    assert sf.resume(out, trust=True, progress=False).resumed_from == 100
    assert_same_weights(home / "whole/policy.safetensors", out / "policy.safetensors")


def read(file):
    return file.read_bytes() if file.exists() else b""


def test_ctrl_c_saves_and_the_printed_command_carries_on_in_the_systems_shell(home, start):
    out = "runs/Zoë & José's (1)"
    process = start("CTRL_C_EVENT" if IS_WINDOWS else "SIGINT", "cp1252", "--out", out)
    printed, _ = process.communicate(timeout=300)
    assert process.returncode == 130, printed
    (words,) = re.findall("To carry on: surefoot (.*)", printed)
    line = f'"{sys.executable}" -m surefoot {words} --trust'
    subprocess.run(line, shell=True, cwd=home, check=True, timeout=300)
    assert_same_runs(home / "whole", home / out)


@pytest.mark.skipif(not IS_WINDOWS, reason="Windows' key")
def test_ctrl_break_saves(tmp_path):
    """The signal is raised, since Wine turns the key's event into the end of a thread."""
    with pytest.raises(SystemExit, match="149"):
        tiny_ppo(Wander, out=tmp_path, on_update=lambda *_: signal.raise_signal(signal.SIGBREAK))
    assert sf.load(tmp_path).steps == 50


def test_a_grid_trains_on_all_cores_and_is_compared(home):
    settings = {key: value for key, value in SETTINGS.items() if key != "hidden"}
    env, grid = f"{home / 'pôle.py'}:Pole", {"network.hidden": [[8], [4, 4]]}
    sf.sweep("ppo", env, 300, grid=grid, out=home / "grid", preset=False, **settings)
    runs = {tuple(run.read_config()["network"]["hidden"]): run for run in find_runs(home / "grid")}
    assert_same_runs(home / "whole", runs[8,].path)
    assert "[4, 4]" in str(sf.compare(home / "grid", trust=True))


@pytest.mark.skipif(not IS_WINDOWS, reason="Windows' limit")
def test_a_folder_too_long_for_a_checkpoint_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr("winreg.QueryValueEx", lambda *_: (0, 4))  # LongPathsEnabled is off.
    with pytest.raises(sf.InputError, match="too long for Windows"):
        tiny_ppo(Wander, out=tmp_path / ("a" * (210 - len(str(tmp_path)))))
