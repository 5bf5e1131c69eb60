"""Sums of products of two strided operands: matrix products, convolutions, and all their gradients.

Any axis can go in the vector lanes: output channels as a rule, the batch or the width where channels are few, a reduced
axis for a matrix times a vector. The cost model weighs each against the copies that it needs.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.dots import PLAIN, Multiplier
from hybrid_codegen.kernel.expr import (
    FLOAT32,
    STATIC,
    ZERO,
    Axis,
    Clamp,
    Index,
    Indices,
    Position,
    Total,
    usual_points,
)
from hybrid_codegen.kernel.extents import smallest
from hybrid_codegen.kernel.schedule import by_stride, lanes_used
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_codegen.lower.factors import Factor, Rearrangement, rearrange
from hybrid_codegen.lower.microkernel import ACCURATE_BLOCK, Product, panel_width
from hybrid_codegen.lower.reductions import combine_partials, split_reduction
from hybrid_codegen.target import Target
from hybrid_ir import Shape, at_least, hint, larger, varies

# Rounding errors grow with a sum's length, so a longer one is always cut into blocks.
_LONGEST_SUM = 16384


class Contraction(NamedTuple):
    shape: Shape
    result: Indices  # where each point of `axes` goes
    axes: tuple[Axis, ...]  # outermost first, in the layout that is usual for the result
    reduction: tuple[Axis, ...]
    a: Factor
    b: Factor
    kind: str
    multiplier: Multiplier = PLAIN
    run: Axis | None = None  # the innermost of the reduction, if `multiplier` takes all its steps as one term
    scales: Factor | None = None  # of each such term

    @property
    def level(self) -> int:
        return max(self.a.view.level, self.b.view.level)

    def substitute(self, values: Mapping[Axis, Index]) -> "Contraction":
        result = tuple(index.substitute(values) for index in self.result)
        scales = self.scales and self.scales.substitute(values)
        return self._replace(result=result, a=self.a.substitute(values), b=self.b.substitute(values), scales=scales)

    @property
    def description(self) -> str:
        return self.kind + self.multiplier.note

    @property
    def term_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.reduction if axis is not self.run)

    def total(self) -> Total:
        run = self.run
        steps = [self.substitute({run: ZERO + step}) for step in range(run.extent)] if run else [self]
        scale = self.scales.load() if self.scales else None
        term = self.multiplier.term([(x.a.load(), x.b.load()) for x in steps], scale)
        return Total("add", term, self.term_axes)

    def product(self, target: Target, vector: Axis, panel: Axis | None = None) -> Product:
        first, on_images = self.substitute({self.run: ZERO}) if self.run else self, self.kind == "convolution"
        return Product(target, self.axes, self.term_axes, first.a, first.b, vector, panel, on_images, self.multiplier)


class Strategy(NamedTuple):
    cycles: float
    vector: Axis
    width: int
    a: Rearrangement
    b: Rearrangement


def contract(lowering: Lowering, problem: Contraction, home: View | None = None) -> Draft:
    limit = _block_length(lowering, problem)
    if limit is None:
        return _draft(lowering, problem, choose_strategy(lowering, problem, home))
    larger = max(problem.a, problem.b, key=lambda factor: hint(factor.view.size))
    count, segments = split_reduction(by_stride(problem.reduction, larger.address), limit)
    partials = None
    for blocks, reduction, values, slot in segments:
        part = problem.substitute(values)
        part = part._replace(shape=(count, *part.shape), result=(slot, *part.result), reduction=reduction)
        part = part._replace(axes=(*blocks, *problem.axes))
        draft = _draft(lowering, part, choose_strategy(lowering, part, partials))
        dtype = draft.pieces[0].elements[0].value.dtype
        partials = partials or View.dense(part.shape, dtype, problem.level, draft.order)
        if not draft.suits(partials):
            draft = draft._replace(order=None)  # only this segment's slots may be written
        lowering.commit(draft, partials)
    assert partials
    return Draft([combine_partials(lowering, "add", partials, problem.level)])


def _block_length(lowering: Lowering, problem: Contraction) -> int | None:
    """The most steps of the reduction to take at a time, if it is better cut into blocks that are added afterwards."""
    if problem.multiplier.is_exact or math.prod(problem.shape) != math.prod(axis.extent for axis in problem.axes):
        return None
    steps, outputs = usual_points(problem.reduction), usual_points(problem.axes)
    target, costs = lowering.target, lowering.target.costs
    panel_row_bytes = costs.vectors_per_step * target.lanes * FLOAT32.itemsize
    steps_in_cache = max(target.cache_bytes // (costs.panels_in_cache * panel_row_bytes), costs.min_block_steps)
    reuse = min(usual_points(x for x in problem.axes if x not in factor.axes) for factor in (problem.a, problem.b))
    panel_spills = steps > costs.cache_slack * steps_in_cache
    partials_fit = outputs * steps / steps_in_cache <= costs.max_partials
    if reuse >= costs.reuse_worth_blocking and panel_spills and partials_fit:
        return steps_in_cache
    # Packed weights are streamed once, and cutting them up would gain nothing.
    streams_weights = STATIC in (problem.a.view.level, problem.b.view.level)
    result_is_small = outputs * steps / costs.steps_per_task <= costs.max_task_partials
    if steps > costs.steps_per_task and result_is_small and not streams_weights:
        return costs.steps_per_task
    return ACCURATE_BLOCK if steps > _LONGEST_SUM else None


def choose_strategy(
    lowering: Lowering, problem: Contraction, home: View | None, vector: Axis | None = None
) -> Strategy:
    """The cheapest vector axis, unless `vector` fixes it."""
    lanes = lowering.target.lanes_of(problem.a.view.buffer.dtype)
    outputs = usual_points(problem.axes)
    work = outputs * usual_points(problem.term_axes)
    across = () if problem.run else problem.reduction
    candidates = [axis for axis in (*problem.axes[::-1], *across[::-1]) if axis.extent != 1]
    best = None
    for axis in [vector] if vector else [*candidates, Axis(1)]:
        a, b = (
            rearrange(lowering, factor, other, axis, problem.axes, problem.reduction)
            for factor, other in ((problem.a, problem.b), (problem.b, problem.a))
        )
        if a is None or b is None:
            continue
        cycles = a.cycles + b.cycles + outputs * _layout_cost(problem, axis, home, lowering.target.costs)
        multiply_adds = work / lanes_used(axis.extent, lanes)
        if best and cycles + multiply_adds >= best.cycles:
            continue
        product = problem._replace(a=a.factor, b=b.factor).product(lowering.target, axis)
        tiling = product.estimate(problem.result if home else None, home)
        if not best or cycles + tiling.cycles < best.cycles:
            best = Strategy(cycles + tiling.cycles, axis, tiling.width, a, b)
    assert best
    return best


def _layout_cost(problem: Contraction, vector: Axis, home: View | None, costs: Costs) -> float:
    """Cycles for each element of the result, because it does not lie along `vector`, or its users want it otherwise."""
    if vector not in problem.axes:
        return 0
    place = home or View.dense(problem.shape, FLOAT32, STATIC, _order(problem, vector))
    if place.address(problem.result).stride(vector) != 1:
        return costs.transpose if any(index.stride(vector) == 1 for index in problem.result) else costs.scattered_store
    usual = next((axis for axis in problem.axes[::-1] if axis.extent != 1), None)
    if home or vector is usual:
        return 0
    # An operand that is already laid out along this axis shows that the layout suits the layers around.
    inherited = any(
        x.address.stride(vector) == 1 and x.view.order[-1] == 0 and x.view.level != STATIC
        for x in (problem.a, problem.b)
    )
    if inherited:
        return 0
    is_inference_on_images = len(problem.shape) > 3 and problem.b.view.level == STATIC
    return costs.transpose + (costs.samples_innermost if is_inference_on_images and vector is problem.axes[0] else 0)


def _order(problem: Contraction, vector: Axis) -> tuple[int, ...]:
    """The result's dimensions in the order of their axes, with that of the vector axis innermost."""
    ranks = {axis: len(problem.axes) if axis is vector else rank for rank, axis in enumerate(problem.axes)}
    dims = range(len(problem.shape))
    return tuple(sorted(dims, key=lambda dim: max((ranks[axis] for axis in problem.result[dim].axes), default=-1)))


def _draft(lowering: Lowering, problem: Contraction, strategy: Strategy) -> Draft:
    _, vector, width, *changes = strategy
    order = _order(problem, vector)
    if any(change.panels and change.source.view.level == STATIC for change in changes):
        # The longest axis of the reduction is the channels as a rule, and one row of them follows another.
        dtype, steps = problem.a.view.buffer.dtype, [hint(axis.extent) for axis in problem.reduction]
        longest = max(steps, default=0)
        width = panel_width(lowering.target, dtype, vector.extent, math.prod(steps), longest, problem.multiplier)
    packed = [change.wants_panels(vector, width) for change in changes]
    factors = [
        change.source if panels else change.apply(lowering) for change, panels in zip(changes, packed, strict=True)
    ]
    problem = problem._replace(a=factors[0], b=factors[1])
    panel = None
    if any(packed):
        # The last panel moves back to end with the axis, so that every panel is full.
        panel, lane = Axis(math.ceil(vector.extent / width)), Axis(width)
        start = panel.index * width
        if vector.extent % width:
            start = Index({Clamp(Position(start), vector.extent - width + 1): 1})
        at = problem.axes.index(vector)
        problem = problem.substitute({vector: start + lane.index})
        problem = problem._replace(axes=(*problem.axes[:at], panel, lane, *problem.axes[at + 1 :]))
        vector, factors, which = lane, [problem.a, problem.b], packed.index(True)
        reduction = by_stride(problem.reduction, factors[1 - which].address)
        outer = [axis for axis in problem.axes if axis is not lane]
        factors[which] = factors[which].packed(lowering, [*outer, *reduction, lane])
        if problem.scales:
            problem = problem._replace(scales=problem.scales.packed(lowering, [*outer, *reduction, lane]))
    problem = problem._replace(a=factors[0], b=factors[1])

    def piece(part: Contraction) -> Piece:
        schedule = functools.partial(part.product(lowering.target, vector, panel).schedule, width)
        return Piece(part.axes, [Element(part.result, part.total())], part.term_axes, part.description, schedule)

    rows = [axis for axis in problem.axes if axis not in factors[packed.index(True)].axes] if panel else []
    count = math.prod(axis.extent for axis in rows)
    if not (panel and _may_wait_for_weights(problem, factors[packed.index(True)], count, lowering.target)):
        return Draft([piece(problem)], order)
    others = tuple(axis for axis in problem.axes if axis not in rows)
    alone = problem.substitute(dict.fromkeys(rows, ZERO))._replace(axes=others, kind=f"{problem.kind} of one row")
    is_one = larger(2 - count, 0) - 2 * larger(1 - count, 0)
    return Draft([piece(problem)._replace(when=1 - is_one), piece(alone)._replace(when=is_one)], order)


def _may_wait_for_weights(problem: Contraction, weights: Factor, rows: int, target: Target) -> bool:
    """Whether a call with one row is likely, as in generating text, and worth a kernel of its own.

    That reads several panels side by side, which memory serves faster than one.
    """
    if not (varies(rows) and smallest(rows) == 1 and weights.view.level == STATIC) or at_least(rows, 2):
        return False
    return (
        problem.kind == "matmul" and hint(weights.view.buffer.nbytes) > target.cache_bytes * target.costs.lone_row_share
    )
