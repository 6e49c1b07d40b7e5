"""Each JAX operation that a user's network may use gives the same numbers in ONNX."""

import jax
import numpy as np
import pytest

onnxruntime = pytest.importorskip("onnxruntime")

from surefoot.native.lowering.program import Program  # noqa: E402
from surefoot.tools.exporting.onnx.graph import Graph, Value  # noqa: E402
from surefoot.tools.exporting.onnx.tracing import translate  # noqa: E402
from tests.native.lowering.operations import FUNCTIONS  # noqa: E402


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_jax(name):
    function, graph = jax.vmap(FUNCTIONS[name]), Graph(*jax.export.symbolic_shape("batch"))
    port = Value("x", (graph.batch, 4, 6), np.dtype(np.float32))
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(port.shape, port.dtype))
    outputs = []
    for number, result in enumerate(translate(graph, Program.of(traced), [port])):
        outputs.append(Value(f"y{number}", result.shape, result.dtype))
        graph.name_output(f"y{number}", result, result.dtype)
    session = onnxruntime.InferenceSession(graph.to_model([port], outputs).SerializeToString())

    x = np.random.default_rng(0).normal(size=(5, 4, 6)).astype(np.float32)
    for found, expected in zip(session.run(None, {"x": x}), jax.jit(function)(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)
