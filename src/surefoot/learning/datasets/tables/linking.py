"""From rows in order of time to steps: where episodes end, and what each action led to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surefoot.learning.datasets.tables.timeline import RowOrder


class RowFlags(NamedTuple):
    """What each row of a table holds."""

    observed: np.ndarray  # A whole observation.
    complete: np.ndarray  # All that a step needs.
    actionless: np.ndarray  # No part of an action, as at a final observation.
    terminated: np.ndarray
    ended: np.ndarray  # For good, or by a cut.


@dataclass(frozen=True)
class LinkedRows:
    """Rows in order of time, with the flags that `Transitions.linked` takes."""

    rows: np.ndarray
    starts: np.ndarray
    acts: np.ndarray
    terminated: np.ndarray

    def with_outcomes(self, places: np.ndarray, first_row: int) -> "LinkedRows":
        """The steps at `places` lead to new rows, and their episodes are cut there."""
        starts = self.starts.copy()
        starts[places[places + 1 < len(starts)] + 1] = True
        new_rows = first_row + np.arange(len(places))
        flags = (np.insert(own, places + 1, False) for own in (starts, self.acts, self.terminated))
        return LinkedRows(np.insert(self.rows, places + 1, new_rows), *flags)


def link(
    order: RowOrder, flags: RowFlags, rewards: np.ndarray, ends_for_good: bool
) -> tuple[LinkedRows, np.ndarray]:
    """Also gives the rows that have a gap. A final observation's reward moves to the row before.

    With `ends_for_good`, each episode's last row counts as terminated.
    """
    rows, starts = order.rows, order.starts.copy()
    observed, acts, actionless, terminated, ended = (own[rows] for own in flags)
    is_last = np.append(starts[1:], True)
    if ends_for_good:
        terminated, ended = terminated | (order.lasts & ~ended), ended | order.lasts
    after_end = _previous(ended) & ~starts
    is_final = actionless & (ended | after_end | (is_last & observed))
    # Some logs mark the end, and pay for it, on the row of the final observation.
    closes = np.flatnonzero(is_final & ended & ~after_end & ~starts & _previous(acts))
    terminated[closes - 1] = terminated[closes]
    rewards[rows[closes - 1]] += np.nan_to_num(rewards[rows[closes]])
    rewards[rows[closes]] = 0
    starts |= ~observed | ~_previous(acts) | (after_end & ~actionless)
    return LinkedRows(rows, starts, acts, terminated & acts), rows[~acts & ~is_final]


def _previous(flags: np.ndarray) -> np.ndarray:
    return np.append(False, flags[:-1])
