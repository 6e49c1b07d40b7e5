"""A function as machine code, which llvmlite compiles with no compiler on the machine."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from surefoot.acting.function import Call, Function, Port, for_every_row

# It keeps Python's lock: letting go costs more than the call, and its scratch memory is shared.
_SIGNATURE = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_ALIGNMENT = 64


@dataclass(frozen=True)
class NativeFunction(Function):
    """Plain data, so a worker can be sent it, and compile it for its own processor."""

    source: str
    weights: Sequence[Port | None]  # None for those that it never reads.
    ports: Sequence[Port]  # The inputs', and then the outputs'.

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
        return _NativeCall(self, [*inputs, *outputs])


@lru_cache(maxsize=32)
def compiled(source: str) -> Any:
    """The function `run` of LLVM's text. It raises OSError where no new code may run."""
    from llvmlite import binding as llvm

    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The text is tiled and vectorised already, so all that it needs is registers for its variables.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    run: Any = _SIGNATURE(engine.get_function_address("run"))
    run.engine = engine  # The code lives as long as its engine.
    return run


class _NativeCall(Call):
    """Its table holds the row, and then each array's address and the bytes between its rows."""

    def __init__(self, function: NativeFunction, arrays: list[np.ndarray]) -> None:
        for array, (shape, dtype) in zip(arrays, function.ports, strict=True):
            if (array.shape[1:], array.dtype) != (shape, dtype) or not array[0].flags.c_contiguous:
                raise ValueError(f"Native code needs whole rows of {dtype}{list(shape)}.")
        self._weights = [port and _aligned(*port) for port in function.weights]
        weights = [for_every_row(np.zeros(0) if x is None else x) for x in self._weights]
        self._arrays, self._rows = [*weights, *arrays], range(min(map(len, arrays)))
        places = [n for x in self._arrays for n in (x.ctypes.data, x.strides[0])]
        self._table = (ctypes.c_int64 * (1 + len(places)))(0, *places)
        self._run, self._address = compiled(function.source), ctypes.addressof(self._table)

    def set_weights(self, weights: Sequence[Any]) -> None:
        for own, new in zip(self._weights, weights, strict=True):
            if own is not None:
                try:
                    own[...] = memoryview(new)  # The quickest way, but only from a CPU's memory.
                except BufferError:
                    own[...] = np.asarray(new)

    def __call__(self, row: int) -> None:
        self._table[0] = self._rows[row]
        self._run(self._address)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
