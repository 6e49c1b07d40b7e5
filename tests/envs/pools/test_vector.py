"""Vector envs that people write themselves."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import TimeLimit

import surefoot as sf
from tests.support import Corridor, tiny_ppo


class Clocks(VectorEnv):
    """Two episodes of 5 steps, which it resets in the same step without saying so."""

    num_envs, metadata = 2, {}
    single_observation_space, single_action_space = Corridor.observation_space, spaces.Discrete(2)
    observation_space = batch_space(single_observation_space, 2)
    action_space = batch_space(single_action_space, 2)

    def __init__(self, final_key=None):
        self.final_key, self.taken = final_key, set()

    def reset(self, seed=None):
        self.time = 0
        return [[[0], [0]], None]

    def step(self, actions):
        self.taken.update(actions.tolist())
        self.time = (self.time + 1) % 5
        info = {self.final_key: [5]} if self.final_key and not self.time else {}
        flags = np.full((2, 1), self.time == 0, np.int8)
        return np.full((2, 1), self.time), [1, np.ones(1)], flags, None, [info, info]


def lengths(run):
    return {episode.length for episode in run.episodes}


def test_an_undeclared_autoreset_mode_gets_a_notice_and_a_setting(caplog):
    assert lengths(tiny_ppo(Clocks, 50, autoreset="same_step")) == {5}
    assert not caplog.messages
    assert lengths(tiny_ppo(Clocks, 50)) == {5}  # Its first step pays, so it was no reset.
    assert "env.autoreset=same_step" in caplog.text


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_a_final_observation_in_the_info_shows_the_mode(key):
    assert lengths(tiny_ppo(Clocks(key), 50)) == {5}


def test_a_vector_envs_own_masks_are_obeyed():
    envs = Clocks()
    envs.action_masks = lambda: np.array([[False, True]] * 2)
    tiny_ppo(envs, 50, autoreset="same_step")
    assert envs.taken == {1}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_terminated_env_inside_is_asked_nothing(mode):
    class Masked(Corridor):
        def action_masks(self):
            return [[True, False], [False, True]][self.position]

        def step(self, action):
            assert self.action_masks()[action]
            observation, *rest = super().step(action)
            return observation * (np.nan if self.position == 2 else 1), *rest

    envs = VectorWrapper(SyncVectorEnv([Masked] * 2, autoreset_mode=mode))
    policy = tiny_ppo(envs, 50).policy
    assert sf.evaluate(policy, envs, 3).returns == [11] * 3


@pytest.mark.parametrize(
    ("factory", "resumes"), [(Clocks, False), (lambda: SyncVectorEnv([Corridor] * 2), True)]
)
def test_check_passes_a_vector_env(factory, resumes):
    report = sf.check(factory, steps=40)
    assert (report.errors, report.steps, report.exact_resume) == ([], 40, resumes)


class Endless(Clocks):
    """Each step pays the time since its reset. Only the second env's episodes may end."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, second_length=None):
        self.second_length = second_length

    def reset(self, seed=None):
        self.times = np.zeros(2)
        return np.zeros((2, 1)), {}

    def step(self, actions):
        self.times += 1
        rewards, ended = self.times.copy(), [False, self.times[1] == self.second_length]
        self.times[ended] = 0
        return np.zeros((2, 1)), rewards, ended, None, {}


def test_evaluation_cuts_a_vector_env_that_never_ends(monkeypatch, caplog):
    monkeypatch.setattr("surefoot.policy.evaluation.scorer.DEFAULT_EVAL_CAP", 4)
    result = sf.evaluate("random", Endless, 5)
    assert (result.returns, result.info["cut_short"]) == ([1 + 2 + 3 + 4] * 5, 1)
    assert "cut 5 of 5 episodes" in caplog.text
    assert sf.evaluate("random", lambda: Endless(3), 6).returns == [10, 6] * 3


@pytest.mark.parametrize("env", [Endless, lambda: SyncVectorEnv([lambda: Corridor(99)] * 2)])
def test_an_evaluations_time_limit_reaches_a_vector_env(env):
    result = sf.evaluate("random", env, 3, max_episode_steps=6)
    assert (result.lengths, "cut_short" in result.info) == ([6] * 3, False)


def test_a_vector_env_with_a_time_limit_is_not_cut(monkeypatch):
    monkeypatch.setattr("surefoot.policy.evaluation.scorer.DEFAULT_EVAL_CAP", 4)
    envs = VectorWrapper(SyncVectorEnv([lambda: TimeLimit(Corridor(99), 7)] * 2))
    assert sf.evaluate("random", envs, 2).lengths == [7, 7]
