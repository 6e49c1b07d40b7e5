"""Starting a run's loop at step 0, from any saved policy and any data."""

import logging
from typing import Any

from surefoot.kit import Dataset, Replay
from surefoot.learning.bound_algorithm import Weights
from surefoot.training.build import RunParts

logger = logging.getLogger("surefoot")
_TOO_MANY_PASSES, _SAFE_PASSES, _FEWEST_STEPS = 1000, 50, 1000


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
    if is_offline and needs_rewards:
        _warn_of_overfitting((settings.steps or 0) * needs.batch_size / len(data), settings.steps)
    # Data does not hold the costs that limits need of each replayed step.
    is_replayed = isinstance(needs, Replay) and not settings.limits
    is_cloned = not (is_offline or weights)
    uses = ["the policy begins as its clone"] * is_cloned
    uses += ["replay begins with it"] * (is_replayed and not is_offline)
    size = f"{len(data):,} steps in {data.n_episodes:,} episode{'s' * (data.n_episodes > 1)}"
    weights = clone(settings, bound, data) if is_cloned else weights
    loop.start(weights, data if is_replayed else None)
    return f"{'; '.join([f'Data: {size}', *uses])}."


def _warn_of_overfitting(passes: float, steps: Any) -> None:
    if passes > _TOO_MANY_PASSES and steps > 2 * _FEWEST_STEPS:
        logger.warning(
            "This run will use each logged step about %s times, and may learn the log's mistakes "
            "by heart. Also try steps=%d, or give it more data.",
            f"{passes:,.0f}",
            max(round(steps * _SAFE_PASSES / passes, -2), _FEWEST_STEPS),
        )
