"""The instructions for the operations of `kernel/dots.py`."""

import functools
from collections.abc import Sequence

from hybrid_codegen.emit.builder import Builder, Value, integer, integers, vector_type
from hybrid_codegen.emit.memory import Memory
from hybrid_codegen.kernel import dots
from hybrid_codegen.target import Target

_BITS = {"i8": 8, "i16": 16, "bfloat": 16, "i32": 32, "float": 32, "i64": 64}
# No instruction takes a shorter vector.
_FEWEST_LANES = 4
_X86_PAIRS = {
    dots.BYTE_PAIRS: {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"},
    dots.HALVES: {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"},
}


def compute(builder: Builder, memory: Memory, op: str, operands: Sequence[Value]) -> Value:
    """The operands all have the same lanes."""
    lanes = operands[0].lanes
    whole = [memory.resize(builder.splat(x, _FEWEST_LANES), max(lanes, _FEWEST_LANES)) for x in operands]
    result = _spread(builder, op, *whole) if len(whole) == 1 else _dot(builder, memory.target, op, *whole)
    return memory.resize(result, lanes) if lanes else builder.extract(result, 0)


def extended(builder: Builder, target: Target, bits: Value) -> Value:
    """The float32 for the bits of a bfloat16."""
    if "avx2" in target.features and bits.lanes == target.lanes == 8:
        # The load fills both halves, which leaves one instruction. The two below would slow a product by 7%.
        twice = _parts(builder, builder.shuffle(_parts(builder, bits, "i64"), None, [0, 1, 0, 1]), "i8")
        picks = integers([byte for lane in range(8) for byte in (-1, -1, 2 * lane, 2 * lane + 1)], "i8")
        picks = builder.pure(f'call {picks.type} asm "", "=v,0"({picks})', "i8", picks.lanes)
        return _parts(builder, builder.call("llvm.x86.avx2.pshuf.b", twice, picks), "float")
    wide = builder.convert("zext", bits, "i32")
    return builder.convert(
        "bitcast", builder.binary("shl", wide, builder.splat(integer(16, "i32"), bits.lanes)), "float"
    )


def _parts(builder: Builder, value: Value, scalar: str) -> Value:
    """The same bits in lanes of another size."""
    if value.scalar == scalar:
        return value
    lanes = value.lanes * _BITS[value.scalar] // _BITS[scalar]
    return builder.pure(f"bitcast {value} to {vector_type(scalar, lanes)}", scalar, lanes, value)


def _call(builder: Builder, function: str, result: Value, *arguments: Value) -> Value:
    """`result` gives the type."""
    return builder.pure(builder.call_text(function, result.type, arguments), result.scalar, result.lanes, *arguments)


def _spread(builder: Builder, op: str, value: Value) -> Value:
    if op == dots.SPREAD_BYTES:
        return _parts(builder, builder.convert("sext", _parts(builder, value, "i8"), "i16"), "i32")

    def binary(name: str, x: Value, number: int) -> Value:
        return builder.binary(name, x, builder.splat(integer(number, x.scalar), x.lanes))

    wide = builder.convert("zext", value, "i32")
    nibbles = binary("and", builder.binary("or", wide, binary("shl", wide, 12)), 0x0F0F0F0F)
    return _parts(builder, binary("sub", _parts(builder, nibbles, "i8"), 8), "i32")


def _dot(builder: Builder, target: Target, op: str, a: Value, b: Value, total: Value | None = None) -> Value:
    lanes = a.lanes
    parts = {dots.HALVES: "i16", dots.BFLOAT16: "bfloat"}.get(op, "i8")
    a, b = _parts(builder, a, parts), _parts(builder, b, parts)
    if function := _fused_instruction(target, op, lanes):
        total = total or Value("zeroinitializer", "float" if op == dots.BFLOAT16 else "i32", lanes)
        return _call(builder, function, total, total, a, b)
    if op in _X86_PAIRS:
        kind = Value("", "i32" if op == dots.HALVES else "i16", a.lanes // 2)
        products = _call(builder, f"llvm.x86.{_X86_PAIRS[op][lanes]}", kind, a, b)
    else:
        products = _in_steps(builder, a, b)
    if total:
        products = builder.binary("add", _parts(builder, total, products.scalar), products)
    return _in_order(builder, _parts(builder, products, "i32")) if op in _X86_PAIRS else products


def _in_order(builder: Builder, value: Value) -> Value:
    """The same value, computed here. LLVM would regroup integer sums until they spill, which costs a quarter."""
    return builder.here(f'call {value.type} asm sideeffect "", "=v,0"({value})', value.scalar, value.lanes)


def _fused_instruction(target: Target, op: str, lanes: int) -> str | None:
    """One that multiplies and adds."""
    if op == dots.BFLOAT16:
        return f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
    if op == dots.SIGNED_BYTES:
        return f"llvm.aarch64.neon.sdot.v{lanes}i32.v{4 * lanes}i8"
    if target.has_vnni and op in (dots.BYTES, dots.HALVES):
        return f"llvm.x86.avx512.{'vpdpbusd' if op == dots.BYTES else 'vpdpwssd'}.{32 * lanes}"
    return None


def _in_steps(builder: Builder, unsigned: Value, signed: Value) -> Value:
    """The sums of four products of bytes, each of which fits 16 bits."""
    products = builder.binary("mul", builder.convert("zext", unsigned, "i16"), builder.convert("sext", signed, "i16"))
    total = builder.convert("sext", products, "i32")
    for _ in range(2):
        halves = (builder.shuffle(total, None, range(first, total.lanes, 2)) for first in (0, 1))
        total = functools.reduce(functools.partial(builder.binary, "add"), halves)
    return total
