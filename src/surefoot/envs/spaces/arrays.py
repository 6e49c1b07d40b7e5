"""The array forms that every observation and action takes, whatever its space."""

from typing import Any

import equinox as eqx
from jax import Array

Memory = dict[str, Array]
"""What a policy carries between steps, by name. It is all zeros at an episode's start."""


class Observation(eqx.Module):
    """An observation's parts, by kind. A kind that the space lacks has width 0."""

    reals: Array  # [..., R] float32: every Box that is not an image
    symbols: Array  # [..., S] int32: every discrete part, counted from 0
    images: tuple[Array, ...]  # each [..., channels, height, width]


class Action(eqx.Module):
    """An action's parts, by kind."""

    choices: Array  # [..., K] int32: every discrete part, counted from 0
    reals: Array  # [..., C] float32: every Box; -1 and 1 stand for the bounds


class Seen(eqx.Module):
    """All that a policy is shown at one step."""

    observation: Observation
    mask: Array  # [..., options of all the choices, end to end] bool: true where allowed
    first: Array  # [...] bool: an episode starts here, so memory is cleared
    dropout_seed: Any = None  # [...] uint32, or None for no dropout
    is_window: Any = None  # [...] bool: a table in doubt has shown itself a window of past steps
