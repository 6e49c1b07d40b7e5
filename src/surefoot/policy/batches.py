"""Acting on many observations at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import repeat
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.envs.spaces.writers import BadValueError
from surefoot.policy.serving import Served
from surefoot.rollout.runner import PolicyPlayer

if TYPE_CHECKING:
    from surefoot.policy.proposals import Proposer
    from surefoot.policy.resizing import PolicySizes

# A batch goes in parts of these widths, so that its size never causes a compile.
_NARROW, _WIDE = 8, 64


class BatchPlayer:
    """Acts on batches of any size. Each row has its own memory while the size stays the same."""

    def __init__(self, served: Served, sizes: Callable[[], "PolicySizes"], seed: int) -> None:
        self._served, self._sizes, self._seed = served, sizes, seed
        self._proposer = proposer_for(served)
        self._players: dict[tuple[int, int], PolicyPlayer] = {}
        self._size = 0

    def forget(self) -> None:
        """The next batch starts an episode in every row."""
        self._size = 0

    def _player(self, width: int, start: int, greedy: bool) -> PolicyPlayer:
        place = width, start if self._served.step(width, greedy).memory else 0
        if place not in self._players:
            player = self._served.player(width, greedy)
            for row in range(width):
                player.reseed(row, derive_seed(self._seed, "batch", *place, row))
            self._players[place] = player
        self._players[place].set_greedy(greedy)
        return self._players[place]

    def act(self, observations: Any, masks: Any, greedy: bool, first: Any, info: Any) -> Any:
        """The actions, stacked as a Gymnasium vector env takes them."""
        spaces = self._served.spaces
        rows = _rows(spaces.observation.space, observations)
        size = len(rows)
        masks, first = _each(masks, size, "masks"), _each(first, size, "first")
        first = [size != self._size or bool(own) for own in first]
        if proposer := self._proposer:
            each = zip(range(size), rows, _each(info, size, "info"), first, strict=True)
            rows = [proposer.propose(*row) for row in each]
        width = _NARROW if size <= 2 * _NARROW else _WIDE
        resized = None
        if size and self._served.traits.has_tables:
            resized = self._sizes().suiting([*zip(rows, masks, strict=True)])
        actions = []
        for start in range(0, size, width):
            usual, count = self._player(width, start, greedy), min(width, size - start)
            with resized.standing_in_for(usual) if resized else nullcontext(usual) as player:
                for row in range(start, start + count):
                    try:
                        player.show(row - start, None, rows[row], masks[row], first[row], False)
                    except BadValueError as error:
                        raise BadValueError(f"{error} (in row {row} of the batch).") from None
                actions += player.act()[:count]
        space = (resized.spaces if resized else spaces).action.space
        self._size = size
        stacked = create_empty_array(space, size)
        return concatenate(space, actions, stacked) if size else stacked


def proposer_for(served: Served) -> "Proposer | None":
    """The caller of a policy's rule, if the policy improves one."""
    if not served.spaces.has_proposal:
        return None
    from surefoot.policy.proposals import Proposer

    return Proposer(served.trained)


def each_info(info: Any) -> Any:
    """An info for each observation, from a list of them or from a vector env's info."""
    if not isinstance(info, Mapping):
        return info
    keys = [key for key in info if not (key.startswith("_") and key[1:] in info)]
    columns = {key: info[key] for key in keys}
    columns |= {key: each_info(x) or [] for key, x in columns.items() if isinstance(x, Mapping)}
    if not all(hasattr(column, "__len__") for column in columns.values()):
        raise InputError(
            "info needs an entry for each observation: a list, or a vector env's info."
        )
    rows: list[dict[str, Any]] = [{} for _ in range(max(map(len, columns.values()), default=0))]
    for key, column in columns.items():
        for row, value, is_given in zip(
            rows, column, info.get(f"_{key}", repeat(True)), strict=False
        ):
            if is_given:
                row[key] = value
    return rows or None


def _rows(space: gym.Space, batch: Any) -> Sequence[Any]:
    """Each observation of a list, or of a vector env's batch, whose leaves are stacked."""
    if isinstance(space, gym.spaces.Dict) and isinstance(batch, Mapping):
        keys = [key for key in space if key in batch]
        columns = _columns([space[key] for key in keys], [batch[key] for key in keys])
        return [dict(zip(keys, row, strict=True)) for row in columns]
    if isinstance(space, gym.spaces.Tuple) and isinstance(batch, tuple):
        return list(_columns(space.spaces, batch))
    if hasattr(batch, "shape"):
        batch = np.asarray(batch)
        if batch.ndim and (batch.dtype == object or batch.shape != space.shape):
            return list(batch)
    elif isinstance(batch, Sequence):
        return batch
    wanted = batch_space(space, 5).shape
    raise InputError(
        "act_batch takes a list of observations, or an array with one in each row"
        + (f", such as shape {wanted} for five" if wanted else "")
        + ". For a single one, use act."
    )


def _columns(parts: Sequence[gym.Space], batches: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    columns = [*map(_rows, parts, batches)]
    if len(parts) != len(batches) or len({*map(len, columns)}) != 1:
        raise InputError("A stacked batch needs each entry of the space, all equally long.")
    return zip(*columns, strict=True)


def _each(values: Any, size: int, name: str) -> Any:
    if values is None:
        return [None] * size
    if not hasattr(values, "__len__") or len(values) != size:
        raise InputError(f"{name} needs an entry for each of the {size:,} observations.")
    return np.asarray(values) if hasattr(values, "shape") else values
