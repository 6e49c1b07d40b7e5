"""The tutorial's commands work as they are written, and show what it says they will."""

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
PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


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


def mean_reward(printed):
    return float(re.search(r"mean (?:reward of )?([-\d.]+)", printed)[1])


def test_its_env_and_rule_are_the_examples():
    example = (ROOT / "examples/bakery.py").read_text("utf-8").splitlines()
    env, rule, _ = blocks("python")
    assert [line for line in (env + rule).splitlines() if line not in example] == []


@pytest.mark.end_to_end
def test_takes_a_simulator_to_an_exported_policy_that_beats_its_rule(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    pytest.importorskip("onnxruntime")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # A budget of steps gives the same result on a machine of any speed.
    commands = "".join(blocks("bash")).replace("--time 2m", "--steps 250k").splitlines()

    printed = [run_command(command) for command in commands]

    checked, rule, _, verdict, diagnosis, *_, comparison, _, exported, evaluated = printed
    assert checked.count("Warning:") == 3
    assert mean_reward(checked) == pytest.approx(3600, abs=50)
    assert mean_reward(rule) == pytest.approx(4850, abs=50)
    assert "Ahead of the baseline" in verdict
    assert Path("month.png").exists()
    assert "No problems found" in diagnosis
    assert "too few seeds" in comparison
    assert Path("report.html").exists()
    assert Path("runs/tuned/seed-12/network.svg").exists()
    assert float(exported.split()[-1]) == pytest.approx(mean_reward(evaluated), rel=1e-4)
    names = {}
    exec(blocks("python")[-1], names)
    assert 0 < names["loaves"][0] < 300
