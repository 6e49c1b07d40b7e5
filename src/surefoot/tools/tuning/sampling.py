"""Drawing a trial's settings, so that they depend on neither timing nor the number of cores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial

from surefoot.core.seeds import derive_seed
from surefoot.tools.tuning.search import Search

RANDOM_TRIALS = 8
_FEWEST_UNSEEN = 4


class Draw(NamedTuple):
    """A trial's settings, and Optuna's own form of them."""

    settings: dict[str, Any]
    trial: optuna.Trial


def history_length(index: int) -> int:
    """How many trials the sampler learns from when it draws this one.

    It leaves out the latest ones, finished or not, so that they can run at the same time as this.
    """
    return 0 if index < RANDOM_TRIALS else index - max(_FEWEST_UNSEEN, index // 3)


def draw(search: Search, index: int, finished: Sequence[FrozenTrial]) -> Draw:
    """A trial's settings, by TPE. The same arguments give the same ones, also after a kill."""
    sampler = optuna.samplers.TPESampler(
        seed=derive_seed(search.settings.seed, "trial", index),
        n_startup_trials=history_length(RANDOM_TRIALS),
    )
    study = optuna.create_study(sampler=sampler, direction=search.direction)
    study.add_trials(finished[: history_length(index)])
    trial = study.ask()
    return Draw({key: entry.draw(trial, key) for key, entry in search.space.items()}, trial)
