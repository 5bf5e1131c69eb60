"""Measure the float32 multiply-adds that one core can do with its operands in registers, at the target's width."""

import ctypes
import timeit

from llvmlite import binding as llvm

from hybrid_codegen import current_target

_SUMS, _STEPS = 12, 2_000_000


def peak_gflops() -> float:
    target = current_target()
    kind, sums = f"<{target.lanes} x float>", range(_SUMS)
    fma = f"{kind} @llvm.fmuladd.v{target.lanes}f32"
    lines = [
        f"declare {fma}({kind}, {kind}, {kind})",
        f'define void @spin(ptr %out) "min-legal-vector-width"="{32 * target.lanes}" {{',
        f"entry:\n%x = load {kind}, ptr %out, align 4\nbr label %loop\nloop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{n} = phi {kind} [splat (float {n}.0), %entry], [%new{n}, %loop]" for n in sums),
        *(f"%new{n} = call {fma}({kind} %old{n}, {kind} %x, {kind} %x)" for n in sums),
        f"%next = add i64 %step, 1\n%more = icmp ne i64 %next, {_STEPS}\nbr i1 %more, label %loop, label %end\nend:",
        *(f"store volatile {kind} %new{n}, ptr %out, align 4" for n in sums),
        "ret void\n}",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, jit=True)
    with llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine) as jit:
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.get_function_address("spin"))
        zeros = (ctypes.c_float * target.lanes)()
        seconds = min(timeit.repeat(lambda: spin(zeros), number=1, repeat=50))
    return 2 * target.lanes * _SUMS * _STEPS / seconds / 1e9


if __name__ == "__main__":
    print(f"{peak_gflops():.0f} GFLOP/s on one core")
