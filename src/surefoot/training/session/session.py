"""The training loop: advance, log, evaluate, save, and stop for the right reason."""

import logging
import math
import signal
import uuid
from contextlib import nullcontext
from functools import partial
from typing import Any

from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.processes.signals import Signals
from surefoot.core.redaction import redacted
from surefoot.rollout.loop import StopAt
from surefoot.rollout.progress import Progress, in_notebook
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.resuming import at_checkpoint
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table
from surefoot.runs.logs.weights_and_biases import WandbLog
from surefoot.training.build import RunParts
from surefoot.training.result import Interrupted, Run
from surefoot.training.session.attempts import Attempts
from surefoot.training.session.callbacks import Callbacks, Dispatcher
from surefoot.training.session.closing_words import closing_words, score_in_words
from surefoot.training.session.live import Live
from surefoot.training.session.state import RunState
from surefoot.training.session.storage import Storage, repair_finished, repair_policy, write_curve

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_LOOKS = 0.2


class Session:
    """The part of a run that one process trains, from its start or a checkpoint until it stops.

    Nothing here draws a random number or touches the learner, so none of it changes the results.
    """

    def __init__(
        self, parts: RunParts, folder: RunFolder | None, progress: Progress, was_loaded: bool
    ) -> None:
        """`was_loaded`: the run started from another policy."""
        self._state = RunState(parts)
        self._settings, self._history, self._loop = parts.settings, parts.history, parts.loop
        self._folder, self._progress, self._watch = folder, progress, parts.watch
        self._was_loaded = was_loaded
        progress.follow(parts.settings)
        self._storage: Storage | None = None
        self._wandb: WandbLog | None = None
        self._resumed_from: int | None = None
        self._has_checkpoint = False
        self._exported: dict[str, Table] = {}  # The rows that the CSV files may already hold.

    def restore(self, checkpoint: dict[str, Any] | None) -> None:
        """Go on from a checkpoint of this folder's run. With None, the loop starts at step 0."""
        self._resumed_from = 0
        if checkpoint is None or self._folder is None:
            return
        self._history.restore(checkpoint["history"])
        for name in FIRST_COLUMNS:
            logged, file = self._folder.read_table(name), self._folder.table_file(name)
            self._history.tables[name], self._exported[name] = at_checkpoint(
                logged, file, checkpoint
            )
        self._state.restore(checkpoint)
        self._resumed_from, self._has_checkpoint = self._history.step, True

    def run(self, callbacks: Callbacks, signals: Signals, deadline: float = math.inf) -> Run:
        """Train until the run ends or is stopped. Whatever happens, save what can be saved.

        An evaluation that is still going on at `deadline`, by `time.monotonic`, is dropped.
        """
        self._dispatcher, self._signals = Dispatcher(callbacks, self._history), signals
        state, folder, history = self._state, self._folder, self._history
        if folder and self._has_checkpoint:
            repair_policy(folder.policy_file, state.latest_policy())
            repair_policy(folder.best_file, state.best_policy())
        if (reason := state.goal_reached) and state.is_wrapped_up:
            self._progress.say(f"The run is already finished, at step {history.step:,}.")
            if folder:
                repair_finished(folder, self._settings, history)
            return state.result(folder, self._resumed_from, reason)
        storage = Storage(folder, state, signals, self._exported) if folder else None
        self._exported.clear()
        self._storage, self._attempts = storage, Attempts(state, storage, signals, deadline)
        try:
            self._begin()
            reason = self._finish(self._train())
        except BaseException as error:
            is_saved = storage and not signals.is_forced and storage.save_after(error)
            if isinstance(error, KeyboardInterrupt) and not signals.is_forced:
                signals.stop = signals.stop or signal.SIGINT
            elif signals.stop and is_saved and isinstance(error, Exception):
                # A signal to the whole job also ends the env's simulator.
                logger.warning("While the run was stopping: %s: %s", type(error).__name__, error)
            else:
                raise
            reason = "signal"
        finally:
            self._progress.close(self._history)
            if self._wandb:
                self._wandb.close()
        run = state.result(folder, self._resumed_from, reason)
        rewards = self._progress.rewards(history)
        for line in closing_words(run, rewards, self._is_finished, self._was_loaded):
            self._progress.say(line)
        signals.exit_unless_ctrl_c()
        if signals.stop and not in_notebook():
            raise Interrupted(run)
        return run

    def _begin(self) -> None:
        if storage := self._storage:
            self._loop.keep_output_in(storage.folder.root)
            every = self._settings.log.video_every
            self._watch.record_training(storage.folder.videos, every, self._history)
            storage.write_best()
            if not self._has_checkpoint:
                storage.save()
        if "wandb" in self._settings.log.to:
            folder, config = self._folder, redacted(self._settings.to_data())
            run_id = folder.read_meta()["id"] if folder else uuid.uuid4().hex
            root = folder.root if folder else None
            self._wandb = WandbLog(run_id, root, config, self._history.tables)
        self._progress.update(self._history)

    def _train(self) -> str:
        """Advance until the run ends or must pause, and give the reason."""
        state, history, loop, storage = self._state, self._history, self._loop, self._storage
        while True:
            if state.budget and storage and state.is_over:
                storage.save()  # A kill during the last evaluation must not lose any training.
            if loop.settled and state.evaluations.is_due:
                self._evaluate()
            if reason := state.goal_reached or self._pause_wanted():
                return reason
            if storage and storage.is_checkpoint_due:
                storage.save()
            self._advance()
            if storage:
                storage.write_logs()
            if self._wandb:
                self._wandb.flush()
            self._dispatcher.deliver()
            self._progress.update(history)

    def _finish(self, reason: str) -> str:
        """Score a run that is over, and save any. A signal may yet change the `reason`."""
        state = self._state
        if state.is_over:
            self._loop.flush()
            self._history.close_row()
            self._dispatcher.deliver()
            if state.evaluations.is_behind:
                self._evaluate()
            if state.evaluations.lacks_final_score:
                self._attempts.run(state.evaluations.score_the_best)
        if storage := self._storage:
            storage.save()
            write_curve(storage.folder, self._settings, self._history)
            storage.write_status("finished" if self._is_finished else "stopped")
        return reason if state.is_wrapped_up or not self._signals.stop else "signal"

    def _advance(self) -> None:
        history, loop, rows = self._history, self._loop, self._history.tables["updates"]
        updates, n_rows = history.updates, len(rows)
        with self._state.budget.training() if self._state.budget else nullcontext():
            loop.advance(self._limit())
        history.check_info_keys()
        if (callback := self._dispatcher.callbacks.callback) and history.updates > updates:
            with Live(loop, history, self._state.latest_policy, len(rows) > n_rows) as live:
                self._dispatcher.call(callback, history.step, live)

    @property
    def _is_finished(self) -> bool:
        state = self._state
        return state.is_over and (state.is_wrapped_up or self._attempts.is_past_deadline)

    def _pause_wanted(self) -> str | None:
        if self._signals.stop:
            return "signal"
        if self._dispatcher.wants_stop:
            return "callback"
        max_seconds = self._settings.max_seconds
        return "max_seconds" if max_seconds and self._history.seconds_here >= max_seconds else None

    def _limit(self) -> StopAt:
        """The nearest point at which anything here has to look."""
        history, settings, callbacks = self._history, self._settings, self._dispatcher.callbacks
        due_step, due_episode = self._state.evaluations.next_due
        steps = [settings.steps or MAX_COUNT, due_step]
        episodes, update = [settings.max_episodes or MAX_COUNT, due_episode], MAX_COUNT
        if self._storage:
            steps.append(self._storage.next_step)
            episodes.append(self._storage.next_episode)
        if budget := self._state.budget:  # Each episode tells more of what judging will cost.
            # Workers' calls match their steps only just after they have delivered.
            last = history.step if self._loop.n_workers else budget.last_start
            steps.append(int(min(last + 1, MAX_COUNT)))
        if callbacks.on_episode or budget:
            episodes.append(history.episode + 1)
        if settings.target_reward is not None:
            episodes.append(history.episode + max(settings.target_episodes - history.streak, 1))
        if callbacks.on_update and history.next_row_step > history.step:
            steps.append(history.next_row_step)
        if callbacks.callback or (callbacks.on_update and history.next_row_step <= history.step):
            update = history.updates + 1
        return StopAt(min(steps), min(episodes), update, _SECONDS_BETWEEN_LOOKS)

    def _evaluate(self) -> None:
        state, videos = self._state, self._folder.videos if self._folder else None
        evaluate = partial(state.evaluations.run, self._loop.weights(), videos, state.is_over)
        if not (result := self._attempts.run(evaluate)):
            return
        self._progress.say(f"Evaluation at step {self._history.step:,}: {score_in_words(result)}")
        if self._storage:
            self._storage.write_best()
            self._storage.write_logs()
        self._dispatcher.deliver()
