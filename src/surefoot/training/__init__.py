"""The loops that drive an algorithm, and the life of a run."""
