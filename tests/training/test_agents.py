"""Training on PettingZoo envs."""

import json
from functools import partial

import numpy as np
import pytest

import surefoot as sf
from surefoot.settings.resolving import resolve
from surefoot.training.build import completed
from tests import games
from tests.games import Board, Drift, Exchange, Nim, Recall, Teams, one_stick, perfect_nim, seen
from tests.support import (
    ONLINE,
    TINY_DQN,
    TINY_PPO,
    Wander,
    assert_same_runs,
    stop_after,
    surefoot,
    train,
)

SLOW = pytest.mark.end_to_end
EVALUATED = {"eval": {"every": 100, "episodes": 2}, "checkpoint": {"every": 100}}
PAST, CENTRAL = {"agents": {"others": "past"}}, {"agents": {"central_critic": True}}
QUICK = {"hidden": [32], "learning_rate": 3e-3}
STEERED = partial(Drift, continuous=True)
TINY = {"ppo": TINY_PPO, "dqn": TINY_DQN | {"n_envs": 2}, "sac": TINY_DQN | {"n_envs": 2}}


def tiny(algorithm, env, steps=200, **settings):
    return train(algorithm, env, steps, **(TINY.get(algorithm, {"hidden": [8]}) | settings))


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    return train("ppo", Nim, 12_000, n_steps=64, out=tmp_path_factory.mktemp("nim"), **QUICK)


@pytest.mark.parametrize(
    "algorithm", ["ppo", *(pytest.param(name, marks=SLOW) for name in ("dqn", "impala", "pqn"))]
)
def test_each_agent_learns_the_value_of_its_own_turns(algorithm):
    """Rollouts this short end in the middle of most episodes, and b's columns half filled."""
    rate = {"type": "linear", "start": 1e-2, "end": 0}
    settings = {
        "gamma": 0.5,
        "n_envs": 3,
        "hidden": [32],
        "activation": "tanh",
        "learning_rate": rate,
    }
    settings |= {"n_steps": 2, "train_freq": 1} if algorithm == "dqn" else {"n_steps": 3}
    policy = train(algorithm, Exchange, 6000, **settings).policy

    values = [policy.value(seen(moves)) for moves in range(3)]
    assert values == pytest.approx([-2 + 0.5 * 5, -3, 5], abs=0.15)


def test_self_play_finds_perfect_play(champion):
    result = sf.evaluate(champion.policy, episodes=40, baseline=perfect_nim)

    assert result.info["reward_of_a"] == 1
    assert champion.config["agents"]["competitive"] is True
    assert not sf.diagnose(champion)


def test_a_saved_run_plays_the_others_and_two_runs_can_be_pitted(champion, tmp_path):
    run = tiny("ppo", Nim, 400, agents={"learn": "b", "others": champion}, out=tmp_path)

    assert run.config["agents"]["others"] == str(champion.folder)
    assert np.mean([episode.info["losses"] for episode in run.episodes]) > 0.9
    pitted = sf.evaluate(champion.policy, episodes=40, baseline=run.policy)
    assert pitted.info["wins"] > 0.5
    assert pitted.baseline.mean == -pitted.mean
    assert pitted.baseline.difference == pytest.approx(2 * pitted.mean)


def test_resuming_warns_that_the_saved_opponent_has_changed(champion, tmp_path, caplog):
    champion.policy.save(file := tmp_path / "opponent.safetensors")
    run = tiny("ppo", Nim, agents={"others": file}, out=tmp_path / "run", on_episode=stop_after(5))
    run.policy.save(file)
    sf.resume(run.folder, env=Nim, progress=False)

    assert "the opponent is another policy" in caplog.text


def test_a_contest_has_a_preset_of_its_own_and_resumes_with_it(tmp_path):
    start = partial(sf.train, "ppo", Nim, 100, progress=False, n_steps=8, out=tmp_path, resume=True)
    config = start(on_episode=stop_after(3)).config

    assert (config["algorithm"]["ent_coef"], config["algorithm"]["n_steps"]) == (0.15, 8)
    assert start().config == config
    teamwork = sf.train("ppo", Drift, 1, progress=False, n_steps=8, agents={"competitive": False})
    assert teamwork.config["algorithm"]["ent_coef"] == 0


@pytest.mark.parametrize(
    ("board", "given", "channels"),
    [
        ({}, {}, "last"),
        ({"shape": [3, 3, 2]}, {}, "auto"),
        ({"shape": [6, 6, 9]}, {}, "auto"),
        ({"high": 9}, {}, "auto"),
        ({}, {"channels": "none"}, "none"),
        ({}, {"layers": [{"type": "dense", "size": 8}]}, "auto"),
        ({}, {"agents.competitive": False}, "auto"),
    ],
)
def test_only_a_contest_on_a_board_of_flags_is_given_convolutions(board, given, channels):
    resolved = partial(resolve, "ppo", "tests.games:Board", [{"env.kwargs": board} | given])
    _, kinds = completed(resolved().settings)

    settings = resolved(kinds=kinds).settings
    assert settings.env.channels == channels
    assert any(layer.type == "conv" for layer in settings.network.layers or ()) == (
        channels == "last"
    )


@pytest.mark.parametrize("given", [{"hidden": [8]}, {"dropout": 0.1}, {"layer_norm": True}])
def test_a_boards_layers_give_way_to_a_setting_that_they_would_hide(given):
    settings = resolve("ppo", "tests.games:Board", [given], kinds=("contest", "board")).settings

    assert (settings.env.channels, settings.network.layers) == ("last", None)


@SLOW
@pytest.mark.parametrize("central", [False, True])
def test_a_board_is_read_by_convolutions_against_a_policy_that_reads_it_flat(central):
    flat = tiny("ppo", Board).policy
    agents = {"others": flat, "central_critic": central}
    run = sf.train("ppo", Board, 100, progress=False, n_steps=8, agents=agents)

    assert max(array.ndim for array in run.policy.weights.values()) == 4
    assert max(array.ndim for array in flat.weights.values()) == 2
    assert sf.evaluate(run.policy, Board, 2, baseline=flat).info["wins"] == 0.5


def test_in_a_contest_the_baseline_is_the_opponent_of_every_evaluation():
    run = tiny("ppo", Nim, baseline=perfect_nim, eval={"every": 100, "metric": "wins"})

    assert [row["reward_of_b"] for row in run.evals] == [-1] * len(run.evals) != []
    assert run.best_score.baseline.mean == -run.best_score.mean


def test_two_rules_with_no_names_of_their_own_are_told_apart(tmp_path):
    def start(**options):
        rules = {"agents": {"others": lambda *_: 0}, "baseline": lambda *_: 1}
        return tiny("ppo", Pays, out=tmp_path, resume=True, **rules, **options)

    class Pays(Exchange):
        def move(self, agent, action):
            return {agent: action + 10}, {1: "b"}.get(self.moves)

    competes = {"agents.competitive": True}
    assert start(on_episode=stop_after(5), **competes).episodes[0].info["opponent_reward"] == 10
    assert start(**competes).best_score.baseline.mean == 11


def test_teams_that_differ_train_one_at_a_time():
    first = tiny("ppo", Teams, agents={"learn": "a"})
    second = tiny("ppo", Teams, agents={"learn": ["b"], "others": first.policy})

    assert second.policy.action_space.n == 3
    assert sf.evaluate(second.policy).info.keys() == {"reward_of_a", "reward_of_b"}
    assert "wins" in sf.evaluate(second.policy, baseline=first.policy).info
    assert sf.evaluate("random", baseline=first.policy).baseline.info.keys() > {"reward_of_a"}
    with pytest.raises(sf.InputError, match="action space of the agent 'b'"):
        tiny("ppo", Teams, agents={"learn": "a", "others": first.policy})


@SLOW
def test_each_agent_has_a_memory_of_its_own():
    policy = train("ppo", Recall, 16_000, n_steps=64, memory="gru", **QUICK).policy

    assert sf.evaluate(policy, episodes=30, n_envs=3).mean == 1
    for a, b in ((1, 0), (0, 1)):
        policy.reset()
        policy.act(seen(2 * a - 1), agent="a")
        policy.act(seen(2 * b - 1), agent="b")
        assert [policy.act(seen(0), agent=agent) for agent in "ab"] == [a, b]


@pytest.mark.parametrize("central", [True, pytest.param(False, marks=SLOW)])
def test_only_a_central_critic_can_explain_what_only_the_state_shows(central):
    run = train(
        "ppo", Drift, 3000, n_steps=64, gamma=0, agents={"central_critic": central}, **QUICK
    )

    assert (run.statistics[-1]["explained_variance"] > 0.95) == central
    shapes = {name: array.shape for name, array in run.policy.weights.items()}
    assert shapes["policy.actor.torso.stack.layers.0.weight"] == (1, 32)
    assert run.policy.act(seen(0)) in (0, 1)
    if central:
        with pytest.raises(sf.InputError, match="its critic reads the env's state"):
            run.policy.value(seen(0))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", Nim, {}),
        ("ppo", Nim, PAST),
        ("dqn", Nim, {"agents": {"others": one_stick}, "n_steps": 2}),
        pytest.param("ppo", Drift, PAST | {"memory": "lstm"}, marks=SLOW),
        pytest.param("ppo", Nim, PAST | {"workers": 2}, marks=SLOW),
        pytest.param("ppo", Drift, CENTRAL | {"workers": 2}, marks=SLOW),
        pytest.param("sac", STEERED, CENTRAL, marks=SLOW),
        pytest.param("reinforce", Nim, {}, marks=SLOW),
        pytest.param("ppo", Nim, PAST | {"engine": "jax"}, marks=pytest.mark.exhaustive),
        pytest.param("dqn", Drift, PAST | {"memory": "gru"}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_run_resumes_exactly(algorithm, env, settings, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("surefoot.rollout.opponents._FEWEST_STEPS_APART", 8)
    steps = 6000 if settings.get("workers") else 500  # A worker's past grows at the usual pace.
    start = partial(tiny, algorithm, env, steps, **EVALUATED, **settings)
    whole = start(out=tmp_path / "whole")
    stop = stop_after(len(whole.episodes) * 3 // 4)
    assert start(out=tmp_path / "parts", on_episode=stop).steps < steps
    sf.resume(tmp_path / "parts", env=env, trust=True, progress=False)

    assert "afresh" not in caplog.text
    assert_same_runs(tmp_path / "whole", tmp_path / "parts")


def test_a_run_whose_env_raised_in_one_of_its_games_resumes_exactly(tmp_path):
    made = []

    def failing():
        made.append(Drift(trouble=lambda env: env is made[1] and 1 / (env.total_steps - 70)))
        return made[-1]

    settings = {"agents": {"others": "past", "competitive": False}}
    tiny("ppo", Drift, 300, out=tmp_path / "whole", **settings)
    with pytest.raises(ZeroDivisionError):
        tiny("ppo", failing, 300, out=tmp_path / "parts", **settings)
    sf.resume(tmp_path / "parts", env=Drift, progress=False)

    assert_same_runs(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.exhaustive
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("algorithm", [name for name in ONLINE if name != "q-learning"])
def test_every_neural_algorithm_takes_a_game(algorithm, workers):
    is_replayed = algorithm in ("dqn", "ddpg", "td3", "sac", "crossq")
    env = Drift if algorithm in ("dqn", "pqn") else STEERED
    settings = {"learning_starts": 0} if is_replayed else {}
    settings |= {} if algorithm in ("dqn", "pqn") else CENTRAL
    run = tiny(algorithm, env, 400, workers=workers, n_envs=3, **settings)

    assert run.updates > 0
    assert run.steps - 3 * 8 <= sum(episode.length for episode in run.episodes) <= run.steps


def test_a_callback_reaches_the_env_inside_pettingzoos_wrappers():
    from pettingzoo.utils import parallel_to_aec
    from pettingzoo.utils.wrappers import BaseParallelWrapper

    for wrap in (BaseParallelWrapper, parallel_to_aec):
        run = tiny(
            "ppo",
            lambda wrap=wrap: wrap(Drift()),
            300,
            callback=lambda live: live.set_envs("bonus_size", 0),
        )
        assert max(abs(episode.reward) for episode in run.episodes[-5:]) < 3


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "words"),
    [
        ("q-learning", Nim, {}, "q-learning cannot train on a PettingZoo env"),
        ("bc", Nim, {"data": "random"}, "bc cannot train on a PettingZoo env"),
        ("ppo", Nim, {"data": "random"}, "data is for envs of one agent"),
        ("dqn", Nim, {"hindsight": True}, "hindsight is for envs of one agent"),
        ("ppo", Nim, {"wrappers": ["repeat_action"]}, "ActionRepeater cannot be used"),
        ("ppo", Nim, {"backend": "compiled"}, "cannot be 'compiled'"),
        ("ppo", Nim, {"target_reward": 1}, "cannot end self-play"),
        ("ppo", Nim, CENTRAL, r"needs Nim.state\(\)"),
        ("dqn", Drift, CENTRAL, "dqn has none"),
        ("ppo", Drift, CENTRAL | {"shared": True}, "without network.shared"),
        ("ppo", Nim, {"agents": {"learn": "c"}}, "agents.learn names 'c'"),
        ("ppo", Nim, {"agents": {"others": "pats"}}, "must be random, past"),
        ("ppo", Teams, {"agents": {"learn": "a", "others": "past"}}, "cannot share a policy"),
        ("ppo", Wander, {"eval": {"metric": "wins"}}, "only agents that compete"),
        ("ppo", Wander, PAST, "this env has one agent"),
    ],
)
def test_what_cannot_work_is_refused_before_step_1(algorithm, env, settings, words, tmp_path):
    with pytest.raises(sf.InputError, match=words):
        train(algorithm, env, 100, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_stored_rule_for_the_others_needs_trust(tmp_path):
    tiny("ppo", Nim, agents={"others": one_stick}, out=tmp_path, on_episode=stop_after(5))

    with pytest.raises(sf.InputError, match=r"one_stick.*trust"):
        sf.resume(tmp_path, env=Nim)
    with pytest.raises(sf.InputError, match=r"one_stick.*trust"):
        sf.evaluate(sf.load(tmp_path), Nim)
    assert sf.evaluate(sf.load(tmp_path), Nim, agents={"others": perfect_nim}).info["losses"] >= 0.5
    assert sf.resume(tmp_path, env=Nim, agents={"others": one_stick}, progress=False).steps >= 200


def test_check_says_how_it_read_the_game():
    report = sf.check(Nim, 200)

    assert report.ok and report.exact_resume
    assert "2 agents take turns. They compete" in report.to_text()
    assert "q-learning" not in report.algorithms
    assert sf.check(Drift, 100, agents={"central_critic": True}).ok


@SLOW
def test_the_command_line_trains_pits_and_records(champion, tmp_path):
    env, run = f"{games.__file__}:Nim", tmp_path / "run"
    trained = surefoot("train", env, "--steps", 30_000, "--out", run, "--set", "agents.others=past")
    assert "Chose" in trained.stderr + trained.stdout, trained.stderr
    video = tmp_path / "games.mp4"
    options = "--env", env, "--json", "--video", video
    pitted = json.loads(surefoot("eval", run, "--baseline", champion.folder, *options).stdout)

    assert sum(pitted["info"][key] for key in ("wins", "draws", "losses")) == pytest.approx(1)
    assert pitted["baseline"]["mean"] == -pitted["mean"]
    assert video.stat().st_size


def test_an_exported_policy_needs_no_state(tmp_path):
    import onnxruntime

    policy = tiny("ppo", STEERED, **CENTRAL).policy
    model = onnxruntime.InferenceSession(sf.export(policy, tmp_path / "policy.onnx").file)
    (actions,) = model.run(None, {"obs": seen(-1, 2)[:, None]})

    assert actions == pytest.approx(policy.act_batch([seen(-1), seen(2)]), abs=1e-5)
    assert [port["shape"] for port in sf.export(policy, tmp_path / "policy.c").inputs] == [[1]]
