"""Limits: the costs, the multiplier, and what a run says of them."""

import json
from dataclasses import replace

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import surefoot as sf
from surefoot import kit
from surefoot.cli.main import app
from surefoot.kit.maths.moments import RunningMoments
from surefoot.learning.guidance.limits import Limit
from tests.algorithms.test_probes import FALLING
from tests.support import TINY_DQN, TINY_PPO, Corridor, Wander, assert_same_runs, stop_after, train


class Throttle(sf.JaxEnv):
    """More throttle pays more, and costs its square, a step later."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(0, 4, (1,))
    max_episode_steps = 2

    def reset(self, key):
        return sf.JaxStep(jnp.zeros(2), jnp.zeros(2), info={"heat": 0.0})

    def step(self, state, action, key):
        throttle, is_late = state
        after = jnp.array([action[0], 1.0])
        reward = jnp.where(is_late, 0, action[0])
        return sf.JaxStep(after, after, reward, is_late > 0, info={"heat": throttle**2})


def first_state_and_two_steps():
    state = {"running": jnp.zeros((2, 4)), "returns": RunningMoments.start((2,))}
    state |= {"recent": jnp.zeros(2), "integral": jnp.zeros(())}
    no = jnp.zeros((2, 1), bool)
    return state, kit.Batch(None, {}, None, {}, jnp.zeros((2, 1)), no, no, None, ~no)


@pytest.mark.parametrize(
    ("reduction", "costs", "measure"),
    [
        ("sum", [3, 0, 1, 5], 9),
        ("mean", [1, -2, -1, 3], 2.25),
        ("max", [3, 0, 0, 2], 5),
        ("min", [3, -3, 0, 0], 0),
        ("last", [3, 0, -2, 4], 5),
    ],
)
def test_costs_add_up_to_the_measure_across_segments(reduction, costs, measure):
    limit, found = Limit("cost", 2.0, reduction, 0), []
    state, blank = first_state_and_two_steps()
    no = blank.truncated
    for values, ends in (([3, np.nan], no), ([1, 5], no.at[1].set(True))):
        batch = replace(blank, signals=jnp.array(values, "float32")[:, None, None], truncated=ends)
        state, batch = limit.take_in(state, batch, 1, 0.9, kit.Clock(0, 0, 1000))
        found += batch.signals.ravel().tolist()
    assert found == pytest.approx(costs)
    assert state["recent"].tolist() == pytest.approx([measure, 1])
    assert not state["running"].any()
    assert np.sign(state["integral"]) == np.sign(measure - 2)


def test_the_multiplier_moves_as_fast_when_episodes_end_the_run_as_when_steps_do():
    state, batch = first_state_and_two_steps()
    batch = replace(batch, signals=jnp.full((2, 1, 1), 5.0), truncated=batch.valid)
    by_steps, by_episodes = (
        Limit("cost", 2.0, "sum", 0).take_in(state, batch, 0, 0.9, clock)[0]["integral"]
        for clock in (kit.Clock(100, 10, 50_000.0), kit.Clock(100, 10, total_episodes=5000.0))
    )
    assert by_episodes == pytest.approx(by_steps) and by_steps > 0


class Shop(sf.JaxEnv):
    """One choice: to earn 1, to add 1 to `fuel` or to `wear`, or to do nothing."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(4)

    def reset(self, key):
        return sf.JaxStep(jnp.zeros(1), jnp.zeros(1), info={"fuel": 0.0, "wear": 0.0})

    def step(self, state, action, key):
        earned, fuel, wear = (1.0 * (action == choice) for choice in range(3))
        return sf.JaxStep(state, state, earned, True, info={"fuel": fuel, "wear": wear})


class ReadsPrices(sf.PPO):
    def update(self, state, batch, key, clock):
        choices = batch.action.choices[..., 0]
        earned, fuel, wear, nothing = (
            jnp.where(choices == choice, batch.reward, -jnp.inf).max() for choice in range(4)
        )
        paid = {"fuel": nothing - fuel, "wear": nothing - wear}
        return kit.Update(state, {key: cost / (earned - nothing) for key, cost in paid.items()})


def test_each_of_two_limits_logs_the_price_that_is_paid():
    limits = {"fuel": 0.01, "wear": 0.02}
    last = train(ReadsPrices, Shop(), 512, limits=limits, n_envs=2, n_steps=64).statistics[-1]
    for key in limits:
        assert last[f"{key}_multiplier"] > 1
        assert last[key] == pytest.approx(last[f"{key}_multiplier"], rel=1e-3)


# A relu critic peaks at a kink, where its actor stays put over a whole range of multipliers.
SMOOTH_SAC = {
    "activation": "tanh",
    "batch_size": 32,
    "train_freq": 4,
    "learning_rate": FALLING,
    "ent_coef": 0.002,
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"n_steps": 32, "n_epochs": 4, "learning_rate": FALLING}),
        pytest.param("trpo", {"n_steps": 32}, marks=pytest.mark.end_to_end),
        pytest.param("sac", SMOOTH_SAC, marks=pytest.mark.end_to_end),
    ],
)
def test_it_settles_on_the_limit_at_the_multiplier_that_theory_gives(name, settings):
    """The most of a, with a² at most 1, is at a = 1, where the multiplier is 1 / 2a."""
    run = train(name, Throttle(), 60_000, limits={"heat": 1}, hidden=[16], gamma=1.0, **settings)
    heat = [episode.info["heat"] for episode in run.episodes[-5000:]]
    assert np.mean(heat) == pytest.approx(1, abs=0.15)
    multipliers = [row["heat_multiplier"] for row in run.statistics if row["step"] > 40_000]
    assert np.mean(multipliers) == pytest.approx(0.5, rel=0.35)


@pytest.mark.end_to_end
def test_a_limit_that_does_not_bind_costs_nothing():
    settings = {
        "n_steps": 32,
        "n_epochs": 4,
        "learning_rate": FALLING,
        "hidden": [16],
        "gamma": 1.0,
    }
    run = train("ppo", Throttle(), 20_000, limits={"heat": 100}, **settings)
    assert run.policy.act(np.zeros(2)) == pytest.approx([4], abs=0.05)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", TINY_PPO),
        ("dqn", TINY_DQN | {"n_steps": 2, "log.every": 50}),
        pytest.param("ppo", TINY_PPO | {"workers": 2}, marks=pytest.mark.end_to_end),
    ],
)
def test_it_resumes_exactly(name, settings, tmp_path):
    settings = settings | {"limits": {"cost": 10}, "eval": {"every": 100, "episodes": 2}}
    whole = train(name, Wander, 400, out=tmp_path / "a", **settings)
    train(name, Wander, 400, out=tmp_path / "b", on_episode=stop_after(20), **settings)
    assert 0 < sf.resume(tmp_path / "b", env=Wander, progress=False).resumed_from < 400
    assert_same_runs(tmp_path / "a", tmp_path / "b")
    assert whole.statistics[-1]["cost_multiplier"] > whole.statistics[1]["cost_multiplier"]


class Scripted(gym.Wrapper):
    """Each evaluation, of one episode, gets the next reward and cost."""

    def __init__(self, script):
        super().__init__(Corridor(length=1))
        self.script = iter(script)

    def step(self, action):
        observation, _, *flags, _ = self.env.step(action)
        reward, cost = next(self.script)
        return observation, reward, *flags, {"cost": cost}


@pytest.mark.parametrize(
    ("script", "best"),
    [([(9, 5), (1, 2), (2, 2), (8, 3)], 150), ([(9, 5), (1, 3), (2, 4), (8, 6)], 100)],
)
def test_the_best_policy_is_the_best_that_meets_them_or_else_the_nearest(script, best, monkeypatch):
    monkeypatch.setattr("surefoot.runs.logs.limits.Standing.is_clear", True)
    evaluation = {"every": 50, "episodes": 1, "final_episodes": 0}
    options = {"limits": {"cost": 2}, "eval": evaluation, "eval_env": Scripted(script)}
    run = train("ppo", Wander, 200, **TINY_PPO, **options)
    assert run.best_policy.steps == best
    assert ("unmet-limits" in [finding.kind for finding in sf.diagnose(run)]) == (best == 100)


def test_a_run_that_never_meets_a_limit_says_so_everywhere(tmp_path, capsys):
    options = {"limits": {"cost": 2}, "eval": {"every": 50, "episodes": 2}, "progress": True}
    train("ppo", "tests.support:Corridor", 100, out=tmp_path / "run", **TINY_PPO, **options)
    said = capsys.readouterr().err
    assert "Evaluation at step 50: reward 11 ± 0, cost 3 (over its limit of 2)" in said
    assert "(best 11), cost 3 (over its limit of 2)" in said
    assert "It does not meet the limit on cost." in said
    assert "No evaluation met the limits" in said

    def printed(*arguments):
        return CliRunner().invoke(app, [arguments[0], str(tmp_path / "run"), *arguments[1:]]).stdout

    assert "cost 3 (over its limit of 2)" in printed("eval", "--trust")
    limits = json.loads(printed("eval", "--trust", "--json"))["limits"]
    assert limits == {"cost": {"mean": 3, "limit": 2, "met": False}}
    printed("compare", "--out", str(tmp_path / "report.html"))
    assert "<td>cost</td><td>3</td><td>2</td><td>no</td>" in (tmp_path / "report.html").read_text()


def test_a_key_that_the_env_never_gives_is_named(caplog):
    train("ppo", Wander, 100, limits={"leaks": 10}, **TINY_PPO)
    assert "limits names 'leaks', which the env's info never held" in caplog.text
