"""A printed command gives its program the words that were meant, in each shell that is here."""

import json
import shutil
import subprocess
import sys
from pathlib import PureWindowsPath

import pytest

from surefoot.core.config.files import parse_assignments
from surefoot.core.processes.shell import assignment, command_line

pytestmark = pytest.mark.platform
VALUES = [0.5, 1e-05, None, [64, 64], {"type": "linear", "end": 0}, "José's", "true", r"C:\a b"]
WORDS = [
    *("runs/first", "a b", "a,b", "a&b|c>d", "(1) ^ 50%", "it's", "@a;b", "#1", "*", "~", "é!"),
    *(r"C:\new\table.csv", r"\\server\c$\runs", 'say "a & b"'),
    *(assignment("key", value) for value in VALUES),
]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_most_words_have_one_spelling_on_every_system():
    words = PureWindowsPath(r"runs\my run"), "--set", assignment("a", {"type": "linear"}), "b=1"
    assert command_line(*words) == """"runs/my run" --set "a={'type': 'linear'}" b=1"""


@pytest.mark.parametrize("value", [*VALUES, "two\nlines", 'a "b" \\'])
def test_an_assignment_is_read_as_its_value(value):
    assert parse_assignments([assignment("key", value)]) == {"key": value}


def test_words_pass_through_sh_or_cmd():
    words = [*WORDS, "a folder\\", *([] if sys.platform == "win32" else ["$HOME `id`"])]
    line = command_line(sys.executable, "-c", ECHO, *words)
    assert json.loads(subprocess.check_output(line, shell=True)) == words


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
def test_words_pass_through_powershell(tmp_path, monkeypatch):
    words, shell = [*WORDS, "$HOME's `n", "“a”"], shutil.which("pwsh")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = command_line(sys.executable, "-c", ECHO, *words)
    (script := tmp_path / "line.ps1").write_text(f"& {line}", "utf-8")
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    assert json.loads(subprocess.check_output([shell, "-NoProfile", "-File", script])) == words
