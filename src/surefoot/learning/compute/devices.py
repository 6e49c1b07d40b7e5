"""Starting JAX, and finding the devices that it computes on. JAX's own flags are left alone."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from surefoot.core.errors import InputError
from surefoot.kit.maths.arrays import DEVICES_AXIS

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_starting = threading.Lock()
_cpu_only: bool | None = None  # Whether JAX was started here with its CPU alone.


@dataclass(frozen=True)
class Devices:
    """Neighbouring devices of one kind. It is plain data, so a machine without them can hold it."""

    platform: str
    start: int = 0
    count: int = 1

    @property
    def members(self) -> list[jax.Device]:
        """JAX's own objects."""
        return jax.devices(self.platform)[self.start : self.start + self.count]

    @property
    def first(self) -> jax.Device:
        """The one that does all that is not spread."""
        return self.members[0]

    @property
    def mesh(self) -> Mesh:
        """One axis over them all, along which XLA works out how to split a program."""
        return Mesh(self.members, (DEVICES_AXIS,), axis_types=(AxisType.Auto,))

    @property
    def replicated(self) -> NamedSharding:
        """The placing of an array of which each has a whole copy."""
        return NamedSharding(self.mesh, PartitionSpec())

    def __str__(self) -> str:
        """How messages and `meta.json` name them."""
        first = self.first
        name = "cpu" if first.platform == "cpu" else f"gpu:{first.id} ({first.device_kind})"
        return name if self.count == 1 else f"{name} and {self.count - 1} more"


CPU = Devices("cpu")


def start_jax(cpu_only: bool = False) -> list[jax.Device]:
    """JAX's devices. If JAX has not started yet, it starts with settings of ours.

    Its CPU computes on the calling thread, since a loop waits for each result anyway, and waking
    another thread costs more than acting does. A GPU's memory is taken only as it is needed, not
    three quarters at once. With `cpu_only`, no other back end starts. JAX reads all these only as
    it starts, so they are put back.
    """
    global _cpu_only
    flags: dict[str, Any] = {"jax_cpu_enable_async_dispatch": False}
    if cpu_only:
        flags["jax_platforms"] = "cpu"
    with _starting, ExitStack() as undo:
        if _cpu_only is None:
            _cpu_only = cpu_only
        for flag, value in flags.items():
            undo.callback(jax.config.update, flag, jax.config.values[flag])
            jax.config.update(flag, value)
        if _PREALLOCATE not in os.environ:
            os.environ[_PREALLOCATE] = "false"
            undo.callback(os.environ.pop, _PREALLOCATE)
        return jax.devices()


def serving_device(name: str = "auto") -> jax.Device:
    """The CPU, on which a policy acts outside its run. `name` is its `device` setting."""
    start_jax(cpu_only=name == "cpu")
    return CPU.first


def first_gpu(name: str) -> Devices | None:
    """The GPU that `auto` would take, unless there is none or the `device` setting is `cpu`."""
    if _cpu_only and name != "cpu":
        _admit_other_back_ends()
    platform = start_jax(cpu_only=name == "cpu")[0].platform
    return None if "cpu" in (name, platform) else Devices(platform)


def find_devices(name: str, count: int = 1) -> Devices:
    """What `device` and `n_devices` name. Until a run is sized up, one `auto` device is the CPU."""
    gpu, (kind, _, number) = first_gpu(name), name.partition(":")
    uses_gpu = kind == "gpu" or count > 1
    devices = Devices(gpu.platform if gpu and uses_gpu else "cpu", int(number or 0), count)
    seen = len(jax.devices(devices.platform))
    if kind == "gpu" and (gpu is None or devices.start >= seen):
        raise InputError(
            f"The device '{name}' is not there: JAX sees {seen if gpu else 'no'} GPUs. Install "
            'JAX\'s GPU build (pip install "jax[cuda13]"), or set device=cpu.'
        )
    if (found := len(devices.members)) < count:
        raise InputError(
            f"n_devices is {count}, but with device={name} JAX sees {found}. Set "
            f"n_devices={found}. To try it on simulated devices, set device=cpu, and the variable "
            f"JAX_NUM_CPU_DEVICES={count} before Python starts."
        )
    return devices


def _admit_other_back_ends() -> None:
    """Have JAX start again. It keeps its CPU client, so that arrays made so far stay usable."""
    from jax.extend import backend

    global _cpu_only
    with _starting:
        _cpu_only, started = False, backend.backends()
        if list(started) == ["cpu"]:
            client = started["cpu"]
            backend.clear_backends()
            backend.register_backend_factory("cpu", lambda: client, fail_quietly=False)


@contextmanager
def on_device(device: jax.Device) -> Iterator[None]:
    """Compute there. A GPU would round float32 products to 10 bits (TF32), unless told not to."""
    with ExitStack() as stack:
        stack.enter_context(jax.default_device(device))
        if device.platform != "cpu" and jax.config.values["jax_default_matmul_precision"] is None:
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield
