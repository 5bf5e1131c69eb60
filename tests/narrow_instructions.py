"""Runs the kernels for instructions that this processor may lack, with each written out as its maker's manual has it."""

import dataclasses
import re

from hybrid_codegen import compiled, native
from hybrid_codegen.target import find_target, runs_here

# The base target, and the feature that is emulated. No real target has such a pair, so caches cannot mix them up.
EMULATED = {
    "vnni": ("x86-64-v3", "avx512vnni"),
    "bf16": ("x86-64-v3", "avx512bf16"),
    "sdot": ("x86-64-v2", "dotprod"),
}
_WIDENINGS = {
    "vpdpbusd": ("zext", "sext"),
    "vpdpwssd": ("sext", "sext"),
    "sdot": ("sext", "sext"),
}
_DECLARATION = re.compile(
    r"declare <(\d+) x (\w+)> @(llvm\.[\w.]*?(vpdpbusd|vpdpwssd|sdot|dpbf16ps)[\w.]*)\(.*, <(\d+) x (\w+)>\)"
)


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
    for step in range(steps):
        picks = ", ".join(f"i32 {at}" for at in range(step, int(parts), steps))
        lines.append(f"%p{step} = shufflevector {wide} %all, {wide} poison, <{lanes} x i32> <{picks}>")
        lines.append(f"%s{step + 1} = {kind}add {result} %s{step}, %p{step}")
    body = "\n".join([*lines, f"ret {result} %s{steps}"])
    return f"define internal {result} @soft.{name}({result} %s0, {given} %a, {given} %b) {{\n{body}\n}}"


def _written_out(text):
    text = text.replace(" x bfloat>", " x i16>")
    for declaration in list(_DECLARATION.finditer(text)):
        name = declaration[3]
        text = text.replace(declaration[0], _definition(*declaration.groups())).replace(f"@{name}(", f"@soft.{name}(")
    return text


def emulate(monkeypatch, name):
    """False if the processor cannot run even the base target."""
    base, feature = find_target(EMULATED[name][0]), EMULATED[name][1]
    target = dataclasses.replace(base, name="native", features=(*base.features, feature))
    translate = native.Translation.__init__
    monkeypatch.setattr(compiled, "current_target", lambda: target)
    monkeypatch.setattr(native.Translation, "__init__", lambda self, text, _: translate(self, _written_out(text), base))
    return runs_here(base)
