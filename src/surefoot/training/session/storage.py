"""Keeping a run's folder up to date as it trains."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.errors import DivergedError, SurefootError
from surefoot.core.processes.signals import Signals
from surefoot.core.redaction import redacted
from surefoot.envs.multi_agent.scoring import reward_columns
from surefoot.learning.compute.engines import tasks_on_jax
from surefoot.policy.evaluation.results import figures
from surefoot.policy.policy import Policy
from surefoot.rollout.history import History
from surefoot.runs.atomic import FilesInUse, remove, reporting_write_errors
from surefoot.runs.curve import save_curve
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.tables import Table
from surefoot.runs.logs.tensorboard import EventFile
from surefoot.runs.logs.writing import CsvExport, LogWriter
from surefoot.runs.meta import Status, read_record, update_record
from surefoot.runs.tensor_file import UnreadableError, read_tree
from surefoot.settings.schema import RunSettings
from surefoot.training.session.state import RunState

logger = logging.getLogger("surefoot")
_REMEDY = "The checkpoints hold it too: close the file, and the next save or 'resume' writes it."


class Storage:
    """Writes a run's logs, policies, checkpoints and status into its folder.

    Its first write cuts the logs back from the rows once `exported` to those of the run's history.
    """

    def __init__(
        self, folder: RunFolder, state: RunState, signals: Signals, exported: Mapping[str, Table]
    ) -> None:
        self.folder, self._state, self._signals = folder, state, signals
        self._history = history = state.history
        update_record(folder, status="running", stopped_at=None)
        self._files = [
            LogWriter(
                folder.record_file(name), folder.table_file(name), table, exported.get(name, table)
            )
            for name, table in history.tables.items()
        ]
        self._events = EventFile(folder.root, history.tables)
        self._saved_step: int | None = None
        self._saved_best: Policy | None = None
        self._recorded = dict(vars(read_record(folder)))
        self._in_use = FilesInUse()
        self._note_checkpoint()
        folder.checkpoints.clear_leftovers()
        for link in filter(Path.is_symlink, folder.videos.glob("*")):  # ffmpeg would follow it.
            remove(link)

    def _note_checkpoint(self) -> None:
        history, settings = self._history, self._state.settings.checkpoint

        def next_multiple(now: int, every: int) -> int:
            return min((now // every + 1) * every, MAX_COUNT) if every else MAX_COUNT

        self.next_step = next_multiple(history.step, settings.every)
        self.next_episode = next_multiple(history.episode, settings.every_episodes)
        self._next_time = history.seconds + (settings.every_seconds or float("inf"))

    @property
    def is_checkpoint_due(self) -> bool:
        """Whether a signal has asked for one, or enough steps, episodes or time have passed."""
        history = self._history
        return (
            self._signals.wants_checkpoint
            or (history.step >= self.next_step and self._state.loop.settled)
            or history.episode >= self.next_episode
            or history.seconds >= self._next_time
        )

    @property
    def is_saved(self) -> bool:
        """Whether this session has written a checkpoint of the present step."""
        return self._saved_step == self._history.step

    def write_logs(self, sync: bool = False) -> None:
        """Append the new rows to the record, and to the CSV and TensorBoard files."""
        for file in self._files:
            file.flush(sync)
        self._events.flush()

    def write_best(self) -> None:
        """Bring `best.safetensors` in line with the best policy so far."""
        best = self._state.best_policy()
        with self._in_use.tolerated(_REMEDY):
            if best is None:
                remove(self.folder.best_file)
            elif self._saved_best is None or self._saved_best.steps != best.steps:
                _save_policy(best, self.folder.best_file, self.folder.teams / "best")
            self._saved_best = best

    def _record(self, **fields: object) -> None:
        """Write to `meta.json` those of these fields that have changed."""
        if changes := {name: own for name, own in fields.items() if own != self._recorded[name]}:
            with self._in_use.tolerated(_REMEDY):
                update_record(self.folder, **changes)
                self._recorded |= changes

    def _best_score(self) -> dict[str, object] | None:
        """The best policy's score on fresh episodes, as `compare` reads it."""
        step, score = self._state.evaluations.best_step, self._state.evaluations.final_score
        if score is None:
            return None
        record = {"step": step, "episodes": len(score.returns), "figures": figures(score)}
        return record | {"period": "test"} if self._state.settings.eval.final_env_kwargs else record

    def save(self) -> None:
        """Write a checkpoint. It comes last, so that all that it counts on is on disk before it."""
        state, step = self._state, self._history.step
        self._signals.wants_checkpoint, self._saved_step = False, step
        policy = state.latest_policy()
        self._record(best_score=self._best_score())
        if tasks_on_jax:
            self._record(used_jax=True)
        snapshot, keep = state.snapshot(policy), state.settings.checkpoint.keep
        self.write_logs(sync=True)
        with self._in_use.tolerated(_REMEDY):
            _save_policy(policy, self.folder.policy_file, self.folder.teams)
        self.folder.checkpoints.save(step, snapshot.tree, snapshot.blocks, keep)
        self._note_checkpoint()

    def save_after(self, error: BaseException) -> bool:
        """Save if the state is sound, without hiding `error`. Gives whether it did."""
        with suppress(SurefootError):
            if self._state.loop.is_sound:
                self.save()
                if not isinstance(error, KeyboardInterrupt):
                    logger.warning("The run was saved at step %d.", self._history.step)
            self.write_status(_status_after(error))
            self.write_logs()
            write_curve(self.folder, self._state.settings, self._history)
            return self._state.loop.is_sound
        return False

    def write_status(self, status: Status) -> None:
        """Record how the run has stopped."""
        self._record(status=status, stopped_at=self._history.step)


def _save_policy(policy: Policy, file: Path, teams: Path) -> None:
    """Write a policy, and each of its teams' in a file of its own."""
    for name, own in policy.policies.items():
        with reporting_write_errors(teams):
            teams.mkdir(parents=True, exist_ok=True)
        own.save(teams / f"{name}.safetensors")
    policy.save(file)


def _status_after(error: BaseException) -> Status:
    if isinstance(error, DivergedError):
        return "diverged"
    return "stopped" if isinstance(error, KeyboardInterrupt) else "failed"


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
    names = algorithm_name(type(settings.algorithm)), redacted(settings.env.id)
    title = " on ".join(name.split(":")[-1] for name in names if name)
    with FilesInUse().tolerated("To draw the curve, use 'surefoot plot'."):
        save_curve(
            folder.curve_file, history.tables, title, reward_columns(settings.agents.policies)
        )
