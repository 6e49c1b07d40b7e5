"""Telling one env, and one version of the user's code, from another."""

import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import surefoot as sf
from surefoot.settings.identity import identify, identity_changes
from surefoot.settings.resolving import resolve
from surefoot.tools.analysis.comparison import compare
from tests.support import Corridor
from tests.training.tabular import PAY, as_format_1, table, write_pay

SCRIPT = """
import gymnasium as gym
SEED, SIZE, made = {seed}, {size}, [0] * {seed}
class Maze(gym.Env):
    def step(self, action):
        made.append(self)
        return SIZE * {factor}
make = lambda: Maze()
"""


def identity(env, algorithm="ppo", **settings):
    name = env if isinstance(env, str) else None
    return identify(resolve(algorithm, name, [settings]).settings, None if name else env)


def lake(slippery):
    return lambda: gym.make("FrozenLake-v1", is_slippery=slippery)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lake, "other arguments"),
        (lambda flag: partial(Corridor, length=2 + flag), "other arguments"),
        (lambda flag: partial(Corridor, np.arange(9) * flag), "other arguments"),
        (lambda flag: Corridor(2 + flag), "other arguments"),
        (lambda flag: lake(flag)(), "other arguments"),
        (lambda flag: (lambda: Corridor(2)) if flag else (lambda: Corridor(3)), "other code"),
        (lambda flag: Corridor if flag else lake(flag), "is another"),
    ],
)
def test_another_factory_or_other_arguments_are_noticed(make, change):
    assert identity(make(True)) == identity(make(True))
    (said,) = identity_changes(identity(make(True)), identity(make(False)))
    assert change in said


def test_use_does_not_change_an_env():
    before = identity(env := Corridor())
    env.reset(seed=1)
    env.step(0)
    assert identity(env) == before


def test_in_a_script_only_the_definitions_and_what_they_read_count():
    def of_script(seed=0, size=4, factor=1):
        exec(SCRIPT.format(seed=seed, size=size, factor=factor), names := {"__name__": "__main__"})
        return identity(names["make"])

    assert of_script() == of_script(seed=1)
    assert of_script(size=5) != of_script() != of_script(factor=2)


@pytest.mark.parametrize("role", ["env", "wrappers", "algorithm", "network"])
def test_a_file_is_known_by_its_contents_and_those_of_its_neighbours(role, tmp_path, monkeypatch):
    text = f"{PAY}\nimport surefoot as sf\nfrom id_rules import RATE\n"
    text += "class Mine(sf.PPO): pass\nclass Net(sf.Network): pass\n"

    def of(folder, text, rate=1):
        name = write_pay(tmp_path / folder, text)
        (tmp_path / folder / "id_rules.py").write_text(f"RATE = {rate}")
        file, _, _ = name.rpartition(":")
        named = {
            "env": {"env": name},
            "wrappers": {"wrappers": [f"{file}:Twice"]},
            "algorithm": {"algorithm": f"{file}:Mine"},
            "network": {"network": f"{file}:Net"},
        }
        found = identity(**{"env": "CartPole-v1"} | named[role])
        del sys.modules["id_rules"]
        return found[f"{role}.files"]

    first = of("a", text)
    assert first == of("moved", text.replace("\n", "\r\n"))
    assert of("b", text + "# edited") != first != of("c", text, rate=2)


def test_an_id_that_the_user_registered_is_followed(monkeypatch):
    def of(length):
        spec = gym.envs.registration.EnvSpec("Mine-v0", "tests.support:Corridor", kwargs=length)
        monkeypatch.setitem(gym.registry, "Mine-v0", spec)
        return identity("Mine-v0")

    assert of({"length": 2}) != of({"length": 3})
    assert identity("CartPole-v1") == {"env.name": "CartPole-v1"}


def sizes(comparison):
    return sorted(len(cell.scores) for cell in comparison.cells)


def test_compare_keeps_factories_apart_and_resume_notices(tmp_path, caplog):
    for seed in range(4):
        table(lake(seed < 2), 20, seed=seed, out=tmp_path / f"{seed}", eval={"episodes": 1})
    result = compare(tmp_path)
    assert sizes(result) == [2, 2]
    assert any("may not face the same task" in note for note in result.notes)
    # Arguments that differ in every run are more likely a seed.
    result = compare([tmp_path / "1", tmp_path / "2"])
    assert sizes(result) == [2]
    assert any("pools runs that differ in the env's arguments" in note for note in result.notes)
    sf.resume(tmp_path / "0", 30, env=lake(False), progress=False)
    assert "the env has other arguments" in caplog.text
    assert any("resumed with other code, at step 20" in note for note in compare(tmp_path).notes)


def test_compare_parts_versions_of_a_file_but_not_its_copies_or_older_runs(tmp_path):
    runs = [tmp_path / "runs" / f"{seed}" for seed in range(3)]
    for seed, (folder, pay) in enumerate([("a", "1.0"), ("b", "1.0"), ("a", "2.0")]):
        name = write_pay(tmp_path / folder, PAY.replace("1.0", pay))
        table(name, 10, seed=seed, out=runs[seed], eval={"episodes": 1})
    result = compare(tmp_path / "runs")
    assert sizes(result) == [1, 2]
    assert all("env code" in method.label for method in result.methods)
    as_format_1(runs[0])
    assert sizes(compare([runs[0], runs[2]])) == [2]
