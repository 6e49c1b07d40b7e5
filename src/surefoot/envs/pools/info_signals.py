"""The numbers from each step's `info` that learning has asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.envs.episode_statistics import read_measures
from surefoot.envs.pools.pool import Pool


@dataclass(frozen=True)
class SignalReader:
    """For the keys of `info` in `keys`."""

    pool: Pool
    keys: Sequence[str]

    def read(self, env: int) -> list[float]:
        """For the env whose step is being recorded, with NaN for any that it left out."""
        measures = read_measures(self.pool.infos[env], self.keys, ended=False)
        return [measures.get(key, math.nan) for key in self.keys]
