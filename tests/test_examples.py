"""The examples and the README's code work as they are written."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from tests.support import assert_same_runs, stop_after, train

pytestmark = pytest.mark.end_to_end
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def in_a_copy_of_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def run_command(line):
    result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:])
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("new_algorithm", 150),  # Random play scores about 22 on CartPole, and -35 on Homing.
        ("changed_trpo", 150),
        ("custom_network", 150),
        ("custom_jax_env", -4),
        ("goals", -25),  # It scores about -48 there.
    ],
)
def test_an_examples_command_learns(name, least):
    text = Path(f"examples/{name}.py").read_text("utf-8")
    command = re.search("^surefoot train .*", text, re.MULTILINE)[0]
    run_command(f"{command} --out run --set eval.every=0")
    assert json.loads(run_command("surefoot eval run --trust --episodes 5 --json"))["mean"] > least


def test_the_custom_env_passes_the_check_and_is_learned():
    env = "examples/custom_env.py:Docking"
    checked = run_command(f"surefoot check {env}")
    assert "No problems found" in checked
    run_command(f"surefoot train ppo {env} --steps 8000 --seed 10 --out run")
    trained = json.loads(run_command("surefoot eval run --trust --episodes 20 --json"))["mean"]
    assert trained > float(re.search(r"mean reward of (\S+)", checked)[1]) + 2


def test_a_changed_algorithm_keeps_the_presets():
    changed, original = (
        json.loads(run_command(f"surefoot config {name} CartPole-v1 --json"))["algorithm"]
        for name in ("examples/changed_trpo.py:CautiousTRPO", "trpo")
    )
    assert changed["max_kl"] == original["max_kl"] != sf.TRPO().max_kl


def test_the_new_algorithm_runs_in_the_host_loop_too():
    algorithm = "examples/new_algorithm.py:AWR"
    run = sf.train(algorithm, "examples/custom_env.py:Docking", 1024, progress=False)
    assert [row["step"] for row in run.statistics if "imitation" in row] == [512, 1024]


@pytest.mark.parametrize(("name", "least"), [("own_loop", 1), ("demo", 475)])
def test_a_script_learns(name, least, capsys):
    runpy.run_path(f"examples/{name}.py")
    assert float(re.search(r"Mean reward.*: (\S+)", capsys.readouterr().out)[1]) >= least


def test_a_log_becomes_a_policy_that_is_estimated_tested_explained_and_exported(capsys):
    pytest.importorskip("sklearn")
    runpy.run_path("examples/from_a_log.py")
    printed = capsys.readouterr().out
    for finding in ("so it would do better", "ahead at gloom=0", "Ahead of the baseline"):
        assert finding in printed
    assert int(re.search(r"It keeps (\d+)%", printed)[1]) >= 80
    written = {file.name for file in Path("runs/from-a-log").iterdir()}
    assert written >= {"log.csv", "rule.py", "explanation.html", "baker.c"}


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_curiosity_opens_a_lock_that_stays_shut_without_it(name):
    text = Path("examples/curiosity.py").read_text("utf-8")
    curious = re.search(f"^surefoot train .*Curious{name} .*", text, re.MULTILINE)[0]
    plain = curious.replace(f"examples/curiosity.py:Curious{name}", name.lower())
    for command, score in ((curious, 1), (plain, 0)):
        run_command(f"{command} --out run{score} --set eval.every=0")
        assert json.loads(run_command(f"surefoot eval run{score} --trust --json"))["mean"] == score


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_a_bonus_resumes_exactly(name, tmp_path):
    names = f"examples/curiosity.py:Curious{name}", "examples/curiosity.py:Lock"
    whole = train(*names, 8000, out=tmp_path / "a")
    assert whole.statistics[-1]["surprise"] < whole.statistics[0]["surprise"]
    assert train(*names, 8000, out=tmp_path / "b", on_episode=stop_after(100)).steps < 8000
    sf.resume(tmp_path / "b", trust=True, progress=False)
    assert_same_runs(tmp_path / "a", tmp_path / "b")


def test_mbpo_learns_its_models_and_resumes_exactly(tmp_path):
    names = "examples/mbpo.py:MBPO", "Pendulum-v1", 600
    small = {"learning_starts": 100, "gradient_steps": 1, "hidden": [16], "log": {"every": 100}}
    whole = train(*names, out=tmp_path / "a", **small)
    first, *_, last = (row["model_loss"] for row in whole.statistics if "model_loss" in row)
    assert last < first - 5  # A sum of the logs of five outputs' squared errors.
    assert train(*names, out=tmp_path / "b", on_episode=stop_after(2), **small).steps < 600
    sf.resume(tmp_path / "b", trust=True, progress=False)
    assert_same_runs(tmp_path / "a", tmp_path / "b")


def test_a_new_algorithm_corrects_a_rule_gently_and_keeps_its_own_defaults():
    Path("rule.py").write_text("def rule(observation, info): return [0.0]")
    command = "surefoot config examples/mbpo.py:MBPO Pendulum-v1 --set improve=rule.py:rule --json"
    config = json.loads(run_command(command))
    assert (config["algorithm"]["random_play"], config["network"]["log_std_init"]) == (False, -2)
    assert config["algorithm"]["learning_starts"] == 250


def test_a_curriculum_reaches_what_plain_training_does_not(capsys):
    runpy.run_path("examples/curriculum.py")
    assert capsys.readouterr().out.splitlines() == [
        "Without a curriculum: 0",
        "With a curriculum: 1",
    ]


def test_a_grid_ends_in_a_comparison_and_a_figure(capsys):
    runs = runpy.run_path("examples/grid.py")["runs"]
    assert [run.config["seed"] for run in runs] == [0, 1, 2] * 2
    assert "learning_rate=0.001" in capsys.readouterr().out
    assert Path("runs/rates/curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_manuals_limit_is_met():
    page = (ROOT / "docs/guidance/limits.md").read_text("utf-8")
    run_command(re.search("^surefoot train .*", page, re.MULTILINE)[0] + " --out run")
    result = json.loads(run_command("surefoot eval run --best --trust --episodes 300 --json"))
    assert result["limits"]["missed"]["mean"] < 1.2 * result["limits"]["missed"]["limit"]


def test_the_readmes_code_runs():
    page = (ROOT / "README.md").read_text("utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["result"].mean >= 475
    commands = re.findall("^surefoot .*", page, re.MULTILINE)
    assert commands
    for command in commands:
        run_command(command.replace("--time 2m", "--time 10s"))


def test_the_page_on_several_agents_works_as_it_is_written(capsys):
    page = (ROOT / "docs/envs/several-agents.md").read_text("utf-8")
    commands = [line for line in page.splitlines() if re.match("surefoot .*nim", line)]
    _, against_perfect_play, *_ = map(run_command, commands)
    scope = {"sf": sf}
    for code in re.findall("```python\n(.*?)```", page, re.DOTALL):
        exec(code, scope)

    # Half of the games are lost from the start, whoever plays them.
    assert 40 < float(re.search(r"wins ([\d.]+)%", against_perfect_play)[1]) < 60
    assert scope["env"].sticks == 0


def test_the_warehouse_is_learned_and_its_policy_serves_more_products():
    env, rule = "examples/warehouse.py:Warehouse", "examples/warehouse.py:rule"
    small = "--set env.kwargs.n_products=10 --set actions.ordered=true --set eval.every=0"
    run_command(f"surefoot train ppo {env} --steps 40k {small} --out run")
    more = f"--set env.kwargs.n_products=25 --baseline {rule} --episodes 10"
    result = json.loads(run_command(f"surefoot eval run --trust {more} --json"))
    assert result["mean"] > 0.9 * result["baseline"]["mean"] > 0
