"""Constructors get what was passed, at once and after the run has been stored."""

import datetime
import json
import pickle
from collections import OrderedDict, defaultdict
from decimal import Decimal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.settings import EnvSettings
from surefoot.policy.evaluation.stored import evaluate_stored
from tests.support import Corridor, tiny_ppo

DATA = {
    "goal": (3, 0),
    "costs": {5: 10, (0, 1): [(2,)], None: 1, "text": 2},
    "prices": np.array([[1.5, np.inf]], np.float32),
    "nothing": np.zeros((0, 3), np.uint8),
    "names": np.array(["a", "bc"]),
    "scalars": [np.float32(0.1), np.int64(2), np.True_, np.str_("x"), np.array(2.0)],
    "walls": {(1, 2), (0, 0)},
    "nested": {"inner": {"shape": (2,)}},
    "ordered": OrderedDict(b=1, a=2),
    "others": (Path("a/b"), Decimal("1.10"), datetime.date(2020, 1, 2), frozenset("a")),
    "plain": [1, {"a": None}, float("inf")],
}


def written(value):
    """With every type, and with sets in order."""
    return {key: repr(sorted(item) if type(item) is set else item) for key, item in value.items()}


def stored(settings):
    return json.loads(json.dumps(settings.to_data()))


class Taker(Corridor):
    got = []

    def __init__(self, **arguments):
        super().__init__()
        Taker.got.append(arguments)


class Passing(gym.Wrapper):
    def __init__(self, env, **arguments):
        super().__init__(env)
        Taker.got.append(arguments)


@pytest.fixture(autouse=True)
def got():
    Taker.got.clear()
    return Taker.got


def test_data_comes_back_with_its_types_and_is_stored_plainly():
    settings = EnvSettings.parse({"kwargs": DATA, "wrappers": ["grey", {Passing: DATA}]})
    data = stored(settings)
    assert (data["kwargs"]["goal"], data["kwargs"]["costs"]["5"]) == ([3, 0], 10)
    for again in (EnvSettings.parse(data), pickle.loads(pickle.dumps(settings))):
        assert again == settings and hash(again) == hash(settings)
        assert written(again.kwargs) == written(DATA)
        assert written(again.wrappers[1]) == written(settings.wrappers[1])
    assert "$types" not in stored(EnvSettings.parse({"kwargs": {"plain": DATA["plain"]}}))


@pytest.mark.parametrize(
    ("first", "edited", "expected"),
    [((3, 0), [4, 1], (4, 1)), (np.arange(2), [0.5, 1], [0.5, 1]), ((1,), "ab", "ab")],
)
def test_a_stored_type_never_changes_a_new_value(first, edited, expected):
    data = stored(EnvSettings.parse({"kwargs": {"value": first}}))
    data["kwargs"]["value"] = edited
    assert repr(EnvSettings.parse(data).kwargs["value"]) == repr(expected)


@pytest.mark.parametrize("kind", [["array", "O", [9]], ["U999999999"], 7, ["dict", 1, 2, 3, 4], []])
def test_a_damaged_type_leaves_the_plain_value(kind):
    data = {"kwargs": {"value": [1]}, "$types": {"kwargs": {"value": kind}, "id": 3}}
    assert EnvSettings.parse(data).kwargs == {"value": [1]}


def test_every_constructor_gets_what_was_passed(tmp_path, got):
    evaluation = {"every": 25, "episodes": 1, "env_kwargs": {"goal": (9, 9)}}
    wrappers = [{Passing: DATA}]
    run = tiny_ppo(Taker, 50, out=tmp_path, env_kwargs=DATA, wrappers=wrappers, eval=evaluation)
    expected = [written(DATA)] * 4 + [written(DATA | {"goal": (9, 9)}), written(DATA)]
    assert list(map(written, got)) == expected
    assert got[0]["prices"] is DATA["prices"]
    got.clear()
    sf.resume(tmp_path, 100, env=Taker, trust=True, progress=False)
    assert list(map(written, got)) == expected
    for policy in (run.policy, sf.load(tmp_path, trust=True)):
        got.clear()
        sf.evaluate(policy, Taker, 1, env_kwargs={"goal": (7,)})
        assert written(got[0]) == written(DATA | {"goal": (7,)})


def test_eval_keeps_the_evaluations_arguments_for_an_env_that_is_named_again(tmp_path):
    def lengths(env, **flags):
        return evaluate_stored(tmp_path, [flags], env=env, best=False, trust=False).lengths

    name = "tests.support:Corridor"
    tiny_ppo(name, 50, out=tmp_path, eval={"episodes": 1, "env_kwargs": {"length": 3}})
    assert (lengths(name), lengths(name, **{"env.kwargs.length": 4})) == ([3], [4])
    (tmp_path / "other.py").write_text("from tests.support import Corridor as Other")
    other = f"{tmp_path}/other.py:Other"
    assert (lengths(other), lengths(other, **{"eval.env_kwargs.length": 5})) == ([2], [5])


def test_objects_arrive_as_themselves(got):
    objects = {"counts": defaultdict(int), "space": gym.spaces.Dict(a=gym.spaces.Discrete(2))}
    objects |= {"shared": {}, "function": abs}
    tiny_ppo(Taker, 50, env_kwargs=objects)
    assert all(got[0][name] is value for name, value in objects.items())


def test_a_table_trains_and_the_stored_run_asks_for_it_again(tmp_path, got):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"close": [1.0, 2.0]})
    run = tiny_ppo(Taker, 50, out=tmp_path, env_kwargs={"table": table})
    sf.evaluate(run.policy, episodes=1)
    assert [arguments["table"] is table for arguments in got] == [True] * 3
    with pytest.raises(sf.InputError, match=r"'table' was <DataFrame.*env_kwargs="):
        sf.resume(tmp_path, 100, env=Taker)
    with pytest.raises(sf.InputError, match="'table' was <DataFrame"):
        sf.evaluate(sf.load(tmp_path), Taker)
    with pytest.raises(sf.InputError, match=r"env\.kwargs\.table"):
        sf.resume(tmp_path, 100, env=Taker, env_kwargs={"table": table * 2})
    again = {"table": table.copy()}
    assert sf.resume(tmp_path, 100, env=Taker, env_kwargs=again, progress=False).steps == 100
    assert sf.evaluate(sf.load(tmp_path), Taker, 1, env_kwargs=again).returns == [11]


def test_a_wrapper_takes_a_function_and_asks_for_it_again(tmp_path):
    wrappers = [{"TransformReward": {"func": lambda reward: -reward}}]
    env = tiny_ppo(Corridor, 50, out=tmp_path, wrappers=wrappers).policy.make_env()
    env.reset()
    assert env.step(0)[1] == -4
    with pytest.raises(sf.InputError, match=r"'func'.*wrappers="):
        sf.resume(tmp_path, 100, env=Corridor)
    assert sf.resume(tmp_path, 100, env=Corridor, wrappers=wrappers, progress=False).steps == 100


def test_what_an_env_does_to_an_argument_is_not_stored():
    settings = EnvSettings.parse({"kwargs": {"log": []}})
    settings.kwargs["log"].append(object())
    assert stored(settings)["kwargs"] == {"log": []}
