"""The `parallel` section of a run's settings."""

from surefoot.config.settings import Settings


class ParallelSettings(Settings):
    """How workers are run."""
