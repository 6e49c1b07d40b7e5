"""What an evaluation found, and how that differs from a baseline's on the same episodes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surefoot.core.errors import one_line
from surefoot.envs.compatibility.info import LOOKALIKE
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.episode_statistics import SUCCESS, Finished
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD, OPPONENTS_REWARD, OUTCOMES
from surefoot.policy.evaluation.repeats import count_distinct
from surefoot.policy.evaluation.verdicts import (
    Difference,
    difference,
    in_words,
    standing,
    what_it_rests_on,
)
from surefoot.runs.logs.limits import Standing
from surefoot.settings.schema import RunSettings


@dataclass(frozen=True)
class Evaluation:
    """Each episode's reward, as the env paid it, and its length."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float]
    """The mean over episodes of each of the env's own measures. One that lacks it counts as 0.

    `cut_short` is there if any episode was cut for want of a time limit, and gives their share.
    """
    baseline: Difference | None = None
    """How it compares with the baseline, if one was given."""
    _measures: list[dict[str, float]] = field(default_factory=list, compare=False)
    _standings: list[Standing] = field(default_factory=list, compare=False)
    _identities: list[int | None] = field(default_factory=list, compare=False)
    _metric: str = field(default="reward", compare=False)  # What it is judged by.
    _mode: str = field(default="max", compare=False)

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def median(self) -> float:
        """The median return."""
        return float(np.median(self.returns))

    @property
    def std(self) -> float:
        """The returns' standard deviation."""
        return float(np.std(self.returns))

    def __repr__(self) -> str:
        cut = f", {cut_episodes(self)} cut short" if CUT_SHORT in self.info else ""
        score = f"{self.mean:.6g} ± {self.std:.4g}"
        gain = f", {self.baseline.difference:+.4g} against its baseline" if self.baseline else ""
        return f"<Evaluation: {score} over {episodes_in_words(self)}{cut}{gain}>"


def identities(result: Evaluation) -> list[int | None]:
    """What tells each episode from the others: see `repeats`."""
    return result._identities


def distinct_episodes(result: Evaluation) -> int:
    """How many it played, if repeats count once."""
    return count_distinct(result._identities) or len(result.returns)


def episodes_in_words(result: Evaluation, kind: str = "episodes") -> str:
    """How many it played, and whether they repeat."""
    played, distinct = len(result.returns), distinct_episodes(result)
    if distinct == played:
        return f"{played:,} {kind}"
    return f"{played:,} {kind} ({distinct:,} distinct; the rest repeat)"


def keys_given(result: Evaluation) -> set[str]:
    """The measures that the env did give, in any of its episodes."""
    return {key for own in result._measures for key in own}


def cut_episodes(result: Evaluation) -> int:
    """How many were cut for want of a time limit."""
    return round(result.info[CUT_SHORT] * len(result.returns))


def metrics(result: Evaluation) -> dict[str, float]:
    """All that a policy can be judged by, under the names that `eval.metric` takes."""
    return result.info | {"reward": result.mean, "length": float(np.mean(result.lengths))}


def figures(result: Evaluation) -> dict[str, float]:
    """Its `metrics`, all that a row of `evals.csv` would hold, and any verdict's figures."""
    found = metrics(result) | {f"info_{key}": own for key, own in result.info.items()}
    found |= {"median": result.median, "std": result.std}
    found |= {"min": min(result.returns), "max": max(result.returns)}
    found["distinct_episodes"] = distinct_episodes(result)
    if result.baseline:
        differences = _differences(result.baseline)
        own = differences[_headline_metric(result)]
        found |= {f"baseline_{key}": each.mean for key, each in differences.items()}
        if math.isfinite(own.high - own.low):
            found |= {"difference_low": own.low, "difference_high": own.high}
    return found


def each_episode(result: Evaluation, metric: str) -> np.ndarray:
    """One of `metrics` for each episode."""
    if metric in ("reward", "length"):
        return np.array(result.returns if metric == "reward" else result.lengths, float)
    return _each_measure(result._measures, metric)


def _each_measure(measures: Sequence[dict[str, float]], key: str) -> np.ndarray:
    """An event that did not happen is 0, but an agent that did not play has no reward."""
    absent = math.nan if key.startswith(AGENTS_REWARD) else 0.0
    return np.array([own.get(key, absent) for own in measures], float)


def with_zeros(result: Evaluation, keys: Collection[str]) -> Evaluation:
    """`result`, with 0 for any of these measures that no episode had."""
    return replace(result, info=result.info | {key: 0.0 for key in keys if key not in result.info})


def judged(
    result: Evaluation, settings: RunSettings, measured: Collection[str], seen: Collection[str]
) -> Evaluation:
    """`result`, knowing what a run judges by, and how it stands against the run's limits.

    `measured` are the keys of `info` that it looked for, and `seen` those that came elsewhere.
    """
    seen, distinct = keys_given(result).union(seen), distinct_episodes(result)
    result = with_zeros(result, [*measured, *{SUCCESS} & {*seen, settings.eval.metric}])
    standings = [
        Standing.of(key, limit, _each_measure(result._measures, key), key in seen, distinct)
        for key, limit in settings.limits.items()
        if key in measured
    ]
    if settings.eval.metric in metrics(result):
        result = replace(result, _metric=settings.eval.metric, _mode=settings.eval.mode)
    return replace(result, _standings=standings)


def standings_of(result: Evaluation) -> list[Standing]:
    """What `judged` found of the limits."""
    return result._standings


def measures_in_words(result: Evaluation, digits: int, with_baseline: bool = False) -> list[str]:
    """Each of the env's own measures, beside its limit if it has one."""
    words = {key: f"{key} {value:.{digits}g}" for key, value in result.info.items()}
    if result._metric == "length":
        words["length"] = f"length {metrics(result)['length']:.{digits}g}"
    if OPPONENTS_REWARD in words:
        words |= {key: f"{key} {result.info[key]:.1%}" for key in OUTCOMES}
        del words[OPPONENTS_REWARD]
    for key in [key for key in words if key.startswith(AGENTS_REWARD)]:
        words[key] = one_line(words[key].replace(AGENTS_REWARD, "as ", 1))
    words |= {own.key: str(own) for own in result._standings}
    if with_baseline and result.baseline:
        for key, own in result.baseline.info.items():
            words[key] += f" (baseline {own.mean:.{digits}g})"
    return [*words.values()]


def summarise(
    episodes: Sequence[Finished], identities: Sequence[int | None] | None = None
) -> Evaluation:
    """The evaluation that these episodes make up."""
    measures = [episode.info for episode in episodes]
    keys = dict.fromkeys(key for own in measures for key in own if not key.startswith(LOOKALIKE))
    info = {}
    for key in keys:
        mean = np.nanmean if key.startswith(AGENTS_REWARD) else np.mean
        info[key] = float(mean(_each_measure(measures, key)))
    returns, lengths = [e.reward for e in episodes], [e.length for e in episodes]
    own = list(identities or [None] * len(episodes))
    return Evaluation(returns, lengths, info, _measures=measures, _identities=own)


def to_rows(result: Evaluation) -> list[Any]:
    """Its episodes as JSON data."""
    columns = result.returns, result.lengths, result._measures, result._identities
    return [*map(list, zip(*columns, strict=True))]


def from_rows(rows: list[Any]) -> Evaluation:
    """The inverse of `to_rows`."""
    episodes = [Finished(0, *row[:3]) for row in rows]
    return summarise(episodes, [identity for row in rows for identity in row[3:]])


def against(result: Evaluation, baseline: Evaluation) -> Evaluation:
    """A `judged` result with its `baseline`, which played the same seeds, or was its opponent."""

    def compared(metric: str) -> Difference:
        scores = each_episode(result, metric), each_episode(baseline, metric)
        return difference(*scores, result._identities, baseline._identities)

    keys: list[str] = []
    if OPPONENTS_REWARD not in result.info:
        result = with_zeros(result, baseline.info.keys() & {SUCCESS})
        keys = [key for key in result.info if key != CUT_SHORT]
        if result._metric == "length":
            keys.append("length")
    info = {key: compared(key) for key in keys}
    return replace(result, baseline=replace(compared("reward"), info=info))


def opponents_side(result: Evaluation) -> Evaluation:
    """What the opponents earned in the same games."""
    pairs = zip(each_episode(result, OPPONENTS_REWARD).tolist(), result.lengths, strict=True)
    return summarise([Finished(0, *pair, {}) for pair in pairs], result._identities)


def _differences(baseline: Difference) -> dict[str, Difference]:
    return baseline.info | {"reward": baseline}


def _headline_metric(result: Evaluation) -> str:
    """An opponent has only a reward to compare with."""
    assert result.baseline is not None
    return result._metric if result._metric in result.baseline.info else "reward"


def verdicts(result: Evaluation) -> Iterator[str]:
    """In plain words, how it compares with its baseline: first by what it is judged by."""
    if not result.baseline:
        return
    metric, others = _headline_metric(result), {"reward": result.baseline} | result.baseline.info
    own = _differences(result.baseline)[metric]
    is_less_better = metric == result._metric and result._mode == "min"
    higher, lower = ("Behind", "Ahead of") if is_less_better else ("Ahead of", "Behind")
    verdict = standing(own, higher, lower, "Level with", "Too close to tell from")
    yield (
        f"{verdict} the baseline: {metric} {in_words(own, with_share=True)}."
        f"{what_it_rests_on(own, len(result.returns))}"
    )
    for key, other in others.items():
        if key != metric:
            verdict = standing(other, "higher", "lower", "the same", "too close to tell")
            yield f"  {key} is {verdict}: {in_words(other)}."
    for limit in result._standings:
        if limit.key in others and others[limit.key].mean > limit.limit:
            yield f"  The baseline does not meet the limit on {limit.key}."
