"""NumPy's and Python's global generators, which an env may draw from in place of its own."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

_GLOBAL_DRAWS = (
    "The env draws from {} global random generator, which the run's seed does not set, so this "
    "run may not repeat or resume exactly. Call super().reset(seed=seed) in reset, and draw from "
    "self.np_random."
)


def seed_global_generators(seed: int) -> None:
    """Seed NumPy's and Python's generators, in a process that is Surefoot's own."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def borrowing_global_generators(seed: int) -> Iterator[None]:
    """Seed both generators for a while. After, they go on as if nothing had been drawn."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()
    try:
        seed_global_generators(seed)
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


class GlobalDraws:
    """A watcher that warns, once, that an env has drawn from a global generator."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify, self.has_told = notify, False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take any draw inside for the env's."""
        before = {} if self.has_told else _states()
        yield
        if before and (used := [whose for whose, now in _states().items() if now != before[whose]]):
            self.has_told = True
            self._notify(_GLOBAL_DRAWS.format(" and ".join(used)))


def _states() -> dict[str, object]:
    numpys = pickle.dumps(np.random.get_state(legacy=False))
    return {"NumPy's": numpys, "Python's": random.getstate()}
