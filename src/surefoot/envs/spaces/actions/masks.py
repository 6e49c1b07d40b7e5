"""Action masks: where an env gives them, and the flags that a policy reads.

A flat mask has a flag for each option of each discrete choice, end to end. A joint mask has one
for each combination of the choices.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.wording import brief
from surefoot.envs.spaces.writers import BadValueError

JOINT_KEY = "joint_mask"
MOST_COMBINATIONS = 250_000
NOT_JOINT = (
    "A joint mask was given, which a policy that was built without one cannot obey. Train with "
    "actions.joint_mask=true. Unset, that is on only if the env's first reset gives "
    f"info['{JOINT_KEY}']."
)


@dataclass(frozen=True)
class JointMask:
    """An env's joint mask, with any flat one that it gave beside it. Neither is checked yet."""

    joint: Any
    flat: Any


def mask_in(info: Mapping[str, Any], otherwise: Any = None) -> Any:
    """The masks in an `info`. `otherwise` is a flat one that the env gave in another way."""
    flat, joint = info.get(MASK_KEY), info.get(JOINT_KEY)
    flat = otherwise if flat is None else flat
    return flat if joint is None else JointMask(joint, flat)


def with_held(mask: Any, observation: Any) -> Any:
    """`mask`, with the flat one that the observation holds if it has none of its own."""
    if isinstance(mask, JointMask):
        return JointMask(mask.joint, with_held(mask.flat, observation))
    return observation.get(MASK_KEY) if mask is None and isinstance(observation, Mapping) else mask


def flat_flags(mask: Any, xp: ModuleType = np) -> Any:
    """The flags of a flat mask that comes in any number of parts, end to end."""
    return xp.concatenate([xp.ravel(xp.asarray(part)) for part in _parts(mask)]) != 0


def combined(flat: Any, options: Sequence[int]) -> Any:
    """`[..., sum(options)]` flags as joint ones: a combination is allowed if each choice is."""
    joint = flat[..., : options[0]]
    for start, stop in pairwise(accumulate(options)):
        pairs = joint[..., :, None] & flat[..., None, start:stop]
        joint = pairs.reshape(*flat.shape[:-1], -1)
    return joint


class MaskCodec:
    """Turns any mask into one row of flags: flat, or joint with the last choice varying fastest."""

    def __init__(self, space: gym.Space, options: tuple[int, ...], is_joint: bool) -> None:
        """For a lone choice, the two kinds of mask are the same, and it counts as flat."""
        self._space, self._options = space, options
        self.is_joint = is_joint and len(options) > 1
        self.shape = options if self.is_joint else (sum(options),)
        self.width = math.prod(self.shape)
        self.starts = [0] if self.is_joint else [0, *accumulate(options)][:-1]
        """The first flag of each group from which one is chosen."""
        if self.is_joint and self.width > MOST_COMBINATIONS:
            raise InputError(
                f"A joint mask can cover {MOST_COMBINATIONS:,} combinations, and {brief(space)} "
                f"has {self.width:,}. Make its choices in steps of their own, or give a flat "
                f"{MASK_KEY}."
            )

    @cached_property
    def _as_joint(self) -> "MaskCodec":
        return MaskCodec(self._space, self._options, is_joint=True)

    def fitting(self, mask: Any) -> "MaskCodec":
        """The codec for this mask, for a rule or random play, which can obey either kind."""
        return self._as_joint if isinstance(mask, JointMask) or self._looks_joint(mask) else self

    def is_mask(self, candidate: Any) -> bool:
        """Whether it has the size of a mask, which an action has not."""
        with suppress(BadValueError, ValueError):
            return bool(self._options and self.flatten(candidate).size)
        return False

    def flatten(self, mask: Any, xp: ModuleType = np) -> Any:
        """A mask in any form as `[width]` flags."""
        if isinstance(mask, JointMask):
            flags = self._joint_flags(mask.joint, xp)
            return flags if mask.flat is None else flags & self.flatten(mask.flat, xp)
        if self._looks_joint(mask):
            return self._joint_flags(mask, xp)
        flat = flat_flags(mask, xp)
        if flat.size != sum(self._options):
            joint = f"; or else the shape {self.shape}" if self.is_joint else ""
            raise BadValueError(
                f"The action mask has {flat.size} entries, but {brief(self._space)} needs "
                f"{sum(self._options)}: one for each option of each discrete choice{joint}"
            )
        return combined(flat, self._options) if self.is_joint else flat

    def _looks_joint(self, mask: Any) -> bool:
        """Whether a mask that comes without its key is meant to be joint."""
        if len(self._options) < 2:
            return False
        shape = _shape(mask)
        if self.is_joint:
            is_misshapen = len(shape) > 1 and math.prod(shape) != sum(self._options)
            return shape == self._options or is_misshapen
        # A flat mask may have a row for each choice, which for two choices of two looks the same.
        return shape == self._options and shape != (2, 2)

    def _joint_flags(self, mask: Any, xp: ModuleType) -> Any:
        if self._as_joint.is_joint and not self.is_joint:
            raise InputError(NOT_JOINT)
        try:
            flags = xp.asarray(mask, bool)
        except (TypeError, ValueError):
            raise BadValueError("The joint mask is no array of flags") from None
        if flags.shape != self._options:
            raise BadValueError(
                f"The joint mask has shape {flags.shape}, but {brief(self._space)} needs "
                f"{self._options}: an axis for each choice, in their order"
            )
        return flags.flatten()

    def read(self, mask: Any, is_final: bool = False) -> np.ndarray:
        """Checked flags. Nothing is chosen in a final state, so its mask may be anything."""
        try:
            flags = self.flatten(mask)
            is_one_group = len(self.starts) == 1
            if flags.any() if is_one_group else np.logical_or.reduceat(flags, self.starts).all():
                return flags
            raise BadValueError("The action mask allows no action")
        except BadValueError:
            if is_final:
                return np.ones(self.width, bool)
            raise

    def places(self, choices: np.ndarray) -> np.ndarray:
        """Where the flags lie that must all be true, for `[..., K]` choices to be allowed."""
        if not self.is_joint:
            return choices + np.array(self.starts, int)
        numbers = np.ravel_multi_index(tuple(np.moveaxis(choices, -1, 0)), self._options)
        return np.expand_dims(numbers, -1)

    def draw(self, random: np.random.Generator, mask: Any, is_final: bool) -> Sequence[Any]:
        """The choices of one action, drawn evenly from those that a mask allows."""
        has_mask = mask is not None and self._options
        flags = self.read(mask, is_final) if has_mask else np.ones(self.width, bool)
        if self.is_joint:
            return np.unravel_index(random.choice(np.flatnonzero(flags)), self._options)
        scores = random.uniform(0.1, 1, self.width) * flags
        return [scores[start:stop].argmax() for start, stop in pairwise([*self.starts, self.width])]


def _shape(mask: Any) -> tuple[int, ...]:
    """The shape of an array or of nested lists. A tuple has none: it holds a flat mask's parts."""
    if isinstance(mask, list) and mask and hasattr(mask[0], "__len__"):
        with suppress(ValueError):  # It is ragged.
            return np.shape(mask)
    return tuple(getattr(mask, "shape", ()))


def _parts(mask: Any) -> list[Any]:
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str) if mask[key] is not None]
    if isinstance(mask, tuple | list) and any(hasattr(part, "__len__") for part in mask):
        return [leaf for part in mask if part is not None for leaf in _parts(part)]
    return [mask]
