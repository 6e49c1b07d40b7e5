"""A space is readable in every message."""

import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.spaces.wording import brief
from surefoot.envs.wrappers.chain import wrapper_chain
from tests.support import Corridor

HIGH = np.arange(1, 33, dtype=np.float32).reshape(8, 4)
TABLE, WRITTEN = spaces.Box(-HIGH, HIGH), "Box(-32 to -1, 1 to 32, (8, 4), float32)"


@pytest.mark.parametrize(
    ("space", "written"),
    [
        (spaces.Box(-1, np.inf, (3,)), "Box(-1.0, inf, (3,), float32)"),
        (spaces.Box(0 * HIGH[0], HIGH[0] / 8), "Box(0.0, [0.125 0.25 0.375 0.5], (4,), float32)"),
        (spaces.Dict(jobs=spaces.Tuple([TABLE])), f"Dict('jobs': Tuple({WRITTEN}))"),
        (spaces.MultiDiscrete(HIGH), "MultiDiscrete(1 to 32, (8, 4))"),
        (spaces.Discrete(3, start=1), "Discrete(3, start=1)"),
    ],
)
def test_a_space_takes_one_line_and_keeps_its_shape(space, written):
    assert brief(space) == written


def with_table():
    env = Corridor()
    env.observation_space = TABLE
    return env


@pytest.mark.parametrize(
    "fail",
    [
        lambda: sf.train("ppo", with_table, progress=False),
        lambda: sf.train("q-learning", with_table),
        lambda: sf.Agent("dqn", TABLE, TABLE),
        lambda: wrapper_chain(["grey"])(with_table()),
        lambda: Spaces(TABLE, TABLE).check_serves(Spaces(spaces.Discrete(2), TABLE), "the env"),
    ],
)
def test_messages_write_it_so(fail):
    with pytest.raises(sf.InputError) as caught:
        fail()
    assert WRITTEN in str(caught.value)
