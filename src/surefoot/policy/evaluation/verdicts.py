"""How one player's scores differ from another's on the same episodes, in figures and in words."""

import math
from dataclasses import dataclass, field

import numpy as np

from surefoot.policy.evaluation.repeats import FEWEST_TO_BE_DETERMINISTIC, Identities, distinct_gaps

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
    """Those that the interval rests on. Repeats of an episode count once."""
    info: dict[str, "Difference"] = field(default_factory=dict)
    """The same for each of the env's own measures."""


def paired(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the episodes that both have one for."""
    shared = min(len(ours), len(theirs))
    known = ~np.isnan(ours[:shared] - theirs[:shared])
    return ours[:shared][known], theirs[:shared][known]


def difference(
    ours: np.ndarray, theirs: np.ndarray, our_ids: Identities, their_ids: Identities
) -> Difference:
    """Student's interval on each distinct episode's difference, in which a seed's luck cancels."""
    from scipy.special import stdtrit

    gaps = distinct_gaps(ours, theirs, our_ids, their_ids)
    if not (count := len(gaps)):
        return Difference(math.nan, math.nan, math.nan, math.nan, 0)
    ours, theirs = paired(ours, theirs)
    if count > 1:
        reach = stdtrit(count - 1, 0.975) * gaps.std(ddof=1) / math.sqrt(count)
    else:
        reach = 0.0 if len(ours) >= FEWEST_TO_BE_DETERMINISTIC else math.nan
    # If some episodes come far more often than others, the mean as played may lie outside.
    gain = float((ours - theirs).mean())
    low, high = np.minimum(gaps.mean() - reach, gain), np.maximum(gaps.mean() + reach, gain)
    return Difference(float(theirs.mean()), gain, float(low), float(high), count)


def standing(own: Difference, higher: str, lower: str, same: str, unclear: str) -> str:
    """Whichever of these words the interval bears out."""
    if own.low == own.high == 0:
        return same
    return higher if own.low > 0 else lower if own.high < 0 else unclear


def in_words(own: Difference, with_share: bool = False) -> str:
    """Both means, their difference and its interval."""
    ours = own.mean + own.difference
    words = f"{ours:.6g} against {own.mean:.6g}, a difference of {own.difference:+.5g}"
    if with_share and own.mean:
        words += f", or {own.difference / abs(own.mean):+.1%}"
    if own.episodes > 1:
        words += f" (95% interval {own.low:+.5g} to {own.high:+.5g})"
    return words


def what_it_rests_on(own: Difference, played: int) -> str:
    """Any sentences about repeats, and about how many episodes would tell."""
    if own.episodes == 1 < played:
        return f" All {played:,} episodes repeat one, so this says nothing of any other."
    if own.episodes < 2:
        return " One episode cannot tell; play 10 or more."
    words, unit = "", "episodes"
    if own.episodes < played:
        unit = "distinct episodes"
        words = f" Episodes repeat: the {played:,} count as the {own.episodes:,} that are distinct."
    if own.low == own.high or not own.low <= 0 <= own.high:
        return words
    from scipy.special import stdtrit

    error = (own.high - own.low) / 2 / stdtrit(own.episodes - 1, 0.975)
    ratio = _ERRORS_TO_TELL * error / abs(own.difference) if own.difference else math.inf
    if (needed := own.episodes * ratio**2) > _MOST_EPISODES_WORTH_PLAYING:
        return f"{words} It would take over {_MOST_EPISODES_WORTH_PLAYING:,} {unit} to tell."
    needed = max(float(f"{needed:.2g}"), 2 * own.episodes)
    return f"{words} About {needed:,.0f} {unit} would tell, if that difference is real."
