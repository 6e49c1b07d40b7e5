"""Arrays in code under construction.

Slicing or transposing one only changes its strides, and arithmetic only builds a formula. A loop is
written when the numbers have to lie in memory, so a chain of operations becomes one loop.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from surefoot.native.lowering.code import Buffer, Code, Index, Number

Shape = tuple[int, ...]
# Threads share a loop by its work. Reading and writing an entry is like so many multiplications.
WORK_OF_AN_ENTRY = 32
_FEWEST_SHARED_TURNS = 16


@dataclass(frozen=True)
class View:
    """Numbers in a buffer. Strides count numbers, not bytes."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Index = 0

    @classmethod
    def whole(cls, buffer: Buffer, shape: Sequence[int]) -> "View":
        """A buffer's numbers in row-major order."""
        strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, tuple(shape), tuple(strides))

    @property
    def dtype(self) -> np.dtype:
        """The type of its numbers."""
        return self.buffer.dtype

    def place(self, indices: Sequence[Index]) -> Index:
        """Where an entry lies in the buffer."""
        fixed, moving = 0, []
        for index, stride in zip((self.offset, *indices), (1, *self.strides), strict=True):
            if not isinstance(index, Number):
                fixed += int(index) * stride
            elif stride:
                moving.append(index if stride == 1 else index * stride)
        first, *rest = [*moving, fixed] if fixed or not moving else moving
        return sum(rest, first)


@dataclass(frozen=True)
class Formula:
    """An array that is not in memory: each entry is `function` of the operands' same entry."""

    function: Callable[..., Number]
    operands: tuple["View | Formula", ...]
    shape: Shape
    dtype: np.dtype


Array = View | Formula
A = TypeVar("A", bound=Array)


def views_in(array: Array) -> Iterator[View]:
    """All the memory that an array is computed from."""
    if isinstance(array, View):
        yield array
    else:
        for operand in array.operands:
            yield from views_in(operand)


def depth(array: Array) -> int:
    """The most operations that lie between the array and memory."""
    return 0 if isinstance(array, View) else 1 + max(map(depth, array.operands), default=0)


def restrided(array: A, shape: Sequence[int], locate: Callable[[View], Any]) -> A:
    """The array in another layout. `locate` gives each of its views a new offset and strides."""
    shape = tuple(map(int, shape))
    if isinstance(array, View):
        offset, strides = locate(array)
        return replace(array, shape=shape, strides=tuple(map(int, strides)), offset=offset)
    operands = tuple(restrided(operand, shape, locate) for operand in array.operands)
    return replace(array, operands=operands, shape=shape)


def transposed(array: A, order: Sequence[int]) -> A:
    """The array with its axes in another order."""
    shape = [array.shape[axis] for axis in order]
    return restrided(array, shape, lambda view: (view.offset, [view.strides[a] for a in order]))


def flipped(array: A) -> A:
    """Each of its matrices transposed."""
    return transposed(array, [*range(len(array.shape) - 2), -1, -2])


def sliced(
    array: A, starts: Sequence[Index], shape: Sequence[int], steps: Sequence[int] | None = None
) -> A:
    """A block of the array."""

    def locate(view: View) -> Any:
        return view.place(starts), np.multiply(view.strides, steps or 1)

    return restrided(array, shape, locate)


def along(array: A, axis: int, start: Index, length: int) -> A:
    """A range along one axis."""
    starts, shape = [0] * len(array.shape), list(array.shape)
    starts[axis], shape[axis] = start, length
    return sliced(array, starts, shape)


def row(code: Code, array: Array, index: Index) -> Any:
    """One entry of the first axis."""
    return reshaped(code, along(array, 0, index, 1), array.shape[1:])


def flat_rows(view: View, n_axes: int, first: Index, count: int) -> list[View]:
    """Some rows, where the first `n_axes` axes together number the rows."""
    sizes, (strides,) = _merged_axes([replace(view, shape=view.shape[:n_axes])])
    starts = View(view.buffer, tuple(sizes), tuple(strides), view.offset)
    offsets = (starts.place(_unravelled(first + n, sizes)) for n in range(count))
    return [View(view.buffer, view.shape[n_axes:], view.strides[n_axes:], at) for at in offsets]


def _unravelled(number: Index, shape: Sequence[int]) -> list[Index]:
    """The indices of the entry that has this number, in row-major order."""
    later: list[Index] = []
    for size in reversed(shape[1:]):
        number, later = number // size, [number % size, *later]
    return [number, *later] if shape else []


def broadcast(code: Code, array: Array, shape: Shape, axes: Sequence[int] | None = None) -> Array:
    """The array repeated to fill `shape`, with its own axes at `axes`; by default, the last."""
    if math.prod(array.shape) < math.prod(shape) and any(views_in(array)):
        array = stored(code, array)  # Or each entry would be computed many times.
    axes = range(len(shape) - len(array.shape), len(shape)) if axes is None else axes

    def locate(view: View) -> Any:
        own = {a: s for a, s, size in zip(axes, view.strides, view.shape, strict=True) if size > 1}
        return view.offset, [own.get(axis, 0) for axis in range(len(shape))]

    return restrided(array, shape, locate)


@overload
def reshaped(code: Code, array: View, shape: Sequence[int]) -> View: ...
@overload
def reshaped(code: Code, array: Array, shape: Sequence[int]) -> Array: ...
def reshaped(code: Code, array: Array, shape: Sequence[int]) -> Array:
    """The same entries in another shape. They are copied only if strides cannot express that."""
    if any(_strides_for(view, shape) is None for view in views_in(array)):
        array = copied(code, array)
    return restrided(array, shape, lambda view: (view.offset, _strides_for(view, shape)))


def _strides_for(view: View, shape: Sequence[int]) -> list[int] | None:
    if 0 in shape:
        return [0] * len(shape)
    sizes, (steps,) = _merged_axes([view])
    runs, strides, left, step = list(zip(sizes, steps, strict=True))[::-1], [], 1, 0
    for size in shape:
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        left //= size
        strides.append(left * step)
    return strides


def merged_shape(*values: Array) -> list[int]:
    """The fewest axes into which arrays of one shape can all be reshaped without a copy."""
    sizes, _ = _merged_axes([view for value in values for view in views_in(value)])
    return sizes or [1]


def _merged_axes(views: Sequence[View]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that run through the entries of all the views, and each view's strides."""
    sizes, strides = list[int](), [list[int]() for _ in views]
    for axis, size in enumerate(views[0].shape):
        if size == 1:
            continue
        pairs = list(zip(strides, (view.strides[axis] for view in views), strict=True))
        follows_on = bool(sizes) and all(own[-1] == size * stride for own, stride in pairs)
        sizes.append(size * (sizes.pop() if follows_on else 1))
        for own, stride in pairs:
            own[len(sizes) - 1 :] = [stride]
    return sizes, strides


def entry(code: Code, array: Array, indices: Sequence[Index], lanes: int = 1) -> Number:
    """One entry, or `lanes` along the last axis, whose strides must then be 0 or 1."""
    if isinstance(array, Formula):
        return array.function(*(entry(code, part, indices, lanes) for part in array.operands))
    return code.load(
        array.buffer, array.place(indices), lanes if lanes > 1 and array.strides[-1] else 1
    )


def in_order(array: Array) -> bool:
    """Whether `entry` can give several lanes of it."""
    return all(view.strides[-1] in (0, 1) for view in views_in(array))


def loops(code: Code, shape: Sequence[int], work: int = 0) -> Iterator[tuple[Index, ...]]:
    """Nested loops over every entry of `shape`. For `work`, see `Code.loop`."""
    if not shape:
        yield ()
        return
    n_axes = 1  # Of the outermost loop.
    while code.shares(work) and shape[n_axes:] and math.prod(shape[:n_axes]) < _FEWEST_SHARED_TURNS:
        n_axes += 1
    for number in code.loop(math.prod(shape[:n_axes]), work):
        outer = _unravelled(number, shape[:n_axes])
        for inner in loops(code, shape[n_axes:]):
            yield *outer, *inner


def assign(code: Code, target: Any, array: Array) -> None:
    """Write the loop that puts an array's entries into a view of the same shape."""
    if 0 in target.shape:
        return
    shape, work = merged_shape(target, array), WORK_OF_AN_ENTRY * math.prod(target.shape)
    target, array = reshaped(code, target, shape), reshaped(code, array, shape)
    if _is_transposition(code, target, array):
        _transpose_blocks(code, target, array, work)
        return
    width = code.lanes if target.strides[-1] == 1 and in_order(array) else 1
    for outer in loops(code, shape[:-1], work):
        for start, lanes in code.tiles(shape[-1], width, work):
            indices = (*outer, start)
            code.store(
                target.buffer, target.place(indices), entry(code, array, indices, lanes), lanes
            )


def _is_transposition(code: Code, target: View, array: Array) -> bool:
    if len(array.shape) < 2 or code.lanes == 1:
        return False
    height, width = array.shape[-2:]
    # Short rows, such as a pixel's planes, are written several at a time.
    fills_vectors = width >= code.lanes or (code.lanes % width == 0 and target.strides[-2] == width)
    runs_down = {view.strides[-2] for view in views_in(array)} - {0} == {1}
    is_across = runs_down and target.strides[-1] == 1 and not in_order(array)
    return is_across and fills_vectors and height >= code.lanes


def _transpose_blocks(code: Code, target: View, source: Array, work: int) -> None:
    """The last block of a row or a column may overlap the one before it."""
    lanes, (*matrices, height, width) = code.lanes, target.shape
    side, source = min(lanes, width), flipped(source)
    counts = [math.ceil(height / lanes), math.ceil(width / side)]
    for *outer, down, across in loops(code, [*matrices, *counts], work):
        top = code.index(down * lanes).at_most(height - lanes)
        left = code.index(across * side).at_most(width - side)
        columns = [entry(code, source, (*outer, left + n, top), lanes) for n in range(side)]
        for n, vector in enumerate(_interleaved(code, columns)):
            place = target.place((*outer, top + n * lanes // side, left))
            code.store(target.buffer, place, vector, lanes)


def _interleaved(code: Code, vectors: list[Number]) -> list[Number]:
    """The first lane of each vector, then the second of each, and so on.

    Interleaving the first half of them with the second, once for each bit of an index, does it.
    """
    lanes, half = code.lanes, len(vectors) // 2
    by_turns = [place for lane in range(lanes) for place in (lane, lane + lanes)]
    for _ in range(half.bit_length()):
        pairs, parts = (
            zip(vectors[:half], vectors[half:], strict=True),
            (by_turns[:lanes], by_turns[lanes:]),
        )
        vectors = [code.pick(pair, places) for pair in pairs for places in parts]
    return vectors


def fill(code: Code, target: View, value: float) -> None:
    """Set every entry."""
    assign(code, target, broadcast(code, constant(code, value, target.dtype), target.shape))


def assign_all(code: Code, targets: Sequence[View], results: Sequence[Array]) -> None:
    """Assign as if at once: a result may be computed from any of the targets."""
    changes = [pair for pair in zip(targets, results, strict=True) if not same_memory(*pair)]
    overwritten = {target.buffer for target, _ in changes}
    safe = [
        copied(code, result)
        if any(v.buffer in overwritten and not same_memory(target, v) for v in views_in(result))
        else result
        for target, result in changes
    ]
    for (target, _), result in zip(changes, safe, strict=True):
        assign(code, target, result)


def same_memory(view: View, array: Array) -> bool:
    """Whether each entry of the array is the view's, where it lies."""
    if not isinstance(array, View) or (array.buffer, array.offset) != (view.buffer, view.offset):
        return False
    _, (own, theirs) = _merged_axes([view, array])
    return own == theirs


def empty(code: Code, shape: Sequence[int], dtype: np.dtype) -> View:
    """New memory."""
    return View.whole(code.scratch(max(math.prod(shape), 1), dtype), shape)


def copied(code: Code, array: Array) -> View:
    """The array in new memory, in row-major order."""
    target = empty(code, array.shape, array.dtype)
    assign(code, target, array)
    return target


def stored(code: Code, array: Array) -> View:
    """The array in memory, wherever that is."""
    return array if isinstance(array, View) else copied(code, array)


def constant(code: Code, values: ArrayLike, dtype: DTypeLike) -> Array:
    """Fixed numbers."""
    array = np.asarray(values, dtype)
    if array.size > 1:
        return View.whole(code.table(array.ravel()), array.shape)
    value = array.item() if array.size else 0
    return Formula(lambda: code.constant(value, array.dtype), (), array.shape, array.dtype)


def elementwise(
    code: Code, function: Callable[..., Number], shape: Shape, dtype: DTypeLike, *operands: Array
) -> Formula:
    """`function` of each entry of the operands, which are broadcast to `shape`."""
    spread = tuple(x if x.shape == shape else broadcast(code, x, shape) for x in operands)
    return Formula(function, spread, shape, np.dtype(dtype))
