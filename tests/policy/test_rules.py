"""A rule that breaks a mask is warned about, and one that remembers is reset."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.game import Turn
from surefoot.envs.multi_agent.opponents import RuleOpponents
from tests.support import Corridor, tiny_ppo


class Locked(Corridor):
    """Only action 0 is ever allowed."""

    def action_masks(self):
        return [True, False]


class Counter:
    def __init__(self):
        self.count = 99

    def reset(self):
        self.count = 0

    def decide(self, observation, info, action=0):
        assert self.count == observation[0]
        self.count += 1
        return action


def test_a_masked_action_is_played_with_one_warning(caplog):
    sf.evaluate(lambda *_: 0, Locked)
    assert not caplog.text
    assert sf.evaluate(lambda *_: 1, Locked).mean == 11
    assert caplog.text.count("mask forbids") == 1
    wrapped = tiny_ppo(Locked, 50, wrappers=["clip_reward"]).policy
    sf.evaluate(wrapped, baseline=lambda *_: 1)
    assert caplog.text.count("mask forbids") == 2


def test_an_opponent_and_each_part_of_an_action_are_held_to_the_mask(caplog):
    observation = {"action_mask": np.int8([1, 1, 0, 1, 1])}
    space = spaces.MultiDiscrete([2, 3], start=[0, 5])
    for action, warnings in (([0, 6], 0), ([0, 5], 1)):
        play = RuleOpponents(Rule(lambda *_, own=action: own)).for_agent("second", space, space)
        play(Turn("second", observation, 0.0, False, False, {}), True, None, ())
        assert caplog.text.count("mask forbids") == warnings


@pytest.mark.parametrize(
    "as_rule",
    [
        lambda own: own.decide,
        lambda own: partial(own.decide, action=1),
        lambda own: partial(Counter.decide, own),
    ],
)
def test_a_method_is_reset_and_each_env_has_its_own_object(as_rule):
    class Opaque(gym.vector.SyncVectorEnv):
        pass

    assert sf.evaluate(as_rule(Counter()), Corridor, 3).mean == 11
    envs = Opaque([partial(Corridor, length=length) for length in (2, 3)])
    assert sorted(sf.evaluate(as_rule(Counter()), envs, 4).lengths) == [2, 2, 3, 3]


def test_an_envs_own_method_does_not_reset_the_env():
    class Advised(Corridor):
        resets = 0

        def reset(self, **arguments):
            self.resets += 1
            return super().reset(**arguments)

        def advice(self, observation, info):
            return 0

    env = Advised()
    sf.evaluate(env.advice, env, 3)
    assert env.resets == 4
