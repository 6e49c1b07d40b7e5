"""Putting workers' segments together."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest

import jax
import numpy as np

from surefoot.native.policy_step import VALID, Segment
from surefoot.rollout.workers.messages import Rollout


def side_by_side(segments: Sequence[Segment], width: int = 0) -> Segment:
    """One segment, padded with invalid rows to the longest, and each part to `width` envs."""
    rows = max(len(segment["outcome"]) for segment in segments)
    padded = (_padded(segment, rows, width) for segment in segments)
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *padded)


def steps_by_row(rollouts: Sequence[Rollout]) -> list[int]:
    """How many steps the envs had taken, up to and including each row."""
    each = (
        own.steps or np.count_nonzero(own.segment["outcome"][..., VALID], axis=1).tolist()
        for own in rollouts
    )
    return [*accumulate(map(sum, zip_longest(*each, fillvalue=0)))]


def invalidated(segment: Segment) -> Segment:
    """The same shapes, with nothing in them to learn from."""
    return segment | {"outcome": np.zeros_like(segment["outcome"])}


def _padded(segment: Segment, rows: int, width: int) -> Segment:
    outcome = segment["outcome"]
    extra = [(0, rows - len(outcome)), (0, max(width - outcome.shape[1], 0))]
    if not any(after for _, after in extra):
        return segment
    # Copies of the edge, since a zero mask would allow no action at all.
    padded = jax.tree.map(lambda x: np.pad(x, extra + [(0, 0)] * (x.ndim - 2), "edge"), segment)
    return padded | {"outcome": np.pad(outcome, [*extra, (0, 0)])}
