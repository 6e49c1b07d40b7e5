"""The working folder gives what the user names, and answers no library."""

import importlib.util
import sys

import gymnasium as gym
import pytest

from surefoot.core.naming.classes import import_module

FILES = {
    "wf_named.py": "import wf_near\ndef later():\n    import wf_late\n    return wf_late.VALUE\n",
    "wf_registers.py": "import gymnasium\ngymnasium.register('WfCorridor-v0', 'wf_entry:Corridor')",
    "wf_entry.py": "from tests.support import Corridor",
    "wf_near.py": "",
    "wf_late.py": "VALUE = 7",
    "wf_plugin.py": "",
    "../wf_outside.py": "def later():\n    import wf_plugin\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    for name, text in FILES.items():
        (tmp_path / "here" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    gym.registry.pop("WfCorridor-v0", None)
    for name in [name for name in sys.modules if name.startswith("wf_")]:
        del sys.modules[name]


@pytest.mark.parametrize("source", ["wf_named", "wf_named.py"])
def test_named_code_finds_its_neighbours_and_nobody_else_does(source):
    assert import_module(source, "env").later() == 7
    assert importlib.util.find_spec("wf_plugin") is None


def test_a_registered_entry_point_is_found():
    import_module("wf_registers", "env")
    assert gym.make("WfCorridor-v0").unwrapped.length == 2


def test_code_from_elsewhere_gets_nothing_from_here():
    with pytest.raises(ModuleNotFoundError):
        import_module("../wf_outside.py", "env").later()
