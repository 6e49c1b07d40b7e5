"""Luck neither picks the best policy nor flatters its score."""

import json
from itertools import chain, cycle

import gymnasium as gym
import numpy as np
import pytest

import surefoot as sf
from surefoot.policy.evaluation.api import evaluate_by_settings
from surefoot.tools.analysis.comparison import compare
from surefoot.tools.analysis.scores import Scoring
from surefoot.training.result import last_evaluation
from tests.support import Corridor, tiny_ppo


class Lottery(Corridor):
    """In evaluation, lever 1 is worth 1 more than lever 0, and each has much luck of its own."""

    def __init__(self, noise=0.0):
        super().__init__(length=1)
        self.noise = noise

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action + self.noise * self.np_random.normal(size=2)[action], *rest


class Turning(gym.Env):
    """Training pays for lever 0 at first, and then for lever 1."""

    observation_space, action_space = Corridor.observation_space, Corridor.action_space

    def __init__(self):
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(action == (self.steps > 100)), True, False, {}


def runs(**evaluation):
    settings = {"eval": {"every": 200, "episodes": 2} | evaluation, "eval_env": lambda: Lottery(2)}
    return [
        tiny_ppo(Turning, 2000, seed=seed, learning_rate=0.003, **settings) for seed in range(24)
    ]


@pytest.mark.parametrize(("final_episodes", "best_step"), [(0, 100), (1, 50)])
def test_a_lead_that_luck_could_explain_is_settled_by_a_play_off(final_episodes, best_step):
    rewards = chain([5, 9], cycle([0, 3]))  # Two evaluations; then the newer and the older in turn.
    env = gym.wrappers.TransformReward(Corridor(length=1), lambda _: next(rewards))
    evaluation = {"every": 50, "episodes": 1, "final_episodes": final_episodes}
    assert tiny_ppo(Corridor, 100, eval=evaluation, eval_env=env).best_policy.steps == best_step


@pytest.mark.end_to_end
def test_a_lucky_evaluation_does_not_win_and_is_not_the_score():
    plain, careful = runs(final_episodes=0), runs(final_episodes=30)
    assert all(run.policy.act([0]) == 1 for run in careful)
    fooled = [run.best_policy.act([0]) == 0 for run in plain]
    assert sum(fooled) >= 4
    assert sum(run.best_policy.act([0]) == 0 for run in careful) <= 1
    chosen_by = np.mean([max(row["mean"] for row in run.evals) for run in careful])
    assert np.mean([run.best_score.mean for run in careful]) == pytest.approx(1, abs=0.25)
    assert chosen_by > 1.25


def test_compare_reports_the_fresh_score(tmp_path):
    settings = {"eval": {"every": 50, "env_kwargs": {"noise": 5}}, "out": tmp_path}
    run = tiny_ppo(Lottery, **settings)
    (score,) = compare(tmp_path, Scoring(best=True)).cells[0].scores
    assert score.value == run.best_score.mean
    assert score.value not in [row["mean"] for row in run.evals]


def test_a_run_that_only_time_ends_is_finished_and_evaluated(tmp_path):
    run = tiny_ppo(Corridor, None, max_seconds="0.005m", eval={"every": 10**9}, out=tmp_path)
    assert (run.stopped_by, run.evals[-1]["step"], run.best_score.mean) == (
        "max_seconds",
        run.steps,
        11,
    )
    assert json.loads((tmp_path / "config.json").read_text())["max_seconds"] == 0.3


def test_a_run_that_only_time_ends_is_evaluated_along_the_way(monkeypatch):
    clock = property(lambda history: history.step / 10)
    monkeypatch.setattr("surefoot.rollout.history.History.seconds_here", clock)
    run = tiny_ppo(Corridor, None, max_seconds=100, eval={}, on_episode=lambda _: True)
    assert len(run.evals) == 5


def test_a_run_that_only_episodes_end_is_evaluated_along_the_way(tmp_path):
    settings = {"max_episodes": 250, "eval": {"episodes": 1}}
    run = tiny_ppo(Corridor, None, **settings)
    steps = [row["step"] for row in run.evals]
    assert len(steps) == 5
    ended = [sum(episode.step <= step for episode in run.episodes) for step in steps]
    assert [count // 50 for count in ended] == [1, 2, 3, 4, 5]
    tiny_ppo(Corridor, None, out=tmp_path, on_episode=lambda own: own.number < 130, **settings)
    assert [row["step"] for row in sf.resume(tmp_path, env=Corridor).evals] == steps


def test_a_trial_is_scored_by_the_settings_of_its_run():
    evaluation = {"every": 100, "episodes": 3, "env_kwargs": {"noise": 5}}
    run = tiny_ppo(Lottery, eval=evaluation)
    assert last_evaluation(run).mean == run.evals[-1]["mean"]
    expected = sf.evaluate(run.policy, episodes=3, seed=7, env_kwargs={"noise": 5})
    assert evaluate_by_settings(run.policy, 7).returns == expected.returns
    assert len(set(expected.returns)) == len(evaluate_by_settings(run.policy, 7, steps=3).returns)
