"""Replay's images, kept on the host with each frame stored once.

An image is a stack of planes. The buffer holds only the planes' numbers. A plane that the same
env has just shown is not stored again, so any way of stacking frames is undone without knowing it.
"""

import math
import mmap
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from surefoot.envs.spaces.arrays import Seen
from surefoot.envs.spaces.images import ImageLayout
from surefoot.kit.batch import Batch
from surefoot.learning.compute.stored_shapes import FRAME_BLOCK_BYTES

_NUMBER_RANGE = 2**31  # Numbers travel as int32, and wrap.


class FrameStore:
    """The planes of one image of an observation, in blocks that never change once full."""

    def __init__(self, layout: ImageLayout, n_envs: int, capacity: int) -> None:
        self.layout, self.capacity = layout, capacity
        plane_bytes = np.dtype(layout.dtype).itemsize * layout.shape[1] * layout.shape[2]
        self.block_size = max(min(FRAME_BLOCK_BYTES // plane_bytes, capacity), 1)
        self.blocks: dict[int, np.ndarray] = {}
        self.last_use: dict[int, int] = {}  # The newest transition that needs each block.
        self.n_planes = self.n_transitions = 0
        self.recent: list[list[int]] = [[] for _ in range(n_envs)]

    def add(
        self, env: int, image: np.ndarray, next_image: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Store one transition's two images, and give their planes' numbers."""
        numbers = self._store(env, image), self._store(env, next_image)
        for number in chain(*numbers):
            self.last_use[number // self.block_size] = self.n_transitions
        self.n_transitions += 1
        filling = self.n_planes // self.block_size
        if self.n_transitions % 64 == 0 or len(self.blocks) < 64:
            for block, last_use in list(self.last_use.items()):
                if last_use < self.n_transitions - self.capacity and block != filling:
                    del self.blocks[block], self.last_use[block]
        first, second = np.array(numbers) % _NUMBER_RANGE
        return first, second

    def _store(self, env: int, image: np.ndarray) -> list[int]:
        # Old planes are not reused, or one that never changes would pin its whole block.
        oldest = self.n_planes - max(self.block_size, 4 * len(self.recent) * len(image))
        known = {
            self._plane(number).tobytes(): number
            for number in self.recent[env]
            if number >= oldest and number // self.block_size in self.blocks
        }
        numbers = []
        for plane in image:
            content = plane.tobytes()
            if content not in known:
                known[content] = self._append(plane)
            numbers.append(known[content])
        self.recent[env] = numbers
        return numbers

    def _append(self, plane: np.ndarray) -> int:
        block, offset = divmod(self.n_planes, self.block_size)
        if offset == 0:
            self.blocks[block] = _mapped_zeros((self.block_size, *plane.shape), self.layout.dtype)
        self.blocks[block][offset] = plane
        self.n_planes += 1
        return self.n_planes - 1

    def _plane(self, number: int) -> np.ndarray:
        return self.blocks[number // self.block_size][number % self.block_size]

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """The images whose planes have these `[..., channels]` numbers."""
        ages = (self.n_planes - 1 - numbers.astype(np.int64)) % _NUMBER_RANGE
        planes = [self._plane(self.n_planes - 1 - age) for age in ages.ravel().tolist()]
        return np.stack(planes).reshape(*numbers.shape[:-1], *self.layout.shape)

    def blank(self, numbers: np.ndarray) -> np.ndarray:
        """Zeros in the shape that `gather` would give."""
        return np.zeros((*numbers.shape[:-1], *self.layout.shape), self.layout.dtype)

    def snapshot(self) -> tuple[dict[str, Any], dict[int, np.ndarray]]:
        """All that may yet change, and apart from it the full blocks, which never will."""
        counters = {
            "n_planes": self.n_planes,
            "n_transitions": self.n_transitions,
            "recent": self.recent,
            "last_use": list(self.last_use.items()),
        }
        full, filling = dict(self.blocks), {}
        last, n_filled = divmod(self.n_planes, self.block_size)
        if last in full:
            filling[str(last)] = full.pop(last)[:n_filled]
        return {"counters": counters, "filling": filling}, full

    def restore(self, saved: Mapping[str, Any], full: Mapping[int, np.ndarray]) -> None:
        """The inverse of `snapshot`."""
        counters, self.blocks = saved["counters"], dict(full)
        self.n_planes, self.n_transitions = counters["n_planes"], counters["n_transitions"]
        self.recent, self.last_use = counters["recent"], dict(counters["last_use"])
        for number, planes in saved["filling"].items():
            missing = self.block_size - len(planes)
            self.blocks[int(number)] = np.pad(planes, [(0, missing), (0, 0), (0, 0)])


def _mapped_zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Zeros in pages of their own. On the heap, a lasting block strands freed space below it."""
    # Windows would count pages that are copied on writing twice against its memory.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=access)
    return np.frombuffer(pages, dtype).reshape(shape)


class Frames:
    """Swaps a batch's images for plane numbers on the way into replay, and back on the way out."""

    def __init__(self, layouts: Iterable[ImageLayout], n_envs: int, capacity: int) -> None:
        self.stores = [FrameStore(layout, n_envs, capacity) for layout in layouts]

    def put(self, batch: Batch, first_env: int = 0) -> Batch:
        """Store the images of a NumPy batch's valid rows, in the order that the buffer will."""
        numbers = []
        pairs = zip(batch.seen.observation.images, batch.next_seen.observation.images, strict=True)
        for store, (images, next_images) in zip(self.stores, pairs, strict=True):
            both = np.zeros((2, *images.shape[:3]), np.int32)
            for row, env in np.argwhere(batch.valid).tolist():
                pair = np.asarray(images[row, env]), np.asarray(next_images[row, env])
                both[:, row, env] = store.add(first_env + env, *pair)
            numbers.append(both)
        return replace(
            batch,
            seen=with_images(batch.seen, (now for now, _ in numbers)),
            next_seen=with_images(batch.next_seen, (after for _, after in numbers)),
        )

    def get(self, batch: Batch, read: Callable[..., np.ndarray] = FrameStore.gather) -> Batch:
        """A sampled batch with its images rebuilt."""

        def rebuilt(seen: Seen) -> Seen:
            pairs = zip(self.stores, seen.observation.images, strict=True)
            return with_images(seen, (read(store, np.asarray(planes)) for store, planes in pairs))

        return replace(
            batch,
            seen=rebuilt(batch.seen),
            next_seen=rebuilt(batch.next_seen),
            burn_in=batch.burn_in and self.get(batch.burn_in, read),
        )

    def snapshot(self) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
        """Each store's state, and all the full blocks by name, so that each is written once."""
        states = []
        blocks: dict[str, np.ndarray] = {}
        for image, store in enumerate(self.stores):
            state, full = store.snapshot()
            states.append(state)
            blocks |= {f"image{image}-{number}": block for number, block in full.items()}
        return states, blocks

    def restore(self, states: list[dict[str, Any]], blocks: Mapping[str, np.ndarray]) -> None:
        """The inverse of `snapshot`."""
        for image, (store, state) in enumerate(zip(self.stores, states, strict=True)):
            prefix = f"image{image}-"
            names = [name for name in blocks if name.startswith(prefix)]
            store.restore(state, {int(name.removeprefix(prefix)): blocks[name] for name in names})


def with_images(seen: Seen, images: Iterable[Any]) -> Seen:
    """`seen` with other images."""
    return replace(seen, observation=replace(seen.observation, images=tuple(images)))
