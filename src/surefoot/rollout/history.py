"""A run's counters and logs, as its loop writes them."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.core.errors import DivergedError, InputError
from surefoot.envs.arguments import Arguments
from surefoot.envs.compatibility.info import LOOKALIKE, refuse_misspelt
from surefoot.envs.episode_statistics import SUCCESS
from surefoot.kit import Clock
from surefoot.learning.learners.reports import COUNT, ReportLayout
from surefoot.learning.traced_settings import split_numbers
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table, measure_column
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")
_RUNNING_TOTALS = ("target_updates", "dropped_segments", "worker_restarts")
_STEPS_TO_SEE_A_KEY = 2000


class History:
    """Steps, episodes and updates so far, and the three tables."""

    def __init__(self, settings: RunSettings) -> None:
        self.tables = {name: Table(columns) for name, columns in FIRST_COLUMNS.items()}
        self.step = self.episode = self.updates = 0
        self.streak, self.target_met = 0, False  # Episodes in a row at the target reward.
        self.logged_step = 0
        self.pending: dict[str, Any] | None = None  # The row being averaged.
        self.env_values: dict[str, Any] = {}  # What a callback has set in the envs.
        # Whether the env or the data has given an action mask, or is said to.
        self.has_masks = bool(settings.actions.joint_mask)
        self.data_scores: dict[str, Any] | None = None  # Of the data, its clone and random play.
        self.info_keys: set[str] = set()  # The measures that the env has given, in any episode.
        self._reductions, self._asked = settings.log.info, settings.info_keys_asked
        self._recorded: dict[str, float] = {}  # A callback's, for the row being averaged.
        self._reported: Sequence[str] = ()  # The names of the learner's statistics.
        self.totals = (settings.steps or math.inf, settings.max_episodes or math.inf)
        self.spans = self.totals
        """The steps and episodes that whole-run schedules span."""
        self.affordable_steps = math.inf  # In all, by `max_calls`.
        ends_by_time = min(self.totals) == math.inf or settings.max_calls
        self._seconds_in_all = settings.max_seconds if ends_by_time else None
        self._earlier_share = 0.0
        self._target = settings.target_reward, settings.target_episodes
        self._row_every = settings.log.every
        _, self._numbers = split_numbers(settings.algorithm)
        self._rates = settings.algorithm.rates()
        self._latest_only = (*settings.algorithm.running_totals, *_RUNNING_TOTALS)
        self._started, self._earlier_seconds = time.monotonic(), 0.0

    @property
    def seconds_here(self) -> float:
        """Time spent on the run in this process."""
        return time.monotonic() - self._started

    @property
    def seconds(self) -> float:
        """Time spent on the run, in this process and earlier ones."""
        return self.seconds_here + self._earlier_seconds

    def totals_array(self) -> np.ndarray:
        """`spans` and the algorithm's traced settings, as compiled code takes them."""
        return np.array([*self.spans, *self._numbers], np.float32)

    def follow_clock(self) -> bool:
        """Where time or calls will end the run, make `spans` end with them.

        Gives whether that changed them.
        """
        steps, episodes = self.totals
        if self._seconds_in_all:
            steps = min(steps, max(self.step, 1) / max(self._share_of_time, 1e-9))
        before, self.spans = self.spans, (min(steps, self.affordable_steps), episodes)
        return self.spans != before

    @property
    def _share_of_time(self) -> float:
        """How much of its time the run has used. Resumed, it spreads the rest over its new time."""
        here = min(self.seconds_here / (self._seconds_in_all or math.inf), 1)
        return self._earlier_share + (1 - self._earlier_share) * here

    @property
    def is_out_of_time(self) -> bool:
        """Whether a run that time ends has had all of it."""
        return self.seconds_here >= (self._seconds_in_all or math.inf)

    def add_episode(self, step: int, reward: float, length: int, info: Mapping[str, float]) -> None:
        """Count an episode that ended at `step`."""
        self.episode += 1
        row = {
            "step": step,
            "episode": self.episode,
            "reward": reward,
            "length": length,
            "seconds": round(self.seconds, 3),
        }
        self.info_keys.update(info)
        for key in self.measures:
            row[measure_column(key)] = 0.0
        for key, value in info.items():
            if not key.startswith(LOOKALIKE):
                row[measure_column(key)] = value
        self.append("episodes", row)
        target, for_episodes = self._target
        if target is not None:
            self.streak = self.streak + 1 if reward >= target else 0
            self.target_met |= self.streak >= for_episodes

    def append(self, name: str, row: Mapping[str, float]) -> None:
        """Add a row to a table. If it has the first `is_success`, the earlier rows had none."""
        table = self.tables[name]
        is_first = SUCCESS in row and SUCCESS not in table.columns
        table.append(row)
        if is_first:
            for earlier in range(len(table) - 1):
                table.columns[SUCCESS][earlier] = 0.0

    @property
    def measures(self) -> list[str]:
        """The keys of `info` that count as 0 in an episode that lacks them."""
        return [*self._reductions, *self.info_keys & {SUCCESS}]

    def check_info_keys(self) -> None:
        """Refuse a misspelt key, once a rare event of that name has had some time to happen."""
        if self.step >= min(_STEPS_TO_SEE_A_KEY, self.totals[0] / 2):
            refuse_misspelt(self._asked, self.info_keys)

    def add_report(
        self,
        step: int,
        report: Sequence[float],
        layout: ReportLayout,
        moment: Sequence[int],
        extra: Mapping[str, float] | None = None,
        team: str = "",
    ) -> None:
        """Count the updates of a packed report. `moment` is the step and episode of their rates."""
        count, values = report[COUNT], report[1 : 1 + len(layout.scalars)]
        if not math.isfinite(count + sum(values)):
            raise _diverged(step, report, layout)
        if not count:
            return
        self.updates += int(count)
        if layout.vectors and logger.isEnabledFor(logging.DEBUG):
            for line in layout.details(report):
                logger.debug("Update at step %d, %s", step, line)
        names = layout.scalars
        if extra:
            names, values = [*names, *extra], [*values, *extra.values()]
        if team:
            names = [f"{team}/{name}" for name in names]
        self._reported = names
        sums = dict(self.pending["sums"]) if self.pending else {}  # A snapshot may hold the old.
        for name, value in zip(names, values, strict=True):
            total, so_far, _ = sums.get(name, (0.0, 0.0, 0.0))
            sums[name] = total + count * value, so_far + count, value
        self.pending = {"sums": sums, "step": step, "moment": moment}
        if not team:
            self.close_row_if_due()

    def close_row_if_due(self) -> None:
        """Close the row once `log.every` has passed. A `TeamLoop` calls it after all its teams."""
        if self.pending and self.pending["step"] >= self.next_row_step:
            self.close_row()

    @property
    def next_row_step(self) -> int:
        """The step from which the next update ends a row of statistics."""
        every = self._row_every
        return (self.logged_step // every + 1) * every if every else 0

    def close_row(self) -> None:
        """Log the mean of the updates since the last row, with the rates that they ended on."""
        if not (pending := self.pending):
            return
        step, episode = pending["moment"]
        clock = Clock(step, episode, *self.spans)
        row = {"step": pending["step"], "updates": self.updates}
        for name, (total, count, latest) in pending["sums"].items():
            # Seven digits are all that float32 has.
            mean = float(f"{total / count:.7g}")
            row[name] = latest if name.rpartition("/")[2] in self._latest_only else mean
        for name, rate in self._rates.items():
            row.setdefault(name, float(f"{clock.read(rate):.12g}"))
        self.tables["updates"].append(row | self._recorded)
        self.logged_step, self.pending, self._recorded = pending["step"], None, {}

    def record(self, name: str, value: float, in_last_row: bool) -> None:
        """Log a number of the user's: in the row that has just closed, or else in the next."""
        if name in ("step", "updates", *self._reported, *self._rates):
            raise InputError(f"The statistics already have '{name}'. Record it by another name.")
        if in_last_row:
            self.tables["updates"].amend(name, value)
        else:
            self._recorded[name] = value

    def snapshot(self) -> dict[str, Any]:
        """The counters, and how long each table is, as JSON data."""
        shapes = {name: [len(table), len(table.columns)] for name, table in self.tables.items()}
        return {
            "step": self.step,
            "episode": self.episode,
            "updates": self.updates,
            "streak": self.streak,
            "target_met": self.target_met,
            "logged_step": self.logged_step,
            "pending": self.pending,
            "seconds": self.seconds,
            "share_of_time": self._share_of_time,
            "tables": shapes,
            "recorded": self._recorded,
            "has_masks": self.has_masks,
            "info_keys": sorted(self.info_keys),
            "env_values": Arguments(self.env_values).to_stored(),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Take back a snapshot's counters."""
        self.step, self.episode = snapshot["step"], snapshot["episode"]
        self.updates, self.pending = snapshot["updates"], snapshot["pending"]
        self.streak, self.target_met = snapshot["streak"], snapshot["target_met"]
        self.logged_step = snapshot["logged_step"]
        self._earlier_seconds, self._earlier_share = snapshot["seconds"], snapshot["share_of_time"]
        self._recorded, self.has_masks = snapshot["recorded"], snapshot["has_masks"]
        self.info_keys = set(snapshot["info_keys"])
        self.env_values = Arguments.from_stored(snapshot["env_values"])
        if self._earlier_share == 1 and self._seconds_in_all:  # Its schedules stretch.
            self._earlier_share = self.seconds / (self.seconds + self._seconds_in_all)


def _diverged(step: int, report: Sequence[float], layout: ReportLayout) -> DivergedError:
    pairs = zip(layout.scalars, report[1:], strict=False)
    names = [name for name, value in pairs if not math.isfinite(value)]
    subject = "the loss or the weights" if math.isnan(report[COUNT]) else " and ".join(names)
    return DivergedError(
        f"Training diverged at step {step}: {subject} became NaN or infinite. The last finite "
        "checkpoint is kept. Try a lower learning_rate, or normalise observations and rewards."
    )
