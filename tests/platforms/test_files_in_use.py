"""Other programs hold a run's files open, as Windows lets them. Nothing is lost."""

import sys
import threading
from contextlib import ExitStack, contextmanager

import pytest

import surefoot as sf
from surefoot.runs import tensor_file
from surefoot.runs.folder import RunFolder
from tests.support import Wander, assert_same_runs, stop_after, tiny_ppo

pytestmark = [pytest.mark.platform, pytest.mark.skipif(sys.platform != "win32", reason="Windows")]
SETTINGS = {"eval": {"every": 100, "episodes": 2}, "checkpoint": {"every": 50, "keep": 2}}
NOBODY, READERS = 0, 1  # Who else may open the file. Excel and most viewers allow readers.


@contextmanager
def held(file, sharing):
    import _winapi as api

    handle = api.CreateFile(str(file), api.GENERIC_READ, sharing, 0, api.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        api.CloseHandle(handle)


def scan(file):
    """Hold it as a virus scanner does, for longer than a save takes."""
    stack = ExitStack()
    stack.enter_context(held(file, NOBODY))
    threading.Timer(2, stack.close).start()


def resume(folder, **options):
    return sf.resume(folder, env=Wander, progress=False, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tiny_ppo(Wander, 300, out=tmp_path_factory.mktemp("whole"), **SETTINGS).folder


@pytest.fixture
def stopped(tmp_path):
    tiny_ppo(Wander, 300, out=tmp_path, on_episode=stop_after(20), **SETTINGS)
    return RunFolder(tmp_path)


def test_a_run_goes_on_past_files_that_stay_open_and_resume_catches_up(whole, stopped, caplog):
    files = [stopped.table_file("episodes"), stopped.curve_file, stopped.policy_file]
    files.append(stopped.checkpoints.files()[0])
    with ExitStack() as stack:
        for file in files:
            stack.enter_context(held(file, READERS))
        assert resume(stopped.path).steps == 300
    assert all(f"{file}: it is open in another program" in caplog.text for file in files)
    assert resume(stopped.path).resumed_from == 300
    assert_same_runs(whole, stopped.path)


def test_a_checkpoint_that_is_being_scanned_is_not_taken_for_damaged(whole, stopped):
    scan(newest := stopped.checkpoints.files()[-1])
    assert resume(stopped.path).resumed_from == int(newest.stem)
    assert_same_runs(whole, stopped.path)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_checkpoint_waits_for_a_scanner(moment, whole, stopped, monkeypatch, caplog):
    def save_file(tensors, file, header):
        is_scanned = file.name.startswith("0000000200") and not scanned
        if is_scanned and moment == "before":
            scanned.append(scan(file))
        real_save(tensors, file, header)
        if is_scanned and moment == "after":
            scanned.append(scan(file))

    scanned, real_save = [], tensor_file.save_file
    monkeypatch.setattr(tensor_file, "save_file", save_file)
    resume(stopped.path)
    assert "Waiting" in caplog.text
    assert_same_runs(whole, stopped.path)


def test_the_record_of_a_log_waits_for_a_scanner(whole, stopped):
    def on_update(step, _):
        if step == 200:
            scan(stopped.record_file("episodes"))

    resume(stopped.path, on_update=on_update)
    assert_same_runs(whole, stopped.path)
