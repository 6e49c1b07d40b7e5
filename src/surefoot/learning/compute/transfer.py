"""Getting small arrays into and out of a compiled call, which can cost more than the call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.kit.maths.arrays import PyTree
from surefoot.native.function import Port
from surefoot.native.lowering.machine import aligned_zeros

_MOST_BYTES_IF_SMALL = 2**18
_LARGEST_JOINED = 20_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parcel:
    """A call's arguments with the small ones as one array, so that one copy sends them to a GPU.

    The compiled function unpacks it as it would a list.
    """

    data: np.ndarray  # The bytes of the small ones.
    large: list[np.ndarray]
    ports: tuple[Port | None, ...] = field(metadata={"static": True})  # None for a large one.

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Parcel":
        """Pack them, on the host."""
        data = b"".join(x.tobytes() for x in arrays if _is_small(x))
        ports = tuple((x.shape, x.dtype) if _is_small(x) else None for x in arrays)
        return cls(np.frombuffer(data, np.uint8), [x for x in arrays if not _is_small(x)], ports)

    def __iter__(self) -> Iterator[np.ndarray]:
        large, end = iter(self.large), 0
        for port in self.ports:
            if port is None:
                yield next(large)
            else:
                shape, dtype = port
                start, end = end, end + math.prod(shape) * dtype.itemsize
                yield self.data[start:end].view(dtype).reshape(shape)


def _is_small(array: np.ndarray) -> bool:
    return array.nbytes <= _MOST_BYTES_IF_SMALL


class HostTransfer:
    """Passes NumPy arguments to a compiled call, and fetches its results.

    On the CPU they go through memory that NumPy and JAX share: 1 µs each, not 14. JAX takes its
    arrays to be constant, so fetch a call's result before sending again.
    """

    def __init__(self, may_share: bool) -> None:
        self._may_share = may_share
        self._slots: dict[int, Any] = {}  # NumPy's view of some memory, and JAX's.

    def send(self, arrays: Sequence[np.ndarray]) -> list[Any] | Parcel:
        """Arguments that hold the values of `arrays`."""
        if not self._may_share:
            return Parcel.of(arrays)
        arguments = []
        for position, array in enumerate(arrays):
            if array.size and _is_small(array):
                host, shared = self._slots.get(position, (None, None))
                if host is None or host.shape != array.shape:
                    host, shared = self._slots[position] = _shared_like(array)
                host[...], array = array, shared
            arguments.append(array)
        return arguments

    def fetch(self, result: jax.Array) -> np.ndarray:
        """Wait for a result, and give a view of it. The buffer protocol is the quickest way."""
        return np.asarray(memoryview(result) if self._may_share else result)


def _shared_like(array: np.ndarray) -> tuple[np.ndarray, jax.Array | np.ndarray]:
    """A NumPy array, and the same memory as a JAX array; or itself again, if JAX made a copy."""
    host = aligned_zeros(array.shape, array.dtype)  # XLA reads no other memory in place.
    device = jax.device_put(host, may_alias=True).block_until_ready()
    return host, device if device.unsafe_buffer_pointer() == host.ctypes.data else host


class Bundle:
    """A tree's small arrays joined into one for each dtype, and its large ones as they are.

    Each array that a compiled call takes or gives costs several microseconds, whatever its size.
    Native code has no such cost, so for it nothing is joined.
    """

    def __init__(self, shapes: PyTree, joins: bool = True) -> None:
        self._shapes, self.joins = jax.tree.leaves(shapes), joins
        self._structure: Any = jax.tree.structure(shapes)
        by_dtype: dict[np.dtype, list[int]] = {}
        self.groups: list[list[int]] = []  # The leaves in each array, by their places.
        for index, leaf in enumerate(self._shapes):
            if not joins or leaf.size > _LARGEST_JOINED or not isinstance(leaf.dtype, np.dtype):
                self.groups.append([index])
            elif leaf.dtype in by_dtype:
                by_dtype[leaf.dtype].append(index)
            else:
                by_dtype[leaf.dtype] = [index]
                self.groups.append(by_dtype[leaf.dtype])

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def ports(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and the type of each bundled array."""
        groups = ([self._shapes[index] for index in group] for group in self.groups)
        return [
            ((first.size + sum(x.size for x in rest),) if rest else first.shape, first.dtype)
            for first, *rest in groups
        ]

    def join(self, tree: PyTree, xp: ModuleType = jnp) -> list[Any]:
        """The bundled form of a tree."""
        leaves = self._structure.flatten_up_to(tree)
        return [
            xp.concatenate([xp.ravel(leaves[i]) for i in group])
            if len(group) > 1
            else leaves[group[0]]
            for group in self.groups
        ]

    def split(self, arrays: list[Any]) -> PyTree:
        """The inverse of `join`, for JAX or NumPy arrays."""
        leaves: list[Any] = [None] * len(self._shapes)
        for group, array in zip(self.groups, arrays, strict=True):
            start = 0
            for index in group:
                like = self._shapes[index]
                part = (
                    array[start : start + like.size].reshape(like.shape)
                    if len(group) > 1
                    else array
                )
                leaves[index], start = part, start + like.size
        return self._structure.unflatten(leaves)

    def to_device(self, tree: PyTree) -> list[Any]:
        """`join` on the host, which compiles nothing, with the result on the device."""
        return jax.device_put(self.join(tree, np)) if self.joins else self.join(tree)

    def to_host(self, arrays: list[Any]) -> PyTree:
        """`split` on the host. An array that was not joined stays where it is, until it is read."""
        pairs = zip(self.groups, arrays, strict=True)
        return self.split([np.asarray(x) if len(group) > 1 else x for group, x in pairs])
