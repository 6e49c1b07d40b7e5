"""Every stop saves, and nothing in or around the run's folder is harmed."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import surefoot as sf
from surefoot.runs import atomic
from surefoot.runs.folder import RunFolder
from tests.support import Wander, assert_same_runs, read_csv, stop_after, tiny_ppo, train

EVALUATED = {"eval": {"every": 100, "episodes": 2}, "checkpoint": {"every": 0}}
posix_only = pytest.mark.skipif(os.name != "posix", reason="POSIX signals and links")


def resume(folder, steps=None, **settings):
    return sf.resume(folder, steps, env=Wander, progress=False, **settings)


def saved_steps(folder):
    return [int(file.stem) for file in RunFolder(folder).checkpoints.files()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    tiny_ppo(Wander, 200, out=folder / "whole", **EVALUATED)
    tiny_ppo(Wander, 200, out=folder / "stopped", on_episode=stop_after(15), **EVALUATED)
    return folder


@pytest.fixture
def whole(runs):
    return runs / "whole"


@pytest.fixture
def stopped(runs, tmp_path):
    return shutil.copytree(runs / "stopped", tmp_path / "run")


def signalling(number, at_step, taken):
    """An env to evaluate on, which gets a signal once the run is at a step."""
    reached = []

    def trouble(_):
        taken.append(bool(reached))
        if reached and taken.count(True) == 2:
            signal.raise_signal(number)

    def on_update(step, _):
        reached.extend([step] * (step == at_step))

    return {"eval_env": lambda: Wander(trouble=trouble), "on_update": on_update}


@posix_only
@pytest.mark.parametrize(("name", "at_step"), [("SIGTERM", 100), ("SIGXCPU", 200)])
def test_a_stop_breaks_into_an_evaluation_which_the_resumed_run_repeats(
    name, at_step, whole, tmp_path
):
    number, taken = signal.Signals[name], []
    with pytest.raises(SystemExit, match=str(128 + number)):
        tiny_ppo(Wander, 200, out=tmp_path, **signalling(number, at_step, taken), **EVALUATED)
    assert taken.count(True) == 2
    assert saved_steps(tmp_path)[-1] == at_step
    assert str(at_step) not in [row["step"] for row in read_csv(tmp_path / "evals.csv")]
    resume(tmp_path)
    assert_same_runs(whole, tmp_path)


@posix_only
def test_sigusr1_saves_in_the_middle_of_an_evaluation_and_changes_nothing(whole, tmp_path):
    def on_eval(step, _):
        saved.append(saved_steps(tmp_path)[-1])

    saved, options = [], signalling(signal.SIGUSR1, 100, [])
    tiny_ppo(Wander, 200, out=tmp_path, on_eval=on_eval, **options, **EVALUATED)
    assert saved == [100, 100]
    assert_same_runs(whole, tmp_path)


def test_a_stop_while_saving_lets_the_save_finish(whole, stopped, monkeypatch):
    def fsync(_):
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        resume(stopped, on_episode=lambda _: patch.setattr(os, "fsync", fsync) or False)
    assert resume(stopped).resumed_from == int(read_csv(whole / "episodes.csv")[15]["step"])
    assert_same_runs(whole, stopped)


def test_a_simulator_that_the_same_signal_ends_does_not_spoil_the_stop(whole, tmp_path, caplog):
    def trouble(env):
        if env.total_steps == 30:
            signal.raise_signal(signal.SIGTERM)
            raise ConnectionResetError("the simulator has gone")

    with pytest.raises(SystemExit, match="143"):
        tiny_ppo(lambda: Wander(trouble=trouble), 200, out=tmp_path, **EVALUATED)
    assert "the simulator has gone" in caplog.text
    assert resume(tmp_path).resumed_from == 58
    assert_same_runs(whole, tmp_path)


@pytest.mark.parametrize("has_record", [True, False])
def test_logs_that_a_spreadsheet_saved_resume_to_the_same_run(has_record, whole, stopped):
    if not has_record:
        shutil.rmtree(stopped / "logs")
    for name in ("episodes", "updates", "evals"):
        file = stopped / f"{name}.csv"
        header, *rows = (";".join(line.split(",")[::-1]) for line in file.read_text().splitlines())
        lines = [header, *(row.replace(".", ",") for row in reversed(rows)), ";;"]
        file.write_bytes("\r".join(lines).encode("utf-16"))
    edited = (stopped / "evals.csv").read_bytes()
    resume(stopped)
    assert_same_runs(whole, stopped)
    assert (stopped / "evals.edited-1.csv").read_bytes() == edited


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("reward", "score", "no column 'reward'"), (r"(\n\d+,2,)[^,]*", r"\1", "2 has no reward")],
)
def test_a_log_that_is_refused_is_left_as_it_is(old, new, cause, stopped):
    shutil.rmtree(stopped / "logs")
    text = re.sub(old, new, (stopped / "episodes.csv").read_text())
    (stopped / "episodes.csv").write_text(text)
    with pytest.raises(sf.InputError, match=cause):
        resume(stopped)
    assert (stopped / "episodes.csv").read_text() == text


@pytest.mark.parametrize("name", ["policy.safetensors", "best.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
def test_resume_repairs_a_finished_runs_policies(name, damage, whole, tmp_path, caplog):
    run, raw = shutil.copytree(whole, tmp_path / "run"), (whole / name).read_bytes()
    (run / name).write_bytes(raw[:100] if damage == "cut" else raw[:-1] + bytes([raw[-1] ^ 1]))
    if damage == "deleted":
        (run / name).unlink()
    resume(run)
    assert (run / name).read_bytes() == raw
    assert caplog.text.count("restored from the checkpoint") == 1


def test_files_that_are_open_elsewhere_are_warned_of_and_caught_up_on(
    whole, stopped, monkeypatch, caplog
):
    def replace(source, target):
        tries.append(Path(target).name)
        is_scanned = Path(target).parent.name == "checkpoints" and tries.count(tries[-1]) == 1
        if Path(target).name in held or is_scanned:
            raise PermissionError(13, "The process cannot access the file")
        real_replace(source, target)

    held, tries, real_replace = ("episodes.csv", "policy.safetensors"), [], os.replace
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        patch.setattr(atomic, "_PAUSES", (0, 0))
        assert resume(stopped, checkpoint={"every": 50}).steps == 200
    assert caplog.text.count("open in another program") == len(held)
    assert resume(stopped).resumed_from == 200
    assert_same_runs(whole, stopped)
    assert not list(stopped.glob("episodes.*.csv"))


@posix_only
def test_no_link_in_a_run_is_written_through(whole, stopped, tmp_path):
    thesis, absent = tmp_path / "thesis.txt", tmp_path / "absent"
    thesis.write_text("mine")
    (stopped / "videos").mkdir()
    (stopped / ".lock").unlink()
    (stopped / ".lock").symlink_to(absent)
    (stopped / "evals.csv.tmp").hardlink_to(thesis)
    names = ["episodes.csv.tmp", "policy.safetensors.tmp", "curve.png.tmp", "videos/eval-1.mp4"]
    for name in (
        *names,
        "events.out.tfevents.1.surefoot",
        "checkpoints/0000000200.safetensors.tmp",
    ):
        (stopped / name).symlink_to(thesis)
    log = (stopped / "updates.csv").rename(tmp_path / "updates.csv")
    (stopped / "updates.csv").symlink_to(log)
    logged = log.read_text()
    resume(stopped)
    assert (thesis.read_text(), log.read_text(), absent.exists()) == ("mine", logged, False)
    assert not [file for file in stopped.rglob("*") if file.is_symlink()]
    assert_same_runs(whole, stopped)


@posix_only
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_appending_leaves_a_linked_file_alone(link, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    link(tmp_path / "0.log", tmp_path / "thesis.txt")
    with atomic.open_to_append(tmp_path / "0.log") as file:
        file.write(b"printed")
    assert (tmp_path / "thesis.txt").read_text() == "mine"
    assert (tmp_path / "0.log").read_text().endswith("printed")


@posix_only
@pytest.mark.parametrize("name", ["checkpoints", "checkpoints/blocks", "videos", "workers"])
def test_a_linked_folder_is_refused_unless_the_run_is_trusted(name, stopped, whole, tmp_path):
    for events in stopped.glob("events.*"):  # As in a download.
        events.unlink()
    (stopped / name).mkdir(exist_ok=True)
    (stopped / name).symlink_to((stopped / name).rename(tmp_path / "elsewhere"))
    with pytest.raises(sf.InputError, match=f"{name} is a link"):
        resume(stopped)
    resume(stopped, trust=True)
    assert_same_runs(whole, stopped)


@posix_only
def test_ones_own_run_may_keep_its_checkpoints_elsewhere(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "disk").mkdir()
    (tmp_path / "run/checkpoints").symlink_to(tmp_path / "disk")
    train("q-learning", "FrozenLake-v1", 50, out=tmp_path / "run")
    assert sf.resume(tmp_path / "run", 80, progress=False).resumed_from == 50
    assert (tmp_path / "disk/0000000080.safetensors").exists()


@pytest.mark.skipif(
    os.name != "posix" or os.uname().sysname != "Linux", reason="any bytes in names"
)
def test_a_folder_whose_name_is_not_utf_8(whole, tmp_path, monkeypatch):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    monkeypatch.setattr("sys.argv", ["surefoot", str(folder)])
    tiny_ppo(Wander, 200, out=folder, on_episode=stop_after(15), progress=True, **EVALUATED)
    assert resume(folder).policy.value([0.0]) == sf.load(whole).value([0.0])
    assert sf.load(folder).steps == 200
    assert str(folder) in json.loads((folder / "meta.json").read_text())["command"]


def test_episodes_are_logged_without_waiting_for_the_disk(stopped, monkeypatch):
    synced, counts = [], []
    monkeypatch.setattr(os, "fsync", synced.append)
    resume(stopped, on_episode=lambda _: counts.append(len(synced)))
    assert len(counts) > 5
    assert len(set(counts)) == 1
