"""One writer for each run, where the file system has no locks."""

import errno
import json
import os
import subprocess
import sys

import pytest

import surefoot as sf
from surefoot.runs import locking
from surefoot.runs.folder import RunFolder

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def folder(request, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locking, "_SECONDS_BETWEEN_RENEWALS", 0.02)
    return RunFolder(tmp_path)


def test_a_living_holder_keeps_others_out_and_leaves_no_lease(folder):
    with folder.locked(), pytest.raises(sf.InputError, match="Another process"), folder.locked():
        pass
    assert not list(folder.root.glob("*.lease"))


@pytest.mark.parametrize("holder", ["another node", "this machine", "unwritten"])
def test_the_lease_of_a_killed_job_is_taken_over(holder, folder, monkeypatch, caplog):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    machine = locking._machine() if holder == "this machine" else "node-17"
    lease = folder.root / ".lock.lease"
    lease.write_text(
        json.dumps({"machine": machine, "process": ended.pid}) * (holder != "unwritten")
    )
    if holder != "this machine":
        monkeypatch.setattr(locking, "_SECONDS_OF_A_LEASE", 0.1)
    with folder.locked():
        assert json.loads(lease.read_text())["process"] == os.getpid()
    assert holder != "this machine" or "Waiting" not in caplog.text
