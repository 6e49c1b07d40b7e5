import operator
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import surefoot as sf
from surefoot.runs.folder import RunFolder
from surefoot.training.launch import Launch
from surefoot.training.seeds.grid import parse_seeds
from surefoot.training.seeds.group import is_group, resume_group, train_group
from surefoot.training.trials import capacity

LAKE = Launch(env="FrozenLake-v1", progress=False)
QUICK = {"steps": 400, "eval.every": 0, "env.backend": "gymnasium"}
FAULTY_ENV = """
import os
from pathlib import Path
import gymnasium as gym

class Faulty(gym.Env):
    '''Prints, and fails in whichever run first takes away the file `fault`.'''
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        print("noise")
        return 0, {}

    def step(self, action):
        try:
            taken = Path(__file__).with_name("fault").rename(Path(__file__).with_name("taken"))
        except FileNotFoundError:
            return 0, 1.0, True, False, {}
        if taken.read_text() == "crash":
            os._exit(9)
        raise RuntimeError("the env broke")
"""


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(capacity, "usable_cores", lambda: count)


def train(out, text="0-1", flags=QUICK, launch=LAKE, **options):
    return train_group("q-learning", [flags], launch, text, out, **options).totals


def test_seeds_are_lists_and_ranges():
    assert parse_seeds("1, 4,7-9") == [1, 4, 7, 8, 9]


@pytest.mark.parametrize("text", ["", "a", "3-1", "-1", "1,", "1,0-2", "0-99999999", str(2**64)])
def test_bad_seeds_are_refused(text):
    with pytest.raises(sf.InputError, match="--seeds"):
        parse_seeds(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flags": {"seed": 3}}, "--seed and --seeds"),
        ({"flags": {"gamma": 7}}, "gamma"),
        ({"launch": Launch(env="NoSuchEnv-v0")}, "NoSuchEnv"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, options, message):
    with pytest.raises(sf.InputError, match=message):
        train(tmp_path / "group", **options)
    assert not (tmp_path / "group").exists()


def test_each_seed_is_the_run_that_it_would_be_alone(tmp_path, cores):
    cores(2)
    result = train(tmp_path, "3,5-6")
    alone = sf.train("q-learning", LAKE.env, seed=6, out=tmp_path / "a", progress=False, **QUICK)
    folder = RunFolder(tmp_path / "seed-6")
    ours, its = ({file.name[:10] for file in run.iterdir()} for run in (folder.path, alone.folder))
    assert ours == its
    assert folder.read_config() == alone.config
    assert list(folder.read_table("episodes").column("step")) == [e.step for e in alone.episodes]
    assert [run["run"] for run in result["runs"]] == [f"{tmp_path}/seed-{n}" for n in (3, 5, 6)]
    assert (result["steps"], result["resumed_from"]) == (1200, None)
    assert is_group(tmp_path) and not is_group(folder.path)
    assert not [
        child for child in psutil.Process().children() if "processes.child" in str(child.cmdline())
    ]


def test_a_group_is_extended_but_never_overwritten(tmp_path, cores):
    cores(1)
    train(tmp_path, "1")
    with pytest.raises(sf.InputError, match="never overwritten"):
        train(tmp_path)
    with pytest.raises(sf.InputError, match="gamma was"):
        train(tmp_path, flags=QUICK | {"gamma": 0.5}, resume=True)
    assert not (tmp_path / "seed-0").exists()
    assert [run["resumed_from"] for run in train(tmp_path, resume=True)["runs"]] == [None, 400]
    with pytest.raises(sf.InputError, match="less than the 400"):
        resume_group(tmp_path, [{"steps": 100}], LAKE)
    result = resume_group(tmp_path, [{"steps": 500}], LAKE)
    assert (result["resumed_from"], result["steps"]) == (800, 1000)


def test_every_seed_starts_from_a_loaded_policy(tmp_path, cores):
    cores(1)
    cliff = Launch(env="CliffWalking-v1", progress=False)
    first = sf.train("q-learning", cliff.env, out=tmp_path / "first", progress=False, **QUICK)
    train(tmp_path / "group", "4", QUICK | {"steps": 1}, cliff, load=first.folder)
    table = sf.load(tmp_path / "group/seed-4").q_table
    assert (table != first.policy.q_table).sum() <= 1 < (table != 0).sum()


@pytest.mark.parametrize(
    ("count", "fault", "told"),
    [
        (1, "raise", "the env broke"),
        pytest.param(2, "crash", "status 9", marks=pytest.mark.end_to_end),
    ],
)
def test_a_failing_seed_does_not_lose_the_others(
    tmp_path, cores, caplog, capfd, count, fault, told
):
    cores(count)
    (tmp_path / "faulty.py").write_text(FAULTY_ENV)
    (tmp_path / "fault").write_text(fault)
    launch, out = Launch(env=f"{tmp_path / 'faulty.py'}:Faulty", progress=False), tmp_path / "group"
    with pytest.raises(sf.TrainingError, match="1 of 2 runs failed"):
        train(out, launch=launch)
    assert told in caplog.text
    assert count == 1 or "noise" not in capfd.readouterr().out
    cores(1)
    with pytest.raises(sf.InputError, match="--trust"):
        resume_group(out, [], Launch())
    result = resume_group(out, [], launch)
    assert (sorted(run["resumed_from"] for run in result["runs"]), result["steps"]) == (
        [0, 400],
        800,
    )


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never happened.")


def has_trained(folder, beyond):
    return folder.read_table("episodes")[-1]["step"] > beyond


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("name", "status"),
    [
        pytest.param("SIGINT", 130, marks=pytest.mark.end_to_end),
        pytest.param("SIGTERM", 143, marks=pytest.mark.exhaustive),
        pytest.param("SIGUSR2", 128 + getattr(signal, "SIGUSR2", 0), marks=pytest.mark.end_to_end),
        pytest.param("SIGKILL", -9, marks=pytest.mark.exhaustive),
    ],
)
def test_a_stopped_group_is_completed_by_resume(tmp_path, cores, name, status):
    script = (
        "from surefoot.training.trials import capacity; capacity.usable_cores = lambda: 2;"
        "from surefoot.cli.main import main; main()"
    )
    flags = ["--seeds=0-2", "--steps=1e9", "--set=eval.every=0", "--set=backend=gymnasium"]
    flags += ["--set=checkpoint.every=0", f"--out={tmp_path}"]
    command = [sys.executable, "-c", script, "train", "q-learning", "FrozenLake-v1", *flags]
    folders = [RunFolder(tmp_path / f"seed-{n}") for n in range(3)]
    parent = subprocess.Popen(command, start_new_session=True)
    try:
        wait_until(lambda: all(folder.read_table("episodes") for folder in folders[:2]))
        children = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, signal.SIGUSR1)
        wait_until(lambda: all(len(folder.checkpoints.files()) > 1 for folder in folders[:2]))
        asked = [int(folder.checkpoints.files()[-1].stem) for folder in folders[:2]]
        wait_until(lambda: all(has_trained(*pair) for pair in zip(folders, asked, strict=False)))
        # A terminal or a scheduler signals the whole process group.
        (os.killpg if name in ("SIGINT", "SIGUSR2") else os.kill)(parent.pid, getattr(signal, name))
        assert parent.wait(120) == status
        wait_until(lambda: not any(map(is_alive, children)))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)
        parent.wait()
    saved = [int(folder.checkpoints.files()[-1].stem) for folder in folders[:2]]
    assert all(map(operator.gt, saved, asked)) == (name != "SIGKILL")
    cores(1)
    result = resume_group(tmp_path, [{"steps": max(saved) + 10}], LAKE)
    assert [run["resumed_from"] for run in result["runs"]] == [*saved, 0]
    assert {run["steps"] for run in result["runs"]} == {max(saved) + 10}


def test_seeds_side_by_side_say_once_how_their_log_was_read(tmp_path, cores, capfd):
    cores(2)
    log = tmp_path / "log.csv"
    log.write_text("obs,action\n0,1\n1,2\n,1\n4,1\n8,2\n")
    flags = {"steps": 2, "data": str(log), "eval.every": 0, "hidden": [4], "batch_size": 2}
    train_group("bc", [flags], Launch(env="FrozenLake-v1"), "0-1", tmp_path / "group")
    told = capfd.readouterr().err
    assert told.count("Data: 4 steps") == told.count("Read observation from obs") == 1
