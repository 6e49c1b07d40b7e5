"""Compiling the programs that the loops call, with options that leave JAX's own flags alone."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from surefoot.networks.layers import runs_on_cpu

# By default XLA spreads independent operations over threads. Ours last about a microsecond, less
# than a handover does; this order keeps them on one core, and large products still use them all.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def program(function: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit`, for a function that no other compiled function calls."""
    return jax.jit(function, compiler_options=_options() if runs_on_cpu() else None, **jit_options)


@cache
def _options() -> dict[str, str] | None:
    """XLA's options come and go between versions, so ask whether this one knows them."""
    try:
        jax.jit(lambda: (), compiler_options=_CPU_OPTIONS).lower().compile()
    except (RuntimeError, ValueError):
        return None
    return _CPU_OPTIONS
