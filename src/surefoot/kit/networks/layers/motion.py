"""Showing convolutions what changed between stacked frames.

Otherwise a still background dominates every gradient, and a small ball takes long to notice.
"""

import equinox as eqx
import numpy as np
from jax import Array

from surefoot.kit.networks.layers.feedforward import Conv, runs_on_cpu
from surefoot.kit.networks.layers.stack import Stack

_GAIN = 4.0


def motion_matrix(planes: int, colours: int) -> np.ndarray:
    """Takes a pixel's planes to their changes, magnified, and then the newest frame, dimmed."""
    frames = planes // colours
    matrix = _GAIN * (np.eye(frames, k=-1) - np.eye(frames))
    matrix[-1, -1] = 1 / _GAIN
    return np.kron(matrix, np.eye(colours)).astype(np.float32)


def stress_motion(stack: Stack, pixels: Array, colours: int) -> tuple[Stack, Array]:
    """Layers and pixels that together give `stack(pixels @ motion_matrix)`."""
    matrix = motion_matrix(pixels.shape[-1], colours)
    # A convolution has far fewer weights than a batch has pixels, and mixing either is the same.
    # A GPU, or bfloat16, rounds products too coarsely for the background to cancel that way.
    first = next(iter(stack.layers), None)
    if not (isinstance(first, Conv) and first.precision == "float32" and runs_on_cpu()):
        return stack, (pixels.reshape(-1, len(matrix)) @ matrix).reshape(pixels.shape)
    mixed = (first.weight[:, :, None] * matrix[None, None, :, :, None]).sum(3)
    return eqx.tree_at(lambda stack: stack.layers[0].weight, stack, mixed), pixels
