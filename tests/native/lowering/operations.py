"""Functions of one `[4, 6]` array that between them use each JAX operation that can be lowered."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
    "branches": lambda x: [lax.switch(whole(x)[0, 0], [jnp.sin, jnp.exp, jnp.negative], x)],
    "a branch for the whole batch": lambda x: [
        *lax.switch(jnp.int32(1), [lambda: (x, x > 0), lambda: (-x, x > 1), lambda: (x, x < 0)]),
        lax.cond(jnp.sum(KERNEL) > 1, jnp.sin, jnp.cos, x),
    ],
    "rounding to bfloat16": lambda x: [
        jnp.dot(x.astype("bfloat16"), x.T.astype("bfloat16"), preferred_element_type="float32")
    ],
    "unused": lambda x: [(jnp.sort(x), x + 1)[1]],
}
