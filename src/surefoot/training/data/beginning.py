"""Starting a run's loop at step 0, from any saved policy and any data."""

from typing import Any

from surefoot.kit import Dataset, Replay
from surefoot.learning.bound_algorithm import Weights
from surefoot.training.build import RunParts


def begin(parts: RunParts, weights: Weights | None) -> str | None:
    """A loaded policy takes the place of the clone. Gives a line on how any data was used."""
    settings, bound, loop = parts.settings, parts.bound, parts.loop
    if settings.data.source is None:
        loop.start(weights)
        return None
    from surefoot.training.data.gathering import gather
    from surefoot.training.data.head_start import clone

    needs: Any = bound.algorithm.experience()
    is_offline = isinstance(needs, Dataset)
    needs_rewards = not is_offline or needs.needs_rewards
    data = gather(settings, bound.spaces, parts.source, parts.pool, needs_rewards)
    # Data does not hold the costs that limits need of each replayed step.
    is_replayed = isinstance(needs, Replay) and not settings.limits
    is_cloned = not (is_offline or weights)
    uses = ["the policy begins as its clone"] * is_cloned
    uses += ["replay begins with it"] * (is_replayed and not is_offline)
    size = f"{len(data):,} steps in {data.n_episodes:,} episode{'s' * (data.n_episodes > 1)}"
    weights = clone(settings, bound, data) if is_cloned else weights
    loop.start(weights, data if is_replayed else None)
    summary = "; ".join([f"Data: {size}", *uses])
    return "\n  ".join([f"{summary}.", *data.notes])
