"""Small networks, several of which are fitted at once, and then called in NumPy."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

Layers = list[tuple[Any, Any]]
"""Each layer's weights `[members, inputs, outputs]` and biases `[members, 1, outputs]`."""
Loss = Callable[[Array, Array], Array]
_WIDTH, _BATCH, _RATE = 64, 128, 1e-2
_MOST_STEPS, _MOST_EPOCHS = 2000, 60


def predict(layers: Layers, inputs: Any, xp: ModuleType = np) -> Any:
    """`[members, N, outputs]`, from inputs that each member has for itself, or that all share."""
    for weights, biases in layers[:-1]:
        inputs = xp.maximum(inputs @ weights + biases, 0)
    return inputs @ layers[-1][0] + layers[-1][1]


def fit(
    loss: Loss,
    inputs: np.ndarray,
    targets: np.ndarray,
    n_outputs: int,
    rows: list[np.ndarray],
    random: np.random.Generator,
) -> Layers:
    """A member for each set of `rows`. `loss` takes outputs and targets, and gives a mean."""
    n_steps = min(_MOST_STEPS, 100 + _MOST_EPOCHS * len(rows[0]) // _BATCH)
    batches = np.stack([random.choice(own, (n_steps, _BATCH)) for own in rows], 1)
    layers = []
    for n_in, n_out in pairwise([inputs.shape[1], _WIDTH, _WIDTH, n_outputs]):
        weights = random.normal(0, n_in**-0.5, (len(rows), n_in, n_out)).astype(np.float32)
        layers.append((weights, np.zeros((len(rows), 1, n_out), np.float32)))
    return jax.device_get(_descend(loss, layers, inputs, targets, batches.astype(np.int32)))


@partial(jax.jit, static_argnums=0)
def _descend(loss: Loss, layers: Layers, inputs: Array, targets: Array, batches: Array) -> Layers:
    optimiser = optax.adamw(optax.cosine_decay_schedule(_RATE, len(batches)), weight_decay=0.03)

    def batch_loss(layers: Layers, rows: Array) -> Array:
        return loss(predict(layers, inputs[rows], jnp), targets[rows])

    def step(carried: tuple[Layers, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
        layers, state = carried
        gradient = jax.grad(batch_loss)(layers, rows)
        updates, state = optimiser.update(gradient, state, layers)
        return (optax.apply_updates(layers, updates), state), None

    return jax.lax.scan(step, (layers, optimiser.init(layers)), batches)[0][0]
