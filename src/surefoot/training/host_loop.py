"""The loop for Python envs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from surefoot.config.seeds import derive_seed
from surefoot.envs.pool import Pool
from surefoot.errors import InputError, SurefootError, TrainingError, blame_user
from surefoot.spaces.observations import BadValueError
from surefoot.training.blueprint import Blueprint, Weights
from surefoot.training.history import History
from surefoot.training.loop import Limit, Loop, Snapshot
from surefoot.training.table_learner import host_learner


@contextmanager
def locating_faults(
    pool: Pool, step: Callable[[], int], first_env: int = 0, role: str = "env"
) -> Iterator[None]:
    """Add the env's index and the step to whatever goes wrong in a pool. Step 0 is the start."""
    pool.current = None
    try:
        yield
    except Exception as error:
        at = step()
        if pool.current is None:
            where = f"step {at}"
        else:
            where = f"{role} {first_env + pool.current} at step {at and at + pool.current}"
        if isinstance(error, BadValueError):
            kind = TrainingError if at else InputError
            raise kind(f"{error} (in {where}). Mend the env; 'surefoot check' may help.") from None
        if not isinstance(error, SurefootError):
            blame_user(error, f"Raised in {where}.")
        raise


class HostLoop(Loop):
    """Steps a pool of envs in this process."""

    kind = "host"

    def __init__(self, blueprint: Blueprint, pool: Pool, history: History) -> None:
        self._pool, self._history, self._seed = pool, history, history.settings.seed
        self.learner = host_learner(blueprint, pool.size, self._seed, history)

    @property
    def settled(self) -> bool:
        return self.learner.settled

    @property
    def is_sound(self) -> bool:  # type: ignore[override]
        return self.learner.is_sound

    def _seeds(self) -> list[int]:
        step = self._history.step
        return [derive_seed(self._seed, "env", step, env) for env in range(self._pool.size)]

    def start(self, weights: Weights | None) -> None:
        with locating_faults(self._pool, lambda: 0):
            self._pool.start(self.learner.recorder, self._seeds())
        self.learner.start(weights)

    def restore(self, snapshot: Snapshot) -> str | None:
        self.learner.restore(snapshot)
        with locating_faults(self._pool, lambda: 0):
            return self._pool.restore(snapshot.tree["envs"], self.learner.recorder, self._seeds())

    def advance(self, limit: Limit) -> None:
        history, learner, pool = self._history, self.learner, self._pool
        recorder, deadline = learner.recorder, time.monotonic() + limit.seconds
        with locating_faults(pool, lambda: history.step + 1):
            while True:
                actions, active = learner.act(), learner.active
                n_steps, finished = pool.step(actions, recorder, active)
                pool.current = None
                learner.advance(n_steps, finished)
                if active is not None and learner.settled:
                    pool.start_round(recorder)
                if (
                    (history.step >= limit.settled_step and learner.settled)
                    or history.episode >= limit.episode
                    or history.updates >= limit.update
                    or time.monotonic() > deadline
                ):
                    return

    def flush(self) -> None:
        self.learner.report()

    def weights(self) -> Weights:
        return self.learner.weights()

    def snapshot(self) -> Snapshot:
        snapshot = self.learner.snapshot()
        snapshot.tree["envs"] = self._pool.snapshot()
        return snapshot
