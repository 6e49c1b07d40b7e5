"""An evaluation in words: its measures, and how it compares with its baseline."""

import math
from collections.abc import Iterator

from surefoot.core.errors import one_line
from surefoot.core.statistics import errors_in_interval
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD, OPPONENTS_REWARD, OUTCOMES
from surefoot.policy.evaluation.results import (
    Difference,
    Evaluation,
    criteria_of,
    differences,
    headline_metric,
    metrics,
    standings_of,
)

# Standard errors that a difference needs, to show at 95% confidence four times in five.
_ERRORS_TO_TELL = 1.96 + 0.84
_MOST_EPISODES_WORTH_PLAYING = 100_000
_OPENINGS = {
    "ahead": "Ahead of",
    "behind": "Behind",
    "level": "Level with",
    "too close to tell": "Too close to tell from",
}


def measures_in_words(result: Evaluation, digits: int, with_baseline: bool = False) -> list[str]:
    """Each of the env's own measures, beside its limit if it has one."""
    words = {key: f"{key} {value:.{digits}g}" for key, value in result.info.items()}
    if criteria_of(result).metric == "length":
        words["length"] = f"length {metrics(result)['length']:.{digits}g}"
    if OPPONENTS_REWARD in words:
        words |= {key: f"{key} {result.info[key]:.1%}" for key in OUTCOMES}
        del words[OPPONENTS_REWARD]
    for key in [key for key in words if key.startswith(AGENTS_REWARD)]:
        words[key] = one_line(words[key].replace(AGENTS_REWARD, "as ", 1))
    words |= {own.key: str(own) for own in standings_of(result)}
    if with_baseline and result.baseline:
        for key, own in result.baseline.info.items():
            words[key] += f" (baseline {own.mean:.{digits}g})"
    return [*words.values()]


def standing(result: Evaluation) -> str:
    """`ahead`, `behind`, `level` or `too close to tell`: against its baseline, by its metric."""
    criteria, metric = criteria_of(result), headline_metric(result)
    is_less_better = metric == criteria.metric and criteria.mode == "min"
    higher, lower = ("behind", "ahead") if is_less_better else ("ahead", "behind")
    return _verdict(differences(result)[metric], higher, lower, "level", "too close to tell")


def verdicts(result: Evaluation) -> Iterator[str]:
    """How it compares with its baseline, a line at a time: first by what it is judged by."""
    if not result.baseline:
        return
    criteria, metric, found = criteria_of(result), headline_metric(result), differences(result)
    verdict = _OPENINGS[standing(result)]
    yield (
        f"{verdict} the baseline: {metric} {_in_words(found[metric], with_share=True)}."
        f"{_what_it_rests_on(found[metric], len(result.returns))}"
    )
    for key, own in found.items():
        if key != metric:
            verdict = _verdict(own, "higher", "lower", "the same", "too close to tell")
            yield f"  {key} is {verdict}: {_in_words(own)}."
    for key, limit in criteria.limits.items():
        if key in found and found[key].mean > limit:
            yield f"  The baseline does not meet the limit on {key}."


def _verdict(own: Difference, higher: str, lower: str, same: str, unclear: str) -> str:
    """Whichever of these words the interval bears out."""
    if own.low == own.high == 0:
        return same
    return higher if own.low > 0 else lower if own.high < 0 else unclear


def _in_words(own: Difference, with_share: bool = False) -> str:
    """Both means, their difference and its interval."""
    ours = own.mean + own.difference
    words = f"{ours:.6g} against {own.mean:.6g}, a difference of {own.difference:+.5g}"
    if with_share and own.mean:
        words += f", or {own.difference / abs(own.mean):+.1%}"
    if has_interval(own):
        words += f" (95% interval {own.low:+.5g} to {own.high:+.5g})"
    return words


def has_interval(own: Difference) -> bool:
    """Whether the episodes were enough to show how the difference varies."""
    return own.episodes > 1 and not math.isnan(own.low)


def _what_it_rests_on(own: Difference, played: int) -> str:
    """Any sentences about repeats, and about how many episodes would tell."""
    if own.episodes == 1 < played:
        return f" All {played:,} episodes repeat one, so this says nothing of any other."
    if own.episodes < 2:
        return " One episode cannot tell; play 10 or more."
    if math.isnan(own.low):
        return f" These {played} episodes cannot tell; play 10 or more."
    words, unit = "", "episodes"
    if own.episodes < played:
        unit = "distinct episodes"
        words = f" Episodes repeat: the {played:,} count as the {own.episodes:,} that are distinct."
    if own.low == own.high or not own.low <= 0 <= own.high:
        return words
    error = (own.high - own.low) / 2 / errors_in_interval(own.episodes)
    ratio = _ERRORS_TO_TELL * error / abs(own.difference) if own.difference else math.inf
    if (needed := own.episodes * ratio**2) > _MOST_EPISODES_WORTH_PLAYING:
        return f"{words} It would take over {_MOST_EPISODES_WORTH_PLAYING:,} {unit} to tell."
    needed = max(float(f"{needed:.2g}"), 2 * own.episodes)
    return f"{words} About {needed:,.0f} {unit} would tell, if that difference is real."
