"""Compiling with the options of XLA that suit each kind of program."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import jax

from surefoot.kit.networks.layers.feedforward import runs_on_cpu
from surefoot.learning.compute.devices import CPU, Devices
from surefoot.native.lowering import object_cache

Use = Literal["usual", "tiny", "once"]
_CPU_OPTIONS: dict[Use, dict[str, Any]] = {
    # By default XLA spreads independent operations over threads. Ours last about a microsecond,
    # less than a handover; this order keeps them on one core, and large products still use all.
    "usual": {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"},
    # A few rows pass through a small network sooner than a matrix library can set itself up.
    "tiny": {"xla_cpu_experimental_ynn_fusion_type": "", "xla_cpu_multi_thread_eigen": False},
    # What runs once is not worth optimising.
    "once": {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False},
}


def program(
    function: Callable[..., Any], use: Use = "usual", devices: Devices = CPU, **jit_options: Any
) -> Any:
    """`jax.jit`, for a function that no other compiled function calls.

    Each of the `devices` has the whole of every argument and result. Only work within is split.
    """
    if devices != CPU:
        jit_options |= {"in_shardings": devices.replicated, "out_shardings": devices.replicated}
    if devices.count > 1:
        function = partial(_traced_on, devices, function)
    options = _options(use) if runs_on_cpu() else None
    return jax.jit(function, compiler_options=options, **jit_options)


def _traced_on(devices: Devices, function: Callable[..., Any], *arguments: Any) -> Any:
    """Within it, `n_shards` and `sharded` know of the devices."""
    with jax.sharding.use_abstract_mesh(devices.mesh.abstract_mesh):
        return function(*arguments)


@cache
def _options(use: Use) -> dict[str, Any]:
    """XLA's options come and go between versions, so ask which ones this one knows."""
    options = _CPU_OPTIONS["usual"] | _CPU_OPTIONS[use]
    key = f"XLA knows {options}" if object_cache.keeps_traces else None
    if object_cache.remembered(key, lambda: _are_known(options)):
        return options
    return {name: value for name, value in options.items() if _are_known({name: value})}


def _are_known(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except (RuntimeError, ValueError):
        return False
    return True
