"""Matrix products and convolutions, stated as contractions."""

import hybrid_ir as ir
from hybrid_codegen.kernel.dots import PLAIN, Multiplier
from hybrid_codegen.kernel.expr import Indices
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower import streaming, winograd
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece, draft_anchor
from hybrid_codegen.lower.contraction import Contraction, contract
from hybrid_codegen.lower.elements import broadcast_indices, number
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.lanes import in_lanes, in_runs
from hybrid_codegen.lower.outer_products import contract_steps
from hybrid_codegen.lower.reductions import constant_draft, phases, rounded_draft
from hybrid_ir import Tensor, Window


@draft_anchor.register
def _(
    primitive: ir.MatMul | ir.GroupedMatMul | ir.Conv | ir.ConvDataGrad | ir.ConvWeightGrad,
    lowering: Lowering,
    result: Tensor,
    home: View | None,
) -> Draft:
    if not all(operand.size for operand in result.node.operands):
        return constant_draft(result, 0)
    labels = lowering.labels
    a, b, *scales = map(lowering.view, result.node.operands)
    lowering.labels = labels
    multiplier, a, b = in_lanes(lowering, result.node, a, b) if ir.precision_of(result.node) else (PLAIN, a, b)
    if isinstance(primitive, ir.MatMul | ir.GroupedMatMul):
        direct = in_runs(_matmul(a, b, result.shape), multiplier, scales)
        draft = streaming.try_matmul(lowering, direct) or contract_steps(lowering, direct, home)
    elif isinstance(primitive, ir.ConvDataGrad):
        draft = _data_gradient(lowering, a, b, primitive, multiplier, home)
    elif isinstance(primitive, ir.ConvWeightGrad):
        direct = in_runs(_weight_gradient(a, b, primitive.window, primitive.groups), multiplier)
        draft = winograd.try_weight_gradient(lowering, direct, a, b, primitive.window) or contract_steps(
            lowering, direct, home
        )
    else:
        direct = in_runs(_convolution(a, b, primitive.window, primitive.groups), multiplier)
        draft = winograd.try_convolution(lowering, direct, a, b, primitive.window) or contract(lowering, direct, home)
    return rounded_draft(draft, result)


def _matmul(a: View, b: View, shape: ir.Shape) -> Contraction:
    axes, (*batch, row, column) = domain(shape)
    reduction, (step,) = domain(a.shape[-1:])
    left = Factor(a, broadcast_indices((*batch, row, step), a.shape))
    right = Factor(b, broadcast_indices((*batch, step, column), b.shape))
    return Contraction(shape, (*batch, row, column), axes, reduction, left, right, "matmul")


def _reached(window: Window, positions: Indices, taps: Indices) -> Indices:
    axes = zip(positions, window.stride, taps, window.dilation, window.low, strict=True)
    return tuple(at * stride + tap * gap - low for at, stride, tap, gap, low in axes)


def _convolution(data: View, weight: View, window: Window, groups: int) -> Contraction:
    (filters, depth), positions = weight.shape[:2], window.positions(data.shape[2:])
    axes, (sample, *place, group, out) = domain((data.shape[0], *positions, groups, filters // groups))
    reduction, (*taps, channel) = domain((*window.size, depth))
    output = group * (filters // groups) + out
    return Contraction(
        (data.shape[0], filters, *positions),
        (sample, output, *place),
        axes,
        reduction,
        Factor(data, (sample, group * depth + channel, *_reached(window, tuple(place), tuple(taps)))),
        Factor(weight, (output, channel, *taps)),
        "convolution",
    )


def _weight_gradient(data: View, grad: View, window: Window, groups: int) -> Contraction:
    filters, depth = grad.shape[1], data.shape[1] // groups
    axes, (channel, *taps, group, out) = domain((depth, *window.size, groups, filters // groups))
    reduction, (sample, *place) = domain((grad.shape[0], *grad.shape[2:]))
    output = group * (filters // groups) + out
    return Contraction(
        (filters, depth, *window.size),
        (output, channel, *taps),
        axes,
        reduction,
        Factor(data, (sample, group * depth + channel, *_reached(window, tuple(place), tuple(taps)))),
        Factor(grad, (sample, output, *place)),
        "weight gradient",
    )


def _data_gradient(
    lowering: Lowering, grad: View, weight: View, primitive: ir.ConvDataGrad, multiplier: Multiplier, home: View | None
) -> Draft:
    window, groups, (filters, depth) = primitive.window, primitive.groups, weight.shape[:2]
    shape = (grad.shape[0], depth * groups, *primitive.extents)
    dtype = grad.buffer.dtype if multiplier.dtype is None else multiplier.dtype
    drafts, gaps = [], []
    # Later phases tend to need the wider border, and the others can then share that copy.
    for phase in reversed(list(phases(window, primitive.extents))):
        axes, (sample, *place, group, channel) = domain((shape[0], *(part.length for part in phase), groups, depth))
        spatial = (at * stride + part.first for at, stride, part in zip(place, window.stride, phase, strict=True))
        result = (sample, group * depth + channel, *spatial)
        if not all(part.taps for part in phase):
            gaps.append(Piece(axes, [Element(result, number(0, dtype))], kind="fill"))
            continue
        reduction, (*steps, out) = domain((*(len(part.taps) for part in phase), filters // groups))
        output = group * (filters // groups) + out
        sources = (at + part.source - t * part.step for at, part, t in zip(place, phase, steps, strict=True))
        taps = (t * part.taps.step + part.taps.start for part, t in zip(phase, steps, strict=True))
        factors = Factor(grad, (sample, output, *sources)), Factor(weight, (output, channel, *taps))
        direct = Contraction(shape, result, axes, reduction, *factors, "data gradient", multiplier)
        draft = winograd.try_data_gradient(lowering, direct, grad, weight, window) or contract(lowering, direct, home)
        drafts.append(draft)
        home = home or View.dense(shape, dtype, 0, draft.preferred_order())
    return Draft([*(piece for draft in drafts for piece in draft.pieces), *gaps], drafts[0].order if drafts else None)
