"""What a data set tells an algorithm about its episodes."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces

from surefoot import kit
from surefoot.learning.datasets.transitions import Rows, Transitions

SPACES = kit.Spaces(spaces.Box(-1, 1, (1,)), spaces.Discrete(2))
ENDED, CUT = True, False


def log_of(*episodes):
    """Each episode is its length, and whether it terminated."""
    starts = np.concatenate([np.arange(length) == 0 for length, _ in episodes])
    ends = np.concatenate([(np.arange(length) == length - 1) & how for length, how in episodes])
    size = len(starts)
    acts = np.ones(size, bool)
    return Transitions.linked(Rows.blank(SPACES, size), np.arange(size), starts, acts, ends)


def ends_on_time(data):
    seen, zero, no = SPACES.blank_seen(), np.float32(0), np.False_
    extras = {kit.Dataset.ENDS_ON_TIME: zero}
    row = kit.Batch(seen, {}, SPACES.action.blank(), extras, zero, no, no, seen, no)
    (batch,) = data.batches(jax.tree.map(np.asarray, row), len(data))
    (value,) = np.unique(batch.extras[kit.Dataset.ENDS_ON_TIME])
    return bool(value)


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([(4, ENDED), (4, ENDED), (2, CUT)], True),
        ([(4, ENDED), (4, ENDED), (3, ENDED)], False),
        ([(4, ENDED), (4, ENDED), (5, CUT)], False),
        ([(4, ENDED), (3, CUT)], False),
        ([(4, CUT), (4, CUT)], False),
    ],
)
def test_episodes_end_on_time_if_only_the_longest_terminate(episodes, expected):
    assert ends_on_time(log_of(*episodes)) == expected


def test_the_rest_of_an_episode_after_a_gap_is_no_early_end():
    data = log_of((4, ENDED), (2, CUT), (1, ENDED), (4, ENDED))
    assert not ends_on_time(data)
    data = replace(data, after_gap=np.arange(len(data)) == 6)
    assert ends_on_time(data)
    assert ends_on_time(data.with_known_outcomes())
