"""How long a step lasted, by the key of `info` that `env.step_time` names."""

from collections.abc import Mapping
from typing import Any

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError
from surefoot.envs.compatibility.info import dotted_keys, look_up
from surefoot.envs.compatibility.values import LARGEST_REWARD, read_number
from surefoot.envs.spaces.writers import BadValueError
from surefoot.envs.wrappers.rewards import PAID, REPEATED

LARGEST_GAMMA = 1 - 1e-6
"""Below 1. Learning holds γ as a float32, whose rounding would change a longer horizon by much."""


def read_duration(info: Mapping[str, Any], key: str) -> float:
    """The time that a step's `info` gives. The steps of a repeated action add up."""
    value = look_up(info, key)
    if value is None:
        raise missing_duration(info, key)
    # If it is not the last step's own, a later wrapper has set it.
    if REPEATED in info and value is look_up(info[REPEATED][-1], key):
        return sum(read_duration(own, key) for own in info[REPEATED])
    return as_duration(value, key)


def as_duration(value: Any, key: str) -> float:
    """A number of any type that is finite, and not negative."""
    name = f"The step's time, info['{key}'] (env.step_time),"
    duration = read_number(value, name)
    if not 0 <= duration < LARGEST_REWARD:
        raise BadValueError(f"{name} must be finite and 0 or more, not {duration:g}")
    return duration


def missing_duration(info: Mapping[str, Any], key: str) -> InputError:
    """The error for an `info` that lacks the key."""
    others = [name for name in dotted_keys(info) if name not in (key, PAID, REPEATED)]
    advice = suggest(key, others) if others else "It has no other keys."
    return InputError(
        f"env.step_time names '{key}', which the info of a step lacks. Every step must give it, "
        f"an episode's last too. {advice}"
    )


def gamma_for(step_gamma: float, duration: float) -> float:
    """The γ for a unit of time that comes to `step_gamma` over a step of this duration.

    It is rounded to two digits of its distance from 0 or from 1, whichever is less.
    """
    if step_gamma == 1 or not duration:
        return step_gamma
    gamma = step_gamma ** (1 / duration)
    if gamma < 0.5:
        return float(f"{gamma:.2g}")
    return min(round(1 - float(f"{1 - gamma:.2g}"), 9), LARGEST_GAMMA)
