"""Sharing `max_calls` out ahead: to a rule's data, to judging, and the rest to training."""

import math

from surefoot.algorithms.registry import is_offline
from surefoot.core.errors import InputError
from surefoot.envs.wrappers.rewards import RepeatAction
from surefoot.kit import Episodes, Replay, Rollouts
from surefoot.settings.data import is_played
from surefoot.settings.schema import RunSettings

FEWEST_STEPS = 100
_JUDGING_SHARE, _SHARE_IF_NOT_JUDGED, _DATA_SHARE = 0.1, 0.02, 0.2
# A rule gives way only after several paired episodes, which a tenth of a small cap cannot buy.
_CALLS_TO_BEAT_A_RULE, _MOST_SHARE_TO_BEAT_A_RULE = 3000, 1 / 3
_SEGMENTS_IN_FLIGHT = 2  # From each worker that does not wait for the learner.


def judging_calls(settings: RunSettings) -> int:
    """The calls for evaluation, which also make up for probing and for replayed episodes."""
    cap, evaluation = settings.max_calls or 0, settings.eval
    if not (evaluation.every or settings.baseline or evaluation.final_env_kwargs):
        return int(_SHARE_IF_NOT_JUDGED * cap)
    for_a_rule = min(_CALLS_TO_BEAT_A_RULE, _MOST_SHARE_TO_BEAT_A_RULE * cap)
    return int(max(_JUDGING_SHARE * cap, for_a_rule if settings.improve else 0))


def data_calls(settings: RunSettings) -> int:
    """The calls in which a rule or a policy plays to make the data."""
    if not is_played(settings.data.source):
        return 0
    share = 1 - _JUDGING_SHARE if is_offline(settings.algorithm) else _DATA_SHARE
    return int(share * (settings.max_calls or 0))


def calls_per_step(settings: RunSettings) -> int:
    """The calls that one step takes, as far as the settings tell."""
    repeats = (own for own in settings.env.wrappers if own["type"] == "repeat_action")
    return math.prod(int(own.get("times", RepeatAction().times)) for own in repeats)


def rollout_steps(settings: RunSettings) -> int:
    """The steps that a run takes at a time, since it cannot end within a rollout."""
    needs = settings.algorithm.experience()
    if isinstance(needs, Replay) and settings.workers:
        return settings.env.n_envs * settings.parallel.segment_steps
    return settings.env.n_envs * (needs.n_steps if isinstance(needs, Rollouts) else 1)


def steps_in_flight(settings: RunSettings) -> int:
    """The most steps that workers take beyond those that the learner has counted."""
    needs = settings.algorithm.experience()
    runs_ahead = isinstance(needs, Replay) or (isinstance(needs, Rollouts) and needs.tolerates_lag)
    return _SEGMENTS_IN_FLIGHT * rollout_steps(settings) if settings.workers and runs_ahead else 0


def affordable_steps(settings: RunSettings) -> int:
    """The steps that the cap leaves for training."""
    calls = (settings.max_calls or 0) - judging_calls(settings) - data_calls(settings)
    return calls // calls_per_step(settings) - steps_in_flight(settings)


def planned_steps(settings: RunSettings) -> int:
    """`affordable_steps` in whole rollouts; at least 1, so that `check_calls` can explain."""
    steps = affordable_steps(settings)
    return max(steps - steps % rollout_steps(settings), 1)


def is_length_capped(settings: RunSettings) -> bool:
    """Whether the cap bounds `steps`, which for an offline algorithm are no env's."""
    return bool(settings.max_calls) and not is_offline(settings.algorithm)


def check_calls(settings: RunSettings) -> None:
    """Refuse a cap that cannot be kept, or that leaves nothing to learn from."""
    if not settings.max_calls:
        return
    if settings.ray or settings.env.backend == "compiled":
        raise InputError(
            "max_calls counts each call as it is made, which it cannot do on Ray or in the "
            "compiled loop. Use local workers, and env.backend=auto."
        )
    needs, steps = settings.algorithm.experience(), max(affordable_steps(settings), 0)
    if settings.workers and isinstance(needs, Episodes):
        raise InputError(
            "Workers that play whole episodes cannot be stopped at max_calls. Set workers=0."
        )
    rollout, start = rollout_steps(settings), getattr(needs, "learning_starts", 0)
    if is_length_capped(settings) and steps < (fewest := max(FEWEST_STEPS, rollout, start)):
        remedy = ""
        if fewest == rollout:
            remedy = ", or lower n_steps or n_envs"
        elif fewest > FEWEST_STEPS:
            remedy = ", or lower learning_starts"
        raise InputError(
            f"max_calls={settings.max_calls:,} is too small: it leaves {steps:,} steps for "
            f"training, and learning takes at least {fewest:,}. Raise it (--calls){remedy}."
        )
