"""Compiling the programs that the loops call, with options that leave JAX's own flags alone."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from surefoot.networks.layers import runs_on_cpu

# By default XLA spreads independent operations over threads. Ours last about a microsecond, less
# than a handover does; this order keeps them on one core, and large products still use them all.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def start_jax() -> list[Any]:
    """JAX's devices. If JAX has not started yet, its CPU will compute on the calling thread.

    A loop waits for each result anyway, and waking another thread costs more than acting does.
    JAX reads the flag only as it starts, so the flag is put back.
    """
    flag = "jax_cpu_enable_async_dispatch"
    before = jax.config.values[flag]
    jax.config.update(flag, False)
    try:
        return jax.devices()
    finally:
        jax.config.update(flag, before)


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
