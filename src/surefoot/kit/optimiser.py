"""Gradient steps whose size is read from the run's clock."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit.freezing import on_frozen
from surefoot.kit.maths.arrays import PyTree, Scalar

if TYPE_CHECKING:  # It is imported as a step is traced, which a cached program never is.
    import optax

T = TypeVar("T")
Method = Literal["adam", "adamw", "muon", "rmsprop", "sgd"]
# A small network's step costs by the array, not by the number, so its arrays are joined.
_LARGEST_JOINED = 50_000
_RMSPROP_DECAY = 0.99
# Muon is for hidden layers. A thinner matrix reads the observation, or is a head.
_THINNEST_FOR_MUON = 16
_SIZE_OF_ADAMS_STEP = 0.2


class AdamState(NamedTuple):
    """Our own record of Optax's state, so that what is stored does not depend on Optax.

    Every method uses it, with None for a moment that it does not keep.
    """

    count: Array  # type: ignore[assignment]
    mu: PyTree
    nu: PyTree


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015) or another `method`, after an optional limit on the norm.

    Weight decay shrinks matrices only, and spares a frozen one, which no gradient reaches. `adamw`
    and `muon` apply it to the step (Loshchilov and Hutter, 2019); the others add it to the
    gradient, as an L2 penalty.
    """

    max_grad_norm: float | None = None
    """A longer gradient is scaled down to this length."""
    epsilon: float = 1e-8
    """Added to the root of the second moment, before dividing by it."""
    method: Method = "adam"
    """`adam`, `adamw`, `muon`, `rmsprop` or `sgd`."""
    weight_decay: float = 0.0
    """How strongly matrices are pulled toward 0."""
    momentum: float = 0.9
    """β₁, the decay of the gradient's running mean."""

    def init(self, model: PyTree) -> AdamState:
        """The optimiser's first state for `model`, which may be any tree of arrays."""
        parameters = eqx.filter(model, eqx.is_inexact_array)
        if self._joins(leaves := jax.tree.leaves(parameters)):
            size = sum(leaf.size for leaf in leaves)
            parameters = jax.ShapeDtypeStruct((size,), jnp.result_type(*leaves))
        shapes = AdamState(
            np.zeros((), np.int32),  # type: ignore[arg-type]
            None if self.method in ("rmsprop", "sgd") else parameters,
            None if self.method == "sgd" else parameters,
        )
        # It is all zeros, which NumPy makes without compiling anything.
        return jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    def step(
        self,
        model: T,
        gradient: T,
        state: AdamState,
        rate: Scalar,
        critic_rate: Scalar | None = None,
    ) -> tuple[T, AdamState]:
        """The model after one step of size `rate` down `gradient`, and the optimiser's next state.

        With `critic_rate`, `model.critic` steps by that instead.
        """
        import optax

        gradient = on_frozen(jnp.zeros_like, gradient)
        if self.max_grad_norm is not None:
            clip = self._joined(optax.clip_by_global_norm(self.max_grad_norm), gradient)
            gradient, _ = clip.update(gradient, optax.EmptyState())
        if self.method in ("adamw", "muon"):
            directions, state = self._directions(gradient, state)
            directions = self._with_decay(directions, model, gradient)
        else:
            directions, state = self._directions(self._with_decay(gradient, model, gradient), state)
        moves = jax.tree.map(lambda direction: -rate * direction, directions)
        if critic_rate is not None:
            critic_moves = jax.tree.map(lambda d: -critic_rate * d, directions.critic)
            moves = eqx.tree_at(lambda tree: tree.critic, moves, critic_moves)
        return eqx.apply_updates(model, moves), state

    def _directions(self, gradient: PyTree, state: AdamState) -> tuple[PyTree, AdamState]:
        import optax

        if self.method == "sgd":
            return gradient, state._replace(count=state.count + 1)
        if self.method == "rmsprop":
            rms = optax.scale_by_rms(_RMSPROP_DECAY, self.epsilon, eps_in_sqrt=False)
            before = optax.ScaleByRmsState(state.nu)
            directions, after = self._joined(rms, gradient).update(gradient, before)
            return directions, AdamState(state.count + 1, None, after.nu)
        adam = self._joined(optax.scale_by_adam(self.momentum, eps=self.epsilon), gradient)
        directions, after = adam.update(gradient, optax.ScaleByAdamState(**state._asdict()))
        if self.method == "muon":
            directions = jax.tree.map(_orthogonalised, directions, after.mu)
        return directions, AdamState(after.count, after.mu, after.nu)

    def _with_decay(self, directions: PyTree, model: PyTree, gradient: PyTree) -> PyTree:
        def add(direction: Array, weight: Array, slope: Array) -> Array:
            if weight.ndim < 2:
                return direction
            is_learned = jnp.abs(slope).sum() > 0
            return direction + jnp.where(is_learned, self.weight_decay, 0) * weight

        if not self.weight_decay:
            return directions
        return jax.tree.map(add, directions, eqx.filter(model, eqx.is_inexact_array), gradient)

    def _joins(self, model: PyTree) -> bool:
        size = sum(leaf.size for leaf in jax.tree.leaves(eqx.filter(model, eqx.is_inexact_array)))
        return size <= _LARGEST_JOINED and self.method != "muon"

    def _joined(
        self, transform: "optax.GradientTransformation", model: PyTree
    ) -> "optax.GradientTransformation":
        import optax

        return optax.flatten(transform) if self._joins(model) else transform


def _orthogonalised(adams_direction: Array, momentum: Array) -> Array:
    """Muon (Jordan et al., 2024), sized so that Adam's rates suit it (Liu et al., 2025)."""
    import optax

    matrix = momentum.reshape(-1, *momentum.shape[-1:])
    if momentum.ndim < 2 or min(matrix.shape) < _THINNEST_FOR_MUON:
        return adams_direction
    muon = optax.contrib.scale_by_muon(beta=0.0, nesterov=False)
    direction, _ = muon.update(matrix, muon.init(matrix))
    return _SIZE_OF_ADAMS_STEP * max(matrix.shape) ** 0.5 * direction.reshape(momentum.shape)


def soft_update(target: T, online: T, tau: Scalar) -> T:
    """Move a target network the share `tau` of the way to the online one."""

    def moved(old: Array, new: Array) -> Array:
        # In this form a frozen weight keeps its bits. Indices and flags have no way between.
        return old + tau * (new - old) if eqx.is_inexact_array(old) else new

    return jax.tree.map(moved, target, online)
