"""The guidance that a run's settings ask for."""

from surefoot.algorithms.registry import is_offline
from surefoot.envs.tally import SUCCESS
from surefoot.kit import Replay
from surefoot.learning.guidance.anchor import Anchor
from surefoot.learning.guidance.limits import Limit
from surefoot.learning.guidance.shaping import Guidance, Shaping
from surefoot.settings.schema import RunSettings


def guidance_for(settings: RunSettings) -> Guidance:
    """Each limit has a signal, and hindsight has the last."""
    keys = sorted(settings.limits)
    is_replayed = isinstance(settings.algorithm.experience(), Replay)
    shapings: list[Shaping] = [
        Limit(key, settings.limits[key], settings.log.info[key], column, is_replayed)
        for column, key in enumerate(keys)
    ]
    if settings.data.source and not is_offline(settings.algorithm):
        shapings.append(Anchor())
    return Guidance(tuple(shapings), (*keys, *[SUCCESS] * settings.hindsight))
