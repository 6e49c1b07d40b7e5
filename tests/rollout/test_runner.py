"""A policy's memory follows its slot, whoever acts in between."""

import numpy as np
import pytest

from surefoot.policy.policy import inside
from surefoot.policy.programs import programs_of
from tests.tools.exporting.policies import SMALL, THRUST, VECTOR, random_policy

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (4, 5, 5)).astype(np.float32)


@pytest.fixture(scope="module")
def new_player():
    trained = inside(random_policy("ppo", VECTOR, THRUST, SMALL | {"memory": "gru"}))
    return lambda: programs_of(trained.bound).player(trained.weights, 1, greedy=True)


def play(player, turns):
    """The action of each (step, agent) in turn."""
    actions = {}
    for step, agent in turns:
        player.show(0, agent, OBSERVATIONS[step, agent], None, step == 0, False)
        actions[step, agent] = player.act()[0].tolist()
    return actions


def test_agents_that_take_turns_act_as_each_would_alone(new_player):
    together = play(new_player(), [(step, agent) for step in range(4) for agent in range(5)])

    for agent in range(5):
        alone = play(new_player(), [(step, agent) for step in range(4)])
        assert alone.items() <= together.items()
    assert play(new_player(), [(3, 0)])[3, 0] != together[3, 0]


def test_choosing_again_gives_the_same_until_the_memory_advances(new_player):
    player = new_player()
    player.show(0, None, OBSERVATIONS[0, 0], None, False, False)
    first, again = (player.choose()[0].tolist() for _ in range(2))
    player.advance_memory()

    assert first == again != player.choose()[0].tolist()
