import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.training.seeds.grid import parse_grid, points_of
from surefoot.training.trials import capacity

QUICK = {"steps": 300, "eval.every": 0, "eval.episodes": 2, "progress": False}
SCRIPT = """
import gymnasium as gym, pandas as pd, surefoot as sf
from surefoot.training.trials import capacity
capacity.usable_cores = lambda: 2

class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self, prices): self.prices = prices
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 1, self.prices.price[action], True, False, {}

class Mine(sf.QLearning): pass

runs = sf.sweep(Mine, Shop, 200, seeds=[0, 1], grid={"gamma": [0.5, 0.9]}, out="g", progress=False,
                env_kwargs={"prices": pd.DataFrame({"price": [1.0, 3.0]})}, baseline=lambda *_: 0)
print([run.best_score.baseline.difference for run in runs], sf.evaluate(runs[0].policy).mean)
print([method.label for method in sf.compare(runs).methods])
"""


@pytest.fixture(autouse=True)
def one_core(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 1)
    monkeypatch.chdir(tmp_path)


def sweep(grid, seeds=(0, 1), **settings):
    return sf.sweep("q-learning", "Taxi-v4", seeds=seeds, grid=grid, out="g", **QUICK | settings)


def labels(runs):
    return [group["name"] for group in sf.compare(runs, last=1).to_data()["groups"]]


def test_each_run_is_what_it_would_be_alone_and_a_grid_can_grow():
    first = sweep({"gamma": np.array([0.9])}, range(1))
    runs = sweep({"gamma": [0.5, 0.9]})
    order = [(run.config["algorithm"]["gamma"], run.config["seed"]) for run in runs]
    assert order == [(0.5, 0), (0.5, 1), (0.9, 0), (0.9, 1)]
    assert runs[2].folder == first[0].folder and runs[2].folder.as_posix() == "g/gamma=0.9/seed-0"
    alone = sf.train("q-learning", "Taxi-v4", gamma=0.5, seed=1, **QUICK)
    np.testing.assert_equal(runs[1].policy.q_table, alone.policy.q_table)
    assert [e.reward for e in runs[1].episodes] == [e.reward for e in alone.episodes] != []
    assert labels("g") == ["q-learning (gamma=0.5)", "q-learning (gamma=0.9)"]


def test_what_is_unfinished_is_finished():
    stopped = sweep({"gamma": [0.5]}, callback=lambda live: False, steps=3000)
    assert all(run.steps < 3000 for run in stopped)
    assert [run.steps for run in sweep({"gamma": [0.5]}, steps=3000)] == [3000, 3000]


def test_groups_are_told_apart_by_any_setting_of_the_grid():
    runs = sweep({"engine": ["jax", "native"]}, [0])
    assert labels(runs) == ["q-learning (engine=jax)", "q-learning (engine=native)"]


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"gamma": [0.9, 7]}, "gamma"),
        ({"gama": [0.9]}, "gamma"),
        ({"gamma": [0.9, 0.9]}, "twice"),
        ({"gamma": 0.9}, "list of values"),
        ({"gamma": []}, "list of values"),
        ({"seed": [1, 2]}, "--seeds"),
        ({"steps": [1, 2]}, "given twice"),
        ({"env": ["Taxi-v4"]}, "given twice"),
        ({"wrappers": [[], ["grey"]]}, "grey"),
        ({"gamma": range(10**12)}, "the most is 10,000"),
    ],
)
def test_a_bad_grid_leaves_nothing_behind(grid, words, tmp_path):
    with pytest.raises(sf.InputError, match=words):
        sweep(grid)
    assert not list(tmp_path.iterdir())


def test_values_may_be_lists_and_every_folder_name_is_safe():
    grid = parse_grid(["hidden=[8,8],[4]", "env.kwargs.file=../a, b"])
    assert grid == {"hidden": [[8, 8], [4]], "env.kwargs.file": ["../a", "b"]}
    names = list(points_of(grid, 1))
    assert len(set(names)) == 4 and not set("/\\[ ").intersection("".join(names))


def test_the_command_line_runs_a_grid_of_envs_and_resumes_it():
    command = "train q-learning --grid env=Taxi-v4,FrozenLake-v1 --steps 50 --out g --json"
    first, again = (json.loads(CliRunner().invoke(app, command.split()).stdout) for _ in range(2))
    folders = [run["run"] for run in first["runs"]]
    assert folders == ["g/env=Taxi-v4/seed-0", "g/env=FrozenLake-v1/seed-0"]
    assert (first["resumed_from"], again["resumed_from"]) == (None, 100)


@pytest.mark.end_to_end
def test_a_scripts_own_objects_reach_the_other_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stderr == ""
    scores, names = done.stdout.splitlines()
    assert scores == "[2.0, 2.0, 2.0, 2.0] 3.0"
    assert names == "['Mine (gamma=0.5)', 'Mine (gamma=0.9)']"
