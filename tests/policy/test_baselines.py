"""Rules as policies, baselines, and traces."""

import json
import logging
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.envs.compatibility.rules import Rule
from surefoot.policy.evaluation.verdicts import verdicts
from tests.support import Corridor, Wander, read_csv, tiny_ppo, train


class Slots(gym.Env):
    """Each pull pays its lever's number, the seed's luck, and luck of its own."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 1, 0]), "tip": 1}

    def step(self, action):
        assert action != 2
        shared, *own = self.np_random.normal(size=3)
        reward = action + 100 * shared + self.noise * own[action]
        return np.zeros(1, np.float32), reward, True, False, {"wear": 2 * action, "note": "=1+1"}


class Coin(Slots):
    """Each pull pays exactly its lever's number, though the env tosses a coin."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action, *rest


def left(observation, info):
    return 0


def tipped(observation, info):
    return info["tip"]


def homing(observation, info):
    assert observation.shape == (1,)
    return observation[0] < 0


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def said(result):
    return "\n".join(verdicts(result))


def test_the_luck_of_a_seed_cancels_and_measures_are_compared_too():
    result = sf.evaluate(tipped, Slots, baseline=left, info={"wear": "sum"})
    found = result.baseline
    assert result.std > 50
    assert (found.low, found.difference, found.high) == pytest.approx((1, 1, 1))
    assert found.mean == pytest.approx(sf.evaluate(left, Slots).mean)
    assert (found.info["wear"].mean, found.info["wear"].difference) == (0, 2)
    assert said(result).startswith("Ahead of") and "wear is higher" in said(result)
    assert said(sf.evaluate(left, Slots, baseline=tipped)).startswith("Behind")
    assert said(sf.evaluate(left, Slots, baseline=left)).startswith("Level with")


def test_the_interval_covers_the_true_difference_95_times_in_100():
    env = Slots(noise=3)
    found = [sf.evaluate(tipped, env, 6, seed=6 * n, baseline=left).baseline for n in range(600)]
    assert np.mean([own.low <= 1 <= own.high for own in found]) == pytest.approx(0.95, abs=0.02)


def test_as_many_episodes_as_it_asks_for_do_tell():
    env = Slots(noise=5)
    close = sf.evaluate(tipped, env, 30, seed=60, baseline=left)
    assert said(close).startswith("Too close to tell")
    gap, spread = close.baseline.difference, 5 * 2**0.5
    asked = int(said(close).split("About ")[1].split()[0].replace(",", ""))
    assert asked == pytest.approx((2.8 * spread / gap) ** 2, rel=0.5)
    assert "One episode cannot tell" in said(sf.evaluate(tipped, env, 1, baseline=left))


def test_an_env_that_draws_from_the_global_generator_is_paired_too():
    class Careless(Corridor):
        def step(self, action):
            observation, _, *rest = super().step(action)
            reward = action + 100 * np.random.normal() * (self.position == 1)
            np.random.normal(size=action)
            return observation, reward, *rest

    found = sf.evaluate(lambda *_: 1, Careless, baseline=left).baseline
    assert (found.low, found.high) == pytest.approx((2, 2))


def test_random_play_obeys_masks_and_repeats():
    first, again = (sf.evaluate("random", Slots, 40, info={"wear": "sum"}) for _ in range(2))
    assert first == again and 0.5 < first.info["wear"] < 1.5


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_rule_sees_each_envs_own_info_in_a_vector_env(mode):
    class Opaque(gym.vector.SyncVectorEnv):
        pass

    class Tipping(Corridor):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"cost": 0}

    def rule(observation, info):
        assert info["cost"] == observation[0]
        return 0

    envs = Opaque([Tipping] * 2, autoreset_mode=gym.vector.AutoresetMode[mode.upper()])
    assert sf.evaluate(rule, envs, 5).returns == [11] * 5


def test_a_rule_that_remembers_is_reset_for_each_episode():
    class Counting:
        def reset(self):
            self.count = 0

        def __call__(self, observation, info):
            assert self.count == observation[0]
            self.count += 1
            return 0

    assert sf.evaluate(Counting(), Corridor, 4, n_envs=3).mean == 11


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda observation: 0, r"must take \(observation, info\)"),
        (lambda *_: None, "gave None, which is no action"),
        (lambda *_: 0.5, "no action"),
        (lambda *_: [0, 1], "no action"),
        (Corridor, "must be a function"),
        ("greedy", "takes a Policy or a rule"),
    ],
)
def test_a_faulty_rule_is_named_before_step_1(rule, words, tmp_path):
    with pytest.raises(sf.InputError, match=words):
        sf.evaluate(rule, Corridor)
    with pytest.raises(sf.InputError):
        tiny_ppo(Corridor, baseline=rule, out=tmp_path / "run", eval={"every": 50})
    assert not (tmp_path / "run").exists()


def test_an_action_outside_the_space_is_played_with_a_warning(caplog):
    assert sf.evaluate(lambda *_: 5, Corridor).mean == 11
    assert caplog.text.count("outside") == 1


def test_a_baseline_drives_the_bare_env_and_wrappers_still_end_its_episodes():
    wrappers = ["frame_stack", {"type": "TimeLimit", "max_episode_steps": 3}, "clip_reward"]
    policy = tiny_ppo(Wander, 50, wrappers=wrappers).policy
    alone = sf.evaluate(homing, Wander, max_episode_steps=3)
    assert sf.evaluate(policy, baseline=homing).baseline.mean == pytest.approx(alone.mean)
    assert sf.evaluate(homing, baseline=policy).returns == pytest.approx(alone.returns)
    with pytest.raises(sf.InputError, match="Trace it without the baseline"):
        sf.evaluate(homing, baseline=policy, trace="steps.csv")
    other = tiny_ppo(Wander, 50).policy
    assert sf.evaluate(other, baseline=policy).baseline.mean == sf.evaluate(policy).mean


def test_a_run_draws_logs_and_reports_its_baseline(tmp_path, caplog):
    caplog.set_level(logging.INFO, "surefoot")
    settings = {"eval": {"every": 50}, "log": {"info": {"cost": "sum"}}, "out": tmp_path}
    run = tiny_ppo(Wander, baseline=partial(homing), **settings)
    assert len({row["baseline_mean"] for row in run.evals}) == 1
    assert "the baseline: reward" in caplog.text and "cost is the same" in caplog.text
    assert run.summary()["baseline"]["difference"] == run.best_score.baseline.difference
    lines = [text.get_text() for text in run.plot().axes[0].get_legend().get_texts()]
    assert any(text.startswith("baseline") for text in lines)
    with pytest.raises(sf.InputError, match="name the rule"):
        sf.resume(tmp_path, env=Wander)
    assert sf.resume(tmp_path, env=Wander, baseline=homing).best_score == run.best_score
    assert sf.resume(tmp_path, 150, env=Wander, baseline=None).best_score


def test_a_baseline_changes_no_training_and_needs_no_second_env():
    alone, beside = (tiny_ppo(Wander(), n_envs=1, **own) for own in ({}, {"baseline": "random"}))
    assert [e.reward for e in alone.episodes] == [e.reward for e in beside.episodes]
    assert beside.best_score.baseline.episodes == 10


def test_reinforce_keeps_its_own_setting_of_that_name():
    config = train("reinforce", Corridor, 8, hidden=[8], baseline=False).config
    assert (config["algorithm"]["baseline"], config["eval"]["baseline"]) == (False, None)
    both = ("config", "reinforce", "--set", "baseline=random", "--json")
    config = json.loads(command(*both).stdout)
    assert (config["algorithm"]["baseline"], config["eval"]["baseline"]) == (True, "random")


def test_the_command_line_plays_rules_and_runs_against_each_other(tmp_path):
    env, rule = "tests.support:Wander", f"{__file__}:homing"
    tiny_ppo(env, 50, out=tmp_path)

    def evaluated(*arguments):
        result = command("eval", *arguments, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    alone = evaluated(rule, "--env", env)["mean"]
    ours = evaluated(tmp_path, "--env", env, "--baseline", rule)
    assert ours["baseline"]["mean"] == alone
    assert ours["baseline"]["difference"] == pytest.approx(ours["mean"] - alone)
    turned = evaluated(rule, "--baseline", tmp_path, "--trust")["baseline"]
    assert turned["low"] == pytest.approx(-ours["baseline"]["high"])
    assert "has no env of its own" in command("eval", "random").output
    assert "--trust" in command("eval", rule, "--baseline", tmp_path).output


def test_a_trace_has_each_step_and_then_the_final_observation(tmp_path):
    sf.evaluate(left, Corridor, 2, trace=tmp_path / "steps.csv")
    assert (tmp_path / "steps.csv").read_text().splitlines()[:5] == [
        "episode,step,observation.0,action,reward,terminated,truncated,info.cost,info.is_success",
        "0,0,0.0,0,4.0,0,0,,",
        "0,1,1.0,0,7.0,1,0,1,0",
        "0,2,2.0,,,,,2,1",
        "1,0,0.0,0,4.0,0,0,,",
    ]
    sf.evaluate(left, Slots, 1, trace=tmp_path / "steps.csv")
    first, last = read_csv(tmp_path / "steps.csv")
    assert [first[f"info.action_mask.{n}"] for n in range(3)] == ["1", "1", "0"]
    assert last["info.note"] == "'=1+1"


def test_a_policys_trace_is_the_same_on_any_number_of_envs_and_can_be_drawn(tmp_path):
    policy = tiny_ppo(Wander, 50).policy
    for n_envs in (1, 2):
        result = sf.evaluate(policy, episodes=3, n_envs=n_envs, trace=tmp_path / f"{n_envs}.csv")
    rows = read_csv(tmp_path / "1.csv")
    assert rows == read_csv(tmp_path / "2.csv")
    assert sum(float(row["reward"] or 0) for row in rows) == pytest.approx(sum(result.returns))
    sf.evaluate(policy, baseline=homing, trace=tmp_path / "first.png")
    assert (tmp_path / "first.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(sf.InputError, match=r"\.csv, \.png"):
        sf.evaluate(policy, trace=tmp_path / "steps.txt")


def test_a_few_equal_differences_are_no_verdict():
    few = sf.evaluate(tipped, Coin, 3, baseline=left)
    assert np.isnan(few.baseline.low) and few.baseline.difference == 1
    assert said(few).startswith("Too close to tell") and "interval" not in said(few)
    assert said(sf.evaluate(tipped, Coin, 10, baseline=left)).startswith("Ahead")


def test_a_random_baseline_keeps_a_rules_total():
    class Shares(Slots):
        action_space = spaces.Box(0, 1, (4,))

        def step(self, action):
            return np.zeros(1, np.float32), float(action.sum()), True, False, {}

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

    even = Rule(lambda observation, info: np.full(4, 0.25), total=1)
    assert sf.evaluate(even, Shares, baseline="random").baseline.mean == pytest.approx(1)
