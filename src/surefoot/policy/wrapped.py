"""The wrappers that stand between a policy and its env, and noticing when they are left out."""

import logging
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.core.naming.classes import find_class, short_name
from surefoot.envs.wrappers.chain import foreign_wrappers
from surefoot.policy.trained import Trained

logger = logging.getLogger("surefoot")
# These change rewards, endings or records, or add noise that only training needs.
_NOT_IN_ACTING = (
    *("clip_reward", "end_reward", "ClipReward", "TransformReward", "NormalizeReward"),
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "AddWhiteNoise", "ObstructView"),
    "StickyAction",
)
_REMEDY = "Step the env that policy.make_env() gives, or apply the wrappers yourself."


def acting_wrappers(trained: Trained) -> list[dict[str, Any]]:
    """Those of `env.wrappers` that may change observations or actions, innermost first."""
    return [
        entry for entry in trained.settings.env.wrappers if may_change_acting(entry, trained.trust)
    ]


def may_change_acting(entry: dict[str, Any], trust: bool) -> bool:
    """Whether a wrapper may change observations or actions. An untrusted one counts as such."""
    name = entry["type"]
    if not foreign_wrappers([entry]):
        return short_name(name) not in _NOT_IN_ACTING
    if trust:
        with suppress(InputError):  # Its source may be gone.
            cls = find_class(name, gym.Wrapper, "wrapper")
            return cls.step is not gym.RewardWrapper.step or cls.reset is not gym.Wrapper.reset
    return True


class WrapperCheck:
    """A check of observations, for a caller who may have left out the policy's wrappers."""

    def __init__(self, trained: Trained) -> None:
        self._trained = trained

    @cached_property
    def _names(self) -> str:
        return ", ".join(short_name(entry["type"]) for entry in acting_wrappers(self._trained))

    def __call__(self, obs: Any) -> None:
        """Refuse an observation that can only be the bare env's. Otherwise, warn once."""
        if not self._names:
            return
        if self._is_bare(obs):
            raise InputError(
                f"This observation is the bare env's, but the policy was trained behind "
                f"env.wrappers ({self._names}). {_REMEDY}"
            )
        _warn_once(self._names)

    def _is_bare(self, obs: Any) -> bool:
        """Whether it lies in the env's own Box, and far outside the policy's."""
        if not self._trained.env_spaces:
            return False
        (own, _), wrapped = self._trained.env_spaces, self._trained.bound.spaces.observation.space
        if not (isinstance(own, gym.spaces.Box) and isinstance(wrapped, gym.spaces.Box)):
            return False
        try:
            values = np.asarray(obs, float)
        except (TypeError, ValueError):  # The policy's own check says what is wrong with it.
            return False
        if own.shape != wrapped.shape or values.shape[-len(own.shape) :] != own.shape:
            return False
        low, high = wrapped.low.astype(float), wrapped.high.astype(float)
        slack = (high - low) / 10  # Many envs stray a little past their bounds.
        is_outside = (values < low - slack) | (values > high + slack)
        return bool(is_outside.any() and ((own.low <= values) & (values <= own.high)).all())


@cache
def _warn_once(names: str) -> None:
    logger.warning(
        "This policy was trained behind env.wrappers (%s), so it takes their observations and "
        "gives their actions. %s",
        names,
        _REMEDY,
    )
