import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from tests.support import TINY_DQN, TINY_PPO, Wander, assert_same_runs, read_csv, tiny_ppo, train


class Paying(gym.Env):
    """Episodes of one step, which pay `wage`."""

    observation_space, action_space, wage = gym.spaces.Discrete(2), gym.spaces.Discrete(2), 1.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, self.wage, True, False, {}

    def scaled(self, factor):
        return factor * self.wage


class JaxPaying(sf.JaxEnv):
    observation_space, action_space, wage = gym.spaces.Discrete(2), gym.spaces.Discrete(2), 1.0
    scaled = Paying.scaled

    def reset(self, key):
        return sf.JaxStep(jnp.int32(0), jnp.int32(0))

    def step(self, state, action, key):
        return sf.JaxStep(state, jnp.int32(1), self.wage, True)


class Windy(Wander):
    wind = 0.0

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.place += self.wind
        return observation + self.wind, info

    def step(self, action):
        self.place += self.wind
        return super().step(action)


def wrapped():
    return gym.wrappers.TimeLimit(Paying(), 5)


@pytest.mark.parametrize(
    ("env", "settings", "n_results"),
    [
        (wrapped, {}, 2),
        (JaxPaying, {}, 1),
        pytest.param(Paying, {"workers": 2}, 2, marks=pytest.mark.end_to_end),
        (lambda: gym.vector.SyncVectorEnv([Paying] * 2), {}, 2),
    ],
    ids=["host", "compiled", "workers", "vector"],
)
def test_a_change_reaches_every_env_before_the_next_rollout(env, settings, n_results):
    seen = []

    def double(live):
        seen.append((live.step, live.call_envs("scaled", 10)))
        live.set_envs("wage", 2 * live.call_envs("wage")[0])

    run = tiny_ppo(env, 150, callback=double, **settings)
    assert seen == [(50 * (n + 1), [10.0 * 2**n] * n_results) for n in range(3)]
    assert [episode.reward for episode in run.episodes] == [1] * 50 + [2] * 50 + [4] * 50


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("ppo", TINY_PPO), ("dqn", TINY_DQN), ("q-learning", {"wrappers": ["discretise"]})],
)
def test_watching_changes_nothing_and_sees_the_present_policy(algorithm, settings):
    env, policies = "MountainCar-v0", []
    settings = settings | {"backend": "gymnasium"}
    watched = train(algorithm, env, 100, callback=lambda x: policies.append(x.policy), **settings)
    plain = train(algorithm, env, 100, **settings)
    assert len(policies) > 1 and policies[-1].steps == 100
    np.testing.assert_equal(policies[-1].weights, plain.policy.weights)
    np.testing.assert_equal(watched.policy.weights, plain.policy.weights)
    first, last = policies[0].weights, policies[-1].weights
    assert any((first[name] != last[name]).any() for name in first)


def test_learning_from_data_has_updates_but_no_envs():
    steps, data = [], {"source": "random", "episodes": 3}
    train("bc", Wander, 3, data=data, hidden=[8], callback=lambda live: steps.append(live.step))
    assert steps == [1, 2, 3]
    with pytest.raises(sf.InputError, match="no envs"):
        train("bc", Wander, 3, data=data, hidden=[8], callback=lambda x: x.set_envs("a", 1))


def test_a_record_lands_in_its_updates_row_and_false_stops(tmp_path):
    def note(live):
        live.record("mine", live.step / 10)
        return live.step < 100

    run = tiny_ppo(Wander, 500, callback=note, out=tmp_path)
    assert (run.steps, run.stopped_by) == (100, "callback")
    rows = read_csv(tmp_path / "updates.csv")
    assert [(row["step"], float(row["mine"])) for row in rows] == [("50", 5), ("100", 10)]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.end_to_end)])
def test_a_curriculum_resumes_exactly_even_within_an_episode(tmp_path, workers):
    def blow(live):
        live.set_envs("wind", live.call_envs("wind")[0] + 0.25)
        live.record("wind", live.call_envs("wind")[0])

    tiny_ppo(Windy, 250, callback=blow, out=tmp_path / "whole", workers=workers)
    stop = {"callback": lambda live: blow(live) or live.step < 100, "workers": workers}
    assert tiny_ppo(Windy, 250, out=tmp_path / "parts", **stop).steps == 100
    sf.resume(tmp_path / "parts", env=Windy, callback=blow, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "parts")
    assert float(read_csv(tmp_path / "parts/updates.csv")[-1]["wind"]) == 1.25


@pytest.mark.parametrize(
    ("env", "use", "words"),
    [
        (Paying, lambda live: live.set_envs("wages", 2), "Did you mean 'wage'"),
        (Paying, lambda live: live.call_envs("wage", 2), "no method"),
        (Paying, lambda live: live.record("entropy", 2), "already have"),
        (Paying, lambda live: live.record("two", [1, 2]), "one number"),
        ("CartPole-v1", lambda live: live.set_envs("gravity", 2), "backend='gymnasium'"),
    ],
)
def test_a_mistake_in_a_callback_is_named(env, use, words):
    with pytest.raises(sf.InputError, match=words):
        tiny_ppo(env, callback=use)


def test_a_view_that_was_kept_is_refused():
    kept = []
    tiny_ppo(Paying, callback=kept.append)
    with pytest.raises(sf.InputError, match="moved on"):
        kept[0].set_envs("wage", 2)
