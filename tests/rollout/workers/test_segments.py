import numpy as np

from surefoot.rollout.workers.messages import Rollout
from surefoot.rollout.workers.segments import side_by_side, steps_by_row


def segment(rows, envs, fill):
    return {"seen": [np.full((rows, envs, 2), fill)], "outcome": np.ones((rows, envs, 4))}


def test_short_and_narrow_segments_are_padded_with_invalid_rows():
    joined = side_by_side([segment(2, 2, 7), segment(3, 1, 8)], width=2)

    assert joined["outcome"][..., 3].tolist() == [[1, 1, 1, 0], [1, 1, 1, 0], [0, 0, 1, 0]]
    assert joined["seen"][0][0, :3, 0].tolist() == [7, 7, 8]


def test_steps_are_transitions_unless_a_game_has_counted_its_own():
    single = [Rollout(0, 0, segment(2, 2, 7), []), Rollout(1, 0, segment(3, 1, 8), [])]
    game = Rollout(0, 0, segment(2, 6, 7), [], steps=[0, 0, 2, 0, 0, 2])

    assert steps_by_row(single) == [3, 6, 7]
    assert steps_by_row([game]) == [0, 0, 2, 2, 2, 4]
