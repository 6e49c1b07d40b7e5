"""Gradient steps whose size is read from the run's clock."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
import optax

T = TypeVar("T")
# A small network's step costs by the array, not by the number, so its arrays are joined.
_LARGEST_JOINED = 50_000


class AdamState(NamedTuple):
    """Our own record of Optax's state, so that what is stored does not depend on Optax."""

    count: Any
    mu: Any
    nu: Any


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015), after an optional limit on the gradient's norm."""

    max_grad_norm: float | None = None
    epsilon: float = 1e-8

    def init(self, model: Any) -> Any:
        """The optimiser's state for `model`."""
        parameters = eqx.filter(model, eqx.is_inexact_array)
        # It is all zeros, which NumPy makes without compiling anything.
        _, adam = jax.eval_shape(self._transform(parameters).init, parameters)
        shapes = AdamState(adam.count, adam.mu, adam.nu)
        return jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    def step(
        self, model: T, gradient: T, state: Any, rate: Any, critic_rate: Any = None
    ) -> tuple[T, Any]:
        """Descend by `rate`; with `critic_rate`, `model.critic` descends by that instead."""
        chained = optax.EmptyState(), optax.ScaleByAdamState(**state._asdict())
        directions, (_, adam) = self._transform(gradient).update(gradient, chained)
        moves = jax.tree.map(lambda direction: -rate * direction, directions)
        if critic_rate is not None:
            critic_moves = jax.tree.map(lambda d: -critic_rate * d, directions.critic)
            moves = eqx.tree_at(lambda tree: tree.critic, moves, critic_moves)
        return eqx.apply_updates(model, moves), AdamState(adam.count, adam.mu, adam.nu)

    def _transform(self, parameters: Any) -> Any:
        limit = self.max_grad_norm
        clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
        transform = optax.chain(clip, optax.scale_by_adam(eps=self.epsilon))
        is_small = sum(leaf.size for leaf in jax.tree.leaves(parameters)) <= _LARGEST_JOINED
        return optax.flatten(transform) if is_small else transform


def soft_update(target: T, online: T, tau: Any) -> T:
    """Move a target network the share `tau` of the way to the online one."""
    return optax.incremental_update(online, target, tau)
