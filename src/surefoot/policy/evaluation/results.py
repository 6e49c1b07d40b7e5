"""What an evaluation found, and how that differs from a baseline's on the same episodes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surefoot.core.statistics import FEWEST_FOR_A_LEAD, Gap, count_distinct, paired_gap
from surefoot.envs.compatibility.info import LOOKALIKE
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.episode_statistics import SUCCESS, Finished
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD, OPPONENTS_REWARD
from surefoot.runs.logs.limits import Standing
from surefoot.settings.schema import RunSettings


@dataclass(frozen=True)
class Criteria:
    """What an evaluation measures, and what it is judged by."""

    info: Mapping[str, str] = field(default_factory=dict)  # As `log.info`.
    limits: Mapping[str, float] = field(default_factory=dict)
    metric: str = "reward"
    mode: str = "max"

    @staticmethod
    def of(settings: RunSettings, info: Mapping[str, str] | None = None) -> "Criteria":
        """A run's criteria. `info` replaces its `log.info`, and drops the limits on other keys."""
        info = settings.log.info if info is None else info
        limits = {key: limit for key, limit in settings.limits.items() if key in info}
        return Criteria(info, limits, settings.eval.metric, settings.eval.mode)


@dataclass(frozen=True)
class Difference:
    """A baseline's `mean`, and by how much the policy's is higher, with a 95% interval."""

    mean: float
    difference: float
    low: float
    high: float
    episodes: int
    """How many episodes the interval rests on. Repeats of an episode count once."""
    info: dict[str, "Difference"] = field(default_factory=dict)
    """The difference in each of the env's own measures."""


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
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings of its cell, if it is one of a grid's."""
    _measures: list[dict[str, float]] = field(default_factory=list, compare=False)
    _standings: list[Standing] = field(default_factory=list, compare=False)
    _identities: list[int | None] = field(default_factory=list, compare=False)
    _criteria: Criteria = field(default_factory=Criteria, compare=False)
    _theirs: "Evaluation | None" = field(default=None, compare=False)  # The baseline's episodes.
    _evidence: dict[str, float] = field(default_factory=dict, compare=False)  # Of overfitting.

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


# What follows are functions and not methods, so that they are no part of the public class.


def identities(result: Evaluation) -> list[int | None]:
    """Each episode's hash, which its repeats share: see `repeats`."""
    return result._identities


def distinct_episodes(result: Evaluation) -> int:
    """The number of episodes, if repeats count once."""
    return count_distinct(result._identities) or len(result.returns)


def episodes_in_words(result: Evaluation, kind: str = "episodes") -> str:
    """The number of episodes in words, with how many are distinct if some repeat."""
    played, distinct = len(result.returns), distinct_episodes(result)
    if distinct == played:
        return f"{played:,} {kind.removesuffix('s') if played == 1 else kind}"
    return f"{played:,} {kind} ({distinct:,} distinct; the rest repeat)"


def keys_given(result: Evaluation) -> set[str]:
    """The measures that the env did give, in any of its episodes or its baseline's."""
    given = {key for own in result._measures for key in own}
    return given | keys_given(result._theirs) if result._theirs else given


def cut_episodes(result: Evaluation) -> int:
    """How many episodes were cut for want of a time limit."""
    return round(result.info[CUT_SHORT] * len(result.returns))


def metrics(result: Evaluation) -> dict[str, float]:
    """All that a policy can be judged by, under the names that `eval.metric` takes."""
    return result.info | {"reward": result.mean, "length": float(np.mean(result.lengths))}


def figures(result: Evaluation) -> dict[str, float]:
    """Its `metrics`, all that a row of `evals.csv` would hold, and any verdict's figures."""
    found = metrics(result) | {f"info_{key}": own for key, own in result.info.items()}
    found |= {"median": result.median, "std": result.std}
    found |= {"min": min(result.returns), "max": max(result.returns)}
    found |= result._evidence
    found["distinct_episodes"] = distinct_episodes(result)
    if result.baseline:
        own = differences(result)[headline_metric(result)]
        found |= {f"baseline_{key}": each.mean for key, each in differences(result).items()}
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


def joined(played: Sequence[Evaluation]) -> Evaluation:
    """The episodes of several evaluations as one."""
    return from_rows([row for own in played for row in to_rows(own)])


def opponents_side(result: Evaluation) -> Evaluation:
    """What the opponents earned in the same games."""
    pairs = zip(each_episode(result, OPPONENTS_REWARD).tolist(), result.lengths, strict=True)
    return summarise([Finished(0, *pair, {}) for pair in pairs], result._identities)


def judged(
    result: Evaluation,
    criteria: Criteria,
    seen: Collection[str],
    baseline: Evaluation | None = None,
) -> Evaluation:
    """`result` beside its limits, and any `baseline`: its opponent, or a player of its seeds.

    `seen` are the keys of `info` that the env has given elsewhere.
    """
    result = replace(result, _criteria=criteria, _theirs=baseline)
    seen, distinct = keys_given(result).union(seen), distinct_episodes(result)
    measured = [*criteria.info]
    if SUCCESS in seen or criteria.metric == SUCCESS:
        measured.append(SUCCESS)
    standings = [
        Standing.of(key, limit, _each_measure(result._measures, key), key in seen, distinct)
        for key, limit in criteria.limits.items()
    ]
    result = replace(with_zeros(result, measured), _standings=standings)
    if baseline is None:
        return result
    keys = [key for key in result.info if key != CUT_SHORT]
    if criteria.metric == "length":
        keys.append("length")
    if OPPONENTS_REWARD in result.info:  # An opponent has only a reward to compare with.
        keys = []
    info = {key: _difference(result, baseline, key) for key in keys}
    overall = replace(_difference(result, baseline, "reward"), info=info)
    return replace(result, baseline=overall, _theirs=with_zeros(baseline, measured))


def gap_between(ours: Evaluation, theirs: Evaluation, metric: str) -> Gap:
    """By how much one of `metrics` is higher in `ours`, on the same seeds."""
    scores = each_episode(ours, metric), each_episode(theirs, metric)
    return paired_gap(*scores, ours._identities, theirs._identities)


def _difference(ours: Evaluation, theirs: Evaluation, metric: str) -> Difference:
    if not (gap := gap_between(ours, theirs, metric)).distinct:
        return Difference(math.nan, math.nan, math.nan, math.nan, 0)
    pairs = zip(each_episode(ours, metric), each_episode(theirs, metric), strict=False)
    scores, baseline = np.transpose([pair for pair in pairs if not np.isnan(pair).any()])
    gain = float((scores - baseline).mean())
    low, high = gap.interval
    if gain and low == high and gap.played < FEWEST_FOR_A_LEAD:  # As when a coin wins three times.
        low = high = math.nan
    # If some episodes come far more often than others, the mean as played may lie outside.
    low, high = float(np.minimum(low, gain)), float(np.maximum(high, gain))
    return Difference(float(baseline.mean()), gain, low, high, gap.distinct)


def criteria_of(result: Evaluation) -> Criteria:
    """The criteria that an evaluation was judged by."""
    return result._criteria


def standings_of(result: Evaluation) -> list[Standing]:
    """How it stands against each limit."""
    return result._standings


def excess_of(result: Evaluation) -> float:
    """How far it is over its limits, in all. 0 if it meets them."""
    return sum(own.excess for own in result._standings)


def baseline_of(result: Evaluation) -> Evaluation | None:
    """The baseline's own episodes."""
    return result._theirs


def differences(result: Evaluation) -> dict[str, Difference]:
    """Each comparison with the baseline, by its metric."""
    return {"reward": result.baseline} | result.baseline.info if result.baseline else {}


def headline_metric(result: Evaluation) -> str:
    """The verdict's metric: `eval.metric` if the baseline has that too, or else the reward."""
    metric = result._criteria.metric
    return metric if metric in differences(result) else "reward"
