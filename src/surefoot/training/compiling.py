"""Compiling the programs that the loops call, with options that leave JAX's own flags alone."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from surefoot.networks.layers import runs_on_cpu

# By default XLA spreads independent operations over threads. Ours last about a microsecond, less
# than a handover does; this order keeps them on one core, and large products still use them all.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# A few rows through a small network take less time than the matrix libraries need to set up.
_TINY_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_multi_thread_eigen": False}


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


def program(function: Callable[..., Any], *, tiny: bool = False, **jit_options: Any) -> Any:
    """`jax.jit`, for a function that no other compiled function calls."""
    options = _options(tiny) if runs_on_cpu() else None
    return jax.jit(function, compiler_options=options, **jit_options)


@cache
def _options(tiny: bool) -> dict[str, Any] | None:
    """XLA's options come and go between versions, so ask whether this one knows them."""
    options = _CPU_OPTIONS | (_TINY_OPTIONS if tiny else {})
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except (RuntimeError, ValueError):
        return _options(False) if tiny else None
    return options
