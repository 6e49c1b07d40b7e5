"""A list of layers, built from their settings with every shape checked."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
from jax import Array

from surefoot.errors import InputError
from surefoot.networks.layers.feedforward import Conv, Dense, Dropout, LayerNorm, Pool, filled, initial_weights
from surefoot.networks.layers.recurrent import Recurrent
from surefoot.networks.settings import Layer
from surefoot.spaces.arrays import Memory, Seen

SPATIAL = ("conv", "max_pool", "avg_pool")
_HIDDEN_GAIN = math.sqrt(2)


class Stack(eqx.Module):
    """Layers applied in turn to a time-major batch."""

    layers: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)  # The input's, then each output's.

    def __init__(
        self,
        plan: Sequence[tuple[int, Layer]],
        shape: tuple[int, ...],
        activation: str,
        name: str,
        key: Array,
        precision: str = "float32",
    ) -> None:
        """`plan` pairs each layer with its index in the whole network, for messages and names."""
        layers, shapes = [], [shape]
        for index, layer in plan:
            if layer.type != "flatten":
                shapes.append(_output_shape(layer, shapes[-1], index))
                layer_key = jax.random.fold_in(key, index)
                own = f"{name}_{index}"
                layers.append(_build(layer, shapes[-2], activation, own, layer_key, precision))
        self.layers, self.shapes = tuple(layers), tuple(shapes)

    @property
    def size(self) -> int:
        """How many numbers it gives for one row."""
        return math.prod(self.shapes[-1])

    def __call__(self, x: Array, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        """The outputs, and the state of each of its recurrent layers after each step."""
        memories = {}
        for layer in self.layers:
            if isinstance(layer, Recurrent):
                x, memories[layer.name] = layer(x, seen.first, memory[layer.name])
            elif isinstance(layer, Dropout):
                x = layer(x, seen.dropout_seed)
            else:
                x = layer(x)
        return x, memories


def _output_shape(layer: Layer, shape: tuple[int, ...], index: int) -> tuple[int, ...]:
    if layer.type not in SPATIAL:
        return (layer.size,) if layer.size else shape
    misfit = f"Layer {index} of the network ({layer.type}) does not fit its input of shape {shape}"
    if len(shape) != 3:
        raise InputError(
            f"{misfit}: it needs an image (height, width, channels). Put it before the dense "
            "and recurrent layers, and see env.channels if the observation is an image."
        )
    kernel, stride = _window(layer)
    reach = 1 if layer.padding == "same" else kernel
    if min(shape[:2]) < reach:
        raise InputError(
            f"{misfit}: its window is ({kernel}, {kernel}). Use a smaller kernel, "
            "'padding: same', larger images, or 'cnn: tiny'."
        )
    return (*((side - reach) // stride + 1 for side in shape[:2]), layer.size or shape[2])


def _window(layer: Layer) -> tuple[int, int]:
    kernel = layer.kernel or 1
    return kernel, layer.stride or (1 if layer.type == "conv" else kernel)


def _build(
    layer: Layer, shape: tuple[int, ...], activation: str, name: str, key: Array, precision: str
) -> Any:
    inputs, size = shape[-1], layer.size or 0
    kernel, stride = _window(layer)
    gain = layer.init_scale or _HIDDEN_GAIN
    match layer.type:
        case "dense":
            return Dense(inputs, size, key, gain, layer.activation or activation, precision)
        case "conv":
            weight = initial_weights(key, kernel * kernel * inputs, size, gain)
            weight = weight.reshape(kernel, kernel, inputs, size)
            pads, activation = layer.padding == "same", layer.activation or "relu"
            return Conv(weight, filled(size), stride, pads, activation, precision)
        case "max_pool" | "avg_pool":
            return Pool(kernel, stride, takes_max=layer.type == "max_pool")
        case "layer_norm":
            return LayerNorm(filled(inputs, 1), filled(inputs), layer.activation or "none")
        case "dropout":
            return Dropout(layer.rate or 0.0, salt=zlib.crc32(name.encode()) >> 1)
    return Recurrent(layer.type, inputs, size, key, layer.init_scale or 1.0, name, precision)
