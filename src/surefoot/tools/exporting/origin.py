"""What an exported file says of the run that it came from.

Such files are handed to others. So they say what it takes to act, and hold no argument, address or
path of the user's.
"""

from typing import Any

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.naming.classes import short_name
from surefoot.core.redaction import redacted
from surefoot.settings.schema import RunSettings


def origin_of(settings: RunSettings) -> dict[str, Any]:
    """The algorithm's and the env's names, and how images are read, laid out as in the settings."""
    env = settings.env
    return {
        "algorithm": {"name": short_name(algorithm_name(type(settings.algorithm)))},
        "env": {
            "id": env.id and short_name(redacted(env.id)),
            "channels": env.channels,
            "atari": env.atari.to_data(),
        },
    }
