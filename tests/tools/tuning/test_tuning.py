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
from surefoot.rollout.trials.runner import TrialRunner
from surefoot.tools.tuning.search import Search
from surefoot.tools.tuning.trials import Pruner
from surefoot.training.trials import capacity
from tests.support import Corridor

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
    monkeypatch.setattr(capacity, "usable_cores", lambda: 1)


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


class KilledError(BaseException):
    pass


def out_of_order(monkeypatch, kill_after=None):
    """Have three runs in hand at a time, and end the newest first. Gives those that were run."""
    ran = []

    def run(runner, jobs):
        running = []
        while True:
            while len(running) < 3 and (job := next(jobs, None)):
                running.append(job)
            if not running:
                return
            if len(ran) == kill_after:
                raise KilledError
            ran.append(str(job := running.pop()))
            yield job, runner._work(job)

    monkeypatch.setattr(TrialRunner, "run", run)
    return ran


def search(out, trials=13):
    sizes = {"trials": trials, "final_seeds": 1, "eval.episodes": 1}
    found = sf.tune("q-learning", "dial.py:Dial", 10, space=LEVEL, out=out, progress=False, **sizes)
    return found.to_data() | {"study": None, "config": None}


def test_the_order_in_which_trials_end_changes_nothing_even_across_a_kill(monkeypatch):
    in_order = search("in-order")
    assert {trial["outcome"] for trial in in_order["trials"]} == {"complete", "pruned"}
    before = out_of_order(monkeypatch, kill_after=15)
    with pytest.raises(KilledError):
        search("shuffled")
    after = out_of_order(monkeypatch)
    assert search("shuffled") == in_order
    assert before[0] == "trial 2 on seed 0"
    assert set(before).isdisjoint(after)


@pytest.mark.end_to_end
def test_two_cores_find_what_one_does_and_a_death_loses_no_trial(monkeypatch):
    alone = search("one")
    monkeypatch.setattr(capacity, "usable_cores", lambda: 2)
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT_STEP", "70")
        with pytest.raises(sf.TrainingError, match="exited with status 9"):
            search("two")
    assert search("two") == alone


def test_what_may_be_a_device_gets_one_trial_at_a_time(monkeypatch):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 2)
    assert Search("dqn", Corridor).runs_at_once() == 2
    assert Search("dqn", Corridor()).runs_at_once() == 1


def test_a_study_in_the_released_form_goes_on():
    first = tune(LEVEL, 2, "--out", "new")
    study = optuna.load_study(study_name="surefoot", storage="sqlite:///new/study.db")
    request = study.user_attrs["request"]
    del request["settings"]["network"]["flat_rows"], request["settings"]["device"]
    Path("old").mkdir()
    old = optuna.create_study(
        study_name="surefoot", storage="sqlite:///old/study.db", direction="maximize"
    )
    old.add_trials(study.trials)
    old.ask()  # The trial that a kill cut off.
    design = {key: request[key] for key in ("space", "trial_seeds")}
    old.set_user_attr("identity", request["settings"] | design)
    for name, key in {"chosen": "chosen", "used_preset": "used_preset", "code": "identity"}.items():
        old.set_user_attr(name, request[key])
    assert levels(tune(LEVEL, 3, "--out", "old"))[:2] == levels(first)
    assert "trial_seeds was 2" in invoke(LEVEL, 3, "--out", "old", "--trial-seeds", "1").stderr


@pytest.mark.end_to_end
def test_a_killed_search_ends_as_an_unbroken_one(monkeypatch):
    script = (
        "from surefoot.training.trials import capacity; capacity.usable_cores = lambda: 1;"
        "from surefoot.cli.main import main; main()"
    )
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT_STEP", "250")  # In the third trial.
        killed = subprocess.run([sys.executable, "-c", script, *command(LEVEL, 4)], check=False)
    assert killed.returncode == 9
    carried_on = invoke(LEVEL, 4)
    assert "after 2 trials" in carried_on.stderr
    assert levels(json.loads(carried_on.stdout)) == levels(tune(LEVEL, 4, "--out", "unbroken"))


def test_a_search_does_not_go_on_with_other_settings():
    tune(LEVEL, 1)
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
        ({"max_calls": [500, 600]}, "cannot be searched"),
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


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_a_trial_is_judged_on_its_latest_value(mode, sign):
    curves = [dict.fromkeys((1, 2, 3), sign * level) for level in (3, 4, 6, 7)]
    assert not Pruner(curves[:3], mode).is_behind(3, -99 * sign)
    pruner, peaks_then_collapses = Pruner(curves, mode), {1: 0, 2: 9, 3: 4.9}
    verdicts = [pruner.is_behind(look, sign * v) for look, v in peaks_then_collapses.items()]
    assert verdicts == [False, False, True]
    assert not pruner.is_behind(3, sign * 5)
    # An undecided trial could bring the median down to 4, but no further.
    wary = Pruner(curves, mode, undecided=1)
    assert [wary.is_behind(3, sign * value) for value in (4.9, 4, 3.9)] == [False, False, True]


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
    from surefoot.tools.tuning.studies import best_trial

    study = optuna.create_study(direction="maximize")
    for value, excess in ((9, 0.5), (5, 0.02), (4, 0)):
        facts = {"outcome": "complete", "excess": excess}
        study.add_trial(optuna.create_trial(value=value, user_attrs=facts))
    assert best_trial(study).value == 5


def test_a_search_says_once_how_its_log_was_read():
    Path("log.csv").write_text("obs,action\n0,1\n0,1\n,1\n0,0\n")
    Path("space.json").write_text(json.dumps({"learning_rate": [0.1, 0.01]}))
    sizes = "--trials 2 --steps 2 --trial-seeds 2 --final-seeds 1 --set eval.episodes=1"
    arguments = f"tune bc dial.py:Dial --space space.json --set data=log.csv {sizes}"
    result = CliRunner().invoke(app, arguments.split())
    assert (result.exit_code, result.stderr.count("Data: 3 steps")) == (0, 1)
