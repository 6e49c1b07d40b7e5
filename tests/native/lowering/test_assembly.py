"""The instructions that LLVM picks for processors other than this one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from llvmlite import binding as llvm

from surefoot.native.lowering.llvm import lower
from surefoot.native.lowering.program import Program

# A system, a processor, and the lanes of its vectors.
PROCESSORS = [
    ("aarch64-unknown-linux-gnu", "neoverse-n1", 4),
    ("arm64-apple-darwin", "apple-m1", 4),
    ("x86_64-unknown-linux-gnu", "haswell", 8),
    ("x86_64-unknown-linux-gnu", "skylake-avx512", 16),
]
FUSED = re.compile(r"\b(v?fn?m(add|sub)|fml[as])")
ON_THE_STACK = re.compile(r"\[(sp|x29)\b|\(%rsp\)")


def assembly(processor, function, *shapes):
    triple, name, lanes = processor
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(name, opt=1, jit=True)
    traced = jax.make_jaxpr(function)(*(np.zeros(shape, np.float32) for shape in shapes))
    module = llvm.parse_assembly(lower(Program.of(traced), lanes=lanes).text)
    module.triple, module.data_layout = triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
    return machine.emit_assembly(module)


@pytest.mark.parametrize("processor", PROCESSORS[:2], ids=lambda processor: processor[1])
@pytest.mark.parametrize("n_rows", [1, 8, 64])
def test_a_products_sums_stay_in_arms_registers(processor, n_rows):
    text = assembly(processor, jnp.dot, (n_rows, 64), (64, 64))
    # An innermost loop runs from a label to a jump back to it, with no label between.
    loops = re.findall(r"^(\S+):\n((?:\t.*\n)*?)\t\S+\t.*\1$", text, re.MULTILINE)
    summing = [body for _, body in loops if FUSED.search(body)]
    assert max(len(FUSED.findall(body)) for body in summing) >= 8
    assert not any(map(ON_THE_STACK.search, summing))


@pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor[1])
def test_only_products_and_series_are_fused(processor):
    assert FUSED.search(assembly(processor, jnp.dot, (1, 64), (64, 64)))
    plain = assembly(processor, lambda x, y: (x * y + x, (x * y).sum(), x - y * y), (67,), (67,))
    assert not FUSED.search(plain)
