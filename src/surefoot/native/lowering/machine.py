"""From LLVM's text to a function that Python can call, with no compiler on the machine or JAX."""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from surefoot.native.lowering import threads
from surefoot.native.lowering.object_cache import cached

_ALIGNMENT = 64
# `run` is given the row, the scratch, the team, and each array's address and bytes between rows.
_RUN = """
define void @run(ptr %all) nounwind {{
%row = load i64, ptr %all
%second = getelementptr i64, ptr %all, i64 1
%scratch = load ptr, ptr %second
%third = getelementptr i64, ptr %all, i64 2
%team = load ptr, ptr %third
%table = getelementptr i64, ptr %all, i64 3
{before}
call void @program(ptr %table, i64 %row, ptr %scratch, ptr %team)
{after}
ret void
}}"""
_HELP = """
define void @help(ptr %team) nounwind {{
{before}
call void @stand_by(ptr %team)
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

# c + a₀ b₀ + a₁ b₁, for words that hold two bfloat16 numbers. Both forms give the same bits.
_ADD_PAIRS = """
define private <16 x float> @add_pairs(<16 x i32> %a, <16 x i32> %b, <16 x float> %c)
alwaysinline "min-legal-vector-width"="{bits}" {{
{body}
ret <16 x float> %sum
}}"""
_PAIRS_AT_ONCE = """
%as = bitcast <16 x i32> %a to <32 x bfloat>
%bs = bitcast <16 x i32> %b to <32 x bfloat>
%sum = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
<16 x float> %c, <32 x bfloat> %as, <32 x bfloat> %bs)"""
_PAIRS_IN_TURN = """
%a0 = and <16 x i32> %a, splat (i32 -65536)
%b0 = and <16 x i32> %b, splat (i32 -65536)
%a1 = shl <16 x i32> %a, splat (i32 16)
%b1 = shl <16 x i32> %b, splat (i32 16)
%x0 = bitcast <16 x i32> %a0 to <16 x float>
%y0 = bitcast <16 x i32> %b0 to <16 x float>
%x1 = bitcast <16 x i32> %a1 to <16 x float>
%y1 = bitcast <16 x i32> %b1 to <16 x float>
%part = call <16 x float> @llvm.fmuladd(<16 x float> %x0, <16 x float> %y0, <16 x float> %c)
%sum = call <16 x float> @llvm.fmuladd(<16 x float> %x1, <16 x float> %y1, <16 x float> %part)"""


@dataclass(frozen=True)
class Source:
    """A program for any processor. It is plain data, so a worker can be sent it."""

    text: str
    scratch_bytes: int
    scratch_for_a_thread: int | None = None
    """In bytes too. None if threads share none of its loops."""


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


def _multiplies_pairs() -> bool:
    """Whether this processor has an instruction for bfloat16 that is faster than two for float32.

    Intel's have it too, but on those with AMX it is published to be the slower.
    """
    features = _llvm().get_host_cpu_features() if _architecture() == "x86_64" else {}
    return bool(features.get("avx512bf16") and not features.get("amx-bf16"))


@lru_cache(maxsize=64)
def compiled(source: Source) -> Any:
    """The engine that holds the machine code. It raises OSError where no new code may run."""
    llvm = _llvm()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*processor, opt=1, jit=True)
    before, after = _FLUSH_AND_RESTORE.get(_architecture(), ("", ""))
    entries = _RUN if source.scratch_for_a_thread is None else _RUN + _HELP
    text = source.text + entries.format(before=before, after=after)
    if has_pairs := "@add_pairs" in text:
        bits, body = (512, _PAIRS_AT_ONCE) if _multiplies_pairs() else (0, _PAIRS_IN_TURN)
        text += _ADD_PAIRS.format(bits=bits, body=body)

    def compile_text() -> bytes:
        module = llvm.parse_assembly(text)
        module.verify()  # Compiling what is malformed would end the process.
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # The text is tiled and vectorised already, so it needs only registers for its variables.
        passes = llvm.create_new_module_pass_manager()
        if has_pairs:
            passes.add_always_inliner_pass()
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
        self._engine, self._arrays = compiled(source), dict[int, np.ndarray]()
        each = source.scratch_for_a_thread
        self._n_threads = 1 if each is None else threads.n_threads()
        self._scratch = aligned_zeros((source.scratch_bytes,), np.uint8)
        self._table = (ctypes.c_int64 * (3 + 2 * n_arrays))(0, self._scratch.ctypes.data)
        self._run = partial(
            self._function("run", is_brief and each is None), ctypes.addressof(self._table)
        )
        if each is not None:
            self._threads_scratch = aligned_zeros((self._n_threads, each), np.uint8)
            self._team = threads.new_team(self._threads_scratch)
            self._table[2] = ctypes.addressof(self._team)
            self._help = self._function("help", keeps_lock=False)

    def _function(self, name: str, keeps_lock: bool) -> Callable[[int], None]:
        signature = (ctypes.PYFUNCTYPE if keeps_lock else ctypes.CFUNCTYPE)(None, ctypes.c_void_p)
        return signature(self._engine.get_function_address(name))

    def point(self, number: int, array: np.ndarray, row_bytes: int = 0) -> None:
        """Say where an input or an output is. Its shape, type and order are not checked."""
        self._arrays[number] = array
        self._table[3 + 2 * number : 5 + 2 * number] = [array.ctypes.data, row_bytes]

    def __call__(self, row: int = 0) -> None:
        self._table[0] = row
        if self._n_threads == 1:
            self._run()
        else:
            # The method keeps this routine's code and memory alive for a helper that comes late.
            threads.run_with_helpers(self._team, self._run, self._stand_by)

    def _stand_by(self) -> None:
        self._help(ctypes.addressof(self._team))
