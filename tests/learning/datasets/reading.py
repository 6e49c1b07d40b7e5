"""Reading small logs, and their steps in a form that a test can write out."""

from itertools import pairwise

import numpy as np
import pandas as pd
from gymnasium import spaces

from surefoot.core.config.logs_in_memory import LogInMemory
from surefoot.kit import Spaces
from surefoot.learning.datasets.from_table import read_log
from surefoot.settings.data import DataSettings

PAIR = Spaces(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3))


def read(log, pair=PAIR, **settings):
    source = LogInMemory(log) if isinstance(log, pd.DataFrame | dict) else log
    return read_log(DataSettings.parse({"source": source, **settings}), pair, True)


def log_of(size, **columns):
    """Each row observes its own number, and earns 1."""
    return pd.DataFrame(
        {"observation": range(size), "action": 0, "reward": 1.0} | columns, range(size)
    )


def saved(log, folder):
    log.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def moves(data):
    """Each learned step's observation, with the next one or "end"."""
    data = data.with_known_outcomes()
    seen = data.rows.observation.reals[:, 0].tolist()
    steps = zip(data.here, data.there, data.terminated, strict=True)
    return {seen[here]: "end" if terminated else seen[there] for here, there, terminated in steps}


def chain(*episodes):
    """The `moves` of episodes that are cut."""
    return {here: there for own in episodes for here, there in pairwise(own)}
