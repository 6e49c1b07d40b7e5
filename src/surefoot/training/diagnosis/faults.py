"""A test for each thing that goes wrong. Each gives its evidence in words, or None."""

import math
from collections.abc import Callable

import numpy as np

from surefoot.training.diagnosis.logs import FEWEST_EPISODES, Logs

_LARGE, _TINY = 100, 1e-3
_MOST_SCALED_VALUE = 200  # Scaled rewards have returns of about 1.
_STUCK = 0.45  # Noise around an action that is at a bound moves it inside half of the time.
_LEAST_EXPLAINED = 0.05
_UNIT_GAUSSIANS_ENTROPY, _LEAST_NOISE, _LEAST_SHARE_OF_ENTROPY = 1.419, 0.02, 0.02
_UPDATES_TO_BE_ABRUPT = 3
_FADING_EPSILON = 0.02  # A fall this large raises the reward, though nothing is learned.
_PARTS = 10
_ALMOST_NOTHING = 0.2  # Of a reward, after a step. The presets' lowest gamma is 0.5.


def diverging_values(logs: Logs) -> str | None:
    """Values far beyond any return that the rewards could add up to."""
    if logs.diverged_at is not None:
        return f"Training diverged at step {logs.diverged_at:,}: a number became NaN or infinite."
    values = max((logs.column("updates", name) for name in ("mean_q", "mean_value")), key=len)
    if not (len(values) and len(logs.rewards)):
        return None
    if logs.settings["algorithm.scale_rewards"]:
        possible, beside = _MOST_SCALED_VALUE, "scaled returns are about 1"
    else:
        # Values look past a time limit, and SAC's include its entropy.
        reach = max(logs.horizon / logs.length, 1) if math.isfinite(logs.horizon) else 1
        bonus = np.nan_to_num(logs.lately("temperature") * logs.lately("entropy"))
        largest = np.abs(logs.rewards).max()
        possible = 10 * (max(largest, 1) * reach + abs(bonus) * min(logs.horizon, 1000))
        beside = f"no episode's reward passed a size of {largest:.4g}"
    # A reward wrapper changes what is learned from, but then the values would settle.
    is_explained = logs.settings["env.wrappers"] and abs(values[-1]) < 1.5 * abs(
        values[len(values) // 2]
    )
    if abs(values[-1]) <= possible or is_explained:
        return None
    return f"The values diverge: they ended at {values[-1]:.3g}, though {beside}."


def no_episodes(logs: Logs) -> str | None:
    """An env that never ends an episode, or a run that was over before one did."""
    if len(logs.tables["episodes"]) or logs.is_offline:
        return None
    return f"No episode ended in {logs.steps:,} steps, so there is no reward to judge by."


def no_reward(logs: Logs) -> str | None:
    """Nothing told one way of acting from another."""
    rewards, evaluated = logs.rewards, {each.mean for each in logs.evaluations}
    if len(rewards) < 3 or np.ptp(rewards) or evaluated - {rewards[0]} or logs.began_trained:
        return None
    if not rewards[0]:
        return f"No reward was ever seen: all {len(rewards):,} episodes earned 0."
    return (
        f"No reward was ever seen to change: all {len(rewards):,} episodes earned "
        f"{rewards[0]:.4g}, so there was nothing to learn from."
    )


def observation_scale(logs: Logs) -> str | None:
    """Raw observations that saturate a network, or that it cannot tell apart."""
    largest = logs.lately("largest_observation")
    if not (largest > _LARGE or 0 < largest < _TINY):
        return None
    return (
        f"The observations are out of scale: the largest entries have a size of {largest:.3g}, "
        "and they are not normalised. Networks learn best from sizes near 1."
    )


def reward_scale(logs: Logs) -> str | None:
    """Raw rewards whose values a network would take too long to reach, or to resolve."""
    if logs.settings["algorithm.scale_rewards"] or not logs.rewards.any():
        return None
    if logs.settings["env.wrappers"] or logs.settings.get("network.hidden") is None:
        return None  # A wrapper may rescale them, Atari's are clipped, and a table does not mind.
    size = float(np.quantile(np.abs(logs.rewards[logs.rewards != 0]), 0.75))
    if not (size / logs.length > _LARGE or size < 10 * _TINY):
        return None
    return (
        f"The rewards are out of scale: about {size / logs.length:.3g} a step, and they are not "
        "scaled. Networks learn best from sizes near 1."
    )


def stuck_actions(logs: Logs) -> str | None:
    """An action that sits at one bound, where its gradient vanishes."""
    share = logs.lately("at_bound")
    if not (share > _STUCK and logs.is_stalled):
        return None
    return (
        f"An action is stuck at a bound: it was there on {share:.0%} of steps, and {logs.progress}."
    )


def collapsed_entropy(logs: Logs) -> str | None:
    """A policy that stopped exploring before it had learned anything, or all at once."""
    entropy = logs.column("updates", "entropy")
    if not (len(entropy) and logs.spaces):
        return None
    actions = logs.spaces.action
    least = _LEAST_SHARE_OF_ENTROPY * np.log(actions.options).sum()
    least += actions.n_reals * (_UNIT_GAUSSIANS_ENTROPY + math.log(_LEAST_NOISE))
    if not logs.lately("entropy") < least:
        return None
    first = int(np.argmax(entropy < least))
    row = logs.tables["updates"][first]
    is_abrupt = row.get("updates", math.inf) <= _UPDATES_TO_BE_ABRUPT and not logs.began_trained
    if not (logs.is_stalled or is_abrupt):
        return None
    return (
        f"The entropy collapsed, so exploration stopped: it was {entropy[first]:.3g} by step "
        f"{row['step']:,}, and {logs.progress}."
    )


def late_collapse(logs: Logs) -> str | None:
    """It learned, and then lost much of that."""
    if len(logs.rewards) < 2 * FEWEST_EPISODES:
        return None
    parts = [logs.between(part / _PARTS, (part + 1) / _PARTS) for part in range(_PARTS)]
    best = int(np.argmax(np.nan_to_num([own.mean - 2 * own.error for own in parts], nan=-np.inf)))
    start, peak, end = logs.starts[0], parts[best], parts[-1]
    lost = peak.mean - end.mean
    if not (peak.is_above(start) and peak.is_above(end) and lost > (peak.mean - start.mean) / 4):
        return None
    if logs.evaluations and logs.evaluations[-1].mean >= peak.mean - lost / 3:
        return None  # It recovered, or only its exploration suffered.
    return (
        f"The run collapsed late: the reward reached {peak.mean:.4g} near step "
        f"{round(logs.steps * (best + 0.5) / _PARTS):,}, and ended at {end.mean:.4g}."
    )


def vanishing_discount(logs: Logs) -> str | None:
    """A `gamma` that would suit a step, where a step lasts many units of time."""
    gamma = logs.settings["algorithm.gamma"]
    is_unused = logs.length == 1 or logs.settings["algorithm.name"] == "bc"
    if is_unused or not logs.step_discount < _ALMOST_NOTHING <= gamma:
        return None
    return (
        f"The discount leaves almost nothing after one step: gamma={gamma:g} is for each unit of "
        f"info['{logs.settings['env.step_time']}'], and a step lasts about {logs.step_time:,.4g}, "
        f"so the next step's reward counts for {logs.step_discount:.2g}."
    )


def short_discount(logs: Logs) -> str | None:
    """Episodes far longer than the agent looks ahead."""
    is_myopic = logs.horizon <= 5 and logs.length >= max(10 * logs.horizon, FEWEST_EPISODES)
    if not (is_myopic or (logs.is_stalled and logs.length >= 3 * logs.horizon)):
        return None
    return (
        f"The discount may be too short for the task: gamma={logs.settings['algorithm.gamma']:.7g} "
        f"looks about {logs.horizon:.0f} steps ahead, but an episode lasts {logs.length:,.0f}, and "
        f"{logs.progress}."
    )


def useless_critic(logs: Logs) -> str | None:
    """A critic that predicts returns no better than their mean does."""
    explained = logs.lately("explained_variance")
    if not (explained < _LEAST_EXPLAINED and logs.is_stalled and logs.length > 1):
        return None
    return (
        f"The critic explains nothing: its explained variance ended at {explained:.2f}, where 1 "
        f"is perfect, and {logs.progress}."
    )


def still_improving(logs: Logs) -> str | None:
    """It gained about as much at the end as earlier."""
    if len(logs.rewards) < FEWEST_EPISODES:
        return None
    start, before, last = logs.starts[0], logs.between(0.5, 0.75), logs.between(0.75, 1)
    if not (last.is_above(before) and last.mean - before.mean > (last.mean - start.mean) / 4):
        return None
    if logs.is_stalled or any(e.mean >= logs.evaluations[-1].mean for e in logs.evaluations[:-1]):
        return None  # If the greedy policy has stopped gaining, only the exploration is fading.
    epsilon, evaluated = logs.column("updates", "epsilon"), logs.evaluations
    is_fading = len(epsilon) and epsilon[len(epsilon) // 2] - epsilon[-1] > _FADING_EPSILON
    if is_fading and not (evaluated and evaluated[-1].is_above(evaluated[len(evaluated) // 2])):
        return None
    return (
        f"The run was still improving: the reward rose from {before.mean:.4g} in its third quarter "
        f"to {last.mean:.4g} in its last."
    )


def no_progress(logs: Logs) -> str | None:
    """A run that stalled, where no other fault explains why."""
    return f"The run learned nothing that shows: {logs.progress}." if logs.is_stalled else None


FAULTS: dict[str, Callable[[Logs], str | None]] = {
    "diverging-values": diverging_values,
    "no-episodes": no_episodes,
    "no-reward": no_reward,
    "vanishing-discount": vanishing_discount,
    "observation-scale": observation_scale,
    "reward-scale": reward_scale,
    "late-collapse": late_collapse,
    "stuck-actions": stuck_actions,
    "collapsed-entropy": collapsed_entropy,
    "short-discount": short_discount,
    "useless-critic": useless_critic,
    "still-improving": still_improving,
}
