"""Evaluation's envs never get in training's way."""

import numpy as np
import pytest

import surefoot as sf
from tests.support import Corridor, read_csv, tiny_ppo


class Rig(Corridor):
    """Only one can be open."""

    is_open, refusals = False, 0

    def __init__(self, length=2):
        if Rig.is_open:
            Rig.refusals += 1
            raise OSError("the port is in use")
        super().__init__(int(length))
        Rig.is_open = True

    def close(self):
        Rig.is_open = False


@pytest.fixture(autouse=True)
def free_rig():
    Rig.is_open, Rig.refusals = False, 0


def on_one_env(env, steps=50, **settings):
    return tiny_ppo(env, steps, n_envs=1, **({"eval": {}} | settings))


def test_no_second_copy_is_made_for_an_evaluation_at_the_end(tmp_path, caplog):
    run = on_one_env(Rig, out=tmp_path)
    assert [(row["step"], row["mean"]) for row in run.evals] == [(50, 11)]
    assert (Rig.refusals, Rig.is_open, caplog.messages) == (0, False, [])
    assert len(sf.resume(tmp_path, 100, env=Rig, progress=False).evals) == 2


def test_an_env_that_cannot_be_closed_is_itself_evaluated_at_the_end(monkeypatch):
    monkeypatch.delattr(Rig, "close")
    assert on_one_env(Rig).evals[0]["mean"] == 11
    Rig.is_open = False
    report = sf.check(Rig, steps=10)
    assert (report.errors, "n_envs=1" in report.to_text()) == ([], True)


def test_an_env_whose_close_frees_nothing_is_saved_and_told_why(tmp_path, monkeypatch):
    monkeypatch.setattr(Rig, "close", lambda env: None)
    with pytest.raises(sf.InputError, match=r"close\(\).*eval\.every"):
        on_one_env(Rig, out=tmp_path)
    assert sf.load(tmp_path).steps == 50
    for every, n_errors in ((100_000, 1), (0, 0)):
        Rig.is_open = False
        assert len(sf.check(Rig, 10, config={"eval.every": every}).errors) == n_errors


def test_a_function_or_other_arguments_wait_until_the_end_too():
    assert on_one_env(lambda: Rig()).evals[0]["mean"] == 11
    assert on_one_env(Rig, eval={"env_kwargs": {"length": 3}}).evals[0]["mean"] == 18


def test_a_long_run_falls_back_on_the_end_and_says_so(caplog):
    run = on_one_env(Rig, None, max_episodes=20)
    assert [row["step"] for row in run.evals] == [40]
    assert "port is in use), so the policy is evaluated only at the end" in caplog.text


def test_a_run_that_fell_back_on_the_end_can_be_resumed_for_longer(tmp_path):
    on_one_env(Rig, out=tmp_path, eval={"every": 10})  # The usual fifth of its steps.
    run = sf.resume(tmp_path, 100, env=Rig, progress=False)
    assert [row["step"] for row in run.evals] == [50, 100]


@pytest.mark.parametrize("settings", [{"n_envs": 2}, {"n_envs": 1, "eval": {"every": 25}}])
def test_a_second_copy_that_was_asked_for_names_both_settings(settings, tmp_path):
    words = r"port is in use.*n_envs=1.*eval\.every"
    with pytest.raises(sf.InputError, match=words):
        tiny_ppo(Rig, out=tmp_path / "run", **settings)
    assert not (Rig.is_open or (tmp_path / "run").exists())
    (error,) = sf.check(Rig, 10, config=settings).errors
    assert "eval.every" in error.message


def test_check_says_that_an_env_can_exist_only_once():
    report = sf.check(Rig, steps=10)
    assert (report.errors, report.exact_resume, Rig.is_open) == ([], True, False)
    assert "n_envs=1" in report.to_text() and "env.restore=true" in report.to_text()


def test_bad_arguments_for_evaluation_are_found_before_training():
    with pytest.raises(ValueError, match="invalid literal"):
        on_one_env(
            lambda length=2: Corridor(int(length)),
            eval={"env_kwargs": {"length": "long"}},
            on_episode=pytest.fail,
        )


@pytest.mark.parametrize("every", [25, 100_000])
def test_a_factory_of_one_env_counts_as_that_env(every, caplog):
    env = Rig(7)
    run = on_one_env(lambda: env, eval={"every": every})
    assert ({episode.length for episode in run.episodes}, run.evals) == ({7}, [])
    assert (env.total_steps, Rig.is_open) == (50, True)
    assert "evaluation is off" in caplog.text
    with pytest.raises(sf.InputError, match="eval_env is the training env"):
        on_one_env(env, eval_env=lambda: env)


def test_evaluation_shares_no_generator_or_data_with_training():
    def env(generator, stock):
        return Corridor(
            5, lambda env: stock.append(1) or {"reward": generator.random() * len(stock)}
        )

    def run(every):
        arguments = {"generator": np.random.default_rng(0), "stock": []}
        return on_one_env(env, 75, env_kwargs=arguments, eval={"every": every, "episodes": 1})

    assert run(25).statistics == run(0).statistics


def test_an_episode_that_evaluation_cuts_is_marked_and_said_to_be(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("surefoot.policy.evaluation.scorer.DEFAULT_EVAL_CAP", 10)
    policy = on_one_env(lambda: Corridor(12), out=tmp_path, eval={"every": 25}).policy
    assert [row["cut_short"] for row in read_csv(tmp_path / "evals.csv")] == ["1.0"] * 2
    (warning,) = caplog.messages
    assert "cut 10 of 10 episodes" in warning and "eval.max_episode_steps" in warning
    sizes = iter([12, 10])
    result = sf.evaluate(policy, lambda: Corridor(next(sizes)), 2, n_envs=2)
    assert (result.info["cut_short"], "1 cut short" in repr(result)) == (0.5, True)
    result = sf.evaluate(policy, episodes=1, max_episode_steps=99)
    assert (result.lengths, "cut_short" in result.info) == ([12], False)
