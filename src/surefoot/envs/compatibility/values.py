"""Reading what `reset` and `step` give, as loosely as Stable-Baselines3 does."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.kinds import OLD_API
from surefoot.envs.spaces.writers import BadValueError

LARGEST_REWARD = 3e38  # The largest float32.
_SCALARS = (float, int, np.floating, np.integer)


def read_number(value: Any, name: str) -> float:
    """A number of any type, alone or as the one entry of an array or a list."""
    try:
        if isinstance(value, _SCALARS):
            return float(value)
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"{name} must be one number, not {value!r:.80}") from None


def read_reward(reward: Any) -> float:
    """A reward as a finite float."""
    number = read_number(reward, "The reward")
    if not abs(number) < LARGEST_REWARD:
        raise BadValueError(f"The reward is {'NaN' if math.isnan(number) else 'infinite'}")
    return number


def read_flag(flag: Any, name: str) -> bool:
    """`terminated` or `truncated`, by its truth: None, 0 and anything empty are false."""
    if type(flag) is np.bool_ or flag is None:
        return bool(flag)
    entries = np.ravel(flag).tolist() if hasattr(flag, "shape") else flag
    if isinstance(entries, list | tuple | Mapping) and entries:
        if len(entries) > 1 or isinstance(entries, Mapping):
            raise BadValueError(f"{name} must be true or false, not {flag!r:.80}")
        (only,) = entries
        return read_flag(only, name)
    return bool(entries)


def read_info(info: Any) -> Any:
    """`info` if it is a mapping; anything else holds nothing that could be looked up."""
    return info if isinstance(info, Mapping) else {}


def read_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    """What `step` gives, with a float, two bools and a mapping. The reward may be any float."""
    observation, reward, terminated, truncated, info = step_parts(result)
    return (
        observation,
        reward if type(reward) is float else read_number(reward, "The reward"),
        terminated if type(terminated) is bool else read_flag(terminated, "terminated"),
        truncated if type(truncated) is bool else read_flag(truncated, "truncated"),
        info if type(info) is dict else read_info(info),
    )


def read_what_can_be(result: Any) -> Any:
    """`read_step`, for a wrapper that may mend the rest, such as a vector of rewards."""
    if not (isinstance(result, tuple | list) and len(result) == 5):
        return result
    observation, reward, terminated, truncated, info = result
    if not isinstance(reward, float | np.ndarray):
        with suppress(BadValueError):
            reward = read_number(reward, "The reward")
    with suppress(BadValueError):
        terminated, truncated = (
            read_flag(terminated, "terminated"),
            read_flag(truncated, "truncated"),
        )
    return observation, reward, terminated, truncated, read_info(info)


def step_parts(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The five things that `step` gives."""
    match result:
        case (observation, reward, terminated, truncated, info):
            return observation, reward, terminated, truncated, info
        case (_, _, _, _):
            raise InputError(OLD_API)
    raise InputError(
        "The env's step must return (observation, reward, terminated, truncated, info), "
        f"not {result!r:.80}."
    )


def reset_parts(result: Any) -> tuple[Any, Any]:
    """The two things that `reset` gives."""
    match result:
        case tuple((observation, info)) | list((observation, info)):  # Not an array.
            return observation, info
        case None:
            raise InputError("The env's reset returned None. Let it return (observation, info).")
    raise InputError(OLD_API)


def explain_wrappers_error(error: Exception) -> None:
    """Raise a clear error if one of Gymnasium's own wrappers has tripped over a loose env."""
    text = str(error)
    if "reset() got an unexpected keyword argument 'options'" in text:
        raise InputError(
            "The env's reset takes no options, but a Gymnasium wrapper around it passes them. "
            "Declare it as reset(self, seed=None, options=None), or name the class, not its id."
        ) from None
    if "(expected 5, got 4)" in text or "reset() got an unexpected keyword argument 'seed'" in text:
        raise InputError(OLD_API) from None
