"""Random play in a run that time or episodes end."""

from itertools import count
from types import SimpleNamespace

import pytest
from gymnasium import spaces

from surefoot.settings.resolving import resolve
from surefoot.training import training_envs
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from tests.support import Corridor


class Dial(Corridor):
    action_space = spaces.Box(-1, 1)


@pytest.mark.parametrize(
    ("length", "random_steps"),
    [
        ({"steps": 50_000}, 2000),
        ({"max_seconds": "1h"}, 2000),
        ({"max_seconds": 10}, 1000),
        ({"max_episodes": 100_000}, 2000),
        ({"max_episodes": 100, "max_seconds": "1h"}, 1000),
    ],
)
def test_a_long_run_plays_at_random_as_long_whatever_ends_it(length, random_steps):
    settings = resolve("sac", None, [length], env_is_object=True).settings
    assert settings.algorithm.learning_starts == random_steps


@pytest.mark.parametrize(("step_seconds", "random_steps"), [(0.001, 2000), (1.0, 1000)])
def test_a_slow_env_is_left_time_to_learn(step_seconds, random_steps, monkeypatch):
    monkeypatch.setattr(
        training_envs, "time", SimpleNamespace(perf_counter=count(0, step_seconds).__next__)
    )
    sources = [{"max_seconds": "1h", "eval.every": 0, "hidden": [4]}]
    with NewRun("sac", sources, Launch(env=Dial), True, None).built() as parts:
        assert parts.settings.algorithm.learning_starts == random_steps
