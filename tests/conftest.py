"""Settings for every test, and for the processes that tests start."""

import os
import tempfile
from importlib.metadata import version

import pytest
from hypothesis import settings

# Tests are many tiny programs, so compiling is nearly all of their time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="surefoot-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ |= {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**30),
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def strict_ranks():
    """Make `[B]` against `[B, 1]` an error."""
    import jax

    with jax.numpy_rank_promotion("raise"):
        yield
