"""Comparing methods over seeds and envs."""

from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.tools.analysis.groups import (
    RunGroup,
    Runs,
    code_notes,
    count_seeds,
    differing_settings,
    find_groups,
    group_by,
)
from surefoot.tools.analysis.references import Reference, ReferenceScores, find_references
from surefoot.tools.analysis.scores import Score, Scoring, score_run
from surefoot.tools.analysis.statistics import (
    FEWEST_SEEDS,
    BootstrapEstimate,
    estimate_improvement,
    estimate_iqm,
    holm_test,
    permutation_p_value,
    standard_error,
)


@dataclass(frozen=True)
class Cell:
    """One method's scores on one env."""

    group: RunGroup
    scores: list[Score]

    @property
    def values(self) -> np.ndarray:
        """A score for each seed."""
        return np.array([score.value for score in self.scores])

    @property
    def seeds(self) -> int:
        """How many of its runs are independent."""
        return count_seeds(score.run for score in self.scores)

    def to_data(self) -> dict[str, Any]:
        """Its row of the table."""
        return {
            "env": self.group.env,
            "algorithm": self.group.label,
            "mean": float(self.values.mean()),
            "standard_error": standard_error(self.values),
            "seeds": len(self.scores),
        }


@dataclass(frozen=True)
class Method:
    """The groups of one label, over all their envs."""

    label: str
    cells: dict[str, Cell]
    strata: list[np.ndarray]  # Each cell's values, on the scale that the envs share.
    iqm: BootstrapEstimate

    @property
    def seeds(self) -> int:
        """The fewest that it has on any env."""
        return min(cell.seeds for cell in self.cells.values())

    def to_data(self) -> dict[str, Any]:
        """Its entry under `groups`."""
        runs = [score.to_data() for cell in self.cells.values() for score in cell.scores]
        interval = [self.iqm.low, self.iqm.high]
        return {"name": self.label, "iqm": self.iqm.value, "interval": interval, "runs": runs}


@dataclass(frozen=True)
class Pair:
    """The chance that a run of one method beats a run of another, on the envs that they share."""

    first: str
    second: str
    probability: BootstrapEstimate
    seeds: int  # The fewest that either has on one of those envs.
    p_value: float
    is_significant: bool = False  # Among all the pairs of its comparison.

    @property
    def has_enough_seeds(self) -> bool:
        """Whether the interval can be believed."""
        return self.seeds >= FEWEST_SEEDS

    @property
    def winner(self) -> str | None:
        """The better one, if the seeds show that."""
        if not (self.has_enough_seeds and self.is_significant):
            return None
        if self.probability.low > 0.5:
            return self.first
        return self.second if self.probability.high < 0.5 else None

    def to_data(self) -> dict[str, Any]:
        """Its entry under `pairs`."""
        value, *interval = astuple(self.probability)
        verdict = {"enough_seeds": self.has_enough_seeds, "winner": self.winner}
        return asdict(self) | {"probability": value, "interval": interval} | verdict


@dataclass(frozen=True)
class Comparison:
    """All that `surefoot compare` finds."""

    scoring: Scoring
    mode: str
    envs: list[str]
    methods: list[Method]
    pairs: list[Pair]
    notes: list[str]
    references: dict[str, Reference]

    @property
    def cells(self) -> list[Cell]:
        """Every method's cells, env by env."""
        return [m.cells[env] for env in self.envs for m in self.methods if env in m.cells]

    def to_data(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return {
            "metric": self.scoring.metric,
            "scored": self.scoring.subject,
            "mode": self.mode,
            "normalised": len(self.envs) > 1 or bool(self.references),
            "reference": {env: list(own) for env, own in self.references.items()},
            "groups": [method.to_data() for method in self.methods],
            "pairs": [pair.to_data() for pair in self.pairs],
            "table": [cell.to_data() for cell in self.cells],
            "notes": self.notes,
        }


def compare(
    runs: Runs,
    scoring: Scoring | None = None,
    mode: str | None = None,
    reference: "ReferenceScores | None" = None,
) -> Comparison:
    """Score the runs, and compare their groups. `mode` says if `max` or `min` is better."""
    if (mode := mode and mode.lower()) not in (None, "max", "min"):
        raise InputError(f"--mode is '{mode}', but must be max or min.")
    groups, scoring = find_groups(runs), scoring or Scoring()
    if scoring.env and len({group.env for group in groups}) > 1:
        raise InputError("--env names one env, and the runs are on several. Compare each apart.")
    mode = mode or _usual_mode(groups, scoring.metric)
    references = {} if reference is None else _references(reference, groups, scoring, mode)
    cells, notes = _score(groups, scoring)
    by_env = group_by(cells, lambda cell: cell.group.env)
    methods = []
    for label, own in group_by(cells, lambda cell: cell.group.label).items():
        strata = [_normalised(cell, by_env, references) for cell in own]
        by_own_env = {cell.group.env: cell for cell in own}
        methods.append(Method(label, by_own_env, strata, estimate_iqm(strata)))
    pairs = [pair for two in combinations(methods, 2) if (pair := _pair(*two, mode))]
    significant = holm_test([pair.p_value for pair in pairs])
    pairs = [
        replace(pair, is_significant=own) for pair, own in zip(pairs, significant, strict=True)
    ]
    notes += [*_design_notes(methods, list(by_env)), *_score_notes(cells, scoring)]
    notes += [*_divergence_notes(groups), *_period_notes(cells), *code_notes(groups)]
    return Comparison(scoring, mode, list(by_env), methods, pairs, notes, references)


def _references(
    given: ReferenceScores, groups: list[RunGroup], scoring: Scoring, mode: str
) -> dict[str, Reference]:
    if scoring.env:
        raise InputError("--reference goes by each run's own env, so it cannot go with --env.")
    found = find_references(given, [*group_by(groups, lambda group: group.env)])
    for env, (low, high) in found.items():
        if (high > low) != (mode == "max"):
            raise InputError(
                f"The reference scores of {env} run from a poor {low:g} to a good {high:g}, which "
                f"does not fit --mode {mode}. Change the mode, or swap them."
            )
    return found


def _score(groups: list[RunGroup], scoring: Scoring) -> tuple[list[Cell], list[str]]:
    cells, notes = [], []
    for group in groups:
        scores = {run: score_run(run, scoring) for run in group.runs}
        notes += [
            f"{run.name} has no score yet, and is left out." for run in scores if not scores[run]
        ]
        found = []
        for first, *copies in group_by(filter(None, scores.values()), _identity).values():
            found.append(first)
            notes += [
                f"{copy.run.name} repeats {first.run.name}, with the same seed, and counts once."
                for copy in copies
            ]
        if found:
            cells.append(Cell(group, found))
    if not cells:
        raise InputError("None of these runs has a score yet. Let them train for longer.")
    return cells, notes


def _identity(score: Score) -> tuple[object, ...]:
    """A key that is shared only by a run and its copy, or by two runs of one command."""
    rewards = score.run.table("episodes").column("reward")
    return score.run.config.get("seed"), score.step, score.value, hash(rewards.tobytes())


def _usual_mode(groups: list[RunGroup], metric: str) -> str:
    """`min` if all the runs limit this metric, or chose their best policy by less of it."""
    name = metric.removeprefix("eval.")

    def wants_less(settings: dict[str, Any]) -> bool:
        if settings.get("eval.metric") == name:
            return settings.get("eval.mode") == "min"
        return f"limits.{name}" in settings

    is_less = all(wants_less(run.settings) for group in groups for run in group.runs)
    return "min" if is_less else "max"


def _normalised(
    cell: Cell, by_env: dict[str, list[Cell]], references: dict[str, Reference]
) -> np.ndarray:
    """A cell's scores on the envs' shared scale: the references', or its env's range of runs."""
    if references:
        return references[cell.group.env].normalised(cell.values)
    if len(by_env) == 1:
        return cell.values
    everyone = np.concatenate([rival.values for rival in by_env[cell.group.env]])
    if span := np.ptp(everyone):
        return (cell.values - everyone.min()) / span
    return np.full(len(cell.scores), 0.5)


def _pair(first: Method, second: Method, mode: str) -> Pair | None:
    if not (shared := [env for env in first.cells if env in second.cells]):
        return None
    sign = 1 if mode == "max" else -1
    ours, theirs = ([sign * m.cells[env].values for env in shared] for m in (first, second))
    seeds = min(method.cells[env].seeds for method in (first, second) for env in shared)
    chances = estimate_improvement(ours, theirs), seeds, permutation_p_value(ours, theirs)
    return Pair(first.label, second.label, *chances)


def _design_notes(methods: list[Method], envs: list[str]) -> Iterator[str]:
    for method in methods:
        if method.seeds < FEWEST_SEEDS:
            yield (
                f"{method.label} has too few seeds ({method.seeds}) for a sound interval. "
                f"Train at least {FEWEST_SEEDS}, and better 10, with --seeds."
            )
        if missing := [env for env in envs if env not in method.cells]:
            yield (
                f"{method.label} has no runs on {', '.join(missing)}, so its IQM is over other "
                "envs than its rivals'. Probabilities use only the envs that both have."
            )


def _divergence_notes(groups: list[RunGroup]) -> Iterator[str]:
    for group in groups:
        if count := sum(run.record.diverged_at is not None for run in group.runs):
            yield (
                f"{group} diverged in {count} of {len(group.runs)} runs. Those are scored from "
                "before that, or left out, which may flatter it."
            )


def _period_notes(cells: list[Cell]) -> Iterator[str]:
    scores = [score for cell in cells for score in cell.scores]
    periods = sorted({score.period for score in scores if score.period})
    if len(periods) > 1:
        yield f"The scores mix the {' and '.join(periods)} periods, which do not compare."
    elif periods == ["test"]:
        yield "The scores are from the test period. Choosing by them uses it up."
    elif periods:
        yield f"The scores are from the {periods[0]} period. --best gives the test period's."
    elif any(score.run.config.get("eval", {}).get("final_env_kwargs") for score in scores):
        yield "A fresh evaluation plays eval.env_kwargs or what you set, and not the test period."


def _is_unfinished(score: Score) -> bool:
    config = score.run.config
    may_end_early = config.get("max_episodes") or config.get("target_reward") is not None
    is_short = score.step < (config.get("steps") or 0)
    return is_short and not may_end_early and score.source != "updates.csv"


def _score_notes(cells: list[Cell], scoring: Scoring) -> Iterator[str]:
    for cell in cells:
        if cell.seeds < len(cell.scores):
            yield (
                f"{cell.group} has runs with the same seed, which are "
                "not independent: its interval is too narrow."
            )
        if repeats := [own.distinct_episodes for own in cell.scores if own.distinct_episodes]:
            yield (
                f"The episodes of {cell.group} repeat: an evaluation had "
                f"at most {max(repeats):,} distinct. Intervals are over seeds, so they say nothing "
                "of other episodes."
            )
        if over := sum(score.is_over_a_limit for score in cell.scores):
            yield (
                f"{cell.group} is scored on policies that break their limits, "
                f"in {over} of {len(cell.scores)} runs."
            )
    scores = [score for cell in cells for score in cell.scores]
    if not (scoring.best or scoring.last):
        for score in filter(_is_unfinished, scores):
            yield (
                f"{score.run.name} is unfinished: it is scored at step {score.step:,} "
                f"of {score.run.config['steps']:,}."
            )
    if scoring.best and any(score.source == "evals.csv" for score in scores):
        yield (
            "A best policy was picked on the episodes that score it, which flatters it. "
            "--episodes N plays fresh ones."
        )
    for env, same_env in group_by(scores, lambda score: score.run.env).items():
        changes = ["env.kwargs", "env.randomize", "env.max_episode_steps"]
        changes += ["eval.env_kwargs", "eval.max_episode"]
        if scoring.best:
            changes.append("eval.final_env_kwargs")
        differing = differing_settings([score.run for score in same_env])
        if keys := [key for key in differing if key.startswith(tuple(changes))]:
            yield f"The runs on {env} are scored on envs that differ in {', '.join(keys)}."
