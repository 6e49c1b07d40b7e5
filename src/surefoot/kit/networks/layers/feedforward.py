"""Feed-forward layers. Vectors are `[..., units]` and images `[..., height, width, channels]`."""

import math
from collections.abc import Callable
from functools import partial, reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.kit.maths.arrays import n_shards
from surefoot.kit.networks.layers.products import product


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Unlike JAX's, its slope is read from its result, so that its input need not be kept."""
    return jnp.maximum(x, 0)


_relu.defjvps(lambda change, result, _: jnp.where(result > 0, change, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": _relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "leaky_relu": jax.nn.leaky_relu,
    "sigmoid": jax.nn.sigmoid,
    "none": lambda x: x,
}
_LARGEST_FOR_GRAM_SCHMIDT = 500_000


def runs_on_cpu() -> bool:
    """Whether what is being traced will run on a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def initial_weights(key: Array, inputs: int, outputs: int, scale: float) -> Array:
    """An orthogonal matrix with gain `scale` (Saxe et al., 2014)."""
    # NumPy has finished long before XLA would have compiled a QR for this shape.
    make, words = partial(_orthogonal, inputs, outputs, scale), jax.random.key_data(key)
    if isinstance(key, jax.core.Tracer):
        result = jax.ShapeDtypeStruct((inputs, outputs), jnp.float32)
        return jax.pure_callback(make, result, words, vmap_method="sequential")
    return jax.device_put(make(words))


def _orthogonal(inputs: int, outputs: int, scale: float, words: Array) -> np.ndarray:
    draws = _normal(words, (max(inputs, outputs), min(inputs, outputs)))
    q = scale * _orthonormal(draws.astype(np.float64))
    return np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)


def normal_draws(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal numbers for initial weights. Unlike XLA's, they are alike on any machine."""
    if isinstance(key, jax.core.Tracer):
        return jax.random.normal(key, shape, jnp.float32)
    return jax.device_put(_normal(jax.random.key_data(key), shape))


def _normal(words: Array, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(np.asarray(words)).standard_normal(shape).astype(np.float32)


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    """The Q of QR. Modified Gram-Schmidt is slower than LAPACK, but rounds alike on any machine."""
    if matrix.size > _LARGEST_FOR_GRAM_SCHMIDT:
        q, r = np.linalg.qr(matrix)
        return q * np.sign(np.diag(r))
    columns = matrix.T.copy()
    for number, column in enumerate(columns):
        column /= np.sqrt((column * column).sum())
        later = columns[number + 1 :]
        later -= (later * column).sum(axis=1, keepdims=True) * column
    return columns.T


def filled(shape: int | tuple[int, ...], value: float = 0.0) -> Array:
    """A float32 array of one value, made without compiling anything."""
    return jax.device_put(np.full(shape, value, np.float32))


def affine(x: Array, weight: Array, bias: Array, precision: str) -> Array:
    """x W + b over the last axis, as one matrix product."""
    if x.ndim > 2 and n_shards() > 1:
        # Merging time with columns that are split between devices would gather them on each.
        return jax.vmap(lambda part: affine(part, weight, bias, precision))(x)
    rows = product(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight, precision) + bias[None]
    return rows.reshape(*x.shape[:-1], len(bias))


class Dense(eqx.Module):
    """A fully connected layer."""

    weight: Array
    bias: Array
    activation: str = eqx.field(static=True)
    precision: str = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        key: Array,
        scale: float = 1.0,
        activation: str = "none",
        precision: str = "float32",
    ) -> None:
        self.weight = initial_weights(key, inputs, outputs, scale)
        self.bias = filled(outputs)
        self.activation, self.precision = activation, precision

    @property
    def size(self) -> int:
        """The number of outputs."""
        return self.bias.shape[-1]

    def __call__(self, x: Array) -> Array:
        return ACTIVATIONS[self.activation](affine(x, self.weight, self.bias, self.precision))


class Conv(eqx.Module):
    """A two-dimensional convolution."""

    weight: Array  # [kernel, kernel, inputs, outputs]
    bias: Array
    stride: int = eqx.field(static=True)
    same_padding: bool = eqx.field(static=True)
    activation: str = eqx.field(static=True)
    precision: str = eqx.field(static=True, default="float32")

    def __call__(self, x: Array) -> Array:
        images = x.reshape(-1, *x.shape[-3:])
        if self.same_padding:
            window = self.weight.shape[:2]
            pads = jax.lax.padtype_to_pads(images.shape[1:3], window, (self.stride,) * 2, "SAME")
            images = jnp.pad(images, [(0, 0), *pads, (0, 0)])
        on_xlas_cpu, elsewhere = (
            partial(method, stride=self.stride, precision=self.precision)
            for method in (convolve_by_product, convolve)
        )
        y = jax.lax.platform_dependent(images, self.weight, cpu=on_xlas_cpu, default=elsewhere)
        y = ACTIVATIONS[self.activation](y + self.bias[None, None, None])
        return y.reshape(*x.shape[:-3], *y.shape[1:])


def convolve(images: Array, weight: Array, stride: int, precision: str = "float32") -> Array:
    """An unpadded convolution of `[N, H, W, C]` images, by JAX's own operation."""
    layout = ("NHWC", "HWIO", "NHWC")
    factors = images.astype(precision), weight.astype(precision)
    result = jax.lax.conv_general_dilated(
        *factors, (stride, stride), "VALID", dimension_numbers=layout
    )
    return result.astype(jnp.float32)


def convolve_by_product(
    images: Array, weight: Array, stride: int, precision: str = "float32"
) -> Array:
    """The same as one matrix product: inside a loop, XLA's CPU convolution is ten times slower.

    Folding each stride-by-stride block of pixels into the channels leaves a convolution of
    stride 1 with a small window. Its places are either laid side by side before the product, or
    summed after it. Memory is the limit, so each axis takes the way that writes less.
    """
    kernel, _, _, filters = weight.shape
    rows, columns = ((side - kernel) // stride + 1 for side in images.shape[1:3])
    reach = -(-kernel // stride)
    blocks = _fold(images, stride, rows + reach - 1, columns + reach - 1)
    folded = _fold(jnp.moveaxis(weight, -1, 0), stride, reach, reach)

    def written(summed: tuple[int, int]) -> int:
        return reach**2 // math.prod(summed) * blocks.shape[-1] + math.prod(summed) * filters

    down, across = min([(reach, 1), (reach, reach), (1, 1)], key=written)
    laid = _windows(blocks, reach // down, reach // across)
    patches = jnp.concatenate(laid, axis=-1)
    matrix = folded.reshape(filters, down * across, -1).T.reshape(patches.shape[-1], -1)
    shares = product(patches.reshape(-1, len(matrix)), matrix, precision).reshape(
        *patches.shape[:3], -1
    )
    windows = enumerate(_windows(shares, down, across))
    return reduce(jnp.add, (x[..., n * filters : (n + 1) * filters] for n, x in windows))


def _windows(images: Array, height: int, width: int) -> list[Array]:
    """What each place of a window of this size sees, as the window slides over `[N, H, W, C]`."""
    rows, columns = images.shape[1] - height + 1, images.shape[2] - width + 1
    return [images[:, i : i + rows, j : j + columns] for i in range(height) for j in range(width)]


def _fold(images: Array, block: int, rows: int, columns: int) -> Array:
    """Crop or pad `[N, H, W, C]` to `rows` by `columns` blocks, and make each block one pixel."""
    count, height, width, _ = images.shape
    margins = [(0, 0, 0), (0, rows * block - height, 0), (0, columns * block - width, 0), (0, 0, 0)]
    images = jax.lax.pad(images, jnp.zeros((), images.dtype), margins)
    images = images.reshape(count, rows, block, columns, -1).swapaxes(2, 3)
    return images.reshape(count, rows, columns, -1)


class Pooling(eqx.Module):
    """The maximum or the mean of each window."""

    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    takes_max: bool = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        # Slices, unlike `reduce_window`, can be differentiated in every way that TRPO needs.
        rows, columns = (side - self.kernel + 1 for side in x.shape[-3:-1])
        windows = jnp.stack(
            [
                x[..., i : i + rows : self.stride, j : j + columns : self.stride, :]
                for i in range(self.kernel)
                for j in range(self.kernel)
            ]
        )
        return windows.max(0) if self.takes_max else windows.mean(0)


class LayerNorm(eqx.Module):
    """Standardises the last axis, then scales and shifts it (Ba et al., 2016)."""

    scale: Array
    bias: Array
    activation: str = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        scale, bias = (jnp.broadcast_to(array, x.shape) for array in (self.scale, self.bias))
        standard = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return ACTIVATIONS[self.activation](standard * scale + bias)


class Residual(eqx.Module):
    """x + W₂ f(W₁ LayerNorm(x)), as in SimBa (Lee et al., 2025)."""

    entry: Dense | None  # Where the input has another width, a linear map to this one.
    norm: LayerNorm
    inner: Dense
    outer: Dense

    def __call__(self, x: Array) -> Array:
        x = x if self.entry is None else self.entry(x)
        return x + self.outer(self.inner(self.norm(x)))


class Dropout(eqx.Module):
    """Silences units by each row's own seed, so that a row can be computed again exactly."""

    rate: float = eqx.field(static=True)
    salt: int = eqx.field(static=True)  # Tells this layer's draws from the other layers'.

    def __call__(self, x: Array, seeds: Array | None) -> Array:
        if seeds is None:
            return x

        def draw(seed: Array) -> Array:
            key = jax.random.fold_in(jax.random.key(self.salt), seed)
            return jax.random.bernoulli(key, 1 - self.rate, x.shape[seeds.ndim :])

        kept = jax.vmap(draw)(seeds.ravel()).reshape(x.shape)
        return jnp.where(kept, x / (1 - self.rate), 0)
