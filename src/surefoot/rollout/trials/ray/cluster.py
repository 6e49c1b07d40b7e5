"""The cluster that some trials run on, and how many of them it holds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from surefoot.core.machine import total_memory, usable_cores
from surefoot.rollout.workers.ray.connection import PRIVATE, connection, import_ray
from surefoot.settings.schema import RunSettings


@dataclass
class Cluster:
    """A Ray cluster, with what trials need of it. `settings` has its address, and `parallel`."""

    settings: RunSettings
    files: dict[Path, Path]  # Each path that the trials read, with the file to send for it.
    _trial_bytes: int = 0

    def make_room(self, n_bytes: int) -> int:
        """Have each trial reserve this much memory. Gives how many then fit at once."""
        self._trial_bytes, cpus = max(self._trial_bytes, n_bytes), self.settings.parallel.ray_cpus
        counts = (
            min(n_cpus // (cpus or 1), max(memory // n_bytes, 1)) for n_cpus, memory in self._nodes
        )
        return max(int(sum(counts)), 1)

    @property
    def reservation(self) -> dict[str, float]:
        """What a trial asks Ray for. One that no node could promise its memory gets a whole one."""
        most = max((memory for _, memory in self._nodes), default=0)
        memory = 0 if self.settings.ray == PRIVATE else min(self._trial_bytes, most)
        return {"num_cpus": self.settings.parallel.ray_cpus, "memory": memory}

    @cached_property
    def _nodes(self) -> list[tuple[float, float]]:
        """The CPUs and the memory of each node that takes work."""
        ray = import_ray()
        if self.settings.ray == PRIVATE:
            return [(usable_cores(), total_memory())]
        with connection(self.settings, 0):
            found = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return [(own["CPU"], own.get("memory", 0)) for own in found if own.get("CPU")]
