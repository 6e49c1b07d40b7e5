"""Telling images from other arrays, and laying their channels first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

# Below this, a two-dimensional array is more likely a table or a few stacked vectors.
_SMALLEST_SIDE = 8
# On a smaller board, a pattern has too few places to be for convolutions to pay.
_SMALLEST_BOARD = 5


@dataclass(frozen=True)
class ImageLayout:
    """How a Box becomes `[channels, height, width]`. Stacked frames count as channels."""

    shape: tuple[int, int, int]
    channels_last: bool
    dtype: str
    brightest: float
    colours: int = 1  # Planes in each frame, where the frames have an axis of their own.

    @property
    def frame_bytes(self) -> int:
        """The size of what one step adds: one plane, or three if it may be in colour."""
        planes, height, width = self.shape
        return height * width * np.dtype(self.dtype).itemsize * (1 if planes % 3 else 3)

    def to_planes(self, image: Any) -> Any:
        """One image, a NumPy or a JAX array, with its channels first."""
        if self.channels_last:
            image = image.transpose(*range(image.ndim - 3), -1, -3, -2)
        return image.reshape(self.shape)

    def from_planes(self, planes: Any, shape: tuple[int, ...]) -> Any:
        """The inverse of `to_planes`, for a Box of this `shape`."""
        if not self.channels_last:
            return planes.reshape(shape)
        planes = planes.reshape(*shape[:-3], shape[-1], *shape[-3:-1])
        return planes.transpose(*range(planes.ndim - 3), -2, -1, -3)


def image_layout(box: spaces.Box, channels: str) -> ImageLayout | None:
    """The layout of `box` if it holds pictures. `channels` is the `env.channels` setting."""
    shape = box.shape
    if channels == "none" or len(shape) not in (2, 3, 4):
        return None
    last = len(shape) > 2 and (
        _has_channels_last(shape) if channels == "auto" else channels == "last"
    )
    height, width = shape[-3:-1] if last else shape[-2:]
    brightest = float(np.max(box.high))
    if channels == "auto" and not _looks_like_pixels(box, min(height, width), brightest):
        return None
    return ImageLayout(
        shape=(int(np.prod(shape)) // (height * width), height, width),
        channels_last=last,
        dtype="uint8" if box.dtype in (np.uint8, np.bool_) else "float32",
        brightest=brightest if 0 < brightest < np.inf else 1.0,
        colours=shape[-1 if last else 1] if len(shape) == 4 else 1,
    )


def is_board(box: spaces.Box) -> bool:
    """Whether it is `[rows, columns, planes]` of flags, as PettingZoo's board games are."""
    if len(box.shape) != 3 or np.any(box.low != 0) or np.any(box.high != 1):
        return False
    return min(box.shape[:2]) >= _SMALLEST_BOARD and _has_channels_last(box.shape)


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether channels come last. They are taken to lie along the shorter of the outer axes."""
    return shape[-1] < shape[-3] or (shape[-1] == shape[-3] and shape[-1] < shape[-2])


def _looks_like_pixels(box: spaces.Box, side: int, brightest: float) -> bool:
    if np.any(box.low != 0) or np.any(box.high != brightest):
        return False
    if len(box.shape) > 2:
        is_bytes = box.dtype == np.uint8 and brightest == 255
        return is_bytes or (side >= _SMALLEST_SIDE and brightest <= 255)
    if brightest == 255:
        return side >= _SMALLEST_SIDE
    return brightest == 1 and side >= 4 * _SMALLEST_SIDE
