"""LSTM and GRU layers over time-major sequences."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit.networks.layers.feedforward import affine, initial_weights
from surefoot.kit.networks.layers.products import product


class Recurrent(eqx.Module):
    """An LSTM (Hochreiter and Schmidhuber, 1997) or a GRU (Cho et al., 2014)."""

    input_weight: Array
    state_weight: Array
    bias: Array
    is_lstm: bool = eqx.field(static=True)
    name: str = eqx.field(static=True)  # Its entry in the policy's memory.
    precision: str = eqx.field(static=True)

    def __init__(
        self, kind: str, inputs: int, size: int, key: Array, scale: float, name: str, precision: str
    ) -> None:
        self.is_lstm, self.name, self.precision = kind == "lstm", name, precision
        gates = 4 if self.is_lstm else 3
        input_key, state_key = jax.random.split(key)
        # The gain makes each gate's share of the matrix about orthogonal.
        self.input_weight = initial_weights(input_key, inputs, gates * size, scale * gates**0.5)
        self.state_weight = initial_weights(state_key, size, gates * size, scale * gates**0.5)
        # The first gate keeps the old state: start it open, so that memories last.
        self.bias = jax.device_put((np.arange(gates * size) < size).astype(np.float32))

    @property
    def memory_size(self) -> int:
        """An LSTM's state is its output and then its cell; a GRU's is its output."""
        return len(self.state_weight) * (2 if self.is_lstm else 1)

    def __call__(self, x: Array, first: Array, state: Array) -> tuple[Array, Array]:
        """The outputs for `[T, B, inputs]`, and the state after each step."""

        def step(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            driven, starts = row
            state = jnp.where(starts[:, None], 0, state)
            state = self._lstm(driven, state) if self.is_lstm else self._gru(driven, state)
            return state, state

        driven = affine(x, self.input_weight, self.bias, self.precision)
        if len(x) == 1:
            state, _ = step(state, (driven[0], first[0]))
            states = state[None]
        else:
            _, states = jax.lax.scan(step, state, (driven, first))
        return states[..., : len(self.state_weight)], states

    def _recalled(self, output: Array) -> Array:
        return product(output, self.state_weight, self.precision)

    def _lstm(self, driven: Array, state: Array) -> Array:
        output, cell = jnp.split(state, 2, axis=-1)
        keep, write, show, candidate = jnp.split(driven + self._recalled(output), 4, axis=-1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        return jnp.concatenate([jax.nn.sigmoid(show) * jnp.tanh(cell), cell], axis=-1)

    def _gru(self, driven: Array, state: Array) -> Array:
        keep, reset, candidate = jnp.split(driven, 3, axis=-1)
        past_keep, past_reset, past_candidate = jnp.split(self._recalled(state), 3, axis=-1)
        keep = jax.nn.sigmoid(keep + past_keep)
        candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + past_reset) * past_candidate)
        return keep * state + (1 - keep) * candidate
