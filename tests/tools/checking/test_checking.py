"""`surefoot check` finds each fault, and only that one."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from surefoot.cli.main import app

ENVS = Path(__file__).with_name("faulty_envs.py")


def check(env, *arguments):
    return CliRunner().invoke(app, ["check", env, "--steps", "120", *arguments])


def check_own(name, **kwargs):
    result = check(f"{ENVS}:{name}", "--json", "--set", f"kwargs={json.dumps(kwargs)}")
    report = json.loads(result.stdout)
    return result, report, [f["topic"] for f in report["findings"] if f["level"] != "note"]


@pytest.mark.parametrize("name", ["Sound", "Unbounded", "Masked"])
def test_a_sound_env_passes(name):
    result, report, topics = check_own(name)
    assert (result.exit_code, topics, report["exact_resume"]) == (0, [], True)
    assert (report["steps"], report["episodes"]) == (120, 17)
    assert "dqn" in report["algorithms"]
    assert not {"sac", "q-learning"} & set(report["algorithms"])


@pytest.mark.parametrize(
    ("name", "kwargs", "topic"),
    [
        ("Sound", {"observation_scale": 2}, "outside-space"),
        ("Doubles", {}, "outside-space"),
        ("Unbounded", {"observation_scale": 1e4}, "observation-scale"),
        ("Sound", {"observation_scale": 1e-5}, "observation-scale"),
        ("Sound", {"reward_scale": 1e4}, "reward-scale"),
        ("Sound", {"reward_scale": 1e-5}, "reward-scale"),
        ("Sound", {"reward_scale": 0}, "sparse-reward"),
        ("Sound", {"thrust": 1000}, "action-scale"),
        ("Sound", {"thrust": "inf"}, "action-scale"),
        ("Sound", {"limit": None}, "time-limit"),
        ("Unseeded", {}, "unseeded"),
        ("Wearing", {}, "resume"),
        ("NoOptions", {}, "gymnasium"),
    ],
)
def test_warns_and_still_passes(name, kwargs, topic):
    result, report, topics = check_own(name, **kwargs)
    assert (result.exit_code, topics) == (0, [topic])
    assert report["exact_resume"] == (topic not in ("unseeded", "resume"))


@pytest.mark.parametrize(
    ("name", "topic", "words"),
    [
        ("OldStep", "old-api", "old Gym API"),
        ("OldReset", "old-api", "old Gym API"),
        ("NotFinite", "bad-value", "NaN or infinity (at step 5)"),
        ("Raising", "raised", "ZeroDivisionError: no friction"),
        ("Talking", "unusable", "TransformObservation"),
    ],
)
def test_fails_on_an_env_that_cannot_be_trained_on(name, topic, words):
    result, report, topics = check_own(name)
    assert (result.exit_code, topics, report["ok"]) == (2, [topic], False)
    assert words in result.stderr


def test_a_time_limit_from_the_settings_counts():
    arguments = ["--set", "kwargs.limit=null", "--set", "max_episode_steps=500"]
    assert "No problems found" in check(f"{ENVS}:Sound", *arguments).stdout


@pytest.mark.parametrize(("env", "fits"), [("Taxi-v4", "q-learning"), ("Pendulum-v1", "sac")])
def test_ends_with_the_speed_and_the_algorithms(env, fits):
    *earlier, speed, algorithms = check(env).stdout.splitlines()
    assert "No problems found." in earlier
    assert speed.endswith("steps/s")
    assert fits in algorithms


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("backend=compiled", "no compiled twin"),
        ("eval.env_kwargs.mass=1", "mass"),
        ("eval.video=true", "cannot be rendered"),
        ("algorithm=sac", "needs Box actions"),
    ],
)
def test_fails_on_whatever_train_would_refuse(setting, words):
    result = check(f"{ENVS}:Sound", "--set", setting)
    assert (result.exit_code, words in result.stderr) == (2, True)
