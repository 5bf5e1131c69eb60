"""Restates the operands of a narrow product as lanes, each of which holds several steps of the sum."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.kernel import dots, maths
from hybrid_codegen.kernel.dots import Multiplier
from hybrid_codegen.kernel.expr import FLOAT32, INT32, Axis, Expr, Words, guard_for
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_codegen.lower.contraction import Contraction
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.narrow_operands import groups_along, shares_lanes, summed_axes
from hybrid_codegen.target import Target
from hybrid_ir import Node, ceil_divide, exact_quotient, varies, with_extent

_BYTES_IN_A_LANE = 4


def in_lanes(lowering: Lowering, node: Node, a: View, b: View) -> tuple[Multiplier, View, View]:
    """The dtypes of the operands are those that `suit_operands` chose."""
    precision, target = ir.precision_of(node), lowering.target
    (a_dim, b_dim), (a_groups, b_groups) = summed_axes(node.primitive), groups_along(node.primitive)
    op = _operation(node, target)
    multiplier = Multiplier(
        op,
        FLOAT32 if precision == "bfloat16" else INT32,
        adds_too=op in ("product", dots.BFLOAT16, dots.SIGNED_BYTES) or target.has_vnni,
        note=f" in {precision} ({_instruction(op, precision, target)})",
    )
    if op == "product" or not shares_lanes(node):
        return multiplier, a, b
    steps = _BYTES_IN_A_LANE // a.buffer.dtype.itemsize
    a = _words(lowering, a, a_dim % len(a.shape), a_groups, steps)
    b = _words(lowering, b, b_dim % len(b.shape), b_groups, steps, in_nibbles=precision == "int4")
    if precision == "int4":
        return multiplier._replace(run=ir.GROUP // steps), a, b
    if op == dots.BYTE_PAIRS and not varies(lanes := b.shape[b_dim]):
        multiplier = multiplier._replace(run=int(np.gcd(lanes, ir.HEADROOM_RUN // steps)))
    return multiplier, a, b


def _operation(node: Node, target: Target) -> str:
    first, second = (operand.dtype for operand in node.operands[:2])
    if ir.precision_of(node) == "bfloat16":
        are_narrow = ir.is_bfloat16(first) and ir.is_bfloat16(second)
        return dots.BFLOAT16 if are_narrow and "avx512bf16" in target.features and shares_lanes(node) else "product"
    if not shares_lanes(node):
        # A uint8 in a lane is two int16, of which the upper is zero.
        return dots.HALVES if "sse2" in target.features else "product"
    if first != "uint8":
        return dots.HALVES if first == "int16" else dots.SIGNED_BYTES
    return dots.BYTE_PAIRS if "ssse3" in target.features and not target.has_vnni else dots.BYTES


def _instruction(op: str, precision: str | None, target: Target) -> str:
    if op == "product":
        return "widened to float32" if precision == "bfloat16" else "widened to int32"
    if target.has_vnni and op != dots.BFLOAT16:
        return "vpdpbusd" if op == dots.BYTES else "vpdpwssd"
    names = {
        dots.BFLOAT16: "vdpbf16ps",
        dots.SIGNED_BYTES: "sdot",
        dots.BYTE_PAIRS: "pmaddubsw",
        dots.HALVES: "pmaddwd",
    }
    return names.get(op, "widened to int16")


def _words(lowering: Lowering, view: View, dim: int, groups: int, steps: int, in_nibbles: bool = False) -> View:
    """One element for each `steps` along `dim`. Each of the `groups` there is filled up with zeros to whole ones."""
    stored, depth = view.buffer.dtype, view.shape[dim] // groups
    bits = 4 if in_nibbles else 8 * stored.itemsize
    dtype, count = np.dtype(f"i{steps * bits // 8}"), ceil_divide(depth, steps)
    shape = with_extent(view.shape, dim, groups * count)
    others = [0 if ir.same(n, 1) else x for n, x in zip(view.shape, with_extent(view.strides, dim, steps), strict=True)]
    *strides, offset, whole = (exact_quotient(x, steps) for x in (*others, view.offset, depth))
    if view.strides[dim] == 1 and not in_nibbles and None not in (*strides, offset, whole):
        words = Words(view.buffer.size // steps, dtype, view.buffer.level, source=view.buffer)
        return View(words, shape, tuple(x or 0 for x in strides), offset or 0)
    if (key := (view, dim, groups, steps)) not in lowering.words:
        axes, indices = domain((*shape[:dim], groups, count, *shape[dim + 1 :]))
        before, (group, word), after = indices[:dim], indices[dim : dim + 2], indices[dim + 2 :]

        def part(step: int) -> Expr:
            position = word * steps + step
            value = view.load((*before, group * depth + position, *after), guard_for([position], [depth]))
            field = maths.to_stored(value, stored).cast(INT32)
            if in_nibbles:
                return ((field + 8) & 0xF) << dots.NIBBLE_SHIFTS[step]
            return (field & (1 << bits) - 1) << bits * step

        joined = functools.reduce(operator.or_, map(part, range(steps))).cast(dtype)
        copy = lowering.words[key] = View.dense(shape, dtype, view.level, view.order)
        element = Element((*before, group * count + word, *after), joined)
        lowering.commit(Draft([Piece(axes, [element], kind="interleave")]), copy)
    return lowering.words[key]


def in_runs(problem: Contraction, multiplier: Multiplier, scales: Sequence[View] = ()) -> Contraction:
    """The last axis of the reduction is the channels. `scales` may hold a matrix, with a row for each run of them."""
    problem = problem._replace(multiplier=multiplier)
    if multiplier.run == 1:
        return problem
    *taps, channels = problem.reduction
    runs, step = Axis(channels.extent // multiplier.run), Axis(multiplier.run)
    problem = problem.substitute({channels: runs.index * multiplier.run + step.index})
    factor = next((Factor(view, (runs.index, problem.result[-1])) for view in scales), None)
    return problem._replace(reduction=(*taps, runs, step), run=step, scales=factor)
