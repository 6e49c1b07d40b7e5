"""What may differ when a run resumes: its files' places, its code, the presets."""

import json
import shutil

import pytest

import surefoot as sf
from surefoot.algorithms.presets import tables_of
from surefoot.policy.evaluation.stored import evaluate_stored
from tests.support import Corridor, assert_same_runs, stop_after, tiny_ppo
from tests.training.tabular import PAY, as_format_1, contents, edit_json, table, write_pay

EDITS = {
    "algorithm.gamma": lambda config: config["algorithm"].update(gamma=0.1),
    "algorithm.epsilon": lambda config: config["algorithm"].update(epsilon=0.5),
    "algorithm.name": lambda config: config["algorithm"].pop("name"),
    "seed": lambda config: config.update(seed=4),
    "steps": lambda config: config.pop("steps"),
    "env.id": lambda config: config["env"].update(id="FrozenLake8x8-v1"),
    "env.kwargs.is_slippery": lambda config: config["env"]["kwargs"].update(is_slippery=False),
    "env.n_envs": lambda config: config["env"].update(n_envs=2),
    "env": lambda config: config.pop("env"),
    "colour": lambda config: config.update(colour=1),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return table(out=tmp_path_factory.mktemp("whole")).folder


@pytest.fixture(params=[1, 2], ids=["format-1", "format-2"])
def age(request):
    return as_format_1 if request.param == 1 else lambda run: None


@pytest.mark.parametrize("key", EDITS)
def test_an_edited_config_is_refused_by_the_key(key, age, whole, tmp_path):
    age(run := shutil.copytree(whole, tmp_path / "run"))
    edit_json(run / "config.json", EDITS[key])
    before = contents(run)
    with pytest.raises(sf.InputError, match=key):
        sf.resume(run)
    with pytest.raises(sf.InputError, match=key):
        table(out=run, resume=True)
    assert contents(run) == before


def test_what_a_flag_may_change_an_editor_may_too(age, whole, tmp_path):
    age(run := shutil.copytree(whole, tmp_path / "run"))
    edit_json(run / "config.json", lambda config: config.update(steps=150))
    assert sf.resume(run, progress=False).steps == 150


def test_train_with_resume_outlasts_a_retuned_preset(age, tmp_path, monkeypatch):
    command = {"preset": True, "initial_value": 0.5, "steps": 300}
    table(out=tmp_path / "a", **command)
    table(out=tmp_path / "b", on_episode=stop_after(5), **command)
    age(tmp_path / "b")
    retuned = {"gamma": 0.5, "epsilon": 0.3, "n_envs": 3, "kwargs": {"is_slippery": False}}
    monkeypatch.setitem(tables_of("q-learning"), "FrozenLake-v1", retuned)
    for changed in ({"initial_value": 0.6}, {"gamma": 0.5}, {"preset": False}):
        with pytest.raises(sf.InputError, match="settings have changed"):
            table(out=tmp_path / "b", resume=True, **command | changed)
    assert table(out=tmp_path / "b", resume=True, **command).resumed_from > 0
    assert_same_runs(tmp_path / "a", tmp_path / "b")


def test_train_with_resume_notices_a_choice_that_is_left_out_or_another_env(tmp_path):
    table(out=tmp_path, gamma=0.5, env_kwargs={"is_slippery": False})
    with pytest.raises(sf.InputError, match=r"started: algorithm.gamma was 0.5 and is now 0.99\."):
        table(out=tmp_path, resume=True, env_kwargs={"is_slippery": False})
    with pytest.raises(sf.InputError, match=r"env.id was 'FrozenLake-v1' and is now 'Taxi-v4'"):
        table("Taxi-v4", out=tmp_path, resume=True, gamma=0.5)


def test_moved_files_keep_their_arguments(tmp_path, caplog):
    old, run = write_pay(tmp_path / "a"), tmp_path / "run"
    table(old, 10, out=run, env_kwargs={"pay": 7}, wrappers=[old.replace(":Pay", ":Twice")])
    (tmp_path / "a").rename(tmp_path / "b")
    new, named = f"{tmp_path}/b/pay.py:Pay", {"wrappers": [f"{tmp_path}/b/pay.py:Twice"]}
    assert evaluate_stored(run, [named], env=new, best=False, trust=False).mean == 7
    assert table(new, 10, load=run, **named).episodes[-1].reward == 7
    assert sf.resume(run, 20, env=new, progress=False, **named).episodes[-1].reward == 7
    assert sf.resume(run, 30, trust=True, progress=False).config["env"]["id"] == new
    assert "changed" not in caplog.text
    assert "kwargs" not in caplog.text


def test_arguments_that_another_env_does_not_get_are_named(tmp_path, caplog):
    run = table(env_kwargs={"is_slippery": False}, out=tmp_path)
    assert run.policy.make_env("Taxi-v4").spec.id == "Taxi-v4"
    table(load=tmp_path)
    assert caplog.text.count("env.kwargs (is_slippery)") == 2


def test_an_edited_file_is_noticed_once_it_has_trained(tmp_path, caplog):
    name, run = write_pay(tmp_path), tmp_path / "run"
    table(name, 10, out=run)
    write_pay(tmp_path, PAY.replace("1.0", "2.0"))
    table(name, 10, load=run)
    assert "loaded policy was trained, the env has an edited file" in caplog.text
    for steps in (10, 20, 30):
        sf.resume(run, steps, trust=True, progress=False)
    assert caplog.text.count("last trained: the env has an edited file") == 2
    assert json.loads((run / "meta.json").read_text("utf-8"))["code_changed_at"] == [10]


def test_a_last_rollout_beyond_the_counter_is_refused_before_step_1(tmp_path):
    with pytest.raises(sf.InputError, match="would end at step 2,400,000,000"):
        tiny_ppo(Corridor, "2e9", n_steps=3e8, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
