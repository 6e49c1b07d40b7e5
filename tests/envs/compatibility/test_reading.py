"""What the compatibility wrappers make of one odd value, and what they refuse."""

import copy
import json
import pickle
import signal
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compatibility.exits import refusing_exit
from surefoot.envs.compatibility.observations import warn_of_lost_future
from surefoot.envs.compatibility.reading import EnvReader
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.envs.wrappers.chain import wrapper_chain
from tests.support import Corridor, tiny_ppo, train


def first_step(env, action=0):
    reader = EnvReader(env)
    reader.begin(0)
    return reader.advance(action)


def giving(**parts):
    return Corridor(9, lambda env: parts)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"terminated": np.array([True, False])}, "terminated must be true or false"),
        ({"truncated": {"cost": 1}}, "truncated must be true or false"),
        ({"reward": None}, "reward must be one number, not None"),
        ({"reward": np.ones(2)}, "reward must be one number"),
        ({"reward": 10**400}, "reward is infinite"),
        ({"reward": [np.nan]}, "reward is NaN"),
        ({"sixth": 1}, r"step must return \(observation, reward"),
    ],
)
def test_what_has_no_one_meaning_is_refused_by_name(parts, message):
    with pytest.raises(sf.InputError, match=message):
        first_step(giving(**parts))


def test_a_cut_episode_without_a_final_observation_has_no_future_and_says_so_once(caplog):
    warn_of_lost_future.cache_clear()
    first_step(giving(observation=None, terminated=True))
    assert not caplog.records
    for _ in range(2):
        *_, terminated, truncated, _ = first_step(giving(observation=None, truncated=True))
        assert (terminated, truncated) == (True, True)
    assert caplog.text.count("truncated without a final observation") == 1


@pytest.mark.parametrize(
    "parts", [{"observation": None}, {"observation": [np.nan], "truncated": 1}]
)
def test_an_observation_that_learning_needs_is_still_checked(parts):
    with pytest.raises(sf.TrainingError, match="observation"):
        tiny_ppo(lambda: giving(**parts))


def test_a_table_is_not_asked_for_the_state_past_the_end():
    class Chain(Corridor):
        observation_space = spaces.Discrete(2)

        def reset(self, seed=None):
            super().reset(seed=seed)
            return 0, None

        def step(self, action):
            return self.position + 1, *super().step(action)[1:]

    table = train("q-learning", Chain, 400, gamma=1, learning_rate=1).policy.q_table
    assert table.tolist() == [[11, 11], [7, 7]]


def test_masks_that_fail_where_an_episode_is_cut_are_not_needed():
    env = giving(truncated=True)
    env.action_masks = lambda: [[True, False]][env.position]
    _, mask, *_ = first_step(env)
    assert mask is None


def test_one_number_from_reset_fills_its_box():
    env = Corridor()
    env.observation_space, env.reset = spaces.Box(0, 1, (3,)), lambda seed: (0, {})
    observation, _ = EnvReader(env).begin(0)
    assert observation.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("result", "message"), [([0.5, 0.5], "old Gym API"), (None, "reset returned None")]
)
def test_a_reset_without_an_info_is_named(result, message):
    env = Corridor()
    env.observation_space, env.reset = spaces.Box(0, 1, (2,)), lambda seed: result
    with pytest.raises(sf.InputError, match=message):
        EnvReader(env).begin(0)


def test_a_users_wrapper_gets_the_envs_own_types():
    class Append(gym.ObservationWrapper):
        def observation(self, observation):
            return observation + [9]  # noqa: RUF005

    env = wrapper_chain([Append])(giving(observation=[1], info=None))
    env.reset()
    assert env.step(0)[0] == [1, 9]


class Keeper(Corridor):
    def step(self, action):
        self.action = action
        return super().step(0)


def test_an_action_serves_as_pythons_integer_and_as_numpys():
    first_step(env := Keeper(), 1)
    action = env.action
    assert isinstance(action, int) and isinstance(action, np.integer)
    assert (action.item(), action.shape, action.dtype, action.tolist()) == (1, (), np.int64, 1)
    assert (json.dumps({action: action}), f"{action} {action!r}") == ('{"1": 1}', "1 1")
    assert action in env.action_space and "ab"[action] == "b" and np.arange(3)[action] == 1
    assert type(pickle.loads(pickle.dumps(action))) is type(copy.deepcopy(action)) is int
    assert (np.ones(2, np.float32) * action).dtype == (np.float32(1) + action).dtype == np.float32
    assert np.array([action, 0.5], np.float32).tolist() == [1, 0.5]
    pixels = np.zeros(1, np.uint8)
    pixels += action
    assert pixels == 1


def test_an_env_that_asks_for_an_exact_int_gets_one():
    class Strict(Corridor):
        def step(self, action):
            return super().step(0) if type(action) is int else None

    _, _, reward, *_ = first_step(Strict(), 1)
    assert reward == 4


class Quitter(Corridor):
    def __init__(self, place, step=1):
        super().__init__(trouble=lambda env: env.total_steps == step and self.quit("step"))
        self.place = place
        self.quit("constructor")

    def quit(self, place):
        if place == self.place:
            sys.exit()

    def reset(self, seed=None):
        self.quit("reset")
        return super().reset(seed=seed)

    def close(self):
        self.quit("close")


def test_an_exit_in_mid_run_is_a_failure_and_the_run_is_saved(tmp_path):
    with pytest.raises(sf.TrainingError, match=r"env 0 at step 59.*sys\.exit\(\).*test_reading"):
        tiny_ppo(lambda: Quitter("step", 30), out=tmp_path)
    assert sf.load(tmp_path).steps == 58


@pytest.mark.parametrize("place", ["constructor", "reset", "step"])
def test_an_exit_anywhere_is_an_error(place):
    with pytest.raises(sf.TrainingError, match=r"sys\.exit"):
        tiny_ppo(Quitter, env_kwargs={"place": place})
    with pytest.raises(sf.TrainingError, match=r"sys\.exit"):
        sf.evaluate(tiny_ppo(Corridor, 50).policy, Quitter, env_kwargs={"place": place})
    (error,) = sf.check(lambda: Quitter(place)).errors
    assert (error.topic, "sys.exit" in error.message) == ("raised", True)


def test_an_exit_while_importing_is_an_error_and_while_closing_is_not(tmp_path):
    (tmp_path / "game.py").write_text("raise SystemExit(3)")
    with pytest.raises(sf.TrainingError, match=r"sys\.exit\(3\)"):
        tiny_ppo(f"{tmp_path}/game.py:Game")
    assert tiny_ppo(lambda: Quitter("close"), 50, eval={"every": 50}).evals


def test_the_exit_of_a_signals_handler_is_not_the_envs():
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit), refusing_exit():
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)


def length_of_an_episode(env):
    env.reset(seed=0)
    return next(step for step in range(1, 1000) if env.step(1)[3])


@pytest.mark.parametrize("limit", [100, 200, 300])
def test_a_time_limit_replaces_a_factorys_own(limit):
    def factory():
        return gym.wrappers.RecordEpisodeStatistics(gym.make("MountainCar-v0"))

    source = EnvSource(EnvSettings(max_episode_steps=limit), factory)
    assert length_of_an_episode(source.make()) == limit


def test_a_live_env_gets_its_own_limit_back():
    env, policy = gym.wrappers.TimeLimit(Corridor(-1), 5), tiny_ppo(Corridor, 50).policy
    assert sf.evaluate(policy, env, episodes=1, max_episode_steps=8).lengths == [8]
    assert length_of_an_episode(env) == 5


def test_a_rules_action_in_a_box_of_integers_is_rounded_as_a_policys_is():
    space = spaces.Box(-9, 9, (2,), int)
    action = Rule(lambda observation, info: [2.7, -0.6]).choose(None, {}, space)
    assert action.tolist() == [3, -1]
