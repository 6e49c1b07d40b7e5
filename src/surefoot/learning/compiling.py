"""Starting JAX on a device, and compiling for it, with JAX's own flags left alone."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import jax

from surefoot.errors import InputError
from surefoot.networks.layers.feedforward import runs_on_cpu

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


def find_device(name: str) -> Any:
    """The JAX device that the `device` setting names."""
    devices = start_jax()
    if name == "auto":
        return devices[0]
    kind, _, number = name.partition(":")
    try:
        return jax.devices(kind)[int(number or 0)]
    except (RuntimeError, IndexError):
        found = ", ".join(map(device_name, devices))
        raise InputError(
            f"The device '{name}' is not there: JAX sees {found}. Install JAX's GPU build "
            '(pip install "jax[cuda13]"), or set device=cpu.'
        ) from None


def device_name(device: Any) -> str:
    """How messages and `meta.json` name a device."""
    return "cpu" if device.platform == "cpu" else f"gpu:{device.id} ({device.device_kind})"


def program(function: Callable[..., Any], use: Use = "usual", **jit_options: Any) -> Any:
    """`jax.jit`, for a function that no other compiled function calls."""
    options = _options(use) if runs_on_cpu() else None
    return jax.jit(function, compiler_options=options, **jit_options)


@cache
def _options(use: Use) -> dict[str, Any]:
    """XLA's options come and go between versions, so ask which ones this one knows."""
    options = _CPU_OPTIONS["usual"] | _CPU_OPTIONS[use]
    if _are_known(options):
        return options
    return {name: value for name, value in options.items() if _are_known({name: value})}


def _are_known(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except (RuntimeError, ValueError):
        return False
    return True
