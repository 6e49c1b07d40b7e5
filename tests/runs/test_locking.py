"""One writer for each run, where the file system has no locks."""

import errno
import os
import re

import pytest

import surefoot as sf
from surefoot.runs import locking
from surefoot.runs.folder import RunFolder

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def folder(request, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locking, "_SECONDS_OF_A_LEASE", 0.8)
    return RunFolder(tmp_path)


def test_a_living_holder_keeps_others_out_and_leaves_no_lease(folder):
    with folder.locked(), pytest.raises(sf.InputError, match="Another process"), folder.locked():
        pass
    assert not list(folder.root.glob("*.lease"))


@pytest.mark.parametrize("holder", ["another node", "unwritten"])
def test_the_lease_of_a_killed_job_is_taken_over(holder, folder, caplog):
    lease = folder.root / ".lock.lease"
    with folder.locked():
        left = re.sub("host=.*", "host=node-17", lease.read_text())
    lease.write_text(left if holder == "another node" else "")
    with folder.locked():
        assert lease.read_text() not in (left, "")
    assert "Waiting" in caplog.text
