"""Changing the rewards that an algorithm learns from, so that no algorithm has to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from jax import Array

from surefoot.kit import Batch, Clock

if TYPE_CHECKING:
    from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights


class Moment(NamedTuple):
    """What a shaping may know of the update that it comes before."""

    raw: Batch  # Before the normaliser.
    reward_unit: Any
    gamma: Any
    clock: Clock
    key: Array
    states: Mapping[str, Any]  # Every shaping's, by its name.


class Guidance(NamedTuple):
    """What steers a run's algorithm, and the keys of `info` that its batches carry for that."""

    shapings: tuple["Shaping", ...] = ()
    signals: tuple[str, ...] = ()


class Shaping(ABC):
    """Hashable settings and pure functions. Its state is checkpointed under its `name`."""

    name: ClassVar[str]

    @abstractmethod
    def init(self, bound: "BoundAlgorithm", weights: "Weights", n_envs: int, key: Array) -> Any:
        """Its first state, beside a policy that starts with these weights."""

    def take_in(
        self, state: Any, batch: Batch, first_env: Any, gamma: Any, clock: Clock
    ) -> tuple[Any, Batch]:
        """See each fresh segment once, in order of time, before it is learned from or stored."""
        return state, batch

    @abstractmethod
    def shape(
        self, bound: "BoundAlgorithm", state: Any, batch: Batch, moment: Moment
    ) -> tuple[Any, Batch, dict[str, Array]]:
        """Its next state, the batch with its new rewards, and statistics."""
