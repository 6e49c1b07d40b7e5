"""The envs of several agents, and the fixed opponents that a policy is scored against."""

from functools import cache

import numpy as np

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def tic_tac_toe():
    import pettingzoo

    return pettingzoo.make("aec", "classic/tictactoe-v3")


def connect_four():
    import pettingzoo

    return pettingzoo.make("aec", "classic/connect_four-v3")


def spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def speaker_and_listener():
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.parallel_env()


def tag():
    from mpe2 import simple_tag_v4

    return simple_tag_v4.parallel_env()


def perfect_play(observation, info):
    """Tic-tac-toe: any of the best moves, at random."""
    mine, theirs = observation["observation"].reshape(9, 2).T.astype(int)
    values = _values_of_moves(tuple((mine - theirs).tolist()))
    return np.random.choice([move for move in values if values[move] == max(values.values())])


@cache
def _values_of_moves(board):
    """For whoever is to move, whose marks are 1: a win is worth 1, and a loss -1."""
    values = {}
    for move in (cell for cell, mark in enumerate(board) if not mark):
        after = (*board[:move], 1, *board[move + 1 :])
        if any(all(after[cell] == 1 for cell in line) for line in _LINES):
            values[move] = 1
        else:
            replies = _values_of_moves(tuple(-mark for mark in after))
            values[move] = -max(replies.values(), default=0)
    return values


def look_ahead(observation, info):
    """Connect Four: win now if it can, or else block a win, or else play at random."""
    board, allowed = observation["observation"], np.flatnonzero(observation["action_mask"])
    rows = (board.sum(-1) == 0).sum(0) - 1
    for side in (0, 1):
        if wins := [c for c in allowed if _completes_four(board[..., side], rows[c], c)]:
            return np.random.choice(wins)
    return np.random.choice(allowed)


def _completes_four(own, row, column):
    def run(down, across):
        y, x, count = row + down, column + across, 0
        while 0 <= y < own.shape[0] and 0 <= x < own.shape[1] and own[y, x]:
            y, x, count = y + down, x + across, count + 1
        return count

    return any(run(y, x) + run(-y, -x) >= 3 for y, x in ((0, 1), (1, 0), (1, 1), (1, -1)))
