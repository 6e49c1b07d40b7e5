"""One process's share of a run: advance, log, evaluate, save, and stop for the right reason."""

import logging
import math
import signal
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.errors import DivergedError, SurefootError
from surefoot.core.processes.signals import Abandoned, Signals
from surefoot.learning.bound_algorithm import Weights
from surefoot.policy.evaluation.results import Evaluation
from surefoot.policy.policy import Policy, inside
from surefoot.policy.trained import Trained
from surefoot.rollout.loop import StopAt
from surefoot.rollout.progress import Progress, in_notebook
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.curve import preload_drawing
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.resuming import at_checkpoint
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table
from surefoot.runs.logs.weights_and_biases import WandbLog
from surefoot.runs.meta import Status
from surefoot.training.build import RunParts
from surefoot.training.result import Interrupted, Run
from surefoot.training.session.callbacks import Callbacks, Dispatcher
from surefoot.training.session.closing_words import closing_words, score_in_words
from surefoot.training.session.live import Live
from surefoot.training.session.periodic_evaluation import PeriodicEvaluation
from surefoot.training.session.storage import Storage, repair_finished, repair_policy, write_curve

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_A_QUICK_EVALUATION = 2.0


class Session:
    """Nothing here draws a random number or touches the learner, so none of it changes the bits."""

    def __init__(
        self, parts: RunParts, folder: RunFolder | None, progress: Progress, factory: Any = None
    ) -> None:
        self._history, self._loop, self._bound = parts.history, parts.loop, parts.bound
        self._settings, self._folder = parts.settings, folder
        self._progress, self._factory = progress, factory
        self._evaluations = PeriodicEvaluation(parts)
        self._watch, self._source = parts.watch, parts.source
        self.began_trained = bool(folder and folder.start_file.exists())
        progress.follow(parts.settings)
        self._storage: Storage | None = None
        self._wandb: WandbLog | None = None
        self._preloading: Thread | None = None
        self._resumed_from: int | None = None
        self._has_checkpoint = False
        self._saved_step: int | None = None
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
        self._evaluations.restore(checkpoint["evaluations"])
        for name, value in self._history.env_values.items():
            self._loop.set_envs(name, value)
        afresh = self._loop.restore(Snapshot(checkpoint["loop"], checkpoint["blocks"]))
        self._resumed_from, self._has_checkpoint = self._history.step, True
        if afresh and not self._goal_reached():
            logger.warning(
                "The envs could not be restored (%s), so their episodes start afresh; "
                "all else is as it was.",
                afresh,
            )

    def run(self, callbacks: Callbacks, signals: Signals, deadline: float = math.inf) -> Run:
        """Train until the run ends or is stopped. Whatever happens, save what can be saved.

        An evaluation that is still going on at `deadline`, by `time.monotonic`, is dropped.
        """
        self._deadline, self._is_past_deadline = deadline, False
        self._dispatcher, self._signals = Dispatcher(callbacks, self._history), signals
        folder, history = self._folder, self._history
        if folder and self._has_checkpoint:
            repair_policy(folder.policy_file, self._latest_policy())
            repair_policy(folder.best_file, self._best_policy())
        if (reason := self._goal_reached()) and self._is_wrapped_up():
            self._progress.say(f"The run is already finished, at step {history.step:,}.")
            if folder:
                repair_finished(folder, self._settings, history)
            return self._result(reason)
        if folder:
            self._storage = Storage(folder, self._settings.checkpoint, history, self._exported)
            self._exported.clear()
        try:
            reason = self._train()
        except BaseException as error:
            is_saved = not signals.is_forced and self._save_after(error)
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
        run = self._result(reason)
        rewards = self._progress.rewards(history)
        for line in closing_words(run, rewards, self._is_finished(), self.began_trained):
            self._progress.say(line)
        signals.exit_unless_ctrl_c()
        if signals.stop and not in_notebook():
            raise Interrupted(run)
        return run

    def _train(self) -> str:
        history, loop, storage = self._history, self._loop, self._storage
        if storage:
            loop.keep_output_in(storage.folder.root)
            every = self._settings.log.video_every
            self._watch.record_training(storage.folder.videos, every, history)
            storage.write_best(self._best_policy())
            if not self._has_checkpoint:
                self._save()
        if "wandb" in self._settings.log.to:
            folder, config = self._folder, self._settings.to_data()
            run_id = folder.read_meta()["id"] if folder else uuid.uuid4().hex
            self._wandb = WandbLog(run_id, folder.root if folder else None, config, history.tables)
        self._progress.update(history)
        is_python_idle = loop.kind == "compiled" and self._dispatcher.callbacks == Callbacks()
        while True:
            if loop.settled and history.step >= self._evaluations.next_step:
                self._evaluate()
            if reason := self._goal_reached() or self._pause_wanted():
                break
            if storage and (
                self._signals.wants_checkpoint or storage.is_checkpoint_due(loop.settled)
            ):
                self._save()
            self._advance()
            if storage:
                storage.write_logs()
                if is_python_idle and not self._preloading:  # Only now, since tracing needs Python.
                    self._preloading = preload_drawing()
            if self._wandb:
                self._wandb.flush()
            self._dispatcher.deliver()
            self._progress.update(history)
        if self._is_over():
            loop.flush()
            history.close_row()
            self._dispatcher.deliver()
            if self._evaluations.is_behind:
                self._evaluate()
            if self._evaluations.lacks_final_score:
                self._attempt(self._evaluations.score_the_best)
        if storage:
            self._save()
            write_curve(storage.folder, self._settings, history)
            storage.write_status("finished" if self._is_finished() else "stopped")
        return reason if self._is_wrapped_up() or not self._signals.stop else "signal"

    def _advance(self) -> None:
        history, loop, rows = self._history, self._loop, self._history.tables["updates"]
        updates, n_rows = history.updates, len(rows)
        loop.advance(self._limit())
        history.check_info_keys()
        if (callback := self._dispatcher.callbacks.callback) and history.updates > updates:
            with Live(loop, history, self._latest_policy, len(rows) > n_rows) as live:
                self._dispatcher.call(callback, history.step, live)

    def _goal_reached(self) -> str | None:
        history, (steps, episodes) = self._history, self._history.totals
        if history.step >= min(steps, MAX_COUNT) and self._loop.settled:
            return "steps"
        if history.episode >= episodes:
            return "max_episodes"
        return "target_reward" if history.target_met else None

    def _is_over(self) -> bool:
        return bool(self._goal_reached()) or self._history.is_out_of_time

    def _is_finished(self) -> bool:
        return self._is_over() and (self._is_wrapped_up() or self._is_past_deadline)

    def _is_wrapped_up(self) -> bool:
        is_unscored = self._evaluations.is_behind or self._evaluations.lacks_final_score
        return self._history.pending is None and not is_unscored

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
        steps = [settings.steps or MAX_COUNT, self._evaluations.next_step]
        episodes, update = [settings.max_episodes or MAX_COUNT], MAX_COUNT
        if self._storage:
            steps.append(self._storage.next_step)
            episodes.append(self._storage.next_episode)
        if callbacks.on_episode:
            episodes.append(history.episode + 1)
        if settings.target_reward is not None:
            episodes.append(history.episode + max(settings.target_episodes - history.streak, 1))
        if callbacks.on_update and history.next_row_step > history.step:
            steps.append(history.next_row_step)
        if callbacks.callback or (callbacks.on_update and history.next_row_step <= history.step):
            update = history.updates + 1
        return StopAt(min(steps), min(episodes), update, _SECONDS_BETWEEN_LOOKS)

    def _evaluate(self) -> None:
        videos, step = self._folder.videos if self._folder else None, self._history.step
        run = partial(self._evaluations.run, self._loop.weights(), videos, self._is_over())
        if not (result := self._attempt(run)):
            return
        self._progress.say(f"Evaluation at step {step:,}: {score_in_words(result)}")
        if self._storage:
            self._storage.write_best(self._best_policy())
            self._storage.write_logs()
        self._dispatcher.deliver()

    def _attempt(self, evaluate: Callable[[Callable[[], None]], Evaluation]) -> Evaluation | None:
        """An evaluation can be slow, so a signal breaks in, and leaves all as it was.

        Gives None after a stop. The resumed run then begins with it.
        """
        if self._is_past_deadline:
            return None
        signals, evals = self._signals, self._history.tables["evals"]
        # Compiling alone may have passed the deadline, and a quick evaluation is still worth it.
        deadline = max(self._deadline, time.monotonic() + _SECONDS_OF_A_QUICK_EVALUATION)
        before, n_rows = self._evaluations.snapshot(), len(evals)
        if self._preloading:
            self._preloading.join()

        def between_steps() -> None:
            is_unsaved = self._storage and self._saved_step != self._history.step
            self._is_past_deadline = time.monotonic() > deadline
            if signals.stop or self._is_past_deadline or (signals.wants_checkpoint and is_unsaved):
                raise Abandoned

        while True:
            with suppress(Abandoned), signals.abandoning():
                return evaluate(between_steps)
            self._evaluations.restore(before)
            evals.truncate(n_rows)
            if self._is_past_deadline:
                logger.warning(
                    "The time ran out before the evaluation ended. To score the policy, use "
                    "'surefoot eval' or sf.evaluate."
                )
            if signals.stop or self._is_past_deadline:
                return None
            self._save()

    def _save(self) -> None:
        if self._storage:
            self._signals.wants_checkpoint, self._saved_step = False, self._history.step
            policy = self._latest_policy()
            self._storage.write_score(self._evaluations.best_step, self._evaluations.final_score)
            self._storage.write_checkpoint(
                policy,
                self._loop.snapshot(),
                kind=self._loop.kind,
                evaluations=self._evaluations.snapshot(),
                **inside(policy).description(),
            )

    def _save_after(self, error: BaseException) -> bool:
        """Save if the state is sound, without hiding the error that stopped the run."""
        if self._folder is None or self._storage is None:
            return False
        with suppress(SurefootError):
            if self._loop.is_sound:
                self._save()
                if not isinstance(error, KeyboardInterrupt):
                    logger.warning("The run was saved at step %d.", self._history.step)
            self._storage.write_status(_status_after(error))
            self._storage.write_logs()
            write_curve(self._folder, self._settings, self._history)
            return self._loop.is_sound
        return False

    def _policy(self, weights: Weights, step: int) -> Policy:
        trained = Trained(
            self._settings,
            self._bound,
            weights,
            step,
            factory=self._factory,
            has_masks=self._history.has_masks,
            info_keys=tuple(sorted(self._history.info_keys)),
            env_spaces=self._source.own_spaces,
        )
        return Policy(trained)

    def _latest_policy(self) -> Policy:
        return self._policy(self._loop.weights(), self._history.step)

    def _best_policy(self) -> Policy | None:
        best = self._evaluations.best
        return self._policy(best, self._evaluations.best_step) if best else None

    def _result(self, reason: str) -> Run:
        history = self._history
        return Run(
            policy=self._latest_policy(),
            best_policy=self._best_policy(),
            best_score=self._evaluations.final_score,
            steps=history.step,
            updates=history.updates,
            seconds=history.seconds,
            config=self._settings.to_data(),
            folder=self._folder.path if self._folder else None,
            resumed_from=self._resumed_from,
            stopped_by=reason,
            _tables=history.tables,
            _data_scores=history.data_scores,
        )


def _status_after(error: BaseException) -> Status:
    if isinstance(error, DivergedError):
        return "diverged"
    return "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
