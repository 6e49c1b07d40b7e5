"""Estimates from a log, held against values that are known."""

import json
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.settings import EnvSettings
from surefoot.kit import Spaces
from surefoot.learning.datasets.from_table import read_log
from surefoot.policy.estimation import model, networks
from surefoot.policy.estimation.estimator import Estimator
from surefoot.policy.estimation.log import Steps
from surefoot.policy.evaluation.api import RuleWithEnv
from surefoot.settings.data import DataSettings, LogInMemory
from tests.games import Nim, one_stick
from tests.support import tiny_ppo, train

HERE = Path(__file__).resolve()


@pytest.fixture(autouse=True)
def small_fits(monkeypatch):
    monkeypatch.setattr(networks, "_MOST_STEPS", 400)
    monkeypatch.setattr(model, "_STEPS_PLAYED", 600)


class Ladder(gym.Env):
    """Climbing pays nothing, and resting pays the rung. Its ten steps are not observed."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)
    ends_for_good = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.time = 0
        return 0, {}

    def step(self, action):
        reward = 0 if action else self.rung + self.np_random.normal(0, 0.1)
        self.rung, self.time = min(self.rung + action, 2), self.time + 1
        is_over = self.time == 10
        return self.rung, reward, is_over and self.ends_for_good, is_over, {}


class EndingLadder(Ladder):
    ends_for_good = True


class Slope(gym.Env):
    """Each step pays 1, and a step down ends the episode. The first choice is masked at random."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def observe(self):
        is_free = self.np_random.random() < 0.8
        return np.float32([is_free]), {"action_mask": np.int8([is_free, 1, 1, 1])}

    def step(self, action):
        observation, info = self.observe()
        self.time += 1
        return observation, 1.0 + action[1], bool(action[0]), self.time == 12, info


class Tank(gym.Env):
    """The level follows the valve, and should be 1."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += 0.5 * (action[0] - self.level) + self.np_random.normal(0, 0.1)
        self.time += 1
        return np.float32([self.level]), 2 - abs(self.level - 1), False, self.time == 20, {}


class TankSpaces(gym.Env):
    observation_space, action_space = Tank.observation_space, Tank.action_space


def halfway(rung, info):
    return int(rung < 1)


def to_the_top(rung, info):
    return int(rung < 2)


def stay_up(observation, info):
    return [int(not info["action_mask"][0]), 1]


def shut(level, info):
    return np.float32([0])


def steer(level, info):
    return np.clip(1.5 - 0.5 * level, -2, 2)


class Easing:
    """Opens the valve a little more at each step."""

    def reset(self):
        self.valve = 0.0

    def __call__(self, level, info):
        self.valve = min(self.valve + 0.2, 1.0)
        return [self.valve]


@cache
def log_of(make_env, rule, exploring, episodes=200):
    """Without final observations, as most logs are."""
    env, random, rows = make_env(), np.random.default_rng(0), []
    env.action_space.seed(0)
    for episode in range(episodes):
        (seen, info), is_over = env.reset(seed=episode), False
        while not is_over:
            action, row = rule(seen, info), {"episode": episode, "observation": seen}
            mask = info.get("action_mask")
            if random.random() < exploring:
                action = env.action_space.sample(None if mask is None else (mask[:2], mask[2:]))
            seen, reward, terminated, truncated, info = env.step(action)
            row |= {} if mask is None else {"action_mask": mask}
            rows.append(row | {"action": action, "reward": reward, "terminated": terminated})
            is_over = terminated or truncated
    return pd.DataFrame(rows)


@cache
def tank_estimator(exploring):
    pair, log = Spaces(Tank.observation_space, Tank.action_space), log_of(Tank, shut, exploring)
    held = LogInMemory(log)
    return Estimator(Steps.of(read_log(DataSettings(source=held), pair, True)), pair, 0)


def assert_finds(estimate, truth, share=0.05):
    assert estimate.reason is None
    assert estimate.low <= truth <= estimate.high
    assert estimate.mean == pytest.approx(truth, rel=share)
    assert not estimate.low <= estimate.logged <= estimate.high


@pytest.mark.parametrize("env", [Ladder, EndingLadder])
def test_a_delayed_reward_is_counted_up_to_a_time_limit_that_is_not_observed(env):
    assert_finds(sf.evaluate(to_the_top, env, data=log_of(env, halfway, 0.3)).estimate, 16)


def test_masks_and_terminations_count():
    log = log_of(Slope, stay_up, 0.4, episodes=1000)
    assert_finds(sf.evaluate(stay_up, Slope, data=log).estimate, 10 * (1 - 0.8**12), share=0.08)


def test_random_play_is_valued():
    truth = sf.evaluate("random", Ladder, 2000).mean
    estimate = sf.evaluate("random", Ladder, data=log_of(Ladder, to_the_top, 0.6)).estimate
    assert_finds(estimate, truth, share=0.1)


@pytest.mark.parametrize("rule", [steer, Easing()])
def test_amounts_are_valued_also_with_a_memory(rule):
    estimate = tank_estimator(0.6).estimate(Rule(rule), greedy=True)
    assert_finds(estimate, sf.evaluate(rule, Tank, 100).mean)


def test_a_rule_that_never_explores_gets_the_mean_of_its_own_log():
    log = log_of(Tank, shut, 0)
    result = sf.evaluate(shut, TankSpaces, data=log)
    returns = log.groupby("episode").reward.sum()
    assert result.mean == result.estimate.logged == pytest.approx(returns.mean())
    assert result.estimate.high - result.mean == pytest.approx(1.972 * returns.sem(), rel=0.01)
    assert result.estimate.covered == 1


def test_other_amounts_than_a_fixed_rule_gave_are_declined():
    estimate = tank_estimator(0).estimate(Rule(steer), greedy=True)
    assert (estimate.mean, estimate.low, estimate.high, estimate.covered) == (None, None, None, 0)
    assert "never took" in str(estimate)


def test_one_untried_step_that_leads_out_of_the_log_is_declined():
    """The log rests on the first rung for nine steps of ten, and the policy never gets there."""
    result = sf.evaluate(lambda rung, info: 0, Ladder, data=log_of(Ladder, halfway, 0))
    assert result.estimate.covered == pytest.approx(0.9)
    assert result.estimate.mean is None
    assert np.isnan(result.mean)


def test_a_rule_is_shown_the_joint_mask_of_a_log():
    flags = np.eye(4)[np.arange(400) % 4].reshape(400, 2, 2)
    log = {"observations": np.ones((400, 1)), "actions": np.argwhere(flags)[:, 1:]}
    log |= {f"joint_mask.{i}.{j}": flags[:, i, j] for i, j in np.ndindex(2, 2)}
    log |= {"rewards": np.ones(400), "episode": np.arange(400) // 10}
    rule = lambda _, info: np.argwhere(info["joint_mask"])[0]  # noqa: E731
    assert sf.evaluate(rule, Slope, data=log).mean == 10


def test_a_gap_does_not_make_two_episodes_of_one():
    log = log_of(Tank, shut, 0).copy()
    log.loc[10::200, "reward"] = np.nan
    estimate = sf.evaluate(shut, Tank, data=log).estimate
    assert estimate.logged == pytest.approx(log.reward.sum() / 200)


@pytest.mark.end_to_end
def test_rewards_that_gaps_have_lost_widen_the_interval_of_the_logs_own_rule():
    log = log_of(Tank, shut, 0).assign(reward=1.0)
    whole = sf.evaluate(shut, Tank, data=log).estimate
    log.loc[3::7, "reward"] = np.nan
    estimate = sf.evaluate(shut, Tank, data=log).estimate
    assert estimate.mean < whole.mean < estimate.high


def test_one_long_episode_is_valued_as_a_whole():
    class Endless(Tank):
        def step(self, action):
            return *super().step(action)[:3], self.time == 4000, {}

    estimate = sf.evaluate(steer, Tank, data=log_of(Endless, shut, 0.6, episodes=1)).estimate
    assert_finds(estimate, sf.evaluate(steer, Endless, 1).mean)


@pytest.mark.parametrize(("episodes", "length"), [(1, 1000), (6, 300)])
def test_a_rule_that_runs_a_stock_down_past_the_log_is_declined(episodes, length):
    """The log never runs out, so it cannot show what that costs."""
    random, rows = np.random.default_rng(1), []
    for episode in range(episodes):
        stock = 50.0
        for _ in range(length):
            order, sold = 5 + (50 - stock) / 50 + random.uniform(-3, 3), random.uniform(3, 7)
            rows.append((episode, stock, order, 3 * sold - order))
            stock += order - sold
    log = pd.DataFrame(rows, columns=["episode", "observation", "action", "reward"])
    pair = spaces.Box(0, 1000, (1,)), spaces.Box(0, 10, (1,))
    estimate = sf.evaluate(lambda *_: [4.5], pair, data=log).estimate
    assert estimate.mean is None and "hardly ever went" in estimate.reason


def test_steps_that_differ_in_length_are_declined():
    pair = Spaces(Tank.observation_space, Tank.action_space)
    held = LogInMemory(log_of(Tank, shut, 0.6))
    log = read_log(DataSettings(source=held), pair, True)
    rule = RuleWithEnv(steer, env=EnvSettings(step_time="days"))
    estimate = Estimator(Steps.of(log), pair, 0).estimate(rule, greedy=True)
    assert estimate.mean is None and "env.step_time" in estimate.reason


def test_a_short_log_and_pictures_are_declined():
    assert "too short" in str(sf.evaluate(shut, Tank, data=log_of(Tank, shut, 0.5, episodes=3)))
    pair = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Discrete(2)
    log = {"observations": np.zeros((9, 16, 16, 3)), "actions": [0] * 9, "rewards": [1.0] * 9}
    assert "pictures" in sf.evaluate("random", pair, data=log).estimate.reason


@pytest.mark.parametrize("rule", [lambda _, i: [i["gain"]], lambda _, i: [i.get("gain", 0)]])
def test_a_rule_that_reads_more_than_the_log_has_is_refused(rule):
    with pytest.raises(sf.InputError, match=r"reads info\['gain'\]"):
        sf.evaluate(rule, Tank, data=log_of(Tank, shut, 0))


def test_what_makes_no_sense_with_a_log_is_refused():
    log = log_of(Tank, shut, 0)
    with pytest.raises(sf.InputError, match="takes no baseline"):
        sf.evaluate(shut, Tank, data=log, baseline=steer)
    with pytest.raises(sf.InputError, match="must be a log"):
        sf.evaluate(shut, Tank, data="random")
    with pytest.raises(sf.InputError, match="one agent"):
        sf.evaluate(one_stick, Nim, data=log)


def test_a_policy_that_improves_a_rule_is_valued_with_that_rule():
    policy = tiny_ppo(Tank, improve=shut, eval={"every": 0}, learning_rate=0).policy
    estimate = sf.evaluate(policy, data=log_of(Tank, shut, 0)).estimate
    assert estimate.mean == estimate.logged


def test_a_policy_behind_wrappers_says_what_the_log_must_hold(caplog):
    policy = tiny_ppo(Tank, wrappers=["frame_stack"], eval={"every": 0}).policy
    with pytest.raises(sf.InputError, match="no column"):
        sf.evaluate(policy, data=log_of(Tank, shut, 0))
    assert "behind env.wrappers (frame_stack)" in caplog.text


def test_a_log_that_could_be_the_bare_envs_is_refused_behind_wrappers():
    policy = tiny_ppo("Pendulum-v1", wrappers=["scale"], eval={"every": 0}).policy
    with pytest.raises(sf.InputError, match="cannot be told from one of theirs"):
        sf.evaluate(policy, data=log_of(Tank, shut, 0))


def test_the_command_reads_the_log_as_its_run_did(tmp_path):
    log = log_of(Ladder, halfway, 0.3).rename(columns={"observation": "rung", "reward": "pay"})
    log.to_csv(file := tmp_path / "log.csv", index=False)
    data = {"source": file, "observation": "rung", "reward": "pay"}
    run = train("bc", Ladder, 300, data=data, out=tmp_path / "run", eval={"every": 0})

    def estimate(*words):
        result = CliRunner().invoke(app, ["eval", *words, "--data", str(file), "--json"])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["estimate"]

    clone = estimate(str(run.folder))
    assert clone.keys() == {"mean", "low", "high", "logged", "covered", "reason"}
    assert clone["low"] <= 9 <= clone["high"] < 11
    named = ["--set", "data.observation=rung", "--set", "data.reward=pay"]
    assert estimate(f"{HERE}:halfway", "--env", f"{HERE}:Ladder", *named) == clone
