"""A rule's proposal: the action that a policy sees beside the observation, and corrects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError
from surefoot.envs.spaces import wording
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.writers import BadValueError

PROPOSAL_KEY = "surefoot.proposal"
"""In `info`: what the rule that a policy improves would do."""


@dataclass(slots=True)
class Proposed:
    """An observation, with the action that a rule proposes for it. Neither is checked yet."""

    observation: Any
    action: Any


def with_proposal(observation: Any, info: Mapping[str, Any]) -> Proposed:
    """An observation, with the proposal in its `info`."""
    if PROPOSAL_KEY not in info:
        raise InputError(
            "One of env.wrappers drops the keys of the env's info, where improve puts its rule's "
            "proposal. Let it pass them on."
        )
    return Proposed(observation, info[PROPOSAL_KEY])


def without_proposal(shown: Any) -> Any:
    """The observation itself, whether or not it comes with a proposal."""
    return shown.observation if isinstance(shown, Proposed) else shown


def encode_proposal(codec: ActionCodec, action: Any, allowed: np.ndarray) -> np.ndarray:
    """Its choices and then its reals, as its entry holds them. `allowed` are the mask's flags."""
    try:
        choices, reals = codec.encode(action)
    except BadValueError:
        total = "" if codec.total is None else f" that adds up to {codec.total:g}"
        raise InputError(
            f"The rule gave {brief(action)}, which is no action of "
            f"{wording.brief(codec.space)}{total}."
        ) from None
    if not allowed[codec.masks.places(choices)].all():
        raise InputError(
            f"The rule gave {brief(action)}, which the env's action mask forbids. A policy keeps "
            "to the mask, so the rule that it starts as must too."
        )
    return np.concatenate([choices, reals])
