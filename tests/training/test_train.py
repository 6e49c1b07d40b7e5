"""`sf.train` as a user meets it, in the host loop unless a test says otherwise."""

import json
import logging
import os
import signal

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from tensorboardX.proto.event_pb2 import Event

import surefoot as sf
from surefoot.learning.device_state import DeviceState
from surefoot.learning.segment import segment_layout
from tests.support import Corridor, Wander, assert_same_runs, read_csv, tiny_ppo, train

both_loops = pytest.mark.parametrize("backend", ["compiled", "gymnasium"])


def events_in(folder):
    (file,) = folder.glob("events.out.tfevents.*")
    raw, points = file.read_bytes(), []
    while raw:
        size = int.from_bytes(raw[:8], "little")
        event, raw = Event.FromString(raw[12 : 12 + size]), raw[16 + size :]
        points += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return points


def test_a_run_leaves_its_folder_and_repeats_from_its_config(tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    evaluation = {"every": 100, "episodes": 2, "final_episodes": 0}  # With no play-off.
    run = tiny_ppo("CartPole-v1", 220, out=first, eval=evaluation)
    assert (run.steps, run.updates) == (250, 5)
    assert [row["step"] for row in run.evals] == [100, 200, 250]
    assert json.loads((first / "config.json").read_text()) == run.config
    assert json.loads((first / "meta.json").read_text())["loop"] == "compiled"
    assert (first / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert (first / "network.svg").read_text().count("<text") > 3
    logged = [(step, value) for tag, step, value in events_in(first) if tag == "episode/reward"]
    assert logged == [(episode.step, episode.reward) for episode in run.episodes]
    best = max(reversed(run.evals), key=lambda row: row["mean"])
    assert sf.load(first, best=True).steps == best["step"]

    sf.train(config=first / "config.json", out=again, progress=False)
    assert_same_runs(first, again)
    with pytest.raises(sf.InputError, match="never overwritten"):
        tiny_ppo("CartPole-v1", out=first)


def test_without_a_folder_nothing_is_written_and_global_state_is_kept(tmp_path, monkeypatch):
    def state():
        handlers = [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)]
        loggers = [(x.level, x.handlers[:]) for x in map(logging.getLogger, ("", "surefoot"))]
        return handlers, loggers, jax.config.values, dict(os.environ), np.random.get_state()[2]

    monkeypatch.chdir(tmp_path)
    before = state()
    assert tiny_ppo(Corridor, 50).updates == 1
    assert state() == before
    assert not list(tmp_path.iterdir())


@both_loops
def test_callbacks_get_every_row_and_false_stops_the_run(backend):
    episodes, updates, evals = [], [], []
    run = tiny_ppo(
        "CartPole-v1",
        9000,
        backend=backend,
        eval={"every": 50, "episodes": 1},
        on_episode=lambda episode: episodes.append(episode) or np.bool_(episode.number < 7),
        on_update=lambda step, row: updates.append({"step": step, **row}),
        on_eval=lambda step, row: evals.append({"step": step, **row}),
    )
    assert (episodes, updates, evals) == (run.episodes, run.statistics, run.evals)
    assert (run.stopped_by, run.steps) == ("callback", episodes[6].step)
    assert {"policy_loss", "value_loss", "entropy", "kl", "clip_fraction"} < updates[0].keys()
    assert tiny_ppo("CartPole-v1", 9000, backend=backend, on_update=lambda *_: False).steps == 50


@both_loops
def test_other_ways_to_end(backend):
    run = tiny_ppo("CartPole-v1", None, backend=backend, max_episodes=9)
    assert (run.stopped_by, run.steps) == ("max_episodes", run.episodes[8].step)
    run = tiny_ppo("CartPole-v1", 9000, backend=backend, target_reward=20, target_episodes=3)
    held = "".join("x" if episode.reward >= 20 else "." for episode in run.episodes)
    assert run.steps == run.episodes[held.index("xxx") + 2].step
    assert (
        tiny_ppo("CartPole-v1", None, backend=backend, max_seconds=0.1).stopped_by == "max_seconds"
    )


def test_evaluation_changes_nothing_in_training(tmp_path):
    plain = tiny_ppo(Wander, 200)
    evaluated = tiny_ppo(Wander, 200, eval={"every": 50, "steps": 30})
    assert len(evaluated.evals) == 4
    assert plain.statistics == evaluated.statistics


def test_logs_hold_what_the_env_paid_and_its_own_measures(tmp_path):
    run = tiny_ppo(
        Corridor,
        out=tmp_path,
        wrappers=["clip_reward"],
        log={"info": {"cost": "sum"}},
        eval={"every": 50, "metric": "cost", "mode": "min", "env_kwargs": {"length": 3}},
    )
    assert (run.episodes[0].reward, run.episodes[0].info) == (11, {"cost": 3, "is_success": 1})
    assert read_csv(tmp_path / "episodes.csv")[0]["cost"] == "3.0"
    assert (run.evals[0]["mean"], run.evals[0]["cost"]) == (18, 6)
    assert ("eval/cost", 50, 6) in events_in(tmp_path)
    result = sf.evaluate(run.policy, run.policy.make_env(), episodes=2)
    assert (result.returns, result.info) == ([11, 11], {"cost": 3, "is_success": 1})


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_only_real_transitions(mode, hidden, monkeypatch):
    stored, learn = [], DeviceState.learn

    def spy(trainer, segment, *rest):
        layout = segment_layout(trainer.learning.bound)
        batch = layout.batch(segment)
        pairs = np.concatenate([s.observation.reals for s in (batch.seen, batch.next_seen)], -1)
        stored.extend(pairs[:, 0][batch.valid[:, 0]].tolist())
        return learn(trainer, segment, *rest)

    monkeypatch.setattr(DeviceState, "learn", spy)
    envs = SyncVectorEnv([Corridor] * 2, autoreset_mode=mode)
    run = tiny_ppo(VectorWrapper(envs) if hidden else envs, 100, log={"info": {"cost": "mean"}})
    assert stored[:48] == [[0, 1], [1, 2]] * 24
    assert run.steps == sum(env.total_steps for env in envs.envs)
    assert {(e.reward, e.length, e.info["cost"]) for e in run.episodes} == {(11, 2, 1.5)}


def test_whole_episodes_are_kept_however_long_on_any_vector_env():
    envs = VectorWrapper(SyncVectorEnv([lambda: Corridor(70), lambda: Corridor(3)]))
    run = train("reinforce", envs, 100, baseline=False, hidden=[4])
    assert ([e.length for e in run.episodes], run.steps, run.updates) == ([3, 70] * 2, 146, 2)


def test_a_value_that_a_time_limit_cuts_nears_its_true_sum():
    def forever():
        constant = {"observation": np.zeros(1, np.float32), "reward": 1.0}
        return Corridor(-1, lambda env: constant)

    run = train("a2c", forever, 25_000, gamma=0.98, max_episode_steps=8, learning_rate=0.003)
    assert run.policy.value(np.zeros(1)) == pytest.approx(50, abs=2.5)


def test_a_saved_policy_starts_a_new_run(tmp_path):
    first = tiny_ppo(Wander, 200, out=tmp_path / "a")
    second = train("ppo", Wander, 1, load=tmp_path / "a", max_episodes=1)
    assert second.config["network"]["hidden"] == [8]
    assert second.policy.value([0.5]) == first.policy.value([0.5])
    with pytest.raises(sf.InputError, match="No layer of the loaded policy fits"):
        tiny_ppo(Wander, load=tmp_path / "a", hidden=[9])


def test_trpo_logs_each_trial_at_debug_level(caplog):
    with caplog.at_level(logging.DEBUG, "surefoot"):
        row = train("trpo", Wander, 32, n_envs=1, n_steps=32, hidden=[4]).statistics[0]
    trials = [line for line in caplog.messages if "trial" in line]
    assert len(trials) == row["backtracks"] + 1
    assert f"line_search_kl {row['kl']:.4g}" in trials[-1]


class OldStep(Corridor):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


class OldReset(Corridor):
    def reset(self):
        return np.zeros(1)


class NoInfo(Corridor):
    def reset(self, seed=None, options=None):
        return np.zeros(2)


class Unbounded(Corridor):
    action_space = spaces.Box(np.float32([-1, -np.inf]), np.float32([1, 1]))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("pppo", "CartPole-v1", {}, "Did you mean 'ppo'"),
        ("ppo", "CartPol-v1", {}, "Did you mean.*CartPole"),
        ("ppo", "CartPole-v1", {"env_kwargs": {"mass": 1}}, "env.kwargs.*mass"),
        ("ppo", "Hopper-v5", {"backend": "compiled"}, "no compiled twin"),
        ("ppo", "CartPole-v1", {"device": "gpu:9"}, "JAX sees"),
        ("ppo", "os:system", {}, "must be a subclass of Env"),
        ("ppo", Corridor(), {"n_envs": 3}, "give an id or a factory"),
        ("ppo", lambda env=Corridor(): env, {}, "same env twice"),  # noqa: B008
        ("ppo", 42, {}, "is not an env"),
        ("ppo", OldReset, {}, "old Gym API"),
        ("ppo", NoInfo, {}, "old Gym API"),
        ("dqn", "Pendulum-v1", {}, "discretise_actions.*fit it as it is: .*ppo.*sac"),
        ("sac", Unbounded, {}, "dimension 1 of the action is unbounded. Give"),
        ("td3", "CartPole-v1", {}, "needs Box actions.*dqn"),
        ("q-learning", "CartPole-v1", {}, "'discretise' wrapper"),
        ("q-learning", "Taxi-v4", {"memory": "lstm"}, "no memory"),
        (
            "dqn",
            "ALE/Pong-v5",
            {"buffer_size": 1e9, "steps": 1e9},
            r"needs 7,\d+.\d GB.*Lower buffer_size",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    algorithm, env, settings, message, tmp_path
):
    with pytest.raises(sf.InputError, match=message):
        train(algorithm, env, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("limit", [None, 5])
def test_the_old_step_api_is_named(limit):
    with pytest.raises(sf.InputError, match="old Gym API"):
        tiny_ppo(OldStep, max_episode_steps=limit)


def test_an_endless_evaluation_is_cut():
    policy = tiny_ppo(Corridor, 50).policy
    assert sf.evaluate(policy, Corridor(-1), episodes=1).lengths == [10_000]
    assert sf.evaluate(policy, Corridor(-1), episodes=2, max_episode_steps=7).lengths == [7, 7]
    assert sf.evaluate(policy, Corridor(4), steps=10).lengths == [4, 4]


@pytest.mark.parametrize("greedy", [True, False])
def test_evaluation_does_not_depend_on_the_number_of_envs(greedy):
    policy = tiny_ppo(Wander, 50).policy
    one, three = (sf.evaluate(policy, episodes=7, n_envs=n, greedy=greedy) for n in (1, 3))
    assert one.returns == three.returns
    assert sf.evaluate(policy, episodes=1, seed=4, greedy=greedy).returns == one.returns[4:5]
    with pytest.raises(sf.InputError, match="observation space"):
        sf.evaluate(policy, gym.make("CartPole-v1"))
