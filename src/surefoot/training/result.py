"""What a run gives back."""

import importlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from surefoot.policy.estimation.estimate import Estimate
from surefoot.policy.evaluation.results import Evaluation, figures
from surefoot.policy.policy import Policy, whole
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table
from surefoot.runs.meta import read_record
from surefoot.training.diagnosis.logs import Logs


@dataclass(frozen=True)
class Episode:
    """One training episode."""

    number: int
    """Counted from 1."""
    step: int
    """The run's step count when it ended."""
    reward: float
    """As the env paid it."""
    length: int
    seconds: float
    info: dict[str, float]
    """The env's own measures: those in `log.info`, and `is_success`."""


class EpisodeLog(Sequence[Episode]):
    """A run's episodes, made from its table as they are read."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = self._table[index]
        step, number, reward, length, seconds = (row.pop(key) for key in FIRST_COLUMNS["episodes"])
        return Episode(number, step, reward, length, seconds, row)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes>"


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run that has ended or stopped."""

    policy: Policy
    """The latest policy. With `improve`, the best, which is never knowingly behind the rule."""
    best_policy: Policy | None = field(repr=False)
    """The best evaluated policy, if there was an evaluation."""
    best_score: Evaluation | None = field(default=None, repr=False)
    """Once the run has ended: that policy's score on fresh episodes, beside any baseline's.

    With `eval.final_env_kwargs`, they are those of the test period.
    """
    estimate: Estimate | None = field(default=None, repr=False)
    """With no simulator: what the log says of the best policy or, if there is none, the latest."""
    steps: int
    updates: int
    """Gradient steps off-policy, and rollouts on-policy."""
    calls: int | None = None
    """With `max_calls`: how many calls of the env's `step` it has used in all."""
    seconds: float
    config: dict[str, Any] = field(repr=False)
    """Every setting, resolved, as in `config.json`."""
    folder: Path | None
    resumed_from: int | None
    """The step that it went on from, if it was resumed."""
    stopped_by: str
    """`steps`, `max_episodes`, `max_calls`, `target_reward`, `max_seconds`, `callback` or
    `signal`."""
    _latest_policy: Policy = field(repr=False)
    _tables: dict[str, Table] = field(repr=False)
    _last_evaluation: Evaluation | None = field(default=None, repr=False)
    _data_scores: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def policies(self) -> dict[str, Policy]:
        """With `agents.policies`, each team's latest policy."""
        return self.policy.policies

    @property
    def episodes(self) -> Sequence[Episode]:
        """Every training episode."""
        return EpisodeLog(self._tables["episodes"])

    @property
    def statistics(self) -> list[dict[str, Any]]:
        """The rows of `updates.csv`."""
        return list(self._tables["updates"])

    @property
    def evals(self) -> list[dict[str, Any]]:
        """The rows of `evals.csv`."""
        return list(self._tables["evals"])

    def plot(self, **options: Any) -> Any:
        """Its learning curve, as a matplotlib figure. The options are those of `surefoot.plot`."""
        # Analysis lies above training, so it is reached through the package's lazy front.
        return importlib.import_module("surefoot").plot(self, **options)

    def summary(self) -> dict[str, Any]:
        """The headline facts, as `--json` prints them."""
        facts: dict[str, Any] = {
            "run": self.folder and str(self.folder),
            "steps": self.steps,
            "episodes": len(self.episodes),
            "updates": self.updates,
            "seconds": round(self.seconds, 3),
            "stopped_by": self.stopped_by,
            "resumed_from": self.resumed_from,
        }
        if self.calls is not None:
            facts["calls"] = self.calls
        if (score := self.best_score) and self.best_policy:
            facts["best"] = {"step": self.best_policy.steps, "mean": score.mean, "std": score.std}
            facts["best"]["episodes"] = len(score.returns)
            if self.config["eval"]["final_env_kwargs"]:
                facts["best"]["period"] = "test"
            facts |= {"baseline": asdict(score.baseline)} if score.baseline else {}
        if self.estimate:
            facts["estimate"] = asdict(self.estimate)
        return facts


def tables_of(run: Run) -> dict[str, Table]:
    """A run's logs as columns. It is no method, so that it is no part of the public class."""
    return run._tables


def latest_policy(run: Run) -> Policy:
    """Its final policy, even where that has not beaten the rule."""
    return run._latest_policy


def last_evaluation(run: Run) -> Evaluation | None:
    """The evaluation of its final policy, if this process has played one."""
    return run._last_evaluation


def logs_of(run: Run, was_loaded: bool) -> Logs:
    """All that a diagnosis of it goes by. `was_loaded`: it started from another policy."""
    trained, data_scores = whole(run.policy), run._data_scores
    if data_scores is None and run.folder:  # They were measured before it was resumed.
        data_scores = read_record(RunFolder(run.folder)).data_scores
    return Logs(
        run.config,
        run._tables,
        trained.bound.spaces,
        was_loaded,
        best_score=figures(run.best_score) if run.best_score else {},
        data_scores=data_scores or {},
        info_keys=trained.info_keys,
        team_spaces={name: own.bound.spaces for name, own in trained.teams.items()},
    )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run, which was saved first. `run` is the part that was done."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"The run was stopped at step {run.steps:,}.")
        self.run = run
