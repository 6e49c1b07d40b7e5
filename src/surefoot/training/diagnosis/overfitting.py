"""Tests of whether a policy has learned a finite history by heart.

Periods differ in how much there is to earn, so no test compares one's score with another's.
"""

import math

from surefoot.training.diagnosis.logs import FEWEST_EPISODES, Logs

_MOST_OF_A_LEAD_KEPT = 0.25
_LEAST_LOSS, _LEAST_FALL = 0.02, 0.1  # Of the yardstick's score, and of the highest evaluation.
_STRETCH = 0.15  # Of a run: the training episodes that stand beside an evaluation.


def overfitted(logs: Logs) -> str | None:
    """What it gained on the period that it trained on does not hold on another."""
    return _lost_lead(logs) or _falling_validation(logs)


def _lost_lead(logs: Logs) -> str | None:
    score = logs.best_score
    if "training_lead" not in score:
        return None
    lead, reach = score["training_lead"], score["training_lead_reach"]
    later, later_reach = score["final_lead"], score["final_lead_reach"]
    if lead + reach < 0 or later - later_reach > 0:  # It is behind on both, or ahead later too.
        return None
    shorter = min(score["final_yardstick_length"] / score["training_yardstick_length"], 1)
    scale = shorter if logs.metric == "reward" else 1  # A shorter episode has less to gain.
    least = max(math.hypot(scale * reach, later_reach), _LEAST_LOSS * abs(score["final_yardstick"]))
    if scale * lead - later <= least or later > _MOST_OF_A_LEAD_KEPT * scale * lead:
        return None
    yardstick = "its baseline" if logs.has_baseline else "random play"
    return (
        f"The best policy has overfitted, unless the periods differ in kind: its lead in "
        f"{logs.metric} over {yardstick} is {lead:+.4g} on the training period, and {later:+.4g} "
        f"on the {'test' if logs.has_test_period else 'validation'} period."
    )


def _falling_validation(logs: Logs) -> str | None:
    evaluations, steps = logs.evaluations, logs.column("evals", "step")
    if not logs.has_validation_period or len(evaluations) < 3 or logs.metric != "reward":
        return None
    best = max(range(len(evaluations)), key=lambda number: evaluations[number].mean)
    peak, share = evaluations[best], steps[best] / logs.steps
    has_fallen = all(
        peak.is_above(own) and peak.mean - own.mean > _LEAST_FALL * abs(peak.mean)
        for own in evaluations[-2:]
    )
    if not has_fallen or len(logs.rewards) < FEWEST_EPISODES:
        return None
    before, after = logs.between(share - _STRETCH, share), logs.between(1 - _STRETCH, 1)
    if not after.is_above(before):
        return None
    return (
        f"The run has overfitted: since step {steps[best]:,.0f}, the reward on the validation "
        f"period fell from {peak.mean:.4g} to {evaluations[-1].mean:.4g}, while training's rose "
        f"from {before.mean:.4g} to {after.mean:.4g}."
    )


def repeated_episodes(logs: Logs) -> str | None:
    """With no periods set, the env replays the same data in training and in evaluation."""
    if not logs.best_score.get("replays_data") or logs.is_offline:
        return None
    return (
        f"The env's episodes repeat ({logs.best_score['distinct_episodes']:,.0f} distinct in the "
        "final score), and it seems to replay recorded data. So the score is from data that the "
        "policy trained on, and may have learned by heart."
    )
