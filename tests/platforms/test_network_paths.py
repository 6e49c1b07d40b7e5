"""Windows signs in to any host whose share is looked at, so a stored name must cause no look."""

import sys
from pathlib import Path

import pytest

from surefoot.core.naming.classes import absolute_name, can_be_found
from surefoot.settings.data import DataSettings

pytestmark = [
    pytest.mark.platform,
    pytest.mark.skipif(sys.platform != "win32", reason="Only Windows has such paths."),
]
SHARE = r"\\localhost\share"


def test_naming_a_file_on_a_share_does_not_look_at_it(monkeypatch):
    looks = []
    with monkeypatch.context() as patch:
        for method in ("resolve", "stat", "is_file", "is_dir", "exists"):
            patch.setattr(Path, method, lambda path, **_: looks.append(path))
        name = absolute_name(rf"{SHARE}\env.py:Env")
        found = can_be_found(name)
        source = DataSettings(source=rf"{SHARE}\log.csv").source
    assert (name, found, source) == (rf"{SHARE}\env.py:Env", True, rf"{SHARE}\log.csv")
    assert looks == []
