"""`env.randomize`: an env for each episode, which depends on its seed alone."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from tests.support import assert_same_runs, read_csv, stop_after, tiny_ppo

RANGES = {"gain": [1, 3], "length": [2, 4]}


class Tank(gym.Env):
    """Pays its `gain` once, after `length` steps. The action `length % 2` is forbidden."""

    observation_space = spaces.Box(-9, 9, (1,), np.float32)
    action_space = spaces.Discrete(3)
    n_open = 0

    def __init__(self, gain=10.0, length=3, n_actions=3):
        self.gain, self.length, self.bonus = gain, length, 0
        self.action_space = spaces.Discrete(n_actions)
        Tank.n_open += 1

    def action_masks(self):
        return np.arange(3) != self.length % 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = range(self.length)
        return self.np_random.normal(size=1).astype(np.float32), {}

    def step(self, action):
        assert self.action_masks()[action]
        self.left = self.left[1:]
        reward = 0.0 if self.left else self.gain + self.bonus
        return self.np_random.normal(size=1).astype(np.float32), reward, not self.left, False, {}

    def close(self):
        Tank.n_open -= 1


def rule(observation, info):
    return 2


def make(env=Tank, **settings):
    is_id = isinstance(env, str)
    parsed = EnvSettings.parse({"id": env if is_id else None} | settings, "env")
    return EnvSource(parsed, None if is_id else env).make()


def test_draws_cover_each_range_evenly_and_follow_from_the_seed():
    env = make(randomize=RANGES, kwargs={"length": 9})
    draws = [env.reset(seed=seed)[1]["randomize"] for seed in range(600)]
    assert (env.unwrapped.gain, env.unwrapped.length) == tuple(draws[-1].values())
    lengths = Counter(own["length"] for own in draws)
    assert {(length, type(length)) for length in lengths} == {(2, int), (3, int), (4, int)}
    assert min(lengths.values()) > 160
    gains = [own["gain"] for own in draws]  # Reals, as the constructor's default is.
    assert np.quantile(gains, [0, 0.25, 0.5, 1]) == pytest.approx([1, 1.5, 2, 3], abs=0.12)
    assert env.reset(seed=5)[1]["randomize"] == draws[5] != env.reset()[1]["randomize"]


def test_an_id_is_remade_with_its_time_limit():
    env = make("Pendulum-v1", randomize={"g": [5, 15]}, max_episode_steps=2)
    assert env.reset(seed=0)[1]["randomize"]["g"] == env.unwrapped.g != round(env.unwrapped.g)
    assert [env.step(np.zeros(1))[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("env", "ranges", "message"),
    [
        (Tank, {"gain": [3, 1]}, "low must come before"),
        (Tank, {"gain": [1, 2, 3]}, "must be a range"),
        (Tank, {"gian": [1, 2]}, "env.randomize: .* 'gian'"),
        (Tank, {"n_actions": [3, 4]}, "action_space went from"),
        (Tank(), RANGES, "already made"),
        (lambda **own: gym.vector.SyncVectorEnv([lambda: Tank(**own)]), RANGES, "a vector env"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_a_run_starts(env, ranges, message, tmp_path):
    with pytest.raises(sf.InputError, match=message):
        tiny_ppo(env, randomize=ranges, out=tmp_path / "run")
    assert not (tmp_path / "run" / "config.json").exists()


def test_a_run_resumes_exactly_and_closes_every_env(tmp_path):
    before = Tank.n_open
    settings = {"randomize": RANGES, "improve": rule, "wrappers": ["frame_stack"]}
    tiny_ppo(Tank, 150, out=tmp_path / "whole", **settings)
    tiny_ppo(Tank, 150, out=tmp_path / "cut", on_episode=stop_after(21), **settings)
    sf.resume(tmp_path / "cut", env=Tank, trust=True, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")
    rewards = [float(row["reward"]) for row in read_csv(tmp_path / "whole" / "episodes.csv")]
    assert len(set(rewards)) == len(rewards)
    assert Tank.n_open == before


def test_evaluation_plays_the_range_on_paired_seeds_unless_a_value_is_fixed():
    run = tiny_ppo(Tank, 50, randomize=RANGES, eval={"every": 50, "env_kwargs": {"gain": 7.0}})
    assert run.best_score.mean == 7
    drawn = sf.evaluate(run.policy, baseline=rule)
    assert len(set(drawn.returns)) == 10
    assert (drawn.baseline.low, drawn.baseline.high) == (0, 0)
    assert sf.evaluate(run.policy, episodes=1, seed=6).returns == [drawn.returns[6]]
    [fixed] = sf.evaluate(run.policy, grid={"env.kwargs.gain": [5]}).grid
    assert (set(fixed.returns), fixed.lengths) == ({5}, drawn.lengths)
    assert sf.evaluate(run.policy, lambda: Tank(gain=4.0)).mean == 4


def test_an_attribute_that_a_callback_sets_reaches_every_later_env(tmp_path):
    tiny_ppo(
        Tank, 150, randomize=RANGES, out=tmp_path, callback=lambda live: live.set_envs("bonus", 50)
    )
    assert all(float(row["reward"]) > 50 for row in read_csv(tmp_path / "episodes.csv")[-10:])


@pytest.mark.end_to_end
def test_workers_draw_the_same_envs(tmp_path):
    tiny_ppo(Tank, randomize=RANGES, out=tmp_path / "here")
    tiny_ppo(Tank, randomize=RANGES, out=tmp_path / "there", workers=1)
    here, there = (read_csv(tmp_path / name / "episodes.csv") for name in ("here", "there"))
    assert sorted(row["reward"] for row in here) == sorted(row["reward"] for row in there)


def test_an_optional_float_is_drawn_as_a_real():
    def tank(gain: float | None = None):
        return Bare(gain)

    class Bare(Tank):
        def __init__(self, own):
            super().__init__(own)

    env = make(tank, randomize={"gain": [1, 2]})
    assert 1 < env.reset(seed=0)[1]["randomize"]["gain"] < 2
