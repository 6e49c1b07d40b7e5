"""The commands of docs/tutorial.md work as they are written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from surefoot.cli.main import app

ROOT = Path(__file__).parents[1]


def run_command(line):
    """Surefoot's own commands run in this process, and so share what they compile."""
    program, *arguments = shlex.split(line)
    if program == "python":
        command = [sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert program == "surefoot"
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


@pytest.mark.end_to_end
def test_takes_an_env_from_check_to_export(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    pytest.importorskip("onnxruntime")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    lines = "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines()

    printed = {line.split()[1]: run_command(line) for line in lines}

    assert "No problems found" in printed["check"]
    random_reward = float(re.search(r"mean reward of (\S+)", printed["check"])[1])
    trained_reward = float(re.search(r"mean (\S+),", printed["eval"])[1])
    assert trained_reward > random_reward + 2
    exported_reward = float(printed["examples/run_onnx.py"].split()[-1])
    assert exported_reward == pytest.approx(trained_reward, abs=1e-3)
    assert Path("report.html").exists()
    assert Path("runs/tuned/seed-12/network.svg").exists()
