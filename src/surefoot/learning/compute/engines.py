"""Choosing what runs a traced function: native code where it can, and else JAX."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from surefoot.learning.compute import compiling
from surefoot.learning.compute.devices import CPU, Devices
from surefoot.learning.compute.transfer import HostTransfer
from surefoot.native.lowering import object_cache
from surefoot.native.lowering.llvm import lower
from surefoot.native.lowering.machine import (
    Routine,
    Source,
    aligned_zeros,
    compiled,
    may_run_code,
    widest_lanes,
)
from surefoot.native.lowering.program import Program, Slot, UnsupportedError

logger = logging.getLogger("surefoot")
T = TypeVar("T")

LITTLE_WORK = 3_000_000
"""So many multiplications take a core about as long as a call to a GPU does."""
_MOST_STEPS = 30_000
_MOST_CONSTANTS = 2_000_000
_MOST_SCRATCH_BYTES = 2**30
_DEBUGGING_FLAGS = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
tasks_on_jax: set[str] = set()
"""What this process has run on JAX, whose rounding depends on the machine."""


def on_jax(task: str, reason: str) -> None:
    """Say, under `--verbose`, why a task does not run as native code."""
    tasks_on_jax.add(task)
    logger.debug("%s runs on JAX, since %s.", task, reason)


def unless_cached(task: str, key: str | None, lower: Callable[[], T | None]) -> T | None:
    """What `lower` makes of a task's trace. A command keeps that, and the next need not trace."""
    is_kept = key and object_cache.keeps_traces and may_run_code()
    native = object_cache.remembered(
        f"{task} {key} {jax.config.values}" if is_kept else None, lower
    )
    if native:
        logger.debug("%s runs as native code.", task)
    return native


def native_source(task: str, traced: Any, n_in_place: int = 0) -> tuple[Program, Source] | None:
    """The compiled form of a jaxpr, or None. One that changes nothing in place is taken to act."""
    program = Program.of(traced)
    try:
        if not (reason := _obstacle(traced, program)):
            # Wide vectors lower some processors' clock, which costs an env more than acting gains.
            is_light = not n_in_place and program.work <= LITTLE_WORK
            source = lower(program, n_in_place, min(widest_lanes(), 8 if is_light else 16))
            if source.scratch_bytes <= _MOST_SCRATCH_BYTES:
                compiled(source)
                return program, source
            reason = "its arrays are large"
    except UnsupportedError as error:
        reason = f"there is no native form of {error}"
    except OSError as error:
        reason = f"this system does not let new code run ({error})"
    on_jax(task, reason)
    return None


def _obstacle(traced: Any, program: Program) -> str | None:
    if traced.effects or any(map(jax.config.values.get, _DEBUGGING_FLAGS)):
        return "it has callbacks, or JAX's debugging is on"
    if sum(1 for _ in program.all_steps()) > _MOST_STEPS:
        return f"it has over {_MOST_STEPS:,} operations"
    constants = {x for step in program.all_steps() for x in step.inputs if x.value is not None}
    if sum(math.prod(slot.shape) for slot in constants) > _MOST_CONSTANTS:
        return "it holds large tables of constants"
    needed = program.needed_for(program.outputs)
    for slot in filter(needed.__contains__, [*program.inputs, *program.outputs]):
        if not isinstance(slot.dtype, np.dtype) or slot.dtype.kind not in "biuf":
            return f"native code cannot hold arrays of {slot.dtype}"
    return None


class InPlace:
    """A compiled function that overwrites its state, as native code or on JAX.

    It is `state, results = function(state, arguments)`, on lists of arrays. As native code it takes
    any arrays and gives NumPy's; the results hold until the next call.
    """

    def __init__(
        self,
        task: str,
        function: Callable[..., Any],
        key: str | None = None,
        notes: dict[str, Any] | None = None,
        devices: Devices = CPU,
    ) -> None:
        """`key` names the trace, for the cache. `notes` are whatever tracing fills in."""
        self._task, self._devices = task, devices
        self._jitted = compiling.program(function, devices=devices, donate_argnums=0)
        self._key, self._notes = key, {} if notes is None else notes
        self._sources: dict[Any, tuple[Program, Source, dict[str, Any]] | None] = {}

    def runner(
        self, state: Sequence[Any], arguments: Sequence[Any], obstacle: str | None
    ) -> Callable[..., Any]:
        """The function for arrays of these shapes, for one caller. An obstacle calls for JAX."""
        if obstacle:
            on_jax(self._task, obstacle)
            return _JaxRunner(self._jitted, self._devices)
        shapes = tuple((x.shape, str(x.dtype)) for x in (*state, *arguments))
        if shapes not in self._sources:
            key, lower = (
                self._key and f"{self._key} {shapes}",
                partial(self._lower, state, arguments),
            )
            self._sources[shapes] = unless_cached(self._task, key, lower)
        if (native := self._sources[shapes]) is None:
            return _JaxRunner(self._jitted, self._devices)
        program, source, notes = native
        self._notes.update(notes)
        return _NativeRunner(program, source, len(state))

    def _lower(
        self, state: Sequence[Any], arguments: Sequence[Any]
    ) -> tuple[Program, Source, dict[str, Any]] | None:
        traced = self._jitted.trace(state, arguments).jaxpr
        if not (native := native_source(self._task, traced, len(state))):
            return None
        program, source = native
        outputs = [Slot(slot.shape, slot.dtype) for slot in program.outputs]
        return Program(program.inputs, [], outputs), source, dict(self._notes)


def is_native(runner: Callable[..., Any]) -> bool:
    """Whether what `InPlace.runner` gave is native code."""
    return isinstance(runner, _NativeRunner)


class _NativeRunner:
    def __init__(self, program: Program, source: Source, n_state: int) -> None:
        slots = [*program.inputs[n_state:], *program.outputs[n_state:]]
        n_arguments = len(program.inputs) - n_state
        own = [aligned_zeros(slot.shape, slot.dtype) for slot in slots]
        self._arguments, self._results = own[:n_arguments], own[n_arguments:]
        self._routine = Routine(source, n_state + len(own), is_brief=False)
        self._state_slots = program.inputs[:n_state]
        self._state: list[Any] | None = None
        for number, array in enumerate(own, n_state):
            self._routine.point(number, array)

    def __call__(
        self, state: list[Any], arguments: Sequence[Any]
    ) -> tuple[list[Any], list[np.ndarray]]:
        if state is not self._state:
            for number, slot in enumerate(self._state_slots):
                state[number] = _writable(state[number], slot)
                self._routine.point(number, state[number])
            self._state = state
        for own, new in zip(self._arguments, arguments, strict=True):
            if new.shape != own.shape:  # NumPy would broadcast it.
                raise ValueError(f"Native code needs an array of shape {own.shape}.")
            own[...] = new
        self._routine()
        return state, self._results


def _writable(array: Any, slot: Slot) -> np.ndarray:
    """The array itself if native code may overwrite it, and else a copy."""
    if not (isinstance(array, np.ndarray) and array.flags.carray):
        array, given = aligned_zeros(array.shape, array.dtype), array
        array[...] = given
    if (array.shape, array.dtype) != (slot.shape, slot.dtype):
        raise ValueError(f"Native code needs an array of {slot.dtype}{list(slot.shape)}.")
    return array


class _JaxRunner:
    def __init__(self, jitted: Any, devices: Devices) -> None:
        self._jitted, self._courier = jitted, HostTransfer(may_share=devices == CPU)
        self._destination = None if devices == CPU else devices.replicated

    def __call__(
        self, state: list[Any], arguments: Sequence[Any]
    ) -> tuple[list[Any], list[np.ndarray]]:
        if self._destination:  # A first state that lay elsewhere would cost a second compile.
            state, self._destination = jax.device_put(state, self._destination), None
        state, results = self._jitted(state, self._courier.send(arguments))
        if not results:  # The next arguments must not overwrite these while they are read.
            jax.block_until_ready(state)
        return state, [self._courier.fetch(result) for result in results]
