"""Each JAX operation that a user's network may use gives the same numbers in ONNX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

onnxruntime = pytest.importorskip("onnxruntime")

from surefoot.exporting.onnx.graph import Graph, Value  # noqa: E402
from surefoot.exporting.onnx.tracing import translate  # noqa: E402

KERNEL = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 2, 2)


def whole(x):
    return (x * 9).astype(jnp.int32)


FUNCTIONS = {
    "activations": lambda x: [jax.nn.softplus(x), jax.nn.gelu(x, False), jax.nn.leaky_relu(x)],
    "trigonometry": lambda x: [jnp.sin(x), jnp.cos(x), jnp.arctan(x), x**3, abs(x) ** 0.3],
    "rounding": lambda x: [jnp.round(x), lax.round(x), jnp.floor(x), lax.clamp(-0.5, x, 0.5)],
    "integers": lambda x: [whole(x) // 4, whole(x) % 4, whole(x) & 6, x % 0.7],
    "logic": lambda x: [(x > 0).all(0), (x > 1).any(1), jnp.where(x > 0, x < 1, jnp.isfinite(x))],
    "reductions": lambda x: [x.argmin(0), x.prod(1), x.min(), lax.cumsum(x, 1, reverse=True)],
    "attention": lambda x: [jax.nn.softmax(x @ x.T) @ x, jnp.einsum("ij,ik->kj", x, x)],
    "layout": lambda x: [
        x[::-1, 1::2],
        jnp.tile(x, (2, 1)),
        *jnp.unstack(x),
        jnp.stack([x, -x], 1),
    ],
    "padding": lambda x: [lax.pad(x, 2.0, [(1, -1, 0), (-2, 3, 0)]), jnp.roll(x, 2, 1)],
    "indexing": lambda x: [
        x[x[:, 0].argmax()],
        x[:, np.array([3, 0])],
        jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
        lax.dynamic_slice(x, (whole(x)[0, 0], 1), (2, 3)),
        lax.dynamic_slice(x, (jnp.int32(3), jnp.int32(1)), (2, 3)),
    ],
    "windows": lambda x: [
        lax.reduce_window(x, -np.inf, lax.max, (2, 3), (2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 3), (1, 2), "SAME"),
        lax.conv_general_dilated(x[None], KERNEL, (2,), "SAME", None, (2,), None, 2),
    ],
    "scan": lambda x: lax.scan(lambda c, row: (jnp.tanh(c + row), c), x[0], x, reverse=True),
    "scan with fixed inputs": lambda x: jax.tree.leaves(
        lax.scan(lambda c, r: ((c[0] * x[1] + r[0], c[1] + r[1]), r[1]), (x[0], 0.5), (x, x[:, 2]))
    ),
    "counted loop": lambda x: [lax.fori_loop(0, 3, lambda i, c: jnp.tanh(c * x) + i, x)],
    "checkpoint": lambda x: [jax.checkpoint(jnp.tanh)(lax.stop_gradient(x))],
    "unused": lambda x: [(jnp.sort(x), x + 1)[1]],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_jax(name):
    function, graph = jax.vmap(FUNCTIONS[name]), Graph(*jax.export.symbolic_shape("batch"))
    port = Value("x", (graph.batch, 4, 6), np.dtype(np.float32))
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(port.shape, port.dtype))
    outputs = []
    for number, result in enumerate(translate(graph, traced, [port])):
        outputs.append(Value(f"y{number}", result.shape, result.dtype))
        graph.name_output(f"y{number}", result, result.dtype)
    session = onnxruntime.InferenceSession(graph.to_model([port], outputs).SerializeToString())

    x = np.random.default_rng(0).normal(size=(5, 4, 6)).astype(np.float32)
    for found, expected in zip(session.run(None, {"x": x}), jax.jit(function)(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)
