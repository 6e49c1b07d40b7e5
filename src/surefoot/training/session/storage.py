"""Keeping a run's folder up to date as it trains."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.config.settings import MAX_COUNT
from surefoot.policy.evaluation.results import Evaluation, figures
from surefoot.policy.policy import Policy
from surefoot.rollout.history import History
from surefoot.runs.atomic import FilesInUse, remove
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.curve import save_curve
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.tables import Table
from surefoot.runs.logs.tensorboard import EventFile
from surefoot.runs.logs.writing import CsvExport, LogWriter
from surefoot.runs.meta import Status, read_record, update_record
from surefoot.runs.tensor_file import UnreadableError, read_tree
from surefoot.settings.schema import CheckpointSettings, RunSettings

logger = logging.getLogger("surefoot")
_REMEDY = "The checkpoints hold it too: close the file, and the next save or 'resume' writes it."


class Storage:
    """Writes a run's logs, policies, checkpoints and status into its folder.

    Its first write cuts the logs back from the rows once `exported` to those that `history` has.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: CheckpointSettings,
        history: History,
        exported: Mapping[str, Table],
    ) -> None:
        self.folder, self._settings, self._history = folder, settings, history
        update_record(folder, status="running", stopped_at=None)
        self._files = [
            LogWriter(
                folder.record_file(name), folder.table_file(name), table, exported.get(name, table)
            )
            for name, table in history.tables.items()
        ]
        self._events = EventFile(folder.root, history.tables)
        self._saved_best: Policy | None = None
        self._saved_score: Any = read_record(folder).best_score
        self._in_use = FilesInUse()
        self._note_checkpoint()
        folder.checkpoints.clear_leftovers()
        for link in filter(Path.is_symlink, folder.videos.glob("*")):  # ffmpeg would follow it.
            remove(link)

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
        """Append the new rows to the record, and to the CSV and TensorBoard files."""
        for file in self._files:
            file.flush(sync)
        self._events.flush()

    def write_best(self, best: Policy | None) -> None:
        """Bring `best.safetensors` in line with the best policy so far."""
        with self._in_use.tolerated(_REMEDY):
            if best is None:
                remove(self.folder.best_file)
            elif self._saved_best is None or self._saved_best.steps != best.steps:
                best.save(self.folder.best_file)
            self._saved_best = best

    def write_score(self, step: int, score: Evaluation | None) -> None:
        """Keep the best policy's score on fresh episodes in `meta.json`, for `compare`."""
        record = score and {"step": step, "episodes": len(score.returns), "figures": figures(score)}
        if record != self._saved_score:
            with self._in_use.tolerated(_REMEDY):
                update_record(self.folder, best_score=record)
                self._saved_score = record

    def write_checkpoint(self, policy: Policy, loop: Snapshot, **parts: Any) -> None:
        """The checkpoint comes last, so that all that it counts on is on disk before it."""
        history = self._history
        self.write_logs(sync=True)
        with self._in_use.tolerated(_REMEDY):
            policy.save(self.folder.policy_file)
        tree = {"loop": loop.tree, "history": history.snapshot(), **parts}
        self.folder.checkpoints.save(history.step, tree, loop.blocks, self._settings.keep)
        self._note_checkpoint()

    def write_status(self, status: Status) -> None:
        """Record how the run has stopped."""
        with self._in_use.tolerated(_REMEDY):
            update_record(self.folder, status=status, stopped_at=self._history.step)


def repair_finished(folder: RunFolder, settings: RunSettings, history: History) -> None:
    """Write what a finished run lacks, since it was killed or a file was open elsewhere."""
    for name, table in history.tables.items():
        export = CsvExport(folder.table_file(name), table, table)
        if export.lacks_rows:
            export.flush()
    was_cut_off = read_record(folder).status not in ("finished", None)
    if was_cut_off or not folder.curve_file.exists():
        write_curve(folder, settings, history)
    if was_cut_off:
        update_record(folder, status="finished", stopped_at=history.step)


def repair_policy(file: Path, policy: Policy | None) -> None:
    """Write a checkpoint's policy again, if its file is missing, damaged or left behind."""
    if policy is None:
        return
    with suppress(UnreadableError):
        if read_tree(file, "policy")["steps"] >= policy.steps:
            return
    with FilesInUse().tolerated(_REMEDY):
        policy.save(file)
        logger.warning(
            "%s was missing, damaged or out of date, and is restored from the checkpoint.", file
        )


def write_curve(folder: RunFolder, settings: RunSettings, history: History) -> None:
    """Draw `curve.png`."""
    names = algorithm_name(type(settings.algorithm)), settings.env.id
    title = " on ".join(name.split(":")[-1] for name in names if name)
    with FilesInUse().tolerated("To draw the curve, use 'surefoot plot'."):
        save_curve(folder.curve_file, history.tables, title)
