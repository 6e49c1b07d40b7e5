"""Several policies in one run."""

import json
from functools import partial

import numpy as np
import pytest

import surefoot as sf
from tests import games
from tests.games import Buildings, Drift, Exchange, Nim, Recall, Teams, Wishes, perfect_nim, seen
from tests.support import TINY_PPO, assert_same_runs, read_csv, stop_after, surefoot, train
from tests.training.test_agents import CENTRAL, EVALUATED, QUICK, SLOW, tiny

SIDES = {"policies": {"first": ["a"], "second": ["b"]}}
MASK = [0, 1, 1]


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitchen")
    settings = {"hidden": [32], "learning_rate": 1e-2, "eval": {"every": 1000}}
    return train("ppo", Wishes, 2000, n_steps=16, out=folder, **settings)


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rivals")
    evaluated = {"eval": {"every": 6000, "metric": "reward_of_second"}}
    return train("ppo", Nim, 12_000, n_steps=64, out=folder, agents=SIDES, **evaluated, **QUICK)


def test_agents_that_differ_get_teams_and_each_learns_from_its_own_reward(kitchen):
    teams = {"cook": ["cook_0", "cook_1"], "waiter": ["waiter_0"]}
    assert kitchen.config["agents"]["policies"] == teams
    checkpoint = max((kitchen.folder / "checkpoints").glob("*.safetensors"))
    for policy in (kitchen.policy, sf.load(kitchen.folder), sf.load(checkpoint)):
        assert policy.act(seen(0, 1), agent="cook_1") == 0
        assert policy.act(1, mask=MASK, agent="waiter_0") == 2
        assert policy.value(seen(0, 1), agent="cook_0") == pytest.approx(1, abs=0.1)
        assert policy.value(1, agent="waiter_0") == pytest.approx(3, abs=0.3)
        with pytest.raises(sf.InputError, match="trained with action masks"):
            policy.act(1, agent="waiter_0")
    with pytest.raises(sf.InputError, match="agent= must say who acts"):
        kitchen.policy.act(seen(0, 1))


def test_logs_and_evaluations_are_by_team(kitchen):
    assert (kitchen.evals[-1]["reward_of_cook"], kitchen.evals[-1]["reward_of_waiter"]) == (1, 3)
    assert {"cook/entropy", "waiter/entropy"} <= kitchen.statistics[-1].keys()
    assert kitchen.steps == len(kitchen.episodes)
    result = sf.evaluate(kitchen.policy, episodes=200, baseline="random")
    assert result.mean == pytest.approx(5 / 3)
    assert result.baseline.info["reward_of_waiter"].mean == pytest.approx(1.5, abs=0.4)
    assert "'cook'" not in sf.diagnose(kitchen.folder).to_text()


def test_a_teams_policy_stands_alone(kitchen, tmp_path):
    file = kitchen.folder / "policies" / "cook.safetensors"

    assert sf.evaluate(sf.load(file), Wishes).mean == 1
    assert sf.load(kitchen.folder / "policies" / "best" / "waiter.safetensors").action_space.n == 3
    assert sf.export(kitchen.policies["cook"], tmp_path / "cook.c").inputs[0]["shape"] == [2]
    with pytest.raises(sf.InputError, match=r"policies/cook\.safetensors"):
        sf.export(kitchen.folder, tmp_path / "both.c")
    for others in (file, kitchen.folder):
        run = tiny("ppo", Wishes, 40, agents={"learn": "waiter_0", "others": others})
        assert np.mean([episode.info["reward_of_cook_1"] for episode in run.episodes]) > 0.9


def test_each_team_goes_on_from_the_loaded_policy_that_played_it(kitchen, caplog):
    def kept(load, **settings):
        run = train("ppo", Wishes, 1, load=load, learning_rate=1e-12, **settings)
        name = "policy.actor.head.output.weight"
        return [
            team
            for team, own in (run.policies or {"cook": run.policy}).items()
            if np.allclose(own.weights[name], kitchen.policies[team].weights[name])
        ]

    assert kept(kitchen.folder) == ["cook", "waiter"]
    assert kept(kitchen.policy, agents={"learn": ["cook_0", "cook_1"]}) == ["cook"]
    assert kept(kitchen.policies["waiter"]) == ["waiter"]
    assert "For cook: Afresh" in caplog.text


@pytest.mark.parametrize("algorithm", ["ppo", pytest.param("dqn", marks=SLOW)])
def test_teams_that_take_turns_learn_the_values_of_their_own(algorithm):
    settings = {"gamma": 0.5, "n_envs": 3, "hidden": [32], "activation": "tanh"}
    settings["learning_rate"] = {"type": "linear", "start": 1e-2, "end": 0}
    settings |= {"n_steps": 2, "train_freq": 1} if algorithm == "dqn" else {"n_steps": 3}
    run = train(algorithm, Exchange, 6000, agents=SIDES, **settings)

    values = [run.policy.value(seen(moves), agent=agent) for moves, agent in enumerate("aba")]
    assert values == pytest.approx([-2 + 0.5 * 5, -3, 5], abs=0.15)
    # The second never saw the last position, and so takes it for its only one.
    assert run.policies["second"].value(seen(2)) < 0


def test_rival_teams_are_each_scored_against_a_fixed_opponent(rivals):
    result = sf.evaluate(rivals.policy, episodes=40, baseline=perfect_nim)

    assert (result.info["reward_of_first"], result.info["reward_of_second"]) == (1, -1)
    assert sf.evaluate(rivals.policy, episodes=40, baseline=rivals.policy).info["wins"] == 0.5
    assert not sf.diagnose(rivals)
    assert "reward_of_first or reward_of_second" in sf.compare(rivals.folder).to_text()


def test_rival_teams_get_less_entropy_than_self_play():
    run = train("ppo", Nim, 1, agents=SIDES, preset=True, n_steps=8)
    assert run.config["algorithm"]["ent_coef"] == 0.01


def test_a_team_learns_when_its_own_rollout_is_full_and_is_named_if_it_never_is(caplog):
    run = tiny("ppo", Exchange, 1, agents=SIDES)

    assert {name.partition("/")[0] for name in run.statistics[0] if "/" in name} == {"first"}
    assert "second had too few turns" in caplog.text


def test_teams_do_not_make_the_same_draws():
    policy = tiny("ppo", Drift, 1, agents=SIDES).policy
    alike = [len({policy.act(seen(0), False, agent=x) for x in "ab"}) == 1 for _ in range(400)]

    assert np.mean(alike) == pytest.approx(0.5, abs=0.12)


@SLOW
def test_a_teams_memory_moves_only_on_its_own_turns():
    class Uneven(Recall):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.rests = self.random.integers(2)

        def move(self, agent, action):
            paid, following = super().move(agent, action)
            return paid, "b" if self.moves == 4 and self.rests else following

    run = train("ppo", Uneven, 16_000, n_steps=64, memory="gru", agents=SIDES, **QUICK)

    assert sf.evaluate(run.policy, episodes=30).info["reward_of_first"] == 1


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", Nim, {"agents": SIDES}),
        ("dqn", Teams, {"log": {"every": 70}}),
        pytest.param("ppo", Nim, {"agents": SIDES | {"others": "random"}}, marks=SLOW),
        pytest.param("ppo", Teams, {"memory": "lstm"} | CENTRAL, marks=SLOW),
        pytest.param("sac", Buildings, CENTRAL, marks=SLOW),
        pytest.param("reinforce", Nim, {"agents": SIDES}, marks=SLOW),
    ],
)
def test_a_run_of_teams_resumes_exactly(algorithm, env, settings, tmp_path, caplog):
    start = partial(tiny, algorithm, env, 500, **EVALUATED, **settings)
    whole = start(out=tmp_path / "whole")
    stop = stop_after(len(whole.episodes) * 2 // 3)
    assert start(out=tmp_path / "parts", on_episode=stop).steps < 500
    weights = sf.resume(tmp_path / "parts", env=env, progress=False).policy.weights

    assert "afresh" not in caplog.text
    assert_same_runs(tmp_path / "whole", tmp_path / "parts")
    assert all((weights[name] == own).all() for name, own in whole.policy.weights.items())


@pytest.mark.parametrize(
    ("env", "agents", "words"),
    [
        (Nim, {"policies": {"x": ["a", "b"], "y": ["b"]}}, "'b' is in the teams 'x' and 'y'"),
        (Nim, {"policies": {"x": ["a"]}}, "'b' is in no team"),
        (Nim, {"policies": {"x": ["a"], "y": ["c"]}}, "agents.policies.y names 'c'"),
        (Nim, {"policies": {"x": ["a", "b"], "y": []}}, "'y' has no agent"),
        (Nim, {"policies": {"../x": ["a"], "y": ["b"]}}, "cannot give its name to a file"),
        (Nim, {"policies": {"": ["a"], "y": ["b"]}}, "cannot give its name to a file"),
        (Nim, {"policies": {"x": ["a"], "X": ["b"]}}, "more than case"),
        (Nim, SIDES | {"learn": "a"}, "agents.learn leaves it out"),
        (Nim, SIDES | {"others": "past"}, "past cannot go with a policy for each team"),
        (Buildings, {"policies": {"x": ["a", "b"]}}, "action spaces differ.*different teams"),
    ],
)
def test_a_mistake_is_refused_before_step_1(env, agents, words, tmp_path):
    with pytest.raises(sf.InputError, match=words):
        train("ppo", env, 100, out=tmp_path / "run", agents=agents)
    assert not (tmp_path / "run").exists()


@SLOW
def test_auto_seeds_and_the_tools_take_teams_from_the_command_line(tmp_path):
    env, out = f"{games.__file__}:Wishes", tmp_path / "run"
    trained = surefoot("train", env, "--steps", 600, "--out", out)
    assert "The team waiter" in trained.stderr, trained.stderr
    played = json.loads(surefoot("eval", out, "--trust", "--json").stdout)

    assert {"reward_of_cook", "reward_of_waiter"} <= played["info"].keys()
    sf.sweep("ppo", env, 16, seeds=[0, 1], out=tmp_path / "seeds", progress=False, **TINY_PPO)
    assert sf.plot(tmp_path / "seeds", metric=["reward_of_cook", "waiter/entropy"]).axes[1].lines


def test_workers_are_refused():
    with pytest.raises(sf.InputError, match="workers cannot go with a policy for each team"):
        train("ppo", Teams, 100, workers=2)


def test_check_looks_at_each_team():
    report = sf.check(Wishes, 50)

    assert report.ok and report.exact_resume
    assert report.action_space == "Discrete(2) for cook; Discrete(3) for waiter"


@SLOW
def test_each_team_keeps_a_limit():
    limits = {"limits": {"cost": 0.6}, "eval": {"every": 0}}
    run = train("ppo", Wishes, 20_000, n_steps=16, hidden=[8], n_epochs=2, **limits)

    for team, wage in (("cook", 1), ("waiter", 3)):
        rewards = [episode.info[f"reward_of_{team}"] for episode in run.episodes[-5000:]]
        assert np.mean(rewards) / wage == pytest.approx(0.6, abs=0.1)


def test_a_trace_has_a_row_for_each_move_with_all_that_it_earned(tmp_path):
    policy = tiny("ppo", Exchange, 1, agents=SIDES | {"competitive": False}).policy
    sf.evaluate(policy, episodes=1, trace=tmp_path / "moves.csv")
    sf.evaluate("random", Wishes, 1, trace=tmp_path / "moves.png")

    rows = read_csv(tmp_path / "moves.csv")
    moves = {(x["agent"], float(x["observation.0"]), float(x["reward"])) for x in rows}
    assert len(rows) == 3 and moves == {("a", 0, -2), ("b", 1, -3), ("a", 2, 5)}
    assert (tmp_path / "moves.png").stat().st_size
