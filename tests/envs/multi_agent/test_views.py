"""`env.wrappers` in a game."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import surefoot as sf
from tests.games import Drift, Exchange, Teams, seen
from tests.support import assert_same_runs, read_csv, stop_after
from tests.training.test_agents import EVALUATED, tiny

STACKED = [{"type": "frame_stack", "size": 2}, "clip_reward"]


@pytest.fixture(scope="module")
def run():
    return tiny("ppo", Exchange, 20, wrappers=STACKED, agents={"competitive": False})


def test_each_agent_has_its_own_wrappers_and_the_logs_keep_the_envs_rewards(run, tmp_path):
    sf.evaluate(run.policy, episodes=1, trace=tmp_path / "moves.csv")

    rows = read_csv(tmp_path / "moves.csv")
    columns = [name for name in rows[0] if name.startswith(("observation", "reward"))]
    moves = {(row["agent"], *(float(row[name]) for name in columns)) for row in rows}
    assert moves == {("a", 0, 0, -1), ("b", 1, 1, -1), ("a", 0, 2, 1)}
    assert run.episodes[0].info == {"reward_of_a": 3, "reward_of_b": -3}


def test_a_rule_sees_the_bare_env(run):
    shown = []
    sf.evaluate(run.policy, episodes=1, baseline=lambda sight, info: shown.append([*sight]) or 0)

    assert shown[:3] == [[0], [1], [2]]


def test_make_env_shows_what_training_saw(run):
    env, shown = run.policy.make_env(), []
    env.reset()
    for agent in env.agent_iter(3):
        shown.append(np.ravel(sight := env.last()[0]).tolist())
        env.step(run.policy.act(sight, agent=agent))

    assert shown == [[0, 0], [1, 1], [0, 2]]
    assert sf.evaluate(run.policy, env, 1).info["reward_of_a"] == 3


def test_teams_are_wrapped_in_a_parallel_env_and_as_opponents():
    policy = tiny("ppo", Teams, 20, wrappers=STACKED).policy
    env, bare = policy.make_env(), Teams()
    (first, _), (own_first, _) = env.reset(seed=1), bare.reset(seed=1)
    actions, start = {x: policy.act(first[x], agent=x) for x in "ab"}, own_first["b"].item()

    assert np.ravel(env.step(actions)[0]["b"]) == pytest.approx(
        seen(start, *bare.step(actions)[0]["b"])
    )
    assert tiny("ppo", Teams, 20, agents={"learn": "a", "others": policy}).episodes


def test_a_teams_export_includes_its_wrappers(tmp_path):
    policy = tiny("ppo", Teams, 1, wrappers=[{"type": "scale", "factor": 2}]).policies["b"]

    assert "scale" in sf.export(policy, tmp_path / "b.c").file.read_text()


def test_a_wrapped_game_resumes_exactly(tmp_path):
    start = partial(
        tiny, "ppo", Drift, 300, wrappers=STACKED, agents={"others": "past"}, **EVALUATED
    )
    start(out=tmp_path / "whole")
    start(out=tmp_path / "parts", on_episode=stop_after(30))
    sf.resume(tmp_path / "parts", env=Drift, progress=False)

    assert_same_runs(tmp_path / "whole", tmp_path / "parts")


class Contrary(gym.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)


def test_a_wrapper_that_changes_actions_is_not_ignored():
    with pytest.raises(sf.InputError, match="has changed or repeated an action"):
        sf.evaluate("random", Drift, wrappers=[Contrary])
