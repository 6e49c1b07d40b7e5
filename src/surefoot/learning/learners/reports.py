"""An update's statistics as one vector, which is cheap to bring back from the device."""

import math
from collections.abc import Iterator, Mapping, Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from surefoot.core.errors import InputError

COUNT = 0  # Where a report holds its number of updates.


class ReportLayout:
    """The order within a report: the number of updates it covers, the scalars, the vectors."""

    def __init__(self, scalars: Sequence[str] = ()) -> None:
        self.scalars = list(scalars)
        self.vectors: dict[str, int] = {}

    def pack(self, statistics: Mapping[str, ArrayLike]) -> Array:
        """The report of one update. The names are learned here, as the update is traced."""
        arrays = {name: jnp.asarray(statistics[name], jnp.float32) for name in sorted(statistics)}
        if "step" in arrays or "updates" in arrays:
            raise InputError("A statistic cannot be called 'step' or 'updates'. Rename it.")
        self.scalars = [name for name, array in arrays.items() if not array.ndim]
        self.vectors = {name: array.size for name, array in arrays.items() if array.ndim}
        ordered = (arrays[name].ravel() for name in (*self.scalars, *self.vectors))
        return jnp.concatenate([jnp.ones(1, jnp.float32), *ordered])

    def details(self, report: Sequence[float]) -> Iterator[str]:
        """A line for each position of the vectors that holds any number."""
        columns, start = {}, 1 + len(self.scalars)
        for name, size in self.vectors.items():
            columns[name], start = report[start : start + size], start + size
        for position in range(max(self.vectors.values(), default=0)):
            cells = [
                f"{name} {values[position]:.4g}"
                for name, values in columns.items()
                if position < len(values) and not math.isnan(values[position])
            ]
            if cells:
                yield f"trial {position}: {', '.join(cells)}"
