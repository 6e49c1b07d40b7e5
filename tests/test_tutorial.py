"""The commands of the tutorials work as they are written."""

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


def commands_of(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / name).read_text("utf-8")
    return "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines()


@pytest.mark.end_to_end
def test_takes_a_simulator_to_a_policy_that_beats_its_rule(tmp_path, monkeypatch):
    lines = commands_of("beating-your-rule.md", tmp_path, monkeypatch)
    # A budget of steps gives the same result on a machine of any speed.
    printed = {x.split()[1]: run_command(x.replace("--time 2m", "--steps 250k")) for x in lines}
    assert "Ahead of the baseline" in printed["eval"]
    assert "No problems found" in printed["diagnose"]
    assert Path("month.png").exists()


@pytest.mark.end_to_end
def test_takes_an_env_from_check_to_export(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    pytest.importorskip("onnxruntime")
    lines = commands_of("tutorial.md", tmp_path, monkeypatch)

    printed = {line.split()[1]: run_command(line) for line in lines}

    assert "No problems found" in printed["check"]
    random_reward = float(re.search(r"mean reward of (\S+)", printed["check"])[1])
    trained_reward = float(re.search(r"mean (\S+),", printed["eval"])[1])
    assert trained_reward > random_reward + 2
    exported_reward = float(printed["examples/run_onnx.py"].split()[-1])
    assert exported_reward == pytest.approx(trained_reward, abs=1e-3)
    assert Path("report.html").exists()
    assert Path("runs/tuned/seed-12/network.svg").exists()
