"""The setting `data` with an online algorithm, `agent.remember`, and what is refused."""

import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.settings.resolving import resolve
from tests.algorithms import probes
from tests.algorithms.test_probes import CONTINUOUS, check_values
from tests.support import (
    ONLINE,
    TINY_DQN,
    TINY_PPO,
    Wander,
    assert_same_runs,
    stop_after,
    train,
)

PAIR = Wander.observation_space, Wander.action_space


def homeward(observation, info):
    return int(observation[0] < 0)


def best_on_probes(is_continuous):
    def rule(observation, info):
        is_up = observation[0] != probes.FROM_BOTH or observation[1]
        return np.float32([2.1 + 3.8 * is_up]) if is_continuous else int(is_up) - 1

    return rule


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("ppo", "dqn", "sac") else pytest.mark.exhaustive)
        for name in ONLINE[1:]
    ],
)
def test_it_begins_as_a_clone_whose_critic_has_the_known_values(name):
    is_continuous = name in CONTINUOUS
    data = {"source": best_on_probes(is_continuous), "episodes": 300, "cloning_steps": 2000}
    settings = {"hidden": [32, 32], "gamma": 0.75, "data": data, "max_episodes": 1}
    check_values(train(name, probes.Probes(is_continuous), **settings).policy)


@pytest.mark.parametrize(
    ("name", "settings"), [("ppo", TINY_PPO), ("dqn", TINY_DQN | {"n_steps": 2})]
)
def test_a_head_start_resumes_exactly_and_runs_its_rule_only_if_trusted(name, settings, tmp_path):
    data = {"source": "tests.training.test_data:homeward", "episodes": 5, "cloning_steps": 20}
    settings = settings | {"data": data, "log.every": 50}
    whole = train(name, Wander, 300, out=tmp_path / "a", **settings)
    assert "distance_from_clone" in whole.statistics[0]
    train(name, Wander, 300, out=tmp_path / "b", on_episode=stop_after(15), **settings)
    early = shutil.copytree(tmp_path / "b", tmp_path / "c")
    assert sf.resume(tmp_path / "b", env=Wander, progress=False).resumed_from > 0
    assert_same_runs(tmp_path / "a", tmp_path / "b")

    for written_later in set(early.iterdir()) - {early / "config.json", early / "meta.json"}:
        shutil.rmtree(written_later) if written_later.is_dir() else written_later.unlink()
    with pytest.raises(sf.InputError, match=r"name the rule .*homeward"):
        sf.resume(early, env=Wander, progress=False)
    sf.resume(early, env=Wander, progress=False, trust=True)
    assert_same_runs(tmp_path / "a", early)


class Hinted(gym.Env):
    """Pays, on top of 100, for the action that `info` gives away. It may show that too."""

    observation_space = action_space = spaces.Discrete(4)

    def __init__(self, shows):
        self.shows = shows

    def deal(self):
        self.hint = int(self.np_random.integers(4))
        return self.hint if self.shows else 0, {"hint": self.hint}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal()

    def step(self, action):
        reward, self.steps = 100.0 + (action == self.hint), self.steps + 1
        observation, info = self.deal()
        return observation, reward, self.steps == 10, False, info


@pytest.mark.parametrize("shows", [True, False])
def test_the_clones_score_is_given_beside_the_datas(shows, tmp_path, capsys):
    data = {"source": lambda _, info: info["hint"], "episodes": 20, "cloning_steps": 500}
    settings = TINY_PPO | {"data": data, "env_kwargs": {"shows": shows}, "eval": {"every": 50}}
    if shows:
        train("ppo", Hinted, 100, out=tmp_path, progress=True, **settings)
    else:  # A group's run is stored before it reads its data.
        sf.sweep("ppo", Hinted, 100, seeds=[0], out=tmp_path, preset=False, **settings)
    said = " ".join(capsys.readouterr().err.split())
    scores = re.search(r"the clone ([\d.]+), the data 1010", said)
    assert float(scores[1]) == pytest.approx(1010 if shows else 1002.5, abs=1.5)
    assert ("failed-clone" in [finding.kind for finding in sf.diagnose(tmp_path)]) != shows


@pytest.mark.parametrize("shows", [True, False])
@pytest.mark.parametrize("algorithm", ["bc", "iql"])
def test_an_offline_policy_is_held_against_a_log_of_cut_episodes(algorithm, shows):
    def make():
        return gym.wrappers.TransformReward(Hinted(shows), lambda reward: reward - 100)

    hints = np.random.default_rng(0).integers(4, size=400)
    log = {"observation": hints if shows else 0 * hints, "action": hints, "reward": np.ones(400)}
    log["episode"] = np.arange(400) // 10
    settings = {"data": log, "hidden": [8], "learning_rate": 0.01, "eval": {"every": 300}}
    found = sf.diagnose(train(algorithm, make, 300, **settings))
    assert [finding.kind for finding in found] == ([] if shows else ["failed-clone"])
    assert all("--set steps=1200" in finding.remedy for finding in found)
    assert shows or "the data " in found[0].message


def test_a_rule_sees_the_env_beneath_its_wrappers():
    def rule(observation, info):
        assert observation.shape == (1,)
        return homeward(observation, info)

    settings = {"data": rule, "hidden": [8], "wrappers": [{"type": "frame_stack", "size": 2}]}
    run = train("bc", Wander, 1000, learning_rate=0.01, **settings)
    assert run.statistics[-1]["held_out_mistakes"] < 0.05
    assert [run.policy.act(np.float32([[-x], [x]])) for x in (-1, 1)] == [1, 0]
    with pytest.raises(sf.InputError, match="wrappers change actions"):
        train(
            "bc",
            "Pendulum-v1",
            1,
            data=lambda *_: [0],
            wrappers=[{"type": "discretise_actions", "bins": 3}],
        )


@pytest.mark.parametrize(("episodes", "steps"), [(None, range(20_000, 20_050)), (3, range(3, 150))])
def test_a_rule_with_short_episodes_plays_more_of_them_unless_told(episodes, steps):
    seen = []
    data = {"source": lambda observation, info: seen.append(0) or 0, "episodes": episodes}
    train("bc", Wander, 1, data=data, hidden=[8], eval={"every": 0})
    assert len(seen) in steps


def test_the_first_steps_are_gentle_unless_the_user_says_otherwise():
    def algorithm(**settings):
        return resolve("dqn", "CartPole-v1", [settings], preset=False).settings.algorithm

    assert (algorithm().learning_starts, algorithm(data="random").learning_starts) == (1000, 0)
    assert algorithm(data="random").epsilon.start == 0.1
    assert algorithm(data="random", epsilon=0.5).epsilon == 0.5


@pytest.mark.parametrize(("name", "own"), [("sac", {"ent_coef": 0.0}), ("td3", {})])
def test_an_actor_is_held_to_the_clone_whatever_its_critic_guesses(name, own):
    """With nothing to clone from, the critic's slope is a guess, which a free actor follows."""
    data = {"source": lambda *_: [0], "episodes": 1, "cloning_steps": 0}
    settings = {
        "hidden": [8],
        "batch_size": 8,
        "learning_rate": 0.003,
        "critic_learning_rate": 1e-9,
    }
    settings |= {"data": data, "max_episodes": 1, "backend": "gymnasium"}
    policy = train(name, "Pendulum-v1", 10_000, **settings, **own).policy
    assert abs(policy.act(np.float32([1, 0, 0]))[0]) < 0.3


def swing_up(observation, info):
    cos, sin, speed = observation
    energy = speed**2 / 2 + 15 * (cos - 1)
    torque = -10 * np.arctan2(sin, cos) - 2 * speed if cos > 0.85 else -energy * speed
    return np.float32([np.clip(torque, -2, 2)])


@pytest.mark.end_to_end
def test_sac_stays_near_a_good_clone():
    settings = {"data": swing_up, "eval": {"every": 1000, "episodes": 10}, "max_episodes": 25}
    run = train("sac", "Pendulum-v1", 20_000, preset=True, **settings)
    assert min(row["mean"] for row in run.evals) > -250


def test_an_agent_learns_from_what_it_remembers():
    pair = spaces.Discrete(2), spaces.Discrete(2, start=5)
    settings = {"learning_starts": 0, "gradient_steps": 400, "train_freq": 1, "learning_rate": 0.01}
    agent = sf.Agent("dqn", *pair, hidden=[8], gamma=0.5, **settings)
    for _ in range(5):
        agent.remember(1, 6, 2.0, None, True)
        agent.remember(1, 5, -1.0, 1, True)
    with pytest.raises(sf.InputError, match="action 0 is not in Discrete"):
        agent.remember(1, 0, 2.0, 1, True)
    agent.act(0)
    with pytest.raises(sf.InputError, match="between act and observe"):
        agent.remember(1, 6, 2.0, 1, True)
    agent.observe(0, 0.0, True)
    assert agent.steps == 1
    assert agent.policy.q_values(1).tolist() == pytest.approx([-1, 2], abs=0.1)
    with pytest.raises(sf.InputError, match="with replay"):
        sf.Agent("ppo", *pair).remember(1, 6, 2.0, 1, True)


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("bc", Wander, {}, "bc learns from data"),
        ("iql", Wander, {"data": "random", "workers": 2}, "cannot use workers"),
        ("iql", Wander, {"data": "random", "limits": {"cost": 1}}, "cannot use limits"),
        ("iql", Wander, {"data": "random", "memory": "gru"}, "critics have no memory"),
        ("bc", Wander, {"data": "nowhere.csv"}, "Cannot read the data in .*nowhere.csv"),
        ("bc", Wander, {"data": np.zeros(3)}, "a DataFrame, a dict of arrays or a policy"),
        ("bc", Wander, {"data": lambda *_: 7}, "action 7 is not in Discrete"),
        ("bc", PAIR, {"data": "random"}, "no step"),
        ("ppo", PAIR, {}, "no step"),
        ("ppo", Wander, {"data": {"reward": "profit"}}, "but not the data"),
        ("q-learning", "Taxi-v4", {"data": "random"}, "has no network"),
        ("dqn", Wander, {"hindsight": True, "limits": {"cost": 1}}, "cannot go with limits"),
    ],
)
def test_what_cannot_work_is_refused_before_step_1(name, env, settings, message, tmp_path):
    with pytest.raises(sf.SurefootError, match=message):
        train(name, env, 10, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


class Plant(gym.Env):
    observation_space, action_space = PAIR


def test_auto_learns_from_a_log_with_no_simulator_and_the_policy_exports(tmp_path):
    sf.evaluate(homeward, Wander, 20, trace=(log := tmp_path / "log.csv"))
    run, file = tmp_path / "run", tmp_path / "policy.c"
    for command in (
        f"train {__name__}:Plant --data {log} --steps 300 --set hidden=[8] --out {run}",
        f"export {run} --out {file}",
    ):
        result = CliRunner().invoke(app, command.split())
        assert result.exit_code == 0, result.output
    assert sf.load(run).config["algorithm"]["name"] == "iql"
    assert [sf.load(run).act(np.float32([x])) for x in (-2, 2)] == [1, 0]
    assert file.stat().st_size
