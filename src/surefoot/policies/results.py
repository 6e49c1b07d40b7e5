"""What an evaluation found, and how that differs from a baseline's on the same episodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surefoot.diagnosis.limits import Standing, standings
from surefoot.envs.edge.time_limits import CUT_SHORT
from surefoot.envs.games.scoring import AGENTS_REWARD, OPPONENTS_REWARD, OUTCOMES
from surefoot.envs.tally import Finished
from surefoot.errors import one_line
from surefoot.settings.schema import RunSettings

# Standard errors that a difference needs, to show at 95% confidence four times in five.
_ERRORS_TO_TELL = 1.96 + 0.84
_MOST_EPISODES_WORTH_PLAYING = 100_000


@dataclass(frozen=True)
class Difference:
    """A baseline's `mean`, and by how much the policy's is higher, with a 95% interval."""

    mean: float
    difference: float
    low: float
    high: float
    episodes: int
    info: dict[str, "Difference"] = field(default_factory=dict)
    """The same for each of the env's own measures."""


@dataclass(frozen=True)
class Evaluation:
    """Each episode's reward, as the env paid it, and its length."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float]
    """The mean over episodes of each of the env's own measures.

    `cut_short` is there if any episode was cut for want of a time limit, and gives their share.
    """
    baseline: Difference | None = None
    """How it compares with the baseline, if one was given."""
    _measures: list[dict[str, float]] = field(default_factory=list, compare=False)
    _standings: list[Standing] = field(default_factory=list, compare=False)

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
        return f"<Evaluation: {score} over {len(self.returns)} episodes{cut}{gain}>"


def cut_episodes(result: Evaluation) -> int:
    """How many were cut for want of a time limit."""
    return round(result.info[CUT_SHORT] * len(result.returns))


def metrics(result: Evaluation) -> dict[str, float]:
    """All that a policy can be judged by, under the names that `eval.metric` takes."""
    return result.info | {"reward": result.mean, "length": float(np.mean(result.lengths))}


def figures(result: Evaluation) -> dict[str, float]:
    """Its `metrics`, and all that a row of `evals.csv` would hold."""
    spread = {"median": result.median, "std": result.std}
    spread |= {"min": min(result.returns), "max": max(result.returns)}
    return metrics(result) | {f"info_{key}": own for key, own in result.info.items()} | spread


def each_episode(result: Evaluation, metric: str) -> np.ndarray:
    """One of `metrics` for each episode, with NaN where the env did not give it."""
    own: dict[str, Any] = {"reward": result.returns, "length": result.lengths}
    return np.array(own.get(metric) or [m.get(metric, math.nan) for m in result._measures], float)


def with_limits(
    result: Evaluation, settings: RunSettings, reductions: Mapping[str, str]
) -> Evaluation:
    """`result`, knowing how it stands against a run's limits."""
    values = {
        key: np.array([own.get(key, math.nan) for own in result._measures])
        for key in settings.limits
    }
    return replace(result, _standings=standings(values, settings.limits, reductions))


def standings_of(result: Evaluation) -> list[Standing]:
    """What `with_limits` found."""
    return result._standings


def measures_in_words(result: Evaluation, digits: int) -> list[str]:
    """Each of the env's own measures, beside its limit if it has one."""
    words = {key: f"{key} {value:.{digits}g}" for key, value in result.info.items()}
    if OPPONENTS_REWARD in words:
        words |= {key: f"{key} {result.info[key]:.1%}" for key in OUTCOMES}
        del words[OPPONENTS_REWARD]
    for key in [key for key in words if key.startswith(AGENTS_REWARD)]:
        words[key] = one_line(words[key].replace(AGENTS_REWARD, "as ", 1))
    return [*(words | {own.key: str(own) for own in result._standings}).values()]


def summarise(episodes: Sequence[Finished]) -> Evaluation:
    """The evaluation that these episodes make up."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    info = {key: float(np.mean([e.info[key] for e in episodes if key in e.info])) for key in keys}
    if CUT_SHORT in info:
        info[CUT_SHORT] = float(np.mean([CUT_SHORT in episode.info for episode in episodes]))
    returns, lengths = [e.reward for e in episodes], [e.length for e in episodes]
    return Evaluation(returns, lengths, info, None, [episode.info for episode in episodes])


def to_rows(result: Evaluation) -> list[Any]:
    """Its episodes as JSON data."""
    return [*map(list, zip(result.returns, result.lengths, result._measures, strict=True))]


def from_rows(rows: list[Any]) -> Evaluation:
    """The inverse of `to_rows`."""
    return summarise([Finished(0, *row) for row in rows])


def paired(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the episodes that both have one for."""
    shared = min(len(ours), len(theirs))
    known = ~np.isnan(ours[:shared] - theirs[:shared])
    return ours[:shared][known], theirs[:shared][known]


def against(result: Evaluation, baseline: Evaluation) -> Evaluation:
    """`result` with its `baseline`, which played the same seeds."""

    def difference(metric: str) -> Difference:
        return _difference(*paired(each_episode(result, metric), each_episode(baseline, metric)))

    info = {
        key: difference(key) for key in result.info if key in baseline.info.keys() - {CUT_SHORT}
    }
    return replace(result, baseline=replace(difference("reward"), info=info))


def opponents_side(result: Evaluation) -> Evaluation:
    """What the opponents earned in the same games."""
    rewards = each_episode(result, OPPONENTS_REWARD).tolist()
    return from_rows([[*own, {}] for own in zip(rewards, result.lengths, strict=True)])


def _difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """Student's interval on each episode's difference, in which the luck of its seed cancels."""
    from scipy.special import stdtrit

    if not (count := len(ours)):
        return Difference(math.nan, math.nan, math.nan, math.nan, 0)
    gains = ours - theirs
    error = gains.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    gain, reach = float(gains.mean()), float(stdtrit(count - 1, 0.975) * error)
    return Difference(float(theirs.mean()), gain, gain - reach, gain + reach, count)


def verdicts(result: Evaluation) -> Iterator[str]:
    """In plain words, how its reward and each measure compare with its baseline's."""
    if not (reward := result.baseline):
        return
    share = f", or {reward.difference / abs(reward.mean):+.1%}" if reward.mean else ""
    standing = _standing(reward, "Ahead of", "Behind", "Level with", "Too close to tell from")
    yield (
        f"{standing} the baseline: reward {_figures(reward)}{share}{_interval(reward)}."
        f"{_episodes_to_tell(reward)}"
    )
    for key, own in reward.info.items():
        standing = _standing(own, "higher", "lower", "the same", "too close to tell")
        yield f"  {key} is {standing}: {_figures(own)}{_interval(own)}."


def _standing(own: Difference, higher: str, lower: str, same: str, unclear: str) -> str:
    if own.low == own.high == 0:
        return same
    return higher if own.low > 0 else lower if own.high < 0 else unclear


def _figures(own: Difference) -> str:
    ours = own.mean + own.difference
    return f"{ours:.6g} against {own.mean:.6g}, a difference of {own.difference:+.5g}"


def _interval(own: Difference) -> str:
    return f" (95% interval {own.low:+.5g} to {own.high:+.5g})" if own.episodes > 1 else ""


def _episodes_to_tell(own: Difference) -> str:
    if own.episodes < 2:
        return " One episode cannot tell; play 10 or more."
    if own.low == own.high or not own.low <= 0 <= own.high:
        return ""
    from scipy.special import stdtrit

    error = (own.high - own.difference) / stdtrit(own.episodes - 1, 0.975)
    ratio = _ERRORS_TO_TELL * error / abs(own.difference) if own.difference else math.inf
    if (needed := own.episodes * ratio**2) > _MOST_EPISODES_WORTH_PLAYING:
        return f" It would take over {_MOST_EPISODES_WORTH_PLAYING:,} episodes to tell."
    needed = max(float(f"{needed:.2g}"), 2 * own.episodes)
    return f" About {needed:,.0f} episodes would tell, if that difference is real."
