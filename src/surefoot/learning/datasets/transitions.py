"""Logged steps as arrays, with each observation held once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Observation
from surefoot.kit import Action, Batch, Dataset, Seen, Spaces
from surefoot.learning.datasets.shortfalls import shortfalls

NO_ROW = -1
_FEWEST_EPISODES_TO_HOLD_OUT = 10
_FEWEST_LOTS, _GOLDEN_RATIO = 20, (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Rows:
    """A log's observations, each with the action taken there, its reward and its duration.

    A final observation has no action, and its row holds zeros in their place.
    """

    observation: Observation
    mask: Any
    action: Action
    reward: Any
    duration: Any

    @classmethod
    def blank(cls, spaces: Spaces, size: int) -> "Rows":
        """Zeros, with every action allowed, and steps that last 1."""
        seen, reward = spaces.blank_seen(size), np.zeros(size, np.float32)
        return cls(seen.observation, seen.mask, spaces.action.blank(size), reward, reward + 1)

    def joined(self, *others: "Rows") -> "Rows":
        """These rows, followed by the others."""
        fields = map(vars, (self, *others))
        return Rows(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *fields))


@dataclass(frozen=True)
class Transitions:
    """Steps, episode by episode. `here` and `there` are each step's row and the row it led to."""

    rows: Rows
    here: np.ndarray
    there: np.ndarray  # `NO_ROW` where the log does not say.
    first: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    notes: tuple[str, ...] = ()  # Sentences on how they were read, and on what was left out.
    after_gap: np.ndarray | None = None  # Which of the `first` only take an episode up again.

    @classmethod
    def linked(
        cls, rows: Rows, order: np.ndarray, starts: np.ndarray, acts: np.ndarray, ends: np.ndarray
    ) -> "Transitions":
        """From the rows in their `order` of time, with three flags for each in that order.

        They say whether it starts an episode, has an action, and whether that action terminated.
        """
        goes_on = np.append(~starts[1:], False)
        there = np.where(goes_on, np.roll(order, -1), NO_ROW)
        is_last = ~(goes_on & np.roll(acts, -1))
        return cls(rows, *(x[acts] for x in (order, there, starts, ends, is_last & ~ends)))

    def __len__(self) -> int:
        return len(self.here)

    @property
    def n_episodes(self) -> int:
        """The number of episodes, counting those that were cut."""
        return int(self.first.sum())

    def _kept(self, keep: np.ndarray) -> "Transitions":
        """Only the steps to `keep`. An episode is cut wherever one is left out."""
        first = self.first | ~np.append(False, keep[:-1])
        truncated = self.truncated | (~np.append(keep[1:], False) & ~self.terminated)
        flags = (self.here, self.there, first, self.terminated, truncated)
        after_gap = first & ~self.first
        if self.after_gap is not None:
            after_gap |= self.after_gap
        kept = Transitions(self.rows, *(x[keep] for x in flags))
        return replace(kept, after_gap=after_gap[keep])

    def with_known_outcomes(self) -> "Transitions":
        """Without the last step of each episode that was cut with no final observation."""
        is_known = (self.there != NO_ROW) | self.terminated
        if not is_known.any():
            raise InputError(
                "No step of the data shows where it led: each episode has one row, and no end "
                "flag. If each decision stands alone, set data.terminated=true; if not, check "
                "data.episode."
            )
        if is_known.all():
            return self
        rewards = np.abs(self.rows.reward[self.here])
        share = rewards[~is_known].sum() / (rewards.sum() or 1)
        note = (
            f"Left out: {counted(int((~is_known).sum()), 'step')} with {share:.1%} of the reward, "
            "where an episode was cut and nothing shows what came next."
        )
        return replace(self._kept(is_known), notes=(*self.notes, note))

    def split(self, share: float, seed: int) -> tuple["Transitions", "Transitions"]:
        """The rest, and a share of the episodes; with few episodes, that share of the steps."""
        if (count := self.n_episodes) >= _FEWEST_EPISODES_TO_HOLD_OUT:
            chosen = np.random.default_rng(seed).permutation(count) < int(share * count)
            is_held = chosen[np.cumsum(self.first) - 1]
        else:
            is_held = np.arange(len(self)) >= len(self) - int(share * len(self))
        return self._kept(~is_held), self._kept(is_held)

    def batches(self, row: Batch, size: int) -> Iterator[Batch]:
        """`[size, 1]` steps at a time, in NumPy. What `row` has and a log has not is zero."""
        known = {
            Dataset.SHORTFALL: self._shortfalls,
            Dataset.LOT: self._lots,
            Dataset.ENDS_ON_TIME: self._ends_on_time,
        }
        extras = {name: find() for name, find in known.items() if name in row.extras and len(self)}
        for steps in (slice(start, start + size) for start in range(0, len(self), size)):
            chosen = {name: values[steps, None] for name, values in extras.items()}
            yield self._batch(row, steps).with_extras(**chosen)

    def _shortfalls(self) -> np.ndarray:
        starts = np.asarray(self.rows.observation.reals[self.here[self.first]])
        return shortfalls(self.rows.reward[self.here], self.first, self.terminated, starts)

    def _lots(self) -> np.ndarray:
        """Each step's `Dataset.LOT`: one for each episode, or for each twentieth of the log.

        Multiples of the golden ratio spread evenly, so any range gets its due share.
        """
        starts = self.first | (np.arange(len(self)) % max(len(self) // _FEWEST_LOTS, 1) == 0)
        return (np.cumsum(starts) * _GOLDEN_RATIO % 1).astype(np.float32)

    def _ends_on_time(self) -> np.ndarray:
        """`Dataset.ENDS_ON_TIME`, for each step. An episode with a gap has an unknown length."""
        starts = np.flatnonzero(self.first)
        lengths = np.diff(starts, append=len(self))
        has_terminated = self.terminated[starts + lengths - 1]
        if self.after_gap is not None:
            has_terminated = has_terminated & ~self.after_gap[starts]
        ends = lengths[has_terminated]
        is_on_time = len(ends) > 1 and ends.min() == lengths.max()
        return np.full(len(self), is_on_time, np.float32)

    def _batch(self, row: Batch, steps: slice) -> Batch:
        here, there, rows = self.here[steps, None], self.there[steps, None], self.rows
        first: Any = self.first[steps, None]

        def seen(places: np.ndarray, first: Any) -> Seen:
            observation = jax.tree.map(lambda x: x[places], rows.observation)
            return Seen(observation, rows.mask[places], first)

        return replace(
            jax.tree.map(lambda x: np.zeros((*here.shape, *x.shape), x.dtype), row),
            seen=seen(here, first),
            action=jax.tree.map(lambda x: x[here], rows.action),
            reward=rows.reward[here],
            terminated=self.terminated[steps, None],
            truncated=self.truncated[steps, None],
            next_seen=seen(np.where(there == NO_ROW, here, there), np.zeros_like(first)),
            valid=np.ones_like(first),
            span=None if row.span is None else rows.duration[here],
        )


def first_forbidden(rows: Rows, acted: np.ndarray, spaces: Spaces) -> int | None:
    """The first of the rows `acted` whose mask forbids its own action."""
    places = spaces.action.masks.places(np.asarray(rows.action.choices)[acted])
    allowed = rows.mask[acted[:, None], places].all(1)
    return None if allowed.all() else int(acted[allowed.argmin()])


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
