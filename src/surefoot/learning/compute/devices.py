"""Starting JAX, and choosing the device that it computes on. JAX's own flags are left alone."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from surefoot.errors import InputError

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def start_jax() -> list[Any]:
    """JAX's devices. If JAX has not started yet, it starts with two settings of ours.

    Its CPU computes on the calling thread, since a loop waits for each result anyway, and waking
    another thread costs more than acting does. A GPU's memory is taken only as it is needed, not
    three quarters at once. JAX reads both only as it starts, so they are put back.
    """
    flag = "jax_cpu_enable_async_dispatch"
    with ExitStack() as undo:
        undo.callback(jax.config.update, flag, jax.config.values[flag])
        jax.config.update(flag, False)
        if _PREALLOCATE not in os.environ:
            os.environ[_PREALLOCATE] = "false"
            undo.callback(os.environ.pop, _PREALLOCATE)
        return jax.devices()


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


@contextmanager
def on_device(device: Any) -> Iterator[None]:
    """Compute there. A GPU would round float32 products to 10 bits (TF32), unless told not to."""
    with ExitStack() as stack:
        stack.enter_context(jax.default_device(device))
        if device.platform != "cpu" and jax.config.values["jax_default_matmul_precision"] is None:
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield
