"""Tests of how good a run's policy is, beside its limits, its baseline, its data and chance."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np

from surefoot.core.naming.rules import RANDOM
from surefoot.core.statistics import SampleMean
from surefoot.runs.logs.limits import Standing, latest_standings, logged_standings
from surefoot.runs.logs.tables import measure_column
from surefoot.training.diagnosis.logs import FEWEST_EPISODES, Logs
from surefoot.training.diagnosis.overfitting import overfitted, repeated_episodes

_SAME_LENGTH = 0.15  # Within this, a log's episodes were cut where the env's end.
_NEARLY_CHANCE = 0.8  # Of the mistakes that guessing would make.


def unmet_limits(logs: Logs) -> str | None:
    """The best policy is over a limit, or no evaluation was within them all."""
    fresh = [
        Standing(key, limit, logs.best_score[f"info_{key}"], math.inf, is_seen=True)
        for key, limit in logs.limits.items()
        if f"info_{key}" in logs.best_score
    ]
    evals = logs.tables["evals"]
    rows = (logged_standings(evals, slice(n, n + 1), logs.limits) for n in range(len(evals)))
    if any(not _over(standings) for standings in rows):
        over = _over(fresh)
        return f"The best policy does not meet its limits: it has {over}." if over else None
    if not (over := _over(_latest(logs))) or not (evals or logs.tables["episodes"]):
        return None
    verdict = "No evaluation met the limits" if evals else "The run did not meet its limits"
    return f"{verdict}: it ended with {over}."


def _latest(logs: Logs) -> list[Standing]:
    return latest_standings(logs.config, logs.tables, logs.info_keys or ())


def _over(standings: list[Standing]) -> str:
    return " and ".join(str(own) for own in standings if own.excess and own.is_seen)


def unseen_measure(logs: Logs) -> str | None:
    """A limit, or the choice of the best policy, rests on a key that never came."""
    keys = [key for key in logs.unseen if key in logs.limits or key == logs.metric]
    if not keys:
        return None
    return (
        f"The env's info never held {' or '.join(map(repr, keys))}, so nothing was limited or "
        "judged by that."
    )


def behind_baseline(logs: Logs) -> str | None:
    """Even the best policy is worse than the rule, and not because it keeps limits."""
    if _baseline_breaks_a_limit(logs):
        return None
    if verdict := logs.verdict:
        if verdict.most_gain >= 0:
            return None
        episodes = "the test period" if logs.has_test_period else "fresh episodes"
        return f"The best policy is behind its baseline: {verdict}, on {episodes}."
    if not (gains := _gains_on_baseline(logs)) or max(gains) >= 0:
        return None
    row = logs.tables["evals"][int(np.argmax(gains))]
    ours, theirs = row[logs.metric_column], row[f"baseline_{logs.metric_column}"]
    return (
        f"Every evaluation is behind the baseline: at best, {logs.metric} {ours:.4g} against "
        f"{theirs:.4g}."
    )


def _gains_on_baseline(logs: Logs) -> list[float]:
    """Each evaluation's gain on the baseline; none unless all of them have one."""
    ours, theirs = (logs.column("evals", p + logs.metric_column) for p in ("", "baseline_"))
    if not len(ours) == len(theirs) == len(logs.tables["evals"]):
        return []
    return (logs.sign * (ours - theirs)).tolist()


def _baseline_breaks_a_limit(logs: Logs) -> bool:
    last = logs.tables["evals"][-1] if logs.tables["evals"] else {}
    return any(
        last.get(f"baseline_{measure_column(key)}", limit) > limit
        for key, limit in logs.limits.items()
    )


def no_better_than_random(logs: Logs) -> str | None:
    """No gain on random play, where that was measured: as the baseline, or as the opponent."""
    baseline, verdict = logs.settings.get("eval.baseline"), logs.verdict
    if baseline == RANDOM and verdict and not _baseline_breaks_a_limit(logs):
        if verdict.least_gain <= 0 <= verdict.most_gain:
            return f"The best policy shows no gain on random play, its baseline: {verdict}."
        return None
    if logs.teams:  # One side of their game may win however it is played.
        return None
    wins, losses = logs.best_score.get("wins"), logs.best_score.get("losses")
    if baseline or not logs.plays_itself or wins is None or losses is None or wins > losses:
        return None
    return (
        f"The best policy shows no gain on random play: against it, it wins {wins:.0%} of games, "
        f"and loses {losses:.0%}."
    )


def greedy_gap(logs: Logs) -> str | None:
    """The latest evaluations fall well short of the training episodes just before them."""
    steps, evaluations = logs.column("evals", "step"), logs.evaluations
    is_alike = not (logs.settings.get("eval.max_episode_steps") or logs.settings.get("eval.steps"))
    if logs.has_validation_period and logs.has_test_period:  # One may have less to earn.
        return None
    if len(logs.rewards) < FEWEST_EPISODES or not evaluations or not is_alike:
        return None
    for step, greedy in zip(steps[-2:], evaluations[-2:], strict=False):
        share = step / logs.steps
        training = logs.between(share - 0.1, share)
        scale = max(training.mean - logs.starts[0].mean, logs.rewards[-FEWEST_EPISODES:].std())
        if not (training.is_above(greedy) and training.mean - greedy.mean > scale / 3):
            return None
    return (
        f"The greedy policy does worse than training did: training earns {training.mean:.4g} with "
        f"sampled actions, and evaluation {greedy.mean:.4g} with greedy ones"
        f"{', on an env with other kwargs' if logs.has_validation_period else ''}."
    )


def failed_clone(logs: Logs) -> str | None:
    """The clone has come less than half of the way from chance to its data."""
    if logs.is_offline:
        return _short_of_its_data(logs, logs.evaluations[-1:]) or _guesses(logs)
    return _short_of_its_data(logs, logs.starts if len(logs.rewards) else [])


def _short_of_its_data(logs: Logs, stand_ins: list[SampleMean]) -> str | None:
    """The first of `stand_ins` is the clone's score, if that was not measured."""
    scores = {name: SampleMean(**own) for name, own in logs.data_scores.items()}
    data, chance = scores.get("data"), scores.get("chance")
    length, played = scores.get("cut_length"), logs.best_score.get("length", math.inf)
    if data is None and length and math.isclose(played, length.mean, rel_tol=_SAME_LENGTH):
        data = scores["cut"]
    clone = scores.get("clone") or next(iter(stand_ins), None)
    if not (data and clone and data.is_above(clone)):
        return None
    floor = chance.mean if chance else data.mean - abs(data.mean)
    if data.mean - clone.mean < (data.mean - floor) / 2 or not data.mean > floor:
        return None
    beside = f", and random play {chance.mean:.4g}" if chance else ""
    return (
        f"The clone does not play like its data: it scores {clone.mean:.4g}, the data "
        f"{data.mean:.4g}{beside}."
    )


def _guesses(logs: Logs) -> str | None:
    mistakes = logs.column("updates", "held_out_mistakes")
    if not (len(mistakes) and logs.spaces and logs.spaces.action.options):
        return None
    chance = fmean(1 - 1 / count for count in logs.spaces.action.options)
    if mistakes[-1] <= _NEARLY_CHANCE * chance:
        return None
    return (
        f"The clone does little better than guess: {mistakes[-1]:.0%} of its choices differ from "
        f"the held-out data's, and {chance:.0%} of random ones would."
    )


OUTCOMES: dict[str, Callable[[Logs], str | None]] = {
    "unmet-limits": unmet_limits,
    "unseen-measure": unseen_measure,
    "overfitted": overfitted,
    "repeated-episodes": repeated_episodes,
    "greedy-gap": greedy_gap,
    "failed-clone": failed_clone,
    "behind-baseline": behind_baseline,
    "no-better-than-random": no_better_than_random,
}


def doubts(logs: Logs) -> Iterator[str]:
    """What keeps a run without findings from being called healthy."""
    count = len(logs.tables["episodes"])
    if 0 < count < FEWEST_EPISODES:
        yield f"Only {count} episodes ended, too few to tell whether it learned."
    if logs.teams and logs.plays_itself:
        yield "Its teams compete, so only each one's evaluations can show whether it has learned."
    if not logs.tables["evals"]:
        yield "It was never evaluated, so how its greedy policy plays is not known."
    if logs.tables["evals"] and (over := _over(_latest(logs))):
        yield f"Its latest policy has {over}, so use its best policy (--best)."
    if _baseline_breaks_a_limit(logs):  # Then its score is not one to reach.
        return
    verdict, gains = logs.verdict, _gains_on_baseline(logs)
    if verdict and verdict.least_gain <= 0:
        yield f"It is not shown to be ahead of its baseline: {verdict}."
    elif gains and gains[-1] < 0 and not logs.settings.get("improve"):  # That uses its best anyway.
        yield "Its latest evaluation is behind the baseline, so use its best policy (--best)."
