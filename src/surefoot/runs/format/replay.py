"""Format 3 took a recurrent policy's memory out of replay's rows, and keeps it for only some."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from surefoot.envs.spaces.pair import Spaces

Tree = dict[str, Any]
_WIDEST_PACKED, _WIDEST_SPACING, _ROWS_AT_ONCE = 128, 8, 4096


def set_memories_apart(tree: Tree, loop: Tree) -> None:
    """Change the `loop` of a checkpoint or an agent in place."""
    state = loop.get("state") or {}
    gates = [
        array
        for name, array in state.items()
        if name.startswith("algorithm.policy.") and name.endswith(".state_weight")
    ]
    if not (gates and "replay.count" in state and state["replay.count"].size):
        return
    n_arrays = sum(name.startswith("replay.rows.") for name in state)
    words, *bulky = (state.pop(f"replay.rows.{number}") for number in range(n_arrays))
    settings, spaces = tree["settings"] or {}, Spaces.from_data(tree["spaces"])
    spacing = min(settings.get("network", {}).get("sequence_length", 16) // 2, _WIDEST_SPACING)
    if memory := _memory_in_play(loop):
        starts = _starts(state["replay.links.previous"], int(state["replay.count"]), spacing)
    else:  # Nothing tells the memories' order. Those of logged steps are zeros, and so are these.
        memory, starts = _memory_of(gates, settings, spaces), np.zeros(0, int)

    # A row's memory came straight after what was seen.
    seen = _seen(spaces, has_frame_numbers="play" not in loop)
    first_word = column = sum(leaf.size for leaf in seen if _is_packed(leaf))
    first_bulky = sum(not _is_packed(leaf) for leaf in seen)
    start_words, vectors, others = _taken(words, starts), [], []
    for leaf in memory:
        if _is_packed(leaf):
            vectors.append(start_words[:, column : column + leaf.size])
            column += leaf.size
        elif _is_packed(leaf, widest=math.inf):
            vectors.append(_taken(bulky.pop(first_bulky), starts).view(np.int32))
        else:
            others.append(_taken(bulky.pop(first_bulky), starts))
    kept = [np.delete(piece, slice(first_word, column), 1) for piece in _pieces(words)]

    places = np.full(len(state["replay.links.previous"]), -1, np.int32)
    places[starts] = np.arange(len(starts))
    for number, array in enumerate([np.concatenate(kept), *bulky]):
        state[f"replay.rows.{number}"] = array
    for number, array in enumerate([np.concatenate(vectors, 1), *others]):
        state[f"replay.memories.rows.{number}"] = array
    state["replay.memories.count"] = np.array(len(starts), np.int32)
    state["replay.memories.places"] = places
    state["replay.memories.steps"] = np.zeros(len(state["replay.links.newest"]) + 1, np.int32)


def _is_packed(leaf: np.ndarray, widest: float = _WIDEST_PACKED) -> bool:
    return leaf.ndim <= 1 and leaf.size <= widest and (leaf.itemsize == 4 or leaf.dtype == bool)


def _seen(spaces: Spaces, has_frame_numbers: bool) -> list[np.ndarray]:
    seen = spaces.blank_seen()
    own = seen.observation
    images = [np.zeros(len(x), np.int32) if has_frame_numbers else x for x in own.images]
    return [*map(np.asarray, (own.reals, own.symbols, *images, seen.mask, seen.first))]


def _memory_in_play(loop: Tree) -> list[np.ndarray]:
    """One env's memory, from whatever was collecting. Empty if nothing was."""
    memory = {name: x for name, x in loop.get("play", {}).items() if name.startswith("memory.")}
    for holder in (loop, *loop.get("crew", {}).get("states", ())):
        if holder and "collector" in holder:
            memory = holder["collector"]["memory"]
    return [np.asarray(memory[name][0]) for name in sorted(memory)]


def _memory_of(gates: list[np.ndarray], settings: Tree, spaces: Spaces) -> list[np.ndarray]:
    """A blank memory: each layer's, an LSTM's being twice a GRU's, and any lasting noise."""
    sizes = [len(x) * (2 if x.shape[1] == 4 * len(x) else 1) for x in gates]
    algorithm = settings.get("algorithm", {})
    if algorithm.get("noise_steps", 1) > 1:
        sizes.append(spaces.action.n_reals)
    if algorithm.get("noise") == "ornstein-uhlenbeck":
        sizes.append(spaces.action.n_reals)
    return [np.zeros(size, np.float32) for size in sizes]


def _starts(previous: np.ndarray, count: int, spacing: int) -> np.ndarray:
    """The slots of every `spacing`-th step of each env, oldest first."""
    capacity, before = len(previous), previous.tolist()
    lengths: dict[int, int] = {}  # Of each env's steps so far, by the number of its newest.
    starts = []
    for number in range(max(count - capacity, 0), count):
        lengths[number] = lengths.pop(before[number % capacity], 0) + 1
        if lengths[number] % spacing == 0:
            starts.append(number % capacity)
    return np.array(starts, int)


def _pieces(rows: Any) -> Iterator[np.ndarray]:
    """Large rows are still in their file, and may not fit in memory."""
    return (
        rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows) or 1, _ROWS_AT_ONCE)
    )


def _taken(rows: Any, slots: np.ndarray) -> np.ndarray:
    taken = np.zeros((len(slots), *rows.shape[1:]), rows.dtype)
    for number, piece in enumerate(_pieces(rows)):
        is_here = slots // _ROWS_AT_ONCE == number
        taken[is_here] = piece[slots[is_here] % _ROWS_AT_ONCE]
    return taken
