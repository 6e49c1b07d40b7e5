"""The life of a run: building its parts, starting it and resuming it."""
