"""`surefoot tune`, mostly with Q-learning, which compiles next to nothing."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import BUILT_IN
from surefoot.cli.main import app
from surefoot.tools.tuning.search_loop import best_trial, is_behind
from surefoot.tools.tuning.trials import Search

optuna = pytest.importorskip("optuna")

DIAL = '''
import os
import gymnasium as gym

class Dial(gym.Env):
    """Pays its `level` whatever is done, so that the best trial is known."""

    observation_space = action_space = gym.spaces.Discrete(2)
    steps_taken = 0

    def __init__(self, level=0.0):
        self.level = float(level)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        Dial.steps_taken += 1
        if str(Dial.steps_taken) == os.environ.get("DIE_AT_STEP"):
            os._exit(9)
        return 0, self.level, True, False, {"cost": 10 - self.level}
'''
LEVEL = {"kwargs.level": {"low": 0, "high": 1}}


@pytest.fixture(autouse=True)
def in_a_folder_with_the_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dial.py").write_text(DIAL)


def command(space, trials, *arguments):
    Path("space.json").write_text(json.dumps(space))
    sizes = f"--trials {trials} --steps 50 --final-seeds 2 --set eval.episodes=1 --json"
    return [*f"tune q-learning dial.py:Dial --space space.json {sizes}".split(), *arguments]


def invoke(space, trials, *arguments):
    return CliRunner().invoke(app, command(space, trials, *arguments))


def tune(space, trials, *arguments):
    result = invoke(space, trials, *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def levels(result):
    return [trial["settings"]["env.kwargs.level"] for trial in result["trials"]]


def test_finds_the_best_prunes_the_worst_and_writes_a_config():
    result = tune(LEVEL, 8)
    best = max(levels(result))
    assert result["best_params"] == {"env.kwargs.level": best}
    assert (result["fresh_seeds"], result["fresh_scores"]) == ([2, 3], [best, best])
    outcomes = {trial["outcome"]: trial["scores"] for trial in result["trials"]}
    assert (len(outcomes["complete"]), outcomes["pruned"]) == (2, [])
    assert json.loads(Path(result["config"]).read_text())["steps"] == 50
    assert sf.train(config=result["config"], progress=False).evals[-1]["mean"] == best


def test_minimises_a_measure():
    measured = ["--metric", "cost", "--minimize", "--set", "log.info.cost=sum"]
    result = tune(LEVEL, 3, *measured, "--trial-seeds", "1")
    assert result["best_score"] == pytest.approx(10 - max(levels(result)))


def test_scores_by_what_training_does_not_log():
    assert tune(LEVEL, 1, "--metric", "length")["best_score"] == 1
    result = invoke(LEVEL, 1, "--metric", "is_success", "--out", "other")
    assert (result.exit_code, "never held 'is_success'" in result.stderr) == (2, True)


def test_records_a_failed_trial_and_goes_on():
    result = tune({"kwargs.level": ["nan", 0.5]}, 6, "--trial-seeds", "1")
    failed = [trial for trial in result["trials"] if trial["outcome"] == "failed"]
    assert 0 < len(failed) == levels(result).count("nan")
    assert "NaN" in failed[0]["error"]
    assert (len(result["trials"]), result["best_score"]) == (6, 0.5)

    hopeless = invoke({"kwargs.level": ["nan"]}, 2, "--out", "other")
    assert (hopeless.exit_code, "No trial finished" in hopeless.stderr) == (1, True)


def test_a_killed_search_ends_as_an_unbroken_one(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT_STEP", "250")  # In the third trial.
        killed = subprocess.run([sys.executable, "-m", "surefoot", *command(LEVEL, 4)], check=False)
    assert killed.returncode == 9
    carried_on = invoke(LEVEL, 4)
    assert "after 2 trials" in carried_on.stderr
    assert levels(json.loads(carried_on.stdout)) == levels(tune(LEVEL, 4, "--out", "unbroken"))

    changed = invoke(LEVEL, 5, "--set", "gamma=0.5")
    assert (changed.exit_code, "algorithm.gamma was" in changed.stderr) == (2, True)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "bc"])  # It has no discount.
def test_each_usual_space_is_valid_and_leaves_fixed_settings_alone(name):
    assert "algorithm.gamma" in Search(name, None).space
    space = Search(name, None, fixed={"gamma": 0.9}).space
    assert "algorithm.learning_rate" in space
    assert "algorithm.gamma" not in space


def test_a_shown_space_reads_back_the_same(tmp_path):
    shown = CliRunner().invoke(app, ["tune", "ppo", "--show-space"]).stdout
    (tmp_path / "space.json").write_text(shown)
    assert Search("ppo", None, space="space.json").space == Search("ppo", None).space


def test_a_space_may_be_nested_and_knows_whole_numbers(tmp_path):
    text = "n_epochs: {low: 2, high: 9}\nnetwork:\n  hidden: [[8], [16, 16]]\n"
    (tmp_path / "space.yaml").write_text(text)
    trial = optuna.trial.FixedTrial({"algorithm.n_epochs": 3, "network.hidden": "[16, 16]"})
    space = Search("ppo", None, space="space.yaml").space
    drawn = [entry.draw(trial, key) for key, entry in space.items()]
    assert json.dumps(drawn) == "[3, [16, 16]]"


@pytest.mark.parametrize(
    ("space", "words"),
    [
        ({"learnig_rate": [0.1]}, "Did you mean 'learning_rate'"),
        ({"gamma": {"low": 0.5, "high": 2}}, "between 0 and 1"),
        ({"gamma": {"low": 0.9, "high": 0.5}}, "below 'high'"),
        ({"gamma": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"gamma": 0.9}, "list of choices"),
        ({"gamma": [0.9], "algorithm.gamma": [0.8]}, "twice"),
        ({"seed": [1, 2]}, "cannot be searched"),
        ({}, "nothing to search"),
    ],
)
def test_refuses_a_bad_space_before_any_trial(space, words, tmp_path):
    result = invoke(space, 1)
    assert result.exit_code == 2
    assert words in result.stderr
    assert not (tmp_path / "runs").exists()


def test_refuses_a_damaged_study(tmp_path):
    (tmp_path / "study.db").write_text("not a database" * 20)
    result = invoke(LEVEL, 1, "--out", ".")
    assert (result.exit_code, "Cannot open the study" in result.stderr) == (2, True)


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_trial_is_judged_on_its_latest_value(direction, sign):
    study = optuna.create_study(direction=direction)
    for level in (3, 4, 6, 7):
        assert not is_behind(study, 3, -99 * sign)
        looks, outcome = dict.fromkeys((1, 2, 3), sign * level), {"outcome": "complete"}
        study.add_trial(optuna.create_trial(value=0, intermediate_values=looks, user_attrs=outcome))
    peaks_then_collapses = {1: 0, 2: 9, 3: 4.9}
    verdicts = [is_behind(study, look, sign * v) for look, v in peaks_then_collapses.items()]
    assert verdicts == [False, False, True]
    assert not is_behind(study, 3, sign * 5)


def test_a_result_whose_study_is_gone_is_not_overwritten(caplog):
    best = Path(tune(LEVEL, 1, "--out", "search")["config"])
    Path("dial.py").write_text(f"{DIAL}# edited")
    tune(LEVEL, 1, "--out", "search")
    assert "the env has an edited file" in caplog.text
    found = best.read_bytes()
    Path("search/study.db").unlink()
    result = invoke({"gamma": [0.5]}, 1, "--out", "search")
    assert (result.exit_code, best.read_bytes()) == (2, found)
    assert "never overwritten" in result.stderr


def test_a_search_goes_on_with_its_own_settings_after_the_preset_is_retuned(monkeypatch):
    def search(trials, initial_value, *more):
        monkeypatch.setitem(tables_of("q-learning"), "Taxi-v4", {"initial_value": initial_value})
        sizes = f"--trials {trials} --steps 20 --trial-seeds 1 --final-seeds 1 --out search"
        quick = "--set eval.episodes=1 --set backend=gymnasium --set max_episode_steps=5"
        return CliRunner().invoke(app, [*f"tune q-learning Taxi-v4 {sizes} {quick}".split(), *more])

    assert search(1, 0.25).exit_code == search(2, 0.75).exit_code == 0
    assert json.loads(Path("search/best.json").read_text())["algorithm"]["initial_value"] == 0.25
    assert "initial_value was 0.25 and is now 0.0" in search(2, 0.75, "--no-preset").stderr


def test_a_success_that_is_only_reported_when_it_happens_is_zero_otherwise():
    Path("dial.py").write_text(
        DIAL.replace('{"cost": 10 - self.level}', '{"is_success": True} if self.level else {}')
    )
    result = tune({"kwargs.level": [0, 1]}, 4, "--metric", "is_success", "--trial-seeds", "1")
    assert {trial["score"] for trial in result["trials"]} == {0, 1}


def test_the_winner_keeps_the_limits():
    study = optuna.create_study(direction="maximize")
    for value, excess in ((9, 0.5), (5, 0.02), (4, 0)):
        facts = {"outcome": "complete", "excess": excess}
        study.add_trial(optuna.create_trial(value=value, user_attrs=facts))
    assert best_trial(study).value == 5
