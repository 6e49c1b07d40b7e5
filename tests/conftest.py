"""Settings for every test, and for the processes that tests start."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

from surefoot.core.machine import describe_cpu

# Tests are many tiny programs, so compiling is nearly all of their time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Kept between runs, and safe to delete. A program compiled for one CPU may crash another.
_CPU = hashlib.sha256(str(describe_cpu()).encode()).hexdigest()[:12]
_CACHE = Path(__file__).parents[1] / ".compile_cache" / _CPU
Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))).mkdir(
    parents=True, exist_ok=True
)
os.environ |= {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """`-m platform` imports only the files that it needs, as few extras are installed for it."""
    if config.option.markexpr.startswith("platform") and collection_path.suffix == ".py":
        return "mark.platform" not in collection_path.read_text("utf-8") or None
    return None


@pytest.fixture
def strict_ranks():
    """Make `[B]` against `[B, 1]` an error."""
    import jax

    with jax.numpy_rank_promotion("raise"):
        yield
