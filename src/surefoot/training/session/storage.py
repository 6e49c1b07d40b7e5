"""Keeping a run's folder up to date as it trains."""

from typing import Any

from surefoot.algorithms.registry import algorithm_name
from surefoot.config.settings import MAX_COUNT
from surefoot.loops.history import History
from surefoot.policies.policy import Policy
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.curve import save_curve
from surefoot.runs.folder import RunFolder
from surefoot.runs.tables import TableFile
from surefoot.runs.tensorboard import EventFile
from surefoot.settings.schema import CheckpointSettings, RunSettings


class Storage:
    """Making one cuts the folder's logs back to the rows that `history` has."""

    def __init__(self, folder: RunFolder, settings: CheckpointSettings, history: History) -> None:
        self.folder, self._settings, self._history = folder, settings, history
        folder.upgrade()
        self._files = [TableFile(folder.table_file(name), t) for name, t in history.tables.items()]
        self._events = EventFile(folder.root, history.tables)
        self._saved_best: Policy | None = None
        self._note_checkpoint()
        folder.checkpoints.clear_leftovers()

    def _note_checkpoint(self) -> None:
        history, settings = self._history, self._settings

        def next_multiple(now: int, every: int) -> int:
            return min((now // every + 1) * every, MAX_COUNT) if every else MAX_COUNT

        self.next_step = next_multiple(history.step, settings.every)
        self.next_episode = next_multiple(history.episode, settings.every_episodes)
        self._next_time = history.seconds + (settings.every_seconds or float("inf"))

    def is_checkpoint_due(self, settled: bool) -> bool:
        """Whether enough steps, episodes or time have passed."""
        history = self._history
        return (
            (history.step >= self.next_step and settled)
            or history.episode >= self.next_episode
            or history.seconds >= self._next_time
        )

    def write_logs(self, sync: bool = False) -> None:
        """Append the new rows to the CSV and TensorBoard files."""
        for file in self._files:
            file.flush(sync)
        self._events.flush()

    def write_best(self, best: Policy | None) -> None:
        """Bring `best.safetensors` in line with the best policy so far."""
        if best is None:
            self.folder.best_file.unlink(missing_ok=True)
        elif self._saved_best is None or self._saved_best.steps != best.steps:
            best.save(self.folder.best_file)
        self._saved_best = best

    def write_checkpoint(self, policy: Policy, loop: Snapshot, **parts: Any) -> None:
        """The checkpoint comes last, so that all that it counts on is on disk before it."""
        history = self._history
        self.write_logs(sync=True)
        policy.save(self.folder.policy_file)
        tree = {"loop": loop.tree, "history": history.snapshot(), **parts}
        self.folder.checkpoints.save(history.step, tree, loop.blocks, self._settings.keep)
        self._note_checkpoint()


def write_curve(folder: RunFolder, settings: RunSettings, history: History) -> None:
    """Draw `curve.png`."""
    names = algorithm_name(type(settings.algorithm)), settings.env.id
    title = " on ".join(name.split(":")[-1] for name in names if name)
    save_curve(folder.curve_file, history.tables, title)
