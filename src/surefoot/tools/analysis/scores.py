"""One number for each run: by default, its final policy's mean reward."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.core.config.sources import Source
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import absolute_name
from surefoot.runs.logs.tables import measure_column
from surefoot.runs.tensor_file import read_outline
from surefoot.tools.analysis.curves import locate, unknown_metric
from surefoot.tools.analysis.groups import LoggedRun


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What to score. Any `sources` of settings, or another env, call for a fresh evaluation."""

    metric: str = "reward"
    best: bool = False
    last: int | None = None  # Training episodes, in place of a policy.
    sources: Sequence[Source] = ()
    env: Any = None
    trust: bool = False

    def __post_init__(self) -> None:
        if self.last and (self.best or self.sources or self.env):
            raise InputError(
                "--last scores training episodes, so it cannot go with --best, --episodes, "
                "--env, --config or --set, which choose a policy's evaluation."
            )

    @property
    def subject(self) -> str:
        """What is scored, in words."""
        if self.last:
            return f"{self.metric} at the end of training (mean of the last {self.last:,})"
        policy = f"{self.metric} of the {'best' if self.best else 'final'} policy"
        name = self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "your env")
        return policy + (f" on {name}" if self.env else "")


@dataclass(frozen=True)
class Score:
    """A run's score, and where it came from."""

    run: LoggedRun
    value: float
    step: int
    source: str  # `evals.csv`, `episodes.csv`, `updates.csv`, `meta.json` or `evaluation`.
    distinct_episodes: int | None = None  # If it is known that the env's episodes repeat.
    is_over_a_limit: bool = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.value):
            raise InputError(f"The score of {self.run.name} is {self.value}. Leave that run out.")

    @property
    def period(self) -> str | None:
        """The period that was scored, if the run keeps a test period back and that is known."""
        evaluation = self.run.config.get("eval", {})
        if not evaluation.get("final_env_kwargs") or self.source == "evaluation":
            return None
        if self.source == "meta.json":
            return "test"
        is_apart = self.source == "evals.csv" and evaluation["env_kwargs"]
        return "validation" if is_apart else "training"

    def to_data(self) -> dict[str, Any]:
        """As `--json` prints it."""
        run = {"run": self.run.name, "env": self.run.env}
        if self.period:
            run["period"] = self.period
        return run | {"score": self.value, "step": self.step, "from": self.source}


def score_run(run: LoggedRun, scoring: Scoring) -> Score | None:
    """A run's score, or None if it has not got far enough to have one."""
    if scoring.last:
        return _from_training(run, scoring.metric, scoring.last)
    metric, step = scoring.metric.removeprefix("eval."), _policy_step(run, scoring.best)
    metric = "reward" if metric in ("eval", "mean") else metric
    evals, column = run.table("evals"), "mean" if metric == "reward" else metric
    if not step and not evals:
        return None
    if column not in evals.columns and metric in run.table("updates").columns:
        if scoring.best or scoring.sources:
            raise InputError(f"'{metric}' is a statistic of training, which no evaluation gives.")
        return _from_training(run, metric, 1)
    if not scoring.sources and not _is_another_env(run, scoring.env):
        fresh = run.record.best_score or {}
        distinct = _if_repeats(fresh.get("figures", {}), fresh.get("episodes", 0))
        # The evaluation that chose the best policy flatters it.
        if scoring.best and fresh.get("step") == step and metric in fresh.get("figures", ()):
            figures = fresh["figures"]
            return Score(run, figures[metric], step, "meta.json", distinct, _is_over(run, figures))
        # A folder of logs alone has no policy to say which row is its own.
        rows = [row for row in evals if row["step"] == step] if step else evals[-1:]
        if rows and column in rows[-1]:
            row = rows[-1]
            return Score(run, row[column], row["step"], "evals.csv", distinct, _is_over(run, row))
    if evals and column not in (*evals.columns, "length") and not scoring.sources:
        raise unknown_metric(scoring.metric, [run])
    return _evaluate(run, metric, scoring, step)


def _if_repeats(figures: Mapping[str, float], played: int) -> int | None:
    distinct = figures.get("distinct_episodes", played)
    return int(distinct) if distinct < played else None


def _is_over(run: LoggedRun, figures: Mapping[str, float]) -> bool:
    limits = run.config.get("limits") or {}
    return any(figures.get(measure_column(key), limit) > limit for key, limit in limits.items())


def _policy_step(run: LoggedRun, best: bool) -> int:
    """The step of the stored policy; 0 if there is none."""
    if run.folder is None:
        raise InputError(f"The run of {run.name} has no folder. Train it with out= to compare it.")
    file = run.folder.best_file if best else run.folder.policy_file
    if best and not file.is_file():
        raise InputError(f"{run.name} has no best policy, as it was not evaluated. Drop --best.")
    return read_outline(file, "policy")["steps"] if file.is_file() else 0


def _is_another_env(run: LoggedRun, env: Any) -> bool:
    if env is not None and not isinstance(env, str):
        return True
    return env is not None and run.settings.get("env.id") not in (None, absolute_name(env))


def _from_training(run: LoggedRun, metric: str, count: int) -> Score | None:
    if not (place := locate(run, metric)):
        if not run.table("episodes"):
            return None
        raise unknown_metric(metric, [run])
    name, column = place
    values = run.table(name).column(column)
    if not len(values := values[~np.isnan(values)][-count:]):
        return None
    return Score(run, float(values.mean()), run.table(name)[-1]["step"], f"{name}.csv")


def _evaluate(run: LoggedRun, metric: str, scoring: Scoring, step: int) -> Score:
    from surefoot.policy.evaluation.results import figures  # These bring JAX.
    from surefoot.policy.evaluation.stored import evaluate_stored

    path = run.name
    if run.folder and run.config.get("improve") and not scoring.best:  # The run means its best.
        path = str(run.folder.policy_file)
    try:
        result = evaluate_stored(
            path, scoring.sources, env=scoring.env, best=scoring.best, trust=scoring.trust
        )
    except InputError as error:
        raise InputError(f"Cannot evaluate the policy of {run.name}. {error}") from None
    known = figures(result)
    if metric not in known:
        names = ", ".join(name for name in known if not name.startswith(("info_", "distinct_")))
        raise InputError(f"Evaluating {run.name} gives no '{metric}'. It gives: {names}.")
    distinct = _if_repeats(known, len(result.returns))
    return Score(run, known[metric], step, "evaluation", distinct, _is_over(run, known))
