"""Reductions. A long one is summed in blocks, which keeps float32 accurate and gives threads independent work."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import ZERO, Axis, Expr, Index, Indices, Total, compute_dtype, guard_for, walk
from hybrid_codegen.kernel.nest import LONGEST_SUM
from hybrid_codegen.kernel.schedule import by_stride, dominant_load
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece, Scope, draft_anchor
from hybrid_codegen.lower.elements import guarded_element, number
from hybrid_ir import Shape, Tensor, Window, hint

# A contiguous run has many accumulators, so it may be longer.
_CONTIGUOUS_BLOCK = 4096
_UNROLLED_TAPS = 27


class Segment(NamedTuple):
    """Blocks of equal size out of a reduction."""

    blocks: tuple[Axis, ...]
    reduction: tuple[Axis, ...]
    values: dict[Axis, Index]  # of the original axes
    slot: Index  # which partial result a block gives


def split_reduction(reduction: Sequence[Axis], limit: int) -> tuple[int, list[Segment]]:
    """Cut axes, outermost first, into blocks of at most `limit` steps. Returns their number and their segments.

    Where sizes vary, that holds at their hints. The emitter keeps a longer sum accurate.
    """
    cut, inside = len(reduction) - 1, 1
    while inside * hint(reduction[cut].extent) <= limit:
        cut, inside = cut - 1, inside * hint(reduction[cut].extent)
    extent, most = reduction[cut].extent, limit // inside
    size = next((size for size in range(most, most // 2, -1) if extent % size == 0), most)
    whole, rest = divmod(extent, size)
    outer, segments = ZERO, []
    for axis in reduction[:cut]:
        outer = outer * axis.extent + axis.index
    for first, count, length in [(0, whole, size)] + [(whole, 1, rest)] * bool(rest):
        block, step = Axis(count), Axis(length)
        values = {reduction[cut]: (block.index + first) * size + step.index}
        slot = outer * (whole + bool(rest)) + block.index + first
        segments.append(Segment((*reduction[:cut], block), (step, *reduction[cut + 1 :]), values, slot))
    return math.prod(axis.extent for axis in reduction[:cut]) * (whole + bool(rest)), segments


def combine_partials(lowering: Lowering, op: str, partials: View, level: int) -> Piece:
    """Reduce the first dimension of `partials` away."""
    piece = reduce(lowering, op, partials.shape, (0,), partials.load, level)
    ((indices, value, _),) = piece.elements
    return piece._replace(elements=[Element(indices[1:], value)])


def reduce(
    lowering: Lowering, op: str, shape: Shape, dims: Sequence[int], body: Callable[[Indices], Expr], level: int
) -> Piece:
    """Reduced dimensions stay, with extent 1."""
    axes, indices = domain(shape)
    value = body(indices)
    source = dominant_load(walk([value]), axes)
    address = source.index if source else None
    kept = [axis for dim, axis in enumerate(axes) if dim not in dims]
    reduction = by_stride([axes[dim] for dim in dims], address)
    result = tuple(ZERO if dim in dims else index for dim, index in enumerate(indices))
    contiguous = address is None or (address.stride(reduction[-1]) == 1 and hint(reduction[-1].extent) >= 16)
    limit = _CONTIGUOUS_BLOCK if contiguous else LONGEST_SUM
    if math.prod(hint(axis.extent) for axis in reduction) <= limit:
        return Piece(kept, [Element(result, Total(op, value, reduction))], reduction, "reduce")
    count, segments = split_reduction(reduction, limit)
    order = [0, *(axes.index(axis) + 1 for axis in by_stride(axes, address))]
    partials = View.dense((count, *(1 if dim in dims else n for dim, n in enumerate(shape))), value.dtype, level, order)
    for blocks, steps, values, slot in segments:
        total = Total(op, body(tuple(index.substitute(values) for index in indices)), steps)
        lowering.commit(Draft([Piece([*blocks, *kept], [Element((slot, *result), total)], steps, "reduce")]), partials)
    return combine_partials(lowering, op, partials, level)


def rounded_draft(draft: Draft, result: Tensor) -> Draft:
    """Sums are kept in float32, and become float16 only at the end."""
    pieces = [
        piece._replace(elements=[e._replace(value=maths.rounded(e.value, result.dtype)) for e in piece.elements])
        for piece in draft.pieces
    ]
    return draft._replace(pieces=pieces)


def constant_draft(result: Tensor, value: float) -> Draft:
    axes, indices = domain(result.shape)
    return Draft([Piece(axes, [Element(indices, number(value, result.dtype))], kind="fill")])


@draft_anchor.register
def _(primitive: ir.Reduce, lowering: Lowering, result: Tensor, home: View | None) -> Draft:
    (data,), scope = result.node.operands, Scope(lowering)
    if not data.size:
        return constant_draft(result, ir.reduction_identity(primitive.op, result.dtype))
    body = functools.partial(scope.element, data)
    piece = reduce(lowering, primitive.op, data.shape, primitive.axes, body, lowering.levels[result])
    return rounded_draft(Draft([piece], labels=scope.layers), result)


class Phase(NamedTuple):
    """Along one axis, the positions `first + q * stride` that the same taps of a window reach.

    Tap `taps[t]` reaches position `q` from the window numbered `q + source - t * step`.
    """

    first: int
    length: int
    taps: range
    source: int
    step: int


def phases(window: Window, extents: Shape) -> Iterator[tuple[Phase, ...]]:
    """Split the adjoint of a strided window into parts that each gather, with no zeros between and no collisions."""
    per_axis = []
    for size, stride, gap, low, extent in zip(
        window.size, window.stride, window.dilation, window.low, extents, strict=True
    ):
        common, found = math.gcd(stride, gap), []
        for first in range(stride if ir.varies(extent) else min(stride, extent)):
            start = next((tap for tap in range(size) if (first + low - tap * gap) % stride == 0), size)
            taps, source = range(start, size, stride // common), (first + low - start * gap) // stride
            found.append(Phase(first, ir.ceil_divide(extent - first, stride), taps, source, gap // common))
        per_axis.append(found)
    return itertools.product(*per_axis)


@draft_anchor.register
def _(primitive: ir.Fold, lowering: Lowering, result: Tensor, home: View | None) -> Draft:
    (windows,), window, scope = result.node.operands, primitive.window, Scope(lowering)
    lead = result.ndim - window.rank
    if not windows.size:
        return constant_draft(result, 0)
    positions = windows.shape[lead : result.ndim]
    tiled = tuple(count * size for count, size in zip(positions, window.size, strict=True)) == primitive.extents
    if tiled and window.stride == window.size == window.span and not any(window.low):
        axes, indices = domain(windows.shape)
        spatial = zip(indices[lead : result.ndim], window.size, indices[result.ndim :], strict=True)
        element = Element(
            (*indices[:lead], *(at * size + tap for at, size, tap in spatial)), scope.element(windows, indices)
        )
        return Draft([Piece(axes, [element], kind="fold")], labels=scope.layers)

    def destination(indices: Indices, phase: Sequence[Phase]) -> Indices:
        spatial = zip(indices[lead:], window.stride, phase, strict=True)
        return (*indices[:lead], *(at * stride + part.first for at, stride, part in spatial))

    def term(indices: Indices, phase: Sequence[Phase], steps: Sequence[Index]) -> Expr:
        sources = (at + part.source - t * part.step for at, part, t in zip(indices[lead:], phase, steps, strict=True))
        taps = (t * part.taps.step + part.taps.start for part, t in zip(phase, steps, strict=True))
        return guarded_element(scope, windows, (*indices[:lead], *sources, *taps), 0)

    zero, pieces = number(0, compute_dtype(result.dtype)), []
    parts = list(phases(window, primitive.extents))
    if max(math.prod(window.size), len(parts)) <= _UNROLLED_TAPS:
        axes, indices = domain((*result.shape[:lead], *(part.length for part in parts[0])))
        elements = []
        for phase in parts:
            taps = itertools.product(*([ZERO + t for t in range(len(part.taps))] for part in phase))
            terms, place = [term(indices, phase, steps) for steps in taps], destination(indices, phase)
            elements.append(Element(place, sum(terms[1:], terms[0]) if terms else zero, guard_for(place, result.shape)))
        pieces.append(Piece(axes, elements, kind="fold"))
    else:
        for phase in parts:
            axes, indices = domain((*result.shape[:lead], *(part.length for part in phase)))
            reached = all(part.taps for part in phase)
            reduction, steps = domain([len(part.taps) for part in phase if reached])
            total = Total("add", term(indices, phase, steps), reduction) if reached else zero
            pieces.append(Piece(axes, [Element(destination(indices, phase), total)], reduction, "fold"))
    return rounded_draft(Draft(pieces, labels=scope.layers), result)
