"""From rows in order of time to steps: where episodes end, and what each action led to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surefoot.learning.datasets.tables.timeline import RowOrder
from surefoot.learning.datasets.transitions import Rows, Transitions


class RowFlags(NamedTuple):
    """What each row of a table holds."""

    observed: np.ndarray  # A whole observation.
    complete: np.ndarray  # All that a step needs.
    actionless: np.ndarray  # No part of an action, as at a final observation.
    terminated: np.ndarray
    ended: np.ndarray  # For good, or by a cut.


def link(
    table: Rows, order: RowOrder, flags: RowFlags, ends_for_good: bool
) -> tuple[Transitions, np.ndarray]:
    """The steps that a table's rows make, and the rows that are left out for a gap.

    An end flag on a final observation moves to the row before, and so does its reward. With
    `ends_for_good`, each episode's last row counts as terminated.
    """
    rows, starts = order.rows, order.starts.copy()
    observed, acts, actionless, terminated, ended = (flag[rows] for flag in flags)
    is_last = np.append(starts[1:], True)
    if ends_for_good:
        terminated, ended = terminated | (order.lasts & ~ended), ended | order.lasts
    after_end = _previous(ended) & ~starts
    is_final = actionless & (ended | after_end | (is_last & observed))
    # Some logs mark the end, and pay for it, on the row of the final observation.
    closes = np.flatnonzero(is_final & ended & ~after_end & ~starts & _previous(acts))
    terminated[closes - 1] = terminated[closes]
    table.reward[rows[closes - 1]] += table.reward[rows[closes]]
    table.reward[rows[closes]] = 0
    starts |= ~observed | ~_previous(acts) | (after_end & ~actionless)
    data = Transitions.linked(table, rows, starts, acts, terminated)
    episode = np.cumsum(order.firsts | _previous(is_final) | (after_end & ~actionless))[acts]
    after_gap = data.first & (np.diff(episode, prepend=0) == 0)
    return replace(data, after_gap=after_gap), rows[~acts & ~is_final]


def _previous(flags: np.ndarray) -> np.ndarray:
    return np.append(False, flags[:-1])
