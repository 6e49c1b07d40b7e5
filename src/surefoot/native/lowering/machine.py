"""From LLVM's text to a function that Python can call, with no compiler on the machine or JAX."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from surefoot.native.lowering.object_cache import cached

_ALIGNMENT = 64
# `run` is given the row, the scratch memory, and each array's address and bytes between rows.
_RUN = """
define void @run(ptr %all) nounwind {{
%row = load i64, ptr %all
%second = getelementptr i64, ptr %all, i64 1
%scratch = load ptr, ptr %second
%table = getelementptr i64, ptr %all, i64 2
{before}
call void @program(ptr %table, i64 %row, ptr %scratch)
{after}
ret void
}}"""
# Subnormal numbers count as 0 while it runs, as they do in XLA. On x86 each costs 150 cycles.
_FLUSH_ON_X86 = """
%usual = alloca i32
%flushing = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %usual)
%flags = load i32, ptr %usual
%more = or i32 %flags, 32832
store i32 %more, ptr %flushing
call void @llvm.x86.sse.ldmxcsr(ptr %flushing)"""
_FLUSH_ON_ARM = """
%usual = call i64 @llvm.aarch64.get.fpcr()
%flushing = or i64 %usual, 16777216
call void @llvm.aarch64.set.fpcr(i64 %flushing)"""
_FLUSH_AND_RESTORE = {
    "x86_64": (_FLUSH_ON_X86, "call void @llvm.x86.sse.ldmxcsr(ptr %usual)"),
    "aarch64": (_FLUSH_ON_ARM, "call void @llvm.aarch64.set.fpcr(i64 %usual)"),
}


@dataclass(frozen=True)
class Source:
    """A program for any processor. It is plain data, so a worker can be sent it."""

    text: str
    scratch_bytes: int


@cache
def _llvm() -> ModuleType:
    from llvmlite import binding

    binding.check_jit_execution()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def may_run_code() -> bool:
    """Whether this system lets a process run the code that it has made."""
    try:
        return bool(_llvm())
    except OSError:
        return False


def _architecture() -> str:
    name, *_ = _llvm().get_process_triple().split("-")
    return "aarch64" if name == "arm64" else name  # As Apple calls it.


def widest_lanes() -> int:
    """How many float32 numbers this processor's vectors hold."""
    if _architecture() == "aarch64":
        return 4
    return 16 if _llvm().get_host_cpu_features().get("avx512f") else 8


@lru_cache(maxsize=64)
def compiled(source: Source) -> Any:
    """The engine that holds the machine code. It raises OSError where no new code may run."""
    llvm = _llvm()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*processor, opt=1, jit=True)
    before, after = _FLUSH_AND_RESTORE.get(_architecture(), ("", ""))
    text = source.text + _RUN.format(before=before, after=after)

    def compile_text() -> bytes:
        module = llvm.parse_assembly(text)
        module.verify()  # Compiling what is malformed would end the process.
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # The text is tiled and vectorised already, so it needs only registers for its variables.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return machine.emit_object(module)

    code = cached(f"{llvm.llvm_version_info} {machine.triple} {processor} {text}", compile_text)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def aligned_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


class Routine:
    """Machine code with scratch memory of its own, and the addresses of its arrays."""

    def __init__(self, source: Source, n_arrays: int, *, is_brief: bool) -> None:
        """A brief one keeps Python's lock, since letting it go would cost more than the call."""
        self._engine = compiled(source)
        self._scratch = aligned_zeros((source.scratch_bytes,), np.uint8)
        signature = (ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE)(None, ctypes.c_void_p)
        self._run = signature(self._engine.get_function_address("run"))
        self._table = (ctypes.c_int64 * (2 + 2 * n_arrays))(0, self._scratch.ctypes.data)
        self._address, self._arrays = ctypes.addressof(self._table), dict[int, np.ndarray]()

    def point(self, number: int, array: np.ndarray, row_bytes: int = 0) -> None:
        """Say where an input or an output is. Its shape, type and order are not checked."""
        self._arrays[number] = array
        self._table[2 + 2 * number : 4 + 2 * number] = [array.ctypes.data, row_bytes]

    def __call__(self, row: int = 0) -> None:
        self._table[0] = row
        self._run(self._address)
