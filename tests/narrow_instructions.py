"""Runs the kernels for instructions that this processor may lack, each written out as its maker's manual has it."""

import dataclasses
import re

from hybrid_codegen import compiled, native
from hybrid_codegen.target import find_target, runs_here

_AVX512 = "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"
# The base target, and the features that are emulated. No real target has such a pair, so caches cannot mix them up.
EMULATED = {
    "vnni": ("x86-64-v3", "avx512vnni"),
    "bf16": ("x86-64-v3", "avx512bf16"),
    "sdot": ("x86-64-v2", "dotprod"),
    "avx512": ("x86-64-v3", *_AVX512),
    "avx512-vnni-bf16": ("x86-64-v3", *_AVX512, "avx512vnni", "avx512bf16"),
}
_WIDENINGS = {
    "vpdpbusd": ("zext", "sext"),
    "vpdpwssd": ("sext", "sext"),
    "sdot": ("sext", "sext"),
    "pmaddubs": ("zext", "sext"),
    "pmaddw": ("sext", "sext"),
}
_DECLARATION = re.compile(
    r"declare <(\d+) x (\w+)> @(llvm\.[\w.]*?(vpdpbusd|vpdpwssd|sdot|dpbf16ps|pmaddubs|pmaddw)\.[\w.]*)"
    r"\(.*, <(\d+) x (\w+)>\)"
)
_MASKED = re.compile(r"declare .* @(llvm\.masked\.(load|store)\.v(\d+)[\w.]*)\(.*\)")
# These only keep LLVM from moving a value, and ask for a register that the base target lacks.
_WIDE_BARRIER = re.compile(r'call (<16 x (?:i32|float)>|<32 x i16>|<64 x i8>) asm (?:sideeffect )?"", "=v,0"\((.*)\)')


def _definition(lanes, scalar, name, instruction, parts, part):
    result, given, wide = f"<{lanes} x {scalar}>", f"<{parts} x {part}>", f"<{parts} x {scalar}>"
    lines, kind, steps = [], "f" * (scalar == "float"), int(parts) // int(lanes)
    for at, x in enumerate(["%a", "%b"]):
        if instruction == "dpbf16ps":
            lines += [
                f"{x}1 = bitcast {given} {x} to <{parts} x i16>",
                f"{x}2 = zext <{parts} x i16> {x}1 to <{parts} x i32>",
                f"{x}3 = shl <{parts} x i32> {x}2, splat (i32 16)",
                f"{x}w = bitcast <{parts} x i32> {x}3 to {wide}",
            ]
        else:
            lines.append(f"{x}w = {_WIDENINGS[instruction][at]} {given} {x} to {wide}")
    lines.append(f"%all = {kind}mul {wide} %aw, %bw")
    takes_total = not instruction.startswith("pmadd")
    for step in range(steps):
        picks = ", ".join(f"i32 {at}" for at in range(step, int(parts), steps))
        lines.append(f"%p{step} = shufflevector {wide} %all, {wide} poison, <{lanes} x i32> <{picks}>")
        total = f"%s{step}" if step or takes_total else "zeroinitializer"
        if instruction == "pmaddubs":
            add = f"call {result} @llvm.sadd.sat.v{lanes}{scalar}({result} {total}, {result} %p{step})"
        else:
            add = f"{kind}add {result} {total}, %p{step}"
        lines.append(f"%s{step + 1} = {add}")
    body = "\n".join([*lines, f"ret {result} %s{steps}"])
    first = f"{result} %s0, " * takes_total
    return f"define internal {result} @soft.{name}({first}{given} %a, {given} %b) {{\n{body}\n}}"


def _lane_by_lane(name, kind, lanes, scalar):
    """LLVM aborts on some masked accesses that it has to split. Lanes that are off use a spare element."""
    vector, mask = f"<{lanes} x {scalar}>", f"<{lanes} x i1> %mask"
    lines = [f"%spare = alloca {scalar}"]
    for at in range(int(lanes)):
        lines += [
            f"%on{at} = extractelement {mask}, i32 {at}",
            f"%own{at} = getelementptr {scalar}, ptr %p, i32 {at}",
            f"%p{at} = select i1 %on{at}, ptr %own{at}, ptr %spare",
            f"%x{at} = extractelement {vector} %v0, i32 {at}",
            f"store {scalar} %x{at}, ptr {'%spare' if kind == 'load' else f'%p{at}'}, align 1",
            f"%y{at} = load {scalar}, ptr %p{at}, align 1",
            f"%v{at + 1} = insertelement {vector} %v{at}, {scalar} %y{at}, i32 {at}",
        ]
    body = "\n".join(lines)
    if kind == "load":
        header = f"define internal {vector} @soft.{name}(ptr %p, {mask}, {vector} %v0)"
        return f"{header} {{\n{body}\nret {vector} %v{lanes}\n}}"
    return f"define internal void @soft.{name}({vector} %v0, ptr %p, {mask}) {{\n{body}\nret void\n}}"


def _written_out(text, has_masks):
    text = _WIDE_BARRIER.sub(r"bitcast \2 to \1", text.replace(" x bfloat>", " x i16>"))
    for declaration in list(_DECLARATION.finditer(text)):
        name = declaration[3]
        text = text.replace(declaration[0], _definition(*declaration.groups())).replace(f"@{name}(", f"@soft.{name}(")
    for declaration in list(_MASKED.finditer(text)) if has_masks else ():
        name, kind, lanes = declaration.groups()
        scalar = re.search(r" x (\w+)>", declaration[0])[1]
        text = text.replace(declaration[0], _lane_by_lane(name, kind, lanes, scalar))
        text = text.replace(f"@{name}(", f"@soft.{name}(")
    return text


def emulate(monkeypatch, name):
    """False if the processor cannot run even the base target."""
    base, features = find_target(EMULATED[name][0]), EMULATED[name][1:]
    target = dataclasses.replace(base, name="native", features=(*base.features, *features))
    translate = native.Translation.__init__
    monkeypatch.setattr(compiled, "current_target", lambda: target)
    monkeypatch.setattr(
        native.Translation,
        "__init__",
        lambda self, text, _: translate(self, _written_out(text, target.has_masks), base),
    )
    return runs_here(base)
