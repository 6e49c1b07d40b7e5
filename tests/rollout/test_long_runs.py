"""Numbers that must hold over long runs, and at the edges of their types."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.rollout import history
from surefoot.runs import tensor_file
from surefoot.runs.tensor_file import Bulk, read_tree, write_tree
from tests.support import TINY_DQN, Corridor, Wander, assert_same_runs, tiny_ppo, train

UNBOUNDED = gym.spaces.Box(-np.inf, np.inf, (1,))


class Drip(sf.JaxEnv):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, key):
        return sf.JaxStep(jnp.int32(0), 0)

    def step(self, state, action, key):
        return sf.JaxStep(state + 1, 0, 0.1, state == 199_999, info={"cost": 0.3, "time": state})


def test_a_compiled_episode_sums_its_rewards_and_measures_exactly():
    log = {"info": {"cost": "mean", "time": "max"}, "every": 100_000}
    (episode,) = train("q-learning", Drip(), 200_000, log=log).episodes
    assert episode.reward == pytest.approx(20_000, rel=1e-7)
    assert episode.info == pytest.approx({"cost": 0.3, "time": 199_999}, rel=1e-6)


class Free(Corridor):
    action_space = UNBOUNDED

    def step(self, action):
        assert np.isfinite(action).all()
        return super().step(action)


class FreeDrip(Drip):
    action_space = UNBOUNDED


@pytest.mark.parametrize("env", [Free, FreeDrip])
def test_an_action_that_overflows_is_blamed_on_the_policy(env):
    with pytest.raises(sf.TrainingError, match=r"The policy chose .*log_std_init"):
        tiny_ppo(env, log_std_init=100)


def test_an_agent_refuses_to_count_past_its_last_step(tmp_path):
    file = tmp_path / "agent"
    sf.Agent("dqn", Corridor.observation_space, Corridor.action_space, **TINY_DQN).save(file)
    tree = read_tree(file, "agent")
    tree["history"]["step"] = tree["learner"]["window"][0] = 2**31 - 520
    write_tree(file, "agent", tree)
    agent = sf.Agent.load(file)
    with pytest.raises(sf.TrainingError, match="32-bit counters"):
        for _ in range(520):
            agent.act([0])
            agent.observe([0], 1, False)
    assert agent.updates > 0
    agent.save(file)


def test_a_schedule_follows_the_clock_where_only_time_ends_the_run_and_resumes(
    tmp_path, monkeypatch
):
    episodes = [0]
    monkeypatch.setattr(history.History, "seconds_here", property(lambda _: episodes[0]))

    def tick(_):
        episodes[0] += 1
        return episodes[0] < 500

    rate = {"start": 1, "end": 0}
    options = {"max_seconds": 1000, "learning_rate": rate, "log.every": 100, "on_episode": tick}
    first = train("q-learning", "FrozenLake-v1", out=tmp_path, **options).statistics
    assert first[0]["learning_rate"] > 0.95
    assert first[-1]["learning_rate"] == pytest.approx(0.5, abs=0.03)
    episodes[0] = 0
    later = sf.resume(tmp_path, on_episode=tick, progress=False).statistics[len(first) :]
    assert [row["learning_rate"] for row in (later[0], later[-1])] == pytest.approx(
        [0.5, 0.25], abs=0.03
    )


def test_a_replay_that_is_read_in_pieces_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_file, "_PIECE_BYTES", 1000)
    settings = TINY_DQN | {"log.every": 10}
    train("dqn", Wander, 120, out=tmp_path / "whole", **settings)
    train("dqn", Wander, 120, out=tmp_path / "cut", on_update=lambda step, _: step < 50, **settings)
    newest = max((tmp_path / "cut/checkpoints").glob("*.safetensors"))
    assert isinstance(read_tree(newest, "checkpoint")["loop"]["state"]["replay.rows.0"], Bulk)
    sf.resume(tmp_path / "cut", env=Wander, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")
