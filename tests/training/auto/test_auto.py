import json
import logging
import time

import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.core.config.settings import parse_duration
from surefoot.settings.schema import EvalSettings
from surefoot.training.auto import shortlist
from surefoot.training.auto.arguments import algorithm_and_env
from surefoot.training.auto.race import judge
from surefoot.training.auto.recipes import Recipe
from surefoot.training.auto.trials import RecipeTrials
from surefoot.training.trials.scoring import TrialScore
from tests.support import Corridor, Wander, assert_same_runs, surefoot

STEPS = 13_000  # Room for two recipes.
SMALL = {"hidden": [8], "batch_size": 256, "progress": False}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "surefoot")
    monkeypatch.setattr(shortlist, "runs_at_once", lambda *_: 1)


class Long(Wander):
    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.length = 12
        return result


def race_of(folder):
    return json.loads((folder / "race.json").read_text())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90", 90), ("90s", 90), ("2m", 120), ("1.5h", 5400), ("2 min", 120)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["m", "2x", "5ms", "nan", "1e308h", "-1s", 0, True])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(sf.InputError, match="max_seconds"):
        sf.train("ppo", Corridor, max_seconds=text)


@pytest.mark.parametrize(
    ("given", "is_env"),
    [
        *((env, True) for env in (Corridor, Corridor(), lambda: 0, "CartPole", "Misspelt-v1")),
        *((env, True) for env in ("tests.support:Wander", "gymnax/Pendulum-v1")),
        *((name, False) for name in (sf.PPO, sf.PPO(), "ppo", "ppoo", "auto", "surefoot:DQN")),
    ],
)
def test_the_algorithm_may_be_left_out(given, is_env):
    assert algorithm_and_env(given, None) == ((None, given) if is_env else (given, None))


def test_the_first_recipe_keeps_its_place_unless_it_clearly_lost():
    noise = np.random.default_rng(0).normal(size=(2, 30))
    usual = 9 * noise[0]
    lucky, better = usual + 5 * (noise[1] - noise[1].mean()) + 0.8, usual + 0.5
    outcomes = {"failed": TrialScore(reason="NaN"), "usual": TrialScore(scores=usual.tolist())}
    outcomes["lucky"] = TrialScore(scores=lucky.tolist())
    assert lucky.mean() > better.mean()
    assert judge(outcomes, EvalSettings()) == ("usual", "no other was clearly better")
    outcomes["better"] = TrialScore(scores=better.tolist())
    assert judge(outcomes, EvalSettings())[0] == "better"
    assert judge(outcomes, EvalSettings(mode="min"))[0] == "usual"


def test_episodes_that_repeat_count_once_in_a_race():
    weeks = [0, 1, 2] * 10
    outcomes = {
        "usual": TrialScore(scores=[0.0] * 30, identities=weeks),
        "lucky": TrialScore(scores=[9.0, 9.0, -3.0] * 10, identities=weeks),
    }
    assert judge(outcomes, EvalSettings())[0] == "usual"


def test_the_winner_is_an_ordinary_run_that_its_settings_repeat(tmp_path, caplog):
    first, again = tmp_path / "first", tmp_path / "again"
    run = sf.train(Long, steps=STEPS, out=first, gae_lambda=0.8, **SMALL)
    race = race_of(first)
    assert list(race["outcomes"]) == ["ppo", "quick ppo"]
    assert run.config["steps"] == STEPS - sum(own["steps"] for own in race["outcomes"].values())
    assert run.config["algorithm"]["gae_lambda"] == 0.8
    assert "dqn is left out" in caplog.text and f"Chose {race['winner']}: " in caplog.text
    sf.train(env=Long, config=first / "config.json", out=again, progress=False)
    assert_same_runs(first, again)


def test_a_users_setting_is_kept_in_every_recipe(tmp_path):
    run = sf.train("auto", Long, STEPS, out=tmp_path, gamma=0.5, gae_lambda=0.8, **SMALL)
    assert not any("gamma" in name for name in race_of(tmp_path)["outcomes"])
    assert run.config["algorithm"]["gamma"] == 0.5
    with pytest.raises(sf.InputError, match="Did you mean 'gamma'"):
        sf.train("auto", Long, STEPS, gama=0.5)


def test_a_race_that_was_stopped_goes_on_to_the_same_end(tmp_path, monkeypatch):
    whole, broken, trained = tmp_path / "whole", tmp_path / "broken", []
    settings, env, run_trial = SMALL | {"gae_lambda": 0.8}, f"{__file__}:Long", RecipeTrials.run
    sf.train("auto", env, STEPS, out=whole, **settings)

    def interrupted_once(trials, recipe):
        trained.append((str(recipe), trials.launch.trust))
        if len(trained) == 2:
            raise KeyboardInterrupt
        return run_trial(trials, recipe)

    monkeypatch.setattr(RecipeTrials, "run", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sf.train("auto", env, STEPS, out=broken, **settings)
    with pytest.raises(sf.InputError, match="surefoot resume"):
        sf.train("auto", env, STEPS, out=broken, **settings)
    with pytest.raises(sf.InputError, match="--trust"):
        sf.resume(broken)
    sf.resume(broken, trust=True, progress=False)
    assert trained == [("ppo", False), ("quick ppo", False), ("quick ppo", True)]
    assert_same_runs(whole, broken)
    assert sf.train("auto", env, STEPS, out=broken, resume=True, **settings).resumed_from


def test_a_recipe_that_fails_drops_out(monkeypatch, caplog):
    reckless = Recipe("ppo", {"learning_rate": 1e30, "max_grad_norm": None})
    monkeypatch.setattr(shortlist, "recipes_for", lambda *_: [reckless, Recipe("ppo")])
    sf.train("auto", Long, STEPS, **SMALL)
    assert "dropped out. Training diverged" in caplog.text
    assert "Chose ppo: no other finished" in caplog.text


@pytest.mark.parametrize("fault", [lambda: {"reward": float("nan")}, lambda: 1 / 0])
def test_an_env_that_fails_stops_the_run(fault, caplog):
    made = []

    def make():
        made.append(in_training := len(made) >= 2)
        return Corridor(12, lambda env: in_training and env.total_steps > 9 and fault())

    with pytest.raises(sf.TrainingError, match="The env failed in the trial of ppo"):
        sf.train("auto", make, STEPS, **SMALL)
    assert "dropped out" not in caplog.text


class Rig(Corridor):
    is_open = False

    def __init__(self):
        super().__init__()
        assert not Rig.is_open
        Rig.is_open = True

    def close(self):
        Rig.is_open = False


class Slow(Corridor):
    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "name", "words"),
    [(Rig, "dqn", "only one"), (Corridor(), "dqn", "only one"), (Slow, "svg", "steps are slow")],
)
def test_where_steps_are_scarce_there_is_one_thrifty_recipe(env, name, words, caplog):
    run = sf.train("auto", env, 40, baseline="random", **SMALL)
    assert (run.config["algorithm"]["name"], run.steps) == (name, 40)
    assert words in caplog.text and "Racing" not in caplog.text
    assert run.best_score.baseline.mean == 11


@pytest.mark.parametrize("flags", [("--seeds", "0-1"), ("--load", "somewhere")])
def test_what_cannot_go_with_it_is_refused(flags, tmp_path):
    from typer.testing import CliRunner

    from surefoot.cli.main import app

    result = CliRunner().invoke(app, ["train", "auto", "CartPole-v1", *flags])
    assert result.exit_code == 2


@pytest.mark.end_to_end
def test_it_races_in_processes_from_the_command_line(tmp_path):
    flags = ("--steps", 30_000, "--baseline", "random", "--out", tmp_path, "--json")
    done = surefoot("train", "examples/bakery.py:BakeryEnv", *flags, "--set", "n_epochs=4")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["baseline"]["low"] > 0
    assert len([own for own in race_of(tmp_path)["outcomes"].values() if own["scores"]]) == 4
